"""TensorFlow's converter, for `base.processes.call`."""

from typing import Any

import tensorflow as tf


def run(folder: str) -> bytes | tuple[str, list[tuple[str, list[str], str]]]:
    """The model; or the converter's message, and each refused op with its nodes and the reason."""
    try:
        return bytes(tf.lite.TFLiteConverter.from_saved_model(folder).convert())
    except Exception as error:  # the converter's own class is private
        refused: Any = getattr(error, "errors", ())
        return str(error), [
            (one.operator.name, [call.name for call in one.location.call], one.error_message)
            for one in refused
        ]
