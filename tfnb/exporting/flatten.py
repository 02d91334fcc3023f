"""A graph as converters need it: with no calls, and no updates that no output depends on."""

import re
from collections.abc import Collection
from dataclasses import replace

from tfnb.base.text import listing
from tfnb.errors import warn
from tfnb.formats import validate
from tfnb.graph import edit, effects, kinds, order, rewrite
from tfnb.graph.functions import Body, closed, opened
from tfnb.graph.inline import inline_calls
from tfnb.graph.protos import attr
from tfnb.graph.snapshot import Node, Ref, Snapshot

_GENERATED = re.compile(r"(?<![^/])(Stateful)?PartitionedCall(_\d+)?/")


def without_calls(snapshot: Snapshot) -> Snapshot:
    """In the bodies of loops and branches too. A call's own name still gives its results."""
    compiled = [
        proto.name
        for protos in (
            [n.proto for n in snapshot],
            *(f.node_def for f in snapshot.functions.values()),
        )
        for proto in protos
        if attr(proto, "_XlaMustCompile").b
    ]
    if compiled:
        warn(
            f"This format has no calls, so {listing(compiled)} loses jit_compile=True. Rounding "
            "and stateless random numbers may differ. A SavedModel keeps it."
        )
    flat = _flat(snapshot)
    functions = dict(snapshot.functions)
    for name, function in validate.with_used_functions(flat, "The graph").functions.items():
        if any(proto.op in kinds.CALLS or proto.op in functions for proto in function.node_def):
            body = opened(function, functions)
            inner = _flat(
                replace(snapshot, nodes=body.nodes), [a.name for a in function.signature.input_arg]
            )
            functions[name] = closed(Body(dict(inner.nodes), body.results), function, functions)
    return validate.with_used_functions(replace(flat, functions=functions), "The graph")


def _flat(snapshot: Snapshot, arguments: Collection[str] = ()) -> Snapshot:
    flat = inline_calls(snapshot)
    used = {*flat.nodes, *arguments}
    short: dict[str, str] = {}
    for name in flat.nodes:
        if name not in snapshot.nodes and (wanted := _GENERATED.sub("", name)) not in used:
            used.add(short.setdefault(name, wanted))

    def plain(node: Node) -> Node:
        if node.op == "IdentityN" and len(types := attr(node, "T").list.type) < 2:
            op, attrs = ("Identity", {"T": {"type": types[0]}}) if types else ("NoOp", {})
            return edit.new_node(node.name, op, node.inputs, node.controls, **attrs)
        # What a body recorded for any caller can contradict what this one gives it.
        return node if node.name in snapshot.nodes else edit.with_attrs(node, _output_shapes=None)

    return rewrite.rename(flat.with_nodes(map(plain, flat)), short)


def without_idle_updates(snapshot: Snapshot, kept: Collection[Ref]) -> Snapshot:
    """As a Keras LSTM moves its dropout's seed even when it is not training."""
    nodes, functions = snapshot.nodes, snapshot.functions.get
    used = {ref.node for node in snapshot for ref in node.inputs} | {ref.node for ref in kept}
    updates = {
        node.name: node.inputs[0].node
        for node in snapshot
        if effects.of_op(node.op) == (effects.State.VARIABLE, True)
        and node.name not in used
        and nodes[node.inputs[0].node].op in kinds.VARIABLES
    }
    acting = (
        node.name
        for node in snapshot
        if node.name not in updates
        and (kinds.calls_functions(node.op) or effects.changes_state(node.proto, functions))
    )
    roots = [*(ref.node for ref in kept), *acting]
    observed = set(order.postorder(roots, lambda name: [ref.node for ref in nodes[name].inputs]))
    idle = {name: variable for name, variable in updates.items() if variable not in observed}
    if not idle:
        return snapshot
    names = listing(dict.fromkeys(idle.values()))
    warn(f"The updates of {names} were left out, since no output depends on those variables.")
    snapshot = edit.updated(snapshot, (edit.new_node(name, "NoOp") for name in idle))
    return rewrite.upstream(snapshot, [ref.node for ref in kept])
