"""Stills, video and folders of them, in and out."""
