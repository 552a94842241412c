"""Sources through a model into sinks, with decoding, inference and encoding overlapped."""
