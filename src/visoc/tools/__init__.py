"""The demo, evaluation and reports."""
