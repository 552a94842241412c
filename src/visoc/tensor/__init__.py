"""Tensor layouts."""
