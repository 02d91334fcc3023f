"""LiteRT (TensorFlow Lite) files, which are drawn and run but do not join a session."""
