"""The model file and its recipe, and running it."""
