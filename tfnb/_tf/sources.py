"""The insides of tf.functions and record files that reading a model needs."""

from collections.abc import Iterator
from typing import Any

from tensorflow.python.lib.io import tf_record


def traces(function: Any) -> list[Any]:
    """The concrete functions that a tf.function has made so far."""
    if hasattr(function, "concrete_functions"):  # restored from a SavedModel
        return list(function.concrete_functions)
    if function._variable_creation_config is None:
        return []
    return list(function._function_cache.values())


def records(path: str) -> Iterator[bytes]:
    """The records of a TFRecord file. A damaged one raises `tf.errors.DataLossError`."""
    found: Iterator[bytes] = tf_record._pywrap_record_io.RecordIterator(path, "")
    return found
