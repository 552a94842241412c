"""Frames, pixel formats, colour, geometry, preprocessing and drawing."""
