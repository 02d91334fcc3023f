"""Digests of what a node computes, blind to what differs between two runs of the same code."""

import hashlib
import types
from collections.abc import Iterable
from typing import Any

import tensorflow as tf

from tfnb._tf import callbacks
from tfnb.graph.kinds import PY_FUNCS
from tfnb.graph.protos import is_counter, stable_shared_name
from tfnb.graph.record import Record

# Colocation names other nodes, and is compared as an edge. The others are only labels.
_IGNORED = frozenset({"_class", "_has_manual_control_dependencies", "_user_specified_name"})
_DEEPEST_CLOSURE = 8


def digest(parts: Iterable[bytes]) -> bytes:
    hasher = hashlib.sha256()
    for part in parts:
        hasher.update(len(part).to_bytes(8))
        hasher.update(part)
    return hasher.digest()[:16]


def array_digest(array: Any) -> bytes:
    """Of the elements alone. An array of strings holds pointers, so its bytes would not do."""
    return digest([repr(array.tolist()).encode() if array.dtype == object else array.tobytes()])


def content_of(record: Record) -> bytes:
    if record.content is None:
        record.content = content(record.proto)
    return record.content


def content(proto: Any, without: tuple[str, ...] = ()) -> bytes:
    """A digest of a NodeDef's op, device and attributes, but for any named in `without`."""
    op, attrs = proto.op, proto.attr
    parts = [op.encode(), b"" if "device" in without else proto.device.encode()]
    for name in sorted(attrs):
        if name not in _IGNORED and name not in without:
            parts += (name.encode(), _attribute(op, name, attrs[name]))
    return digest(parts)


def _attribute(op: str, name: str, value: Any) -> bytes:
    if name == "shared_name":
        return stable_shared_name(value)
    if is_counter(op, name):
        return b""
    if name == "token" and op in PY_FUNCS:
        return _python(callbacks.py_func(value.s.decode()) or value.s)
    if name == "_gradient_op_type" and value.s.startswith(b"CustomGradient"):
        return _python(callbacks.custom_gradient(value.s.decode()) or value.s)
    serialized: bytes = value.SerializeToString(deterministic=True)
    return serialized


def _python(thing: Any, depth: int = 0) -> bytes:
    """A function by its code, defaults and closure. What can be mutated counts by identity."""
    parts: Iterable[Any]
    if thing is None or isinstance(thing, str | bytes | int | float | tf.DType | tf.TensorSpec):
        return repr(thing).encode()
    if isinstance(thing, tf.Tensor | tf.Variable) and hasattr(thing, "graph"):
        return str(getattr(thing, "name", id(thing))).encode()
    if isinstance(thing, types.CodeType):
        parts = (thing.co_code, thing.co_consts, thing.co_names)
    elif isinstance(thing, types.FunctionType):
        cells = tuple(_cell_value(cell) for cell in thing.__closure__ or ())
        if _is_library(thing):
            cells = tuple(map(_as_library_uses, cells))
        defaults = (thing.__defaults__, tuple((thing.__kwdefaults__ or {}).items()))
        parts = (thing.__code__, defaults, cells, id(thing.__globals__))
    elif isinstance(thing, tuple):
        parts = thing
    else:
        parts = (id(thing),)
    if depth > _DEEPEST_CLOSURE:
        parts = (id(thing),)
    return digest(_python(part, depth + 1) for part in parts)


def _is_library(thing: Any) -> bool:
    return str(getattr(thing, "__module__", "")).startswith(("tensorflow.", "keras."))


def _as_library_uses(value: Any) -> Any:
    # TensorFlow's wrappers make their lists and option objects afresh, and never change them.
    if isinstance(value, list):
        return tuple(value)
    options = _is_library(value) and type(value).__name__.endswith("Options")
    return repr(vars(value)) if options else value


def _cell_value(cell: types.CellType) -> Any:
    try:
        return cell.cell_contents
    except ValueError:  # not assigned yet
        return None
