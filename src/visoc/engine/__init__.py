"""Quantised layers to a plan of kernels over one memory arena, and those kernels."""
