"""Helpers that know nothing of TensorFlow."""
