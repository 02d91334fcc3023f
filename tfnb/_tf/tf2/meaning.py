"""Applies the patches for the length of one cell."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext

import keras

from tfnb._tf.patches import Patch, patched
from tfnb._tf.tf2 import entries, equality, keras_calls, keras_weights, legacy_keras
from tfnb._tf.tf2.building import Building, as_current


@contextmanager
def todays_meaning(building: Building) -> Iterator[None]:
    # With this, a branch or a loop's body runs its effects in order, as in a tf.function.
    building.graph._add_control_dependencies = not building.as_tf1
    classes = nullcontext() if building.as_tf1 else legacy_keras.base_classes(eager=False)
    with classes, patched(_patches(building.as_tf1)), as_current(building):
        yield
        keras_calls.realize_postponed(building)


def _patches(as_tf1: bool) -> list[Patch]:
    found = [*entries.PATCHES, *equality.PATCHES]
    if keras.backend.backend() == "tensorflow":
        found += (*keras_calls.PATCHES, *keras_weights.PATCHES)
    else:
        found += keras_weights.WRONG_BACKEND
    if legacy_keras.is_in_use():
        found += (*legacy_keras.naming_patches(), *(() if as_tf1 else legacy_keras.patches()))
    return found
