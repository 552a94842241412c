"""A model as a C library for another CPU."""
