"""A node read through its op's definition: attributes, arguments and output types."""

from typing import Any

import tensorflow as tf

from tfnb._tf.capi import op_def as definition
from tfnb.graph.snapshot import Node

_READERS: dict[str, Any] = {
    "s": lambda text: text.decode(errors="replace"),
    "i": int,
    "f": float,
    "b": bool,
    "type": lambda enum: tf.as_dtype(enum).base_dtype,
    "shape": tf.TensorShape,
    "tensor": lambda proto: proto,
    "func": lambda function: function.name,
}


def attributes(node: Node) -> dict[str, Any]:
    """Python values by name, defaults included."""
    op_def = definition(node.op)
    declared = op_def.attr if op_def else ()
    defaults = {
        attr.name: attr.default_value for attr in declared if attr.HasField("default_value")
    }
    given = {name: value for name, value in node.attrs.items() if not name.startswith("_")}
    return {name: _read(value) for name, value in (defaults | given).items()}


def _read(value: Any) -> Any:
    kind = value.WhichOneof("value")
    if kind == "list":
        return [_READERS[field.name](x) for field, items in value.list.ListFields() for x in items]
    return _READERS[kind](getattr(value, kind)) if kind in _READERS else None


def types_of(argument: Any, attrs: dict[str, Any]) -> list[tf.DType]:
    """One dtype for each tensor in an input or output argument."""
    if argument.type_list_attr:
        return list(attrs[argument.type_list_attr])
    dtype = attrs[argument.type_attr] if argument.type_attr else tf.as_dtype(argument.type)
    return [dtype] * (attrs[argument.number_attr] if argument.number_attr else 1)


def output_types(op_type: str, attrs: dict[str, Any]) -> list[tf.DType]:
    op_def: Any = definition(op_type)
    return [dtype for arg in op_def.output_arg for dtype in types_of(arg, attrs)]


def is_stateful(op_type: str) -> bool:
    op_def: Any = definition(op_type)
    # Assign and its kin write through a reference without being marked, and Python can do anything.
    writes = any(argument.is_ref for argument in op_def.input_arg)
    return bool(op_def.is_stateful or writes or op_type == "PyFuncStateless")
