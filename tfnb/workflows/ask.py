"""Questions about the graph. None runs a node of the user's or flushes the buffer."""

import math
from collections import Counter
from typing import Any

import tensorflow as tf

from tfnb._tf import registry
from tfnb.build.snapshots import display_names
from tfnb.errors import GraphError
from tfnb.formats.weights import variable_type
from tfnb.graph import kinds, order
from tfnb.graph.record import Record, closure
from tfnb.graph.snapshot import Output
from tfnb.graph.table import Table, count
from tfnb.workflows.ask_node import NodeInfo
from tfnb.workflows.core import Core
from tfnb.workflows.export import trainable_names
from tfnb.workflows.requests import locate, locate_tensor


def _node(core: Core, thing: Any) -> Record:
    """A variable stands for its own node here, not for its read."""
    record = locate(core.draft, thing)[0]
    if not isinstance(thing, str | bytes | tf.Operation | tf.Tensor):
        while record.op not in kinds.VARIABLES and record.inputs:
            record = record.inputs[0][0]
    return record


def _tensor(core: Core, thing: Any) -> Any:
    record, port = locate_tensor(core.draft, thing)
    return core.draft.op(record).outputs[port]


def describe(core: Core, node: Any) -> NodeInfo:
    with core.lock:
        return NodeInfo(core, _node(core, node))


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
        is_variable = not isinstance(tensor, str | bytes | tf.Operation | tf.Tensor)
        record = _node(core, tensor)
        found = core.draft.op(record).outputs[0] if is_variable else _tensor(core, tensor)
        if found.dtype not in (tf.resource, tf.variant):
            raise GraphError(f"{record.describe()} is {found.dtype.name}, not a handle.")
        held = [tf.TensorSpec(sizes, dtype) for dtype, sizes in registry.held_by(found)]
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
            return registry.evaluate_constant(core.draft.op(record).outputs[port])
        except tf.errors.OpError as error:
            raise GraphError(f"{record.describe()} cannot be evaluated: {error.message}") from None


def _value_sources(record: Record) -> list[Record]:
    return [] if record.op in ("Shape", "Rank", "Size") else [s for s, _ in record.inputs]


def _names(core: Core, records: list[Record]) -> list[str]:
    return list(display_names(core.draft, records, merge=False).values())


def ancestors(core: Core, node: Any) -> list[str]:
    with core.lock:
        record = _node(core, node)
        return _names(core, [r for r in _in_order(closure([record])) if r is not record])


def consumers(core: Core, node: Any, indirect: bool) -> list[str]:
    def users(record: Record) -> list[Record]:
        return [user for user in dict.fromkeys(record.consumers) if user.active]

    with core.lock:
        record = _node(core, node)
        port = locate(core.draft, node)[1] if record.op not in kinds.VARIABLES else None
        direct = [user for user in users(record) if port is None or (record, port) in user.inputs]
        return _names(core, _in_order(order.postorder(direct, users)[::-1]) if indirect else direct)


def topological_order(core: Core) -> list[str]:
    with core.lock:
        return _names(core, _in_order(list(core.ledger.records())))


def _in_order(records: list[Record]) -> list[Record]:
    members = set(records)

    def forward_sources(record: Record) -> list[Record]:
        return [s for s in record.sources() if s in members and not s.op.endswith("NextIteration")]

    return order.postorder(records, forward_sources)


def nodes(core: Core) -> Table:
    rows = [
        (
            node.name,
            node.op,
            ", ".join([*map(str, node.inputs), *(f"^{name}" for name in node.controls)]),
            ", ".join(map(str, node.outputs or ())),
            node.device,
            node.cell,
            node.line,
            node.state,
        )
        for node in core.snapshot()
    ]
    columns = ("name", "op", "inputs", "outputs", "device", "cell", "line", "state")
    return Table(count(len(rows), "node"), columns, rows)


def _size(output: Output) -> int | None:
    sizes = output.shape
    return None if sizes is None or None in sizes else math.prod(n or 0 for n in sizes)


def variables(core: Core) -> Table:
    trainable = set(trainable_names(core))
    found = [(node, variable_type(node)) for node in core.snapshot() if node.op in kinds.VARIABLES]
    rows = [(n.name, *held, _size(held), n.name in trainable, n.cell, n.line) for n, held in found]
    total = count(sum(_size(held) or 0 for _, held in found), "value")
    columns = ("name", "dtype", "shape", "size", "trainable", "cell", "line")
    return Table(f"{count(len(rows), 'variable')}, {total}", columns, rows)


def scopes(core: Core) -> Table:
    totals: dict[str, Counter[str]] = {}
    for node in core.snapshot():
        tally = totals.setdefault(node.scope, Counter())
        tally["nodes"] += 1
        if node.op in kinds.VARIABLES:
            tally.update(variables=1, values=_size(variable_type(node)) or 0)
    inner_first = order.postorder(totals, lambda scope: [scope.rpartition("/")[0]])[::-1]
    for scope in filter(None, inner_first):
        totals.setdefault(scope.rpartition("/")[0], Counter()).update(totals[scope])
    rows = [
        (scope, scope.count("/") + 1, tally["nodes"], tally["variables"], tally["values"])
        for scope, tally in sorted(totals.items(), key=lambda item: item[0].split("/"))
        if scope
    ]
    return Table(
        count(len(rows), "scope"), ("scope", "depth", "nodes", "variables", "values"), rows
    )


def summaries(core: Core) -> Table:
    rows = []
    with core.lock:
        for tensor in core.draft.graph.get_collection(tf.compat.v1.GraphKeys.SUMMARIES):
            record = locate(core.draft, tensor)[0]
            ports = [f"{source.name}:{port}" for source, port in record.inputs]
            tag: Any = constant_value(core, ports[0]) if len(ports) > 1 else None
            tag = tag.item() if hasattr(tag, "item") and tag.size == 1 else tag
            text = tag.decode(errors="replace") if isinstance(tag, bytes) else None
            source = ports[1] if len(ports) > 1 else ", ".join(ports)
            rows.append((tensor.name, record.op, text, source, record.cell, record.line))
    title = f"{len(rows):,} {'summary' if len(rows) == 1 else 'summaries'}"
    return Table(title, ("name", "op", "tag", "tensor", "cell", "line"), rows)
