"""Digests of the values of Python names, by which a re-run's equal value is told from a change."""

import argparse
import dis
import functools
import inspect
import os
import re
import secrets
import types
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, NamedTuple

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
_DATA = (list, tuple, dict, np.ndarray, np.generic, tf.Tensor)
_HOLDERS = (types.SimpleNamespace, argparse.Namespace, tf.Module)
_LIBRARIES = ("builtins", "keras", "tensorflow", "tf_keras")
_NUMBERED = re.compile(r"_\d+$")


class Print(NamedTuple):
    digest: bytes
    functions: list[types.FunctionType]  # the user's code in the value, which reads names too


def print_of(value: Any) -> Print:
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
            found.append(secrets.token_bytes(16))
            break
        else:
            seen[id(thing)] = len(seen), thing
            parts = list(_parts(thing))
            waiting += (*parts, len(parts), _kind(thing))
    return Print(digest(found), [thing for _, thing in seen.values() if _is_users(thing)])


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
        yield from (thing.to_numpy(), *map(np.asarray, thing.axes))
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
    elif _is_users(thing):
        yield from (thing.__code__, thing.__defaults__, thing.__kwdefaults__, *_closure(thing))
    elif isinstance(thing, types.MethodType):
        yield from (thing.__func__, thing.__self__)
    elif isinstance(thing, functools.partial):
        yield from (thing.func, thing.args, thing.keywords)
    elif isinstance(thing, property):
        yield thing.fget
    elif isinstance(thing, types.MemberDescriptorType):  # a slot
        yield thing.__name__
    elif isinstance(thing, type):
        yield from _class_parts(thing)
    elif hasattr(type(thing), "python_function"):  # a tf.function
        yield from (thing.python_function, repr(thing.input_signature), _traced_in(thing))
    elif wrapped := _decorated(thing):
        yield from (wrapped, *_closure(thing))
    elif hasattr(type(thing), "get_config"):
        yield from _keras_parts(thing)
    elif _is_users_class(type(thing)) or isinstance(thing, _HOLDERS):
        yield from (type(thing), _attributes(thing))
    else:
        yield id(thing)


def _traced_in(function: Any) -> list[Any]:
    """The globals that a trace keeps as they are, until its own cell makes the function anew."""
    if (inner := _decorated(getattr(function.python_function, "__func__", function))) is None:
        return []
    values = map(inner.__globals__.get, globals_of(inner.__code__))
    return [value for value in values if isinstance(value, (*_PLAIN, *_DATA))]


def globals_of(code: types.CodeType) -> Iterator[str]:
    for instruction in dis.get_instructions(code):
        if instruction.opname in ("LOAD_GLOBAL", "LOAD_NAME"):
            yield instruction.argval
        elif isinstance(instruction.argval, types.CodeType):
            yield from globals_of(instruction.argval)


def _closure(function: Any) -> Iterator[Any]:
    for cell in getattr(function, "__closure__", None) or ():
        with suppress(ValueError):  # not assigned yet
            yield cell.cell_contents


def _class_parts(kind: type) -> Iterator[Any]:
    yield kind.__qualname__
    if _is_users_class(kind):
        yield from (_attributes(kind), _methods(kind), kind.__bases__)


def _keras_parts(thing: Any) -> Iterator[Any]:
    """By its settings, which stay as they are when it is built or trained."""
    yield type(thing)
    if isinstance(thing, keras.Optimizer):
        yield from (_attributes(thing), keras_objects.optimizer_rate(thing))
        return
    is_layer = isinstance(thing, keras.Layer) or legacy_keras.is_layer(thing)
    inner = keras_objects.sublayers(thing) if is_layer else []
    yield inner
    if isinstance(thing, keras.layers.Lambda):  # its config holds the number of its notebook cell
        yield from keras_objects.lambda_parts(thing)
    elif (is_users := _is_users_class(type(thing))) or inner:
        kinds = (*_PLAIN, *_DATA) if is_users else _PLAIN
        yield {k: v for k, v in _attributes(thing).items() if isinstance(v, kinds) or callable(v)}
    if not isinstance(thing, keras.Sequential | keras.layers.Lambda):
        with suppress(NotImplementedError):
            yield _without_numbers(thing.get_config())
    yield keras_objects.vocabulary(thing)
    if is_layer:  # an eager one brings its values into the graph
        yield [w for w in thing.weights if twins.is_eager_variable(twins.tf_variable(w))]


def _without_numbers(config: Any) -> Any:
    """Outside a graph cell, Keras counts its generated names up at each run."""
    if isinstance(config, dict):
        return {k: _without_numbers(v) for k, v in config.items() if k != "shared_object_id"}
    if isinstance(config, list | tuple):
        return [_without_numbers(item) for item in config]
    return _NUMBERED.sub("", config) if isinstance(config, str) else config


def _attributes(thing: Any) -> dict[str, Any]:
    """The public ones, and those private ones that the user's own methods name."""
    kind = thing if isinstance(thing, type) else type(thing)
    named = {name for method in _methods(kind) for name in method.__code__.co_names}
    slots = {k: getattr(thing, k, None) for k in getattr(type(thing), "__slots__", ())}
    return {
        k: v
        for k, v in (slots | dict(getattr(thing, "__dict__", {}))).items()
        if (k in named or k[0] != "_") and k[:2] != "__" and k not in ("name", "built", "build")
    }


def _is_users(thing: Any) -> bool:
    return isinstance(thing, types.FunctionType) and callers.is_users(thing.__code__.co_filename)


def _is_users_class(kind: type) -> bool:
    return kind.__module__ == "__main__" or bool(_methods(kind))


def _decorated(thing: Any) -> types.FunctionType | None:
    """The user's function inside a library's wrapper, such as `tf.custom_gradient`."""
    if not (callable(thing) or isinstance(thing, classmethod)):
        return None
    inner: types.FunctionType = inspect.unwrap(thing, stop=_is_users)
    return inner if _is_users(inner) else None


def _methods(kind: type) -> list[types.FunctionType]:
    """The user's own, inherited ones too."""
    bases = (b for b in kind.__mro__ if b.__module__.partition(".")[0] not in _LIBRARIES)
    members = (member for base in bases for member in vars(base).values())
    return [method for member in members if (method := _decorated(member))]
