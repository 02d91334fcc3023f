"""Replaces each function call by the function's body."""

from collections.abc import Iterator
from typing import Any

import tensorflow as tf

from tfnb.base.text import claim_name
from tfnb.errors import GraphError
from tfnb.graph import calls, edit, kinds
from tfnb.graph.functions import opened
from tfnb.graph.protos import copied
from tfnb.graph.signatures import input_slots, output_slots
from tfnb.graph.snapshot import Node, Ref, Snapshot

_MOST_NODES = 500_000  # nested calls multiply


def inline_calls(snapshot: Snapshot) -> Snapshot:
    """A body goes under its call's name, with its cell and line; the call becomes an IdentityN."""
    taken = set(snapshot.nodes)
    in_frames = any(node.op in kinds.V1_CONTROL_FLOW for node in snapshot)
    flat = []
    pending: list[tuple[Node, tuple[str, ...]]] = [(node, ()) for node in list(snapshot)[::-1]]
    while pending:
        node, callers = pending.pop()
        name, bound = calls.target(node)
        if (
            name not in snapshot.functions or name in callers
        ):  # a recursive call stays, and is refused
            flat.append(node)
            continue
        if in_frames and node.inputs:  # the body's constants must join a v1 loop or branch
            dtype = {"type": input_slots(node.proto, snapshot.functions)[0].dtype}
            pivot = claim_name(f"{node.name}/pivot", taken, "_")
            flat.append(edit.new_node(pivot, "Identity", node.inputs[:1], T=dtype))
            node = node._replace(controls=(*node.controls, pivot))
        body = list(_expand(node, snapshot, _bind(snapshot.functions[name], bound), taken))
        pending.extend((inner, (*callers, name)) for inner in reversed(body))
        if len(taken) > _MOST_NODES:
            raise GraphError(
                f"Inlining {node.describe()} passes {_MOST_NODES:,} nodes. Choose fewer outputs."
            )
    return snapshot.with_nodes(flat)


def _expand(call: Node, snapshot: Snapshot, function: Any, taken: set[str]) -> Iterator[Node]:
    nodes, results = opened(function, snapshot.functions)
    names = {name: claim_name(f"{call.name}/{name}", taken, "_") for name in nodes}
    arguments = calls.arguments(function, call.op, call.inputs)

    def resolve(ref: Ref) -> Ref:
        return Ref(names[ref.node], ref.port) if ref.node in names else arguments[ref.node]

    for name, node in nodes.items():
        inputs = tuple(map(resolve, node.inputs))
        controls = tuple(names[control] for control in node.controls if control in names)
        if not any(source in names for source in node.sources):
            controls = call.controls
        yield Node(
            names[name], node.op, inputs, controls, "", node.proto, cell=call.cell, line=call.line
        )
    effects = tuple(names[name] for name in sorted(function.control_ret.values()))
    types = [slot.dtype for slot in output_slots(call.proto, snapshot.functions)]
    proto = tf.compat.v1.NodeDef(op="IdentityN", attr={"T": {"list": {"type": types}}})
    yield call._replace(
        op="IdentityN",
        inputs=tuple(map(resolve, results)),
        controls=call.controls + effects,
        proto=proto,
    )


def _bind(function: Any, bound: Any) -> Any:
    """Fills in the attributes that a generic function leaves to its caller."""
    if not function.signature.attr:
        return function
    function = copied(function)
    for value in (value for proto in function.node_def for value in proto.attr.values()):
        if value.placeholder in bound:
            value.CopyFrom(bound[value.placeholder])
    return function
