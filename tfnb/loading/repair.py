"""Mends for what TensorFlow would refuse, or get wrong, in an odd file. Each leaves a notice."""

from collections.abc import Container, Iterable
from dataclasses import replace
from typing import Any

import tensorflow as tf

from tfnb._tf.capi import op_def
from tfnb._tf.loaded import GRADIENTS
from tfnb.base.text import count, free_name, listing
from tfnb.errors import FileError
from tfnb.graph import calls, edit, kinds, rewrite
from tfnb.graph.edit import OUTSIDE, updated, with_attrs
from tfnb.graph.protos import attr, copied, functions_in
from tfnb.graph.snapshot import Node, Snapshot

_RUN_MARKERS = frozenset({"_Arg", "_Retval", "_Send", "_Recv"})


def without_broken_colocation(
    snapshot: Snapshot, label: str, strict: bool, notices: list[str]
) -> Snapshot:
    nodes = snapshot.nodes

    def kept(node: Node) -> tuple[str, ...]:
        return tuple(name for name in node.colocated if name in nodes or name.startswith(OUTSIDE))

    broken = [node for node in nodes.values() if node.colocated and kept(node) != node.colocated]
    if not broken:
        return snapshot
    absent = listing(sorted({repr(n) for node in broken for n in node.colocated if n not in nodes}))
    if strict:
        raise FileError(
            f"{label} asks for {broken[0].describe()} to be colocated with nodes that it does not "
            f"have: {absent}. Leave out validate_colocation to drop such requests."
        )
    notices.append(f"Dropped colocation with nodes that the model does not have: {absent}.")
    return updated(snapshot, (node._replace(colocated=kept(node)) for node in broken))


def thaw_assigned_constants(
    snapshot: Snapshot, label: str, notices: list[str]
) -> tuple[Snapshot, dict[str, Any]]:
    """Freezing turns even a variable that is assigned to into a Const. Turn those back."""
    nodes = snapshot.nodes
    frozen = {
        ref.node: nodes[ref.node]
        for node in nodes.values()
        if (ports := kinds.ref_inputs(node.op))
        for port, ref in enumerate(node.inputs)
        if port in ports and ref.node in nodes and nodes[ref.node].op == "Const"
    }
    if not frozen:
        return snapshot, {}
    notices.append(
        f"Turned {count(len(frozen), 'frozen constant')} back into variables, since the graph "
        f"assigns to them: {listing(frozen)}."
    )
    try:
        values = {name: tf.make_ndarray(attr(n, "value").tensor) for name, n in frozen.items()}
    except (ValueError, TypeError) as error:
        raise FileError(f"{label} has a damaged constant: {error}.") from None
    thawed = (
        with_attrs(node, op="VariableV2", value=None, shape=tf.TensorShape(values[name].shape))
        for name, node in frozen.items()
    )
    return updated(snapshot, thawed), values


def without_phantoms(snapshot: Snapshot, saved: Container[str]) -> Snapshot:
    """Saving leaves variables that nothing restores or uses, such as a ShardedVariable's shards.

    Keras before 3.16 leaves some that only initialize a variable that is restored anyway.
    """
    nodes, users = snapshot.nodes, snapshot.consumers

    def is_idle(name: str) -> bool:
        node = nodes[name]
        return node.op == "AssignVariableOp" and name not in users and node.inputs[0].node in saved

    dropped: set[str] = set()
    for node in snapshot:
        if node.op == "VarHandleOp" and node.name not in saved:
            reads = users.get(node.name, [])
            after = [user for name in reads for user in users.get(name, ())]
            if all(nodes[n].op == "ReadVariableOp" for n in reads) and all(map(is_idle, after)):
                dropped.update((node.name, *reads, *after))
    return snapshot.with_nodes(node for node in snapshot if node.name not in dropped)


def without_markers(snapshot: Snapshot, notices: list[str]) -> Snapshot:
    """A graph dumped from inside a run has ops that only that run could use."""
    markers = [node for node in snapshot.nodes.values() if node.op in _RUN_MARKERS]

    def plain(node: Node) -> Node:
        if node.op == "_Arg" or (node.op == "_Recv" and attr(node, "client_terminated").b):
            dtype = attr(node, "T" if node.op == "_Arg" else "tensor_type")
            return edit.new_node(node.name, "Placeholder", dtype=dtype)
        if node.op == "_Retval" or (node.op == "_Send" and attr(node, "client_terminated").b):
            return edit.new_node(
                node.name, "Identity", node.inputs, node.controls, T=attr(node, "T")
            )
        return node

    changed = [new for node in markers if (new := plain(node)) is not node]
    if changed:
        names = listing(node.name for node in changed)
        notices.append(f"Turned a past run's feeds and fetches into plain nodes: {names}.")
    return updated(snapshot, changed)


def without_clashing_functions(snapshot: Snapshot, notices: list[str]) -> Snapshot:
    """Rename each function that has the name of a registered op."""
    names = {
        name: free_name(f"{name}_function", snapshot.functions)
        for name in snapshot.functions
        if op_def(name) is not None
    }
    if not names:
        return snapshot
    notices.append(f"Renamed functions that have the name of an op: {listing(names)}.")

    def redirected(proto: Any) -> dict[str, Any]:
        attrs = {key: copied(value) for key, value in proto.attr.items()}
        for value in attrs.values():
            for call in functions_in(value):
                call.name = names.get(call.name, call.name)
        return attrs

    snapshot = edit.with_attrs_everywhere(snapshot, kinds.calls_functions, redirected)
    functions = {names.get(name, name): copied(f) for name, f in snapshot.functions.items()}
    for name, function in functions.items():
        function.signature.name = name
    gradients = {names.get(f, f): names.get(g, g) for f, g in snapshot.gradients.items()}
    return replace(snapshot, functions=functions, gradients=gradients)


def without_python(snapshot: Snapshot, notices: list[str]) -> Snapshot:
    """A file's numbered callbacks and gradients would find unrelated ones in this process."""
    lost: set[str] = set()

    def orphaned(proto: Any) -> dict[str, Any]:
        if attrs := rewrite.disowning(proto, foreign=True):
            lost.add(proto.name)
        return attrs

    ops = kinds.PY_FUNCS | {"IdentityN"}
    snapshot = edit.with_attrs_everywhere(snapshot, ops.__contains__, orphaned)
    if lost:
        notices.append(
            "A file cannot hold Python code, so the callbacks or custom gradients of these nodes "
            f"will fail if used: {listing(sorted(lost))}."
        )
    return snapshot


def with_gradients(snapshot: Snapshot) -> Snapshot:
    """Let gradients pass through calls, whose gradient functions stayed with their author."""
    return edit.with_attrs_everywhere(
        snapshot, GRADIENTS.__contains__, lambda proto: {"_gradient_op_type": GRADIENTS[proto.op]}
    )


def without_newer_attrs(snapshot: Snapshot, producer_ops: Any, notices: list[str]) -> Snapshot:
    """Drop attributes that a later TensorFlow added, naming those that may change a result."""
    defaults = {(op.name, a.name): a.default_value for op in producer_ops.op for a in op.attr}
    ignored: set[str] = set()

    def unknown(proto: Any) -> dict[str, None]:
        known = {a.name for a in op_def(proto.op).attr}  # type: ignore[union-attr]
        names = [name for name in proto.attr if name not in known and not name.startswith("_")]
        ignored.update(
            f"{proto.op}.{n}" for n in names if defaults.get((proto.op, n)) != proto.attr[n]
        )
        return dict.fromkeys(names)

    snapshot = edit.with_attrs_everywhere(snapshot, lambda op: op_def(op) is not None, unknown)
    if ignored:
        notices.append(
            "The model comes from a later TensorFlow. Results may differ, as this one ignores "
            f"{listing(sorted(ignored))}."
        )
    return snapshot


def without_recorded_shapes(snapshot: Snapshot, names: Iterable[str]) -> Snapshot:
    nodes = (snapshot.nodes[name] for name in names if name in snapshot.nodes)
    recorded = (node for node in nodes if "_output_shapes" in node.attrs)
    return updated(snapshot, (with_attrs(node, _output_shapes=None) for node in recorded))


def with_handle_data(snapshot: Snapshot) -> Snapshot:
    """The snapshot, whose functions must come after those that they call."""
    if not snapshot.functions:
        return snapshot
    given: dict[str, dict[int, list[Any]]] = {}  # function to argument to VarHandleOps

    def note(proto: Any, variables: list[list[Any]]) -> None:
        for name in calls.functions_of(proto):
            for index, found in enumerate(calls.passed_on(proto.op, variables)):
                known = given.setdefault(name, {}).setdefault(index, [])
                known[:] = (known + [one for one in found if one not in known])[:2]

    held = {n.name: [_held(n.proto)] for n in snapshot.nodes.values() if n.op == "VarHandleOp"}
    for node in snapshot.nodes.values():
        if node.op in calls.CALLERS:
            note(node.proto, [held.get(ref.node, []) for ref in node.inputs])
    functions = dict(snapshot.functions)
    for name, function in reversed(list(snapshot.functions.items())):
        arguments = function.signature.input_arg
        inner = {
            i: found for i, found in given.get(name, {}).items() if found and i < len(arguments)
        }
        by_name = {arguments[index].name: found for index, found in inner.items()}
        for proto in function.node_def if inner else ():
            note(proto, [by_name.get(text, []) for text in proto.input])
        # An argument that stands for variables of several kinds is left undescribed.
        lacking = [
            i for i, found in inner.items() if len(found) == 1 and not arguments[i].handle_data
        ]
        if lacking:
            functions[name] = copied(function)
            for index in lacking:
                dtype, shape = inner[index][0]
                functions[name].signature.input_arg[index].handle_data.add(dtype=dtype, shape=shape)
    return replace(snapshot, functions=functions)


def _held(proto: Any) -> tuple[int, Any]:
    return attr(proto, "dtype").type, attr(proto, "shape").shape
