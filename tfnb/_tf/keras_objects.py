"""The settings of Keras's objects that they do not make public."""

from typing import Any

import keras
import numpy as np
from keras.src.layers.preprocessing.index_lookup import IndexLookup

from tfnb._tf.tf2.building import eagerly


def sublayers(layer: Any) -> list[Any]:
    """Without an InputLayer that a Sequential adds when it is built."""
    found = layer._flatten_layers(include_self=False, recursive=False)
    return [inner for inner in found if not isinstance(inner, keras.layers.InputLayer)]


def optimizer_rate(optimizer: Any) -> Any:
    """The variable or the schedule. The public attribute would evaluate a schedule."""
    return optimizer._learning_rate


def lambda_parts(layer: Any) -> tuple[Any, ...]:
    return layer.function, layer.arguments


def vocabulary(layer: Any) -> Any:
    """Of a lookup layer, whose config leaves out one that was adapted or read from a file."""
    if not isinstance(layer, IndexLookup):
        return None
    with eagerly():
        return np.array(layer.get_vocabulary())
