"""Damage that TensorFlow does not report, but answers by aborting the process."""

import functools
import math
from collections.abc import Callable, Iterator
from typing import Any

import tensorflow as tf

from tfnb._tf.capi import op_def
from tfnb.graph import kinds, limits
from tfnb.graph.signatures import MAX_OUTPUTS
from tfnb.graph.snapshot import Snapshot

_MAX_RANK = 254
_ITEM_SIZES = {
    dtype.as_datatype_enum: dtype.size
    for dtype in vars(tf.dtypes).values()
    if isinstance(dtype, tf.DType) and dtype not in (tf.string, tf.variant, tf.resource)
}


def faults(snapshot: Snapshot) -> Iterator[str]:
    """A sentence for each malformed node, in functions too."""
    nodes = snapshot.nodes
    for node in nodes.values():
        if (check := _check_for(node.op)) and (fault := check(node.proto)):
            yield f"{node.describe()} {fault}"
        if node.op in kinds.MERGES:
            ops = [nodes[ref.node].op if ref.node in nodes else "" for ref in node.inputs]
            entries = sum(not op.endswith("NextIteration") for op in ops)
            if 1 != entries < len(ops):
                yield f"{node.describe()} heads a loop that it enters {entries} times, not once"
    for name, function in snapshot.functions.items():
        for proto in function.node_def:
            if (check := _check_for(proto.op)) and (fault := check(proto)):
                yield f"{proto.name!r} ({proto.op}, function {name!r}) {fault}"


@functools.cache
def _check_for(op: str) -> Callable[[Any], str | None] | None:
    if op == "Const":
        return _constant_fault
    definition = op_def(op)
    arguments = (*definition.input_arg, *definition.output_arg) if definition else ()
    counts = {arg.number_attr for arg in arguments if arg.number_attr}
    return functools.partial(_count_fault, sorted(counts)) if counts else None


def _count_fault(names: list[str], proto: Any) -> str | None:
    for name in names:
        number = proto.attr[name].i if name in proto.attr else 0
        if not 0 <= number <= max(MAX_OUTPUTS, len(proto.input)):
            return f"has {name} = {number:,}; a node has at most {MAX_OUTPUTS:,} outputs"
    return None


def _constant_fault(proto: Any) -> str | None:
    attrs = proto.attr
    if "value" not in attrs or "dtype" not in attrs:
        return "lacks its value or its dtype"
    tensor, dtype = attrs["value"].tensor, attrs["dtype"]
    if tensor.dtype != dtype.type and not dtype.placeholder:
        return "holds a value of another dtype than it declares"
    shape = tensor.tensor_shape
    sizes = [dim.size for dim in shape.dim]
    if shape.unknown_rank or len(sizes) > _MAX_RANK or min(sizes, default=0) < 0:
        return "has an invalid shape"
    item_size = _ITEM_SIZES.get(tensor.dtype, 1)
    if math.prod(size or 1 for size in sizes) * item_size > limits.MAX_CONSTANT_BYTES:
        return f"has the shape {sizes}, which passes the limit of 16 GB"
    return None
