"""Errors, limits, atomic writes, progress and the thread budget."""
