"""Questions about the graph. None runs a node of the user's or flushes the buffer."""

from typing import Any

import tensorflow as tf

from tfnb._tf import inference
from tfnb.core.core import Core
from tfnb.errors import GraphError
from tfnb.graph import order
from tfnb.graph.record import Port, Record


def _tensor(core: Core, port: Port) -> Any:
    return core.lookup.op(port[0]).outputs[port[1]]


def shape(core: Core, tensor: Any) -> tf.TensorShape:
    found = _tensor(core, core.lookup.port(tensor))
    if found.op.type == "VarHandleOp":  # a variable's name stands for its value
        return tf.TensorShape(found.op.get_attr("shape"))
    return found.shape


def set_shape(core: Core, tensor: Any, refined: Any) -> tf.TensorShape:
    port, known = core.lookup.port(tensor), shape(core, tensor)
    try:
        merged = known.merge_with(refined)
        if merged.as_proto() != known.as_proto():
            core.set_shape(port, merged)
    except (ValueError, TypeError):
        raise GraphError(
            f"{port[0].describe()} has the shape {known}, which cannot be refined to {refined}."
        ) from None
    return merged


def handle_data(core: Core, tensor: Any) -> list[tf.TensorSpec]:
    record, port = core.lookup.node(tensor)
    found = _tensor(core, (record, port) if port else core.lookup.port(core.lookup.op(record)))
    if found.dtype not in (tf.resource, tf.variant):
        raise GraphError(f"{record.describe()} is {found.dtype.name}, not a handle.")
    held = [tf.TensorSpec(sizes, dtype) for dtype, sizes in inference.held_by(found)]
    attrs = record.proto.attr
    if not held and "component_types" in attrs:  # a queue says so only in its attributes
        types, shapes = attrs["component_types"].list.type, attrs["shapes"].list.shape
        return [tf.TensorSpec(shapes[i] if shapes else None, t) for i, t in enumerate(types)]
    return held


def constant_value(core: Core, tensor: Any) -> Any:
    port = record, _ = core.lookup.port(tensor)
    # TensorFlow would take a default for the value, though a feed may replace it.
    sources = order.postorder([record], _value_sources)
    if any(source.op == "PlaceholderWithDefault" for source in sources):
        return None
    try:
        return inference.evaluate_constant(_tensor(core, port))
    except tf.errors.OpError as error:
        raise GraphError(f"{record.describe()} cannot be evaluated: {error.message}") from None


def _value_sources(record: Record) -> list[Record]:
    return [] if record.op in ("Shape", "Rank", "Size") else [s for s, _ in record.inputs]
