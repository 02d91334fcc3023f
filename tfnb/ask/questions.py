"""Questions about the graph. None runs a node of the user's or flushes the buffer."""

from typing import Any

import tensorflow as tf

from tfnb._tf import inference
from tfnb.ask.node_info import NodeInfo
from tfnb.build.to_snapshot import display_names
from tfnb.core.core import Core
from tfnb.core.requests import locate_node, locate_tensor
from tfnb.errors import GraphError
from tfnb.graph import kinds, order
from tfnb.graph.record import Record, closure


def _tensor(core: Core, thing: Any) -> Any:
    record, port = locate_tensor(core.draft, thing)
    return core.draft.op(record).outputs[port]


def describe(core: Core, node: Any) -> NodeInfo:
    with core.lock:
        return NodeInfo(core, locate_node(core.draft, node)[0])


def shape(core: Core, tensor: Any) -> tf.TensorShape:
    with core.lock:
        found = _tensor(core, tensor)
        if found.op.type == "VarHandleOp":  # a variable's name stands for its value
            return tf.TensorShape(found.op.get_attr("shape"))
        return found.shape


def set_shape(core: Core, tensor: Any, refined: Any) -> tf.TensorShape:
    with core.lock:
        record, _ = locate_tensor(core.draft, tensor)
        found, known = _tensor(core, tensor), shape(core, tensor)
        try:
            merged = known.merge_with(refined)
            if merged.as_proto() != known.as_proto():
                found.set_shape(merged)
        except (ValueError, TypeError):
            raise GraphError(
                f"{record.describe()} has the shape {known}, which cannot be refined to {refined}."
            ) from None
        record.outputs = core.draft.current_outputs(record)
        core.ledger.version += 1  # pictures and feed checks are cached by it
    core.notify("cell")
    return merged


def handle_data(core: Core, tensor: Any) -> list[tf.TensorSpec]:
    with core.lock:
        record, port = locate_node(core.draft, tensor)
        found = _tensor(core, core.draft.op(record) if not port else tensor)
        if found.dtype not in (tf.resource, tf.variant):
            raise GraphError(f"{record.describe()} is {found.dtype.name}, not a handle.")
        held = [tf.TensorSpec(sizes, dtype) for dtype, sizes in inference.held_by(found)]
        attrs = record.proto.attr
        if not held and "component_types" in attrs:  # a queue says so only in its attributes
            types, shapes = attrs["component_types"].list.type, attrs["shapes"].list.shape
            return [tf.TensorSpec(shapes[i] if shapes else None, t) for i, t in enumerate(types)]
        return held


def constant_value(core: Core, tensor: Any) -> Any:
    with core.lock:
        record, port = locate_tensor(core.draft, tensor)
        # TensorFlow would take a default for the value, though a feed may replace it.
        sources = order.postorder([record], _value_sources)
        if any(source.op == "PlaceholderWithDefault" for source in sources):
            return None
        try:
            return inference.evaluate_constant(core.draft.op(record).outputs[port])
        except tf.errors.OpError as error:
            raise GraphError(f"{record.describe()} cannot be evaluated: {error.message}") from None


def _value_sources(record: Record) -> list[Record]:
    return [] if record.op in ("Shape", "Rank", "Size") else [s for s, _ in record.inputs]


def _names(core: Core, records: list[Record]) -> list[str]:
    return list(display_names(core.draft, records, merge=False).values())


def ancestors(core: Core, node: Any) -> list[str]:
    with core.lock:
        record = locate_node(core.draft, node)[0]
        return _names(core, [r for r in _in_order(closure([record])) if r is not record])


def consumers(core: Core, node: Any, indirect: bool) -> list[str]:
    def users(record: Record) -> list[Record]:
        return [user for user in dict.fromkeys(record.consumers) if user.active]

    with core.lock:
        record, port = locate_node(core.draft, node)
        port = None if record.op in kinds.VARIABLES else port
        direct = [user for user in users(record) if port is None or (record, port) in user.inputs]
        return _names(core, _in_order(order.postorder(direct, users)[::-1]) if indirect else direct)


def topological_order(core: Core) -> list[str]:
    with core.lock:
        return _names(core, _in_order(list(core.ledger.records())))


def _in_order(records: list[Record]) -> list[Record]:
    members = set(records)
    return order.postorder(records, lambda r: [s for s in r.forward_sources() if s in members])
