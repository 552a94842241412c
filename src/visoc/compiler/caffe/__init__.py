"""Caffe models as graphs, without Caffe."""
