"""Digests of the values of Python names, by which a re-run's equal value is told from a change."""

import os
import re
import secrets
import types
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import keras
import numpy as np
import pandas as pd
import tensorflow as tf

from tfnb._tf import keras_objects
from tfnb._tf.tf2 import legacy_keras, twins
from tfnb.base import callers
from tfnb.graph.digests import array_digest, digest

_MOST_PARTS = 200_000
_PLAIN = (type(None), str, bytes, int, float, complex, range, slice, os.PathLike, np.dtype)
_NUMBERED = re.compile(r"_\d+$")


def print_of(value: Any) -> bytes:
    """One that cannot be gone through by value is a new one each time, and so a change."""
    found: list[bytes] = []
    seen: dict[int, tuple[int, Any]] = {}
    waiting = [value]
    while waiting:
        if isinstance(thing := waiting.pop(), (*_PLAIN, tf.DType, tf.TensorShape)):
            found.append(repr(thing).encode(errors="replace"))
        elif id(thing) in seen:
            found.append(b"%d" % seen[id(thing)][0])
        elif len(seen) > _MOST_PARTS:
            return secrets.token_bytes(16)
        else:
            seen[id(thing)] = len(seen), thing
            parts = list(_parts(thing))
            waiting += (*parts, len(parts), _kind(thing))
    return digest(found)


def _kind(thing: Any) -> str:
    """The draft changes the classes of ops and tensors, as when a re-run matches earlier ones."""
    if isinstance(thing, tf.Operation) or tf.is_symbolic_tensor(thing):
        return "node"
    return type(thing).__name__


def _parts(thing: Any) -> Iterator[Any]:
    if isinstance(thing, keras.KerasTensor):
        thing = twins.own_twin(thing)
    inner = twins.tf_variable(thing)
    if isinstance(thing, list | tuple):
        yield from thing
    elif isinstance(thing, set | frozenset):
        yield from sorted(thing, key=repr)
    elif isinstance(thing, dict):
        yield from (part for pair in thing.items() for part in pair)
    elif isinstance(thing, np.ndarray | np.generic):
        yield from (thing.dtype, thing.shape, array_digest(np.asarray(thing)))
    elif isinstance(thing, pd.DataFrame | pd.Series):
        yield from (thing.to_numpy(), np.asarray(getattr(thing, "columns", ())))
    elif isinstance(thing, tf.Operation) or tf.is_symbolic_tensor(thing):
        yield thing.name  # what becomes of the node itself is followed through the graph
    elif isinstance(inner, tf.Variable) and not twins.is_eager_variable(inner):
        yield inner.name
    elif isinstance(inner, tf.Tensor | tf.Variable) and inner.dtype.is_numpy_compatible:
        yield inner.numpy()
    elif isinstance(thing, tf.SparseTensor | tf.RaggedTensor | tf.IndexedSlices):
        yield from tf.nest.flatten(thing, expand_composites=True)
    else:
        yield from _object_parts(thing)


def _object_parts(thing: Any) -> Iterator[Any]:
    if isinstance(thing, types.CodeType):
        yield from (thing.co_code, thing.co_consts, thing.co_names)
    elif isinstance(thing, types.FunctionType) and callers.is_users(thing.__code__.co_filename):
        yield from (thing.__code__, thing.__defaults__, thing.__kwdefaults__)
        for cell in thing.__closure__ or ():
            with suppress(ValueError):  # not assigned yet
                yield cell.cell_contents
    elif isinstance(thing, types.MethodType):
        yield from (thing.__func__, thing.__self__)
    elif isinstance(thing, type):
        yield from _class_parts(thing)
    elif hasattr(type(thing), "python_function"):  # a tf.function
        yield thing.python_function
    elif hasattr(type(thing), "get_config"):
        yield from _keras_parts(thing)
    elif functions_of(type(thing)) or isinstance(thing, types.SimpleNamespace | tf.Module):
        yield from (type(thing), _public(thing))
    elif getattr(type(thing), "__module__", "") == "__main__":
        yield _public(thing)
    else:
        yield id(thing)


def _class_parts(kind: type) -> Iterator[Any]:
    yield kind.__qualname__
    if kind.__module__ == "__main__" or functions_of(kind):
        yield {key: value for key, value in vars(kind).items() if not key.startswith("_")}
        yield from (functions_of(kind), kind.__bases__)


def _keras_parts(thing: Any) -> Iterator[Any]:
    """By its settings, which stay as they are when it is built or trained."""
    yield type(thing)
    if isinstance(thing, keras.Optimizer):
        yield from (_public(thing), keras_objects.optimizer_rate(thing))
        return
    is_layer = isinstance(thing, keras.Layer) or legacy_keras.is_layer(thing)
    inner = keras_objects.sublayers(thing) if is_layer else []
    yield inner
    if isinstance(thing, keras.layers.Lambda):  # its config holds the number of its notebook cell
        yield from keras_objects.lambda_parts(thing)
    elif inner or functions_of(type(thing)):
        yield {k: v for k, v in _public(thing).items() if isinstance(v, _PLAIN) or callable(v)}
    if not isinstance(thing, keras.Sequential | keras.layers.Lambda):
        with suppress(NotImplementedError):
            yield _without_numbers(thing.get_config())
    if is_layer:  # an eager one brings its values into the graph
        yield [w for w in thing.weights if twins.is_eager_variable(twins.tf_variable(w))]


def _without_numbers(config: Any) -> Any:
    """Outside a graph cell, Keras counts its generated names up at each run."""
    if isinstance(config, dict):
        return {k: _without_numbers(v) for k, v in config.items() if k != "shared_object_id"}
    if isinstance(config, list | tuple):
        return [_without_numbers(item) for item in config]
    return _NUMBERED.sub("", config) if isinstance(config, str) else config


def _public(thing: Any) -> dict[str, Any]:
    own = getattr(thing, "__dict__", {})
    return {
        k: v for k, v in own.items() if not (k.startswith("_") or k in ("name", "built", "build"))
    }


def functions_of(thing: Any) -> list[types.FunctionType]:
    """The user's own code in a function, a `tf.function` or a class."""
    thing = (
        getattr(thing, "python_function", thing)
        if hasattr(type(thing), "python_function")
        else thing
    )
    found = list(vars(thing).values()) if isinstance(thing, type) else [thing]
    return [
        function
        for function in found
        if isinstance(function, types.FunctionType)
        and callers.is_users(function.__code__.co_filename)
    ]
