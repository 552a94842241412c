"""Quantising, softmax, padded layouts and lidar pillars."""
