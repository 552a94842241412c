"""ONNX graphs: loading, shapes, rewriting passes, and matching quantised layers."""
