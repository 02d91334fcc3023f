"""The inside of a record file, which reading an event log needs."""

from collections.abc import Iterator

from tensorflow.python.lib.io import tf_record


def records(path: str) -> Iterator[bytes]:
    """The records of a TFRecord file. A damaged one raises `tf.errors.DataLossError`."""
    found: Iterator[bytes] = tf_record._pywrap_record_io.RecordIterator(path, "")
    return found
