"""Layers that a plain cell puts on a graph cell's. They are eager, and so are their weights."""

import contextlib
import hashlib
import itertools
import warnings
import weakref
from collections.abc import Container, Iterator, Mapping
from typing import Any, NamedTuple

import keras

from tfnb._tf import links
from tfnb._tf.object_kinds import eager_value, holds_graph_parts, is_eager_weight, items_of
from tfnb._tf.tf2 import graph_proxies, keras_owners

_first = weakref.WeakKeyDictionary[Any, list[str]]()  # by layer
_places = weakref.WeakKeyDictionary[Any, list[str]]()
_MOST_MODELS = 200  # a longer list holds data


class EagerLayer(NamedTuple):
    """The weights of one layer, apart from it."""

    name: str  # empty if Keras generated it
    kind: str  # its class, and its initializers
    weights: list[Any]  # arrays, or the layer's variables
    first: list[str]  # see `note_first_values`; empty if they are not known
    place: list[str]  # where the notebook keeps its model, and a digest of that model's settings

    @classmethod
    def of(cls, layer: Any) -> "EagerLayer":
        drawn = (x for _, x in sorted(vars(layer).items()) if isinstance(x, keras.Initializer))
        kind = " ".join([type(layer).__name__, *map(_settings, drawn)])
        return cls(
            keras_owners.given_name(layer),
            kind,
            _own_weights(layer),
            _first.get(layer, []),
            _places.get(layer, []),
        )

    def frozen(self) -> "EagerLayer":
        """Give it with today's values, which share the variables' buffers."""
        return self._replace(
            weights=[eager_value(graph_proxies.tf_variable(w)) for w in self.weights]
        )

    @property
    def likeness(self) -> tuple[Any, ...]:
        return self.name, self.kind, *(tuple(weight.shape) for weight in self.weights)


class CellLayers(NamedTuple):
    """The eager layers of one version of a plain cell."""

    cell_id: str | None
    source: str
    build_configs: dict[str, list[Any]]  # of the models in each name's value
    layers: list[EagerLayer]


def models_in(value: Any, place: str = "", depth: int = 3) -> Iterator[tuple[str, Any]]:
    """Give each model or layer in nested lists and dicts, with the keys and words beside it."""
    if issubclass(type(value), keras.Layer):
        yield f"{place} {keras_owners.given_name(value)}", value
    elif depth and type(value) in (dict, list, tuple) and len(value) <= _MOST_MODELS:
        keys = map(repr, value) if type(value) is dict else itertools.repeat("")
        words = " ".join(one for one in items_of(value) if type(one) is str)
        for key, one in zip(keys, items_of(value), strict=False):
            yield from models_in(one, f"{place} {key} {words}", depth - 1)


def builds_on_the_graph(value: Any) -> bool:
    return any(holds_graph_parts(model) for _, model in models_in(value))


def layers_in(held: Mapping[str, Any], but: Container[int]) -> list[Any]:
    """Give the layers that no graph cell made, of the models in each name's value.

    `but` has the ids of those to leave out. A loop's last model counts under its list.
    """
    found: dict[int, Any] = {}
    for name, value in sorted(held.items(), key=lambda item: (_is_model(item[1]), item[0])):
        for place, model in models_in(value, name):
            own = [x for x in model._flatten_layers() if not keras_owners.is_made_in_a_cell(x)]
            settings = hashlib.sha256(repr(list(map(keras_owners.settings_of, own))).encode())
            for layer in (x for x in own if id(x) not in found and id(x) not in but):
                found[id(layer)] = layer
                _places[layer] = [place, settings.hexdigest()[:12]]
    return list(found.values())


def has_eager_weights(layer: Any) -> bool:
    """Whether it has weights of its own, which no graph cell has joined."""
    eager = map(graph_proxies.tf_variable, filter(is_eager_weight, _own_weights(layer)))
    return not all(links.links_of(links.graph_handle(variable)) for variable in eager)


def build_configs(held: Any) -> list[Any]:
    """Give what each model was built with, as data for JSON."""
    configs = (one.get_build_config() if _is_model(one) else None for _, one in models_in(held))
    return list(map(keras.saving.serialize_keras_object, configs))


def build_from(held: Any, configs: list[Any]) -> None:
    """Build the models that have no `Input`, as their forerunners were built."""
    for (_, model), config in zip(models_in(held), configs, strict=False):
        if _is_model(model) and not all(layer.built for layer in model._flatten_layers()):
            with contextlib.suppress(Exception), warnings.catch_warnings(action="ignore"):
                model.build_from_config(keras.saving.deserialize_keras_object(config) or {})


def note_first_values(layer: Any) -> None:
    """Keep a digest of each weight as its cell leaves it, or "" for one that was drawn."""
    _first[layer] = _digests(layer)


def is_trained(layer: Any) -> bool:
    return _digests(layer) != _first.get(layer)


def give(layer: Any, earlier: EagerLayer, *, drawn_only: bool = False) -> None:
    """Give it those values; with `drawn_only`, only for weights that an initializer drew."""
    for weight, value in zip(_own_weights(layer), earlier.weights, strict=True):
        if not drawn_only or keras_owners.drawn_by(layer, graph_proxies.tf_variable(weight)):
            weight.assign(value)


def _digests(layer: Any) -> list[str]:
    def digest(variable: Any) -> str:
        if keras_owners.drawn_by(layer, variable):
            return ""
        return hashlib.sha256(eager_value(variable).tobytes()).hexdigest()

    return [digest(graph_proxies.tf_variable(weight)) for weight in _own_weights(layer)]


def is_as_initialized(layer: Any) -> bool:
    """Whether its values come from a random initializer, or are a normalization's first ones."""
    first = graph_proxies.tf_variable(_own_weights(layer)[0])
    is_plain = isinstance(layer, keras.layers.BatchNormalization | keras.layers.LayerNormalization)
    is_first = is_plain and (eager_value(first) == 1).all()
    return bool(keras_owners.drawn_by(layer, first) or is_first)


def _settings(initializer: Any) -> str:
    public = ((k, v) for k, v in vars(initializer).items() if "seed" not in k)
    scalars = sorted((k, v) for k, v in public if isinstance(v, int | float | str))
    return f"{type(initializer).__name__}{scalars}"


def _own_weights(layer: Any) -> list[Any]:
    return [*layer._trainable_variables, *layer._non_trainable_variables]


def _is_model(thing: Any) -> bool:
    return issubclass(type(thing), keras.Model)
