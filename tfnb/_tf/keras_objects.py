"""The settings of Keras's objects that they do not make public."""

from typing import Any

import keras


def sublayers(layer: Any) -> list[Any]:
    """Without an InputLayer that a Sequential adds when it is built."""
    found = layer._flatten_layers(include_self=False, recursive=False)
    return [inner for inner in found if not isinstance(inner, keras.layers.InputLayer)]


def optimizer_rate(optimizer: Any) -> Any:
    """The variable or the schedule. The public attribute would evaluate a schedule."""
    return optimizer._learning_rate


def lambda_parts(layer: Any) -> tuple[Any, ...]:
    return layer.function, layer.arguments
