"""seqio's cache format, written from the store without TensorFlow."""
