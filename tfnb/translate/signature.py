"""A node read through its op's definition: attributes, arguments and output types."""

from typing import Any

import tensorflow as tf

from tfnb._tf.capi import op_def
from tfnb.graph import effects
from tfnb.graph.protos import as_python, with_defaults
from tfnb.graph.signatures import output_slots
from tfnb.graph.snapshot import Node


def attributes(node: Node) -> dict[str, Any]:
    """Python values by name, defaults included."""
    return {
        name: as_python(value, decoded=True)
        for name, value in with_defaults(node.proto, op_def(node.op)).items()
        if not name.startswith("_")
    }


def output_types(node: Node) -> list[tf.DType]:
    return [tf.as_dtype(slot.dtype) for slot in output_slots(node.proto, {})]


def is_stateful(op_type: str) -> bool:
    return not effects.is_pure(op_type)
