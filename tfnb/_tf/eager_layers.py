"""Layers that a plain cell puts on a graph cell's. They are eager, and so are their weights."""

import contextlib
import warnings
from typing import Any, NamedTuple

import keras
import numpy as np

from tfnb._tf import links
from tfnb._tf.object_kinds import eager_value, is_eager_weight, items_of
from tfnb._tf.tf2 import graph_proxies, keras_owners


class SavedLayers(NamedTuple):
    """The weights of the eager layers in the value that one cell gave to one name."""

    name: str
    cell_id: str | None
    source: str  # of that cell
    build_configs: list[Any]  # of each model in the value
    layers: list[tuple[str, str]]  # each one's name and class
    weights: list[list[np.ndarray]]  # by layer


def outside_the_graph(held: Any) -> list[Any]:
    """Give the layers of a model, or of a list or dict of them, whose weights no cell has."""

    def is_joined(weight: Any) -> bool:
        return bool(links.links_of(links.graph_handle(graph_proxies.tf_variable(weight))))

    layers = _eager_layers(held).values()
    return [layer for layer in layers if not all(map(is_joined, own_weights(layer)))]


def build_configs(held: Any) -> list[Any]:
    """Give what each model was built with, as data for JSON."""
    configs = (one.get_build_config() if _is_model(one) else None for one in items_of(held))
    return list(map(keras.saving.serialize_keras_object, configs))


def build_from(held: Any, configs: list[Any]) -> None:
    """Build the models that have no `Input`, as their forerunners were built."""
    for model, config in zip(items_of(held), configs, strict=False):
        if _is_model(model) and not all(layer.built for layer in model._flatten_layers()):
            with contextlib.suppress(Exception), warnings.catch_warnings(action="ignore"):
                model.build_from_config(keras.saving.deserialize_keras_object(config) or {})


def carry_weights(old: Any, new: Any, *, drawn_only: bool) -> list[str]:
    """Give a model's new eager layers the weights of an earlier one's. Names those that get none.

    With `drawn_only`, a layer keeps values of its own that no random initializer gave it.
    """
    build_from(new, build_configs(old))
    before, now = _eager_layers(old), _eager_layers(new)
    ours, theirs = (
        [x for k, x in a.items() if k not in b] for a, b in ((now, before), (before, now))
    )
    if kinds(ours) != kinds(theirs):
        return [layer.name for layer in ours or theirs] if theirs else []
    for layer, earlier in zip(ours, theirs, strict=True):
        if not drawn_only or _is_as_initialized(layer):
            set_own_weights(layer, own_weights(earlier))
    return []


def kinds(layers: list[Any]) -> list[tuple[str, list[tuple[int, ...]]]]:
    """Give each layer's class, and the shapes of its weights."""
    return [(type(x).__name__, [tuple(w.shape) for w in own_weights(x)]) for x in layers]


def own_weights(layer: Any) -> list[Any]:
    return [*layer._trainable_variables, *layer._non_trainable_variables]


def set_own_weights(layer: Any, values: list[Any]) -> None:
    for weight, value in zip(own_weights(layer), values, strict=True):
        weight.assign(value)


def _is_as_initialized(layer: Any) -> bool:
    first = graph_proxies.tf_variable(own_weights(layer)[0])
    is_plain = isinstance(layer, keras.layers.BatchNormalization | keras.layers.LayerNormalization)
    return bool(
        keras_owners.drawn_by(layer, first) or (is_plain and (eager_value(first) == 1).all())
    )


def _eager_layers(held: Any) -> dict[int, Any]:
    models = (one for one in items_of(held) if issubclass(type(one), keras.Layer))
    inner = (layer for model in models for layer in model._flatten_layers())
    layers = (layer for layer in inner if not keras_owners.is_made_in_a_cell(layer))
    return {id(layer): layer for layer in layers if any(map(is_eager_weight, own_weights(layer)))}


def _is_model(thing: Any) -> bool:
    return issubclass(type(thing), keras.Model)
