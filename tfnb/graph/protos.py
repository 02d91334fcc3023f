"""Reading NodeDefs and their attributes. Those of a file may be damaged."""

import re
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import tensorflow as tf

from tfnb._tf.protobufs import AttrValue
from tfnb.graph.snapshot import Node, Output, Shape

_UUID = re.compile(rb"[0-9a-f]{8}(-?[0-9a-f]{4}){3}-?[0-9a-f]{12}")


def copied(proto: Any) -> Any:
    copy = type(proto)()
    copy.CopyFrom(proto)
    return copy


def attr(node: Any, name: str) -> Any:
    """An attribute of a Node or a NodeDef; an empty AttrValue if it has none."""
    attrs = node.attrs if isinstance(node, Node) else node.attr
    return attrs[name] if name in attrs else AttrValue()  # noqa: SIM401


def with_defaults(proto: Any, definition: Any) -> dict[str, Any]:
    """A NodeDef's attributes, over the defaults of its OpDef, if it has one."""
    declared = definition.attr if definition else ()
    defaults = {a.name: a.default_value for a in declared if a.HasField("default_value")}
    return {**defaults, **proto.attr}


def converted(value: Any, convert: Callable[[str, Any], Any]) -> Any:
    """What an AttrValue holds, or a list of it, through ``convert(field name, item)``."""
    field = value.WhichOneof("value")
    if field == "list":
        return [convert(f.name, item) for f, items in value.list.ListFields() for item in items]
    return convert(field, getattr(value, field)) if field else None


def as_python(value: Any, *, decoded: bool = False) -> Any:
    """An AttrValue as `tf.Operation.get_attr` gives it: a tensor stays a TensorProto.

    With `decoded`, bytes become text, and a reference dtype becomes its base.
    """

    def plain(field: str, item: Any) -> Any:
        if field == "type":
            return tf.as_dtype(item).base_dtype if decoded else tf.as_dtype(item)
        if field == "shape":
            return tf.TensorShape(item)
        if field == "func":
            return item.name
        return item.decode(errors="replace") if field == "s" and decoded else item

    return converted(value, plain)


def is_counter(op: str, name: str) -> bool:
    """Whether the attribute holds a process-wide counter, and so tells no two nodes apart."""
    return name == "metadata" and "Dataset" in op


def stable_shared_name(value: Any) -> bytes:
    """A `shared_name` without the UUID that each run of the same code draws afresh."""
    return _UUID.sub(b"", value.s)


def meets_request(device: str, request: str) -> bool:
    """Whether a device is one that a node asks for. None meets a malformed request."""
    real = tf.DeviceSpec.from_string(device)
    try:
        asked = tf.DeviceSpec.from_string(request)
    except ValueError:
        return False
    return bool(real.make_merged_spec(asked) == real)


def functions_in(value: Any) -> list[Any]:
    """The NameAttrLists by which an AttrValue names functions."""
    return [value.func] if value.HasField("func") else list(value.list.func)


def function_attrs(proto: Any) -> Iterator[Any]:
    """Those of all of a NodeDef's attributes, in a fixed order."""
    for name in sorted(proto.attr):
        yield from functions_in(proto.attr[name])


def dtype_name(number: int) -> str:
    try:
        return str(tf.as_dtype(number).base_dtype.name)
    except (TypeError, KeyError):
        return "?"


def shape_of(proto: Any) -> Shape:
    if proto.unknown_rank:
        return None
    return tuple(dim.size if dim.size >= 0 else None for dim in proto.dim)


def tensor_type(tensor: Any) -> Output:
    """Of a TensorProto."""
    return Output(dtype_name(tensor.dtype), shape_of(tensor.tensor_shape))


def variable_type(node: Any) -> Output:
    """What a variable's Node or NodeDef says that it holds."""
    shape = shape_of(attr(node, "shape").shape)
    if node.op == "Variable" and not shape:  # the first variable op could not say "any shape"
        shape = None
    return Output(dtype_name(attr(node, "dtype").type), shape)


def array_of(tensor: Any, most: int) -> Any:
    """A TensorProto's array; None for a variant, for damage, or beyond `most` elements."""
    size = tensor_type(tensor).size
    if size is None or size > most:
        return None
    try:
        return tf.make_ndarray(tensor)
    except (TypeError, ValueError, KeyError):
        return None


def as_array(value: Any) -> np.ndarray:
    """A fetched value as an array. NumPy's own string dtype would drop trailing zero bytes."""
    return np.asarray(value, dtype=object if isinstance(value, bytes) else None)
