"""The faults that stop a load, each reported in full before the session is touched."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from tfnb._tf.capi import op_def
from tfnb.base.text import count, listing
from tfnb.errors import FileError
from tfnb.graph import limits, order
from tfnb.graph.edit import OUTSIDE, op_types
from tfnb.graph.kinds import calls_functions
from tfnb.graph.library import called_by
from tfnb.graph.snapshot import Snapshot

LOAD_LESS = "To load only what some tensors need, give outputs=[...]."


def in_order(snapshot: Snapshot, label: str) -> Snapshot:
    """The snapshot with each node after its sources. Refuses dangling inputs and cycles."""
    if not any(_forward_edges(snapshot)):
        return snapshot
    nodes = snapshot.nodes
    dangling = [f"{user!r} needs {s!r}" for user, s in _forward_edges(snapshot) if s not in nodes]
    if dangling:
        raise FileError(
            f"{label} has {count(len(dangling), 'dangling input')}, missing from the graph: "
            f"{listing(dangling)}. The file may be truncated. Supply them with input_map=. "
            f"{LOAD_LESS}"
        )
    snapshot = replace(snapshot, nodes={name: nodes[name] for name in order.topological(snapshot)})
    for user, source in _forward_edges(snapshot):
        raise FileError(
            f"{label} has a cycle through {nodes[user].describe()} and "
            f"{nodes[source].describe()}, which is no TensorFlow loop. {LOAD_LESS}"
        )
    return snapshot


def _forward_edges(snapshot: Snapshot) -> Iterator[tuple[str, str]]:
    """The edges whose source does not come earlier, but for the back edges of loops."""
    nodes = snapshot.nodes
    seen: set[str] = set()
    for name, node in nodes.items():
        for source, _ in node.inputs:
            if source not in seen and not source.startswith(OUTSIDE):
                back = source in nodes and nodes[source].op.endswith("NextIteration")
                if not (back and node.op.endswith("Merge")):
                    yield name, source
        for source in node.controls:
            if source not in seen and not source.startswith(OUTSIDE):
                yield name, source
        seen.add(name)


def with_used_functions(snapshot: Snapshot, label: str) -> Snapshot:
    """The snapshot without functions that nothing calls. Refuses missing and recursive ones."""
    functions = snapshot.functions

    def callees(protos: Any) -> list[str]:
        found = []
        for proto in protos:
            op, *attrs = called_by(proto) or [""]
            if missing := [name for name in attrs if name and not _is_known(name, snapshot)]:
                raise FileError(
                    f"{label} lacks the function {missing[0]!r}, which {proto.name!r} calls. "
                    f"{LOAD_LESS}"
                )
            found += [name for name in attrs if name in functions]
            found += [op] if op in functions and op_def(op) is None else []
        return found

    calls: dict[str, list[str]] = {}

    def needs(name: str) -> list[str]:
        calls[name] = callees(functions[name].node_def)
        gradient = snapshot.gradients.get(name, "")
        return calls[name] + ([gradient] if gradient in functions else [])

    roots = callees(node.proto for node in snapshot.nodes.values() if calls_functions(node.op))
    used = order.postorder(roots, needs)
    depth: dict[str, int] = {}
    for name in order.postorder(used, calls.__getitem__):
        if any(callee not in depth for callee in calls[name]):
            raise FileError(f"{label} has a cycle of calls through the function {name!r}.")
        depth[name] = 1 + max((depth[callee] for callee in calls[name]), default=0)
        if depth[name] > limits.MAX_NESTING:
            raise FileError(f"{label} nests functions deeper than the limit, {limits.MAX_NESTING}.")
    return replace(
        snapshot,
        functions={name: functions[name] for name in used},
        gradients={f: g for f, g in snapshot.gradients.items() if f in depth and g in depth},
    )


def check_ops(snapshot: Snapshot, label: str) -> None:
    unknown = sorted(op for op in op_types(snapshot) if not _is_known(op, snapshot))
    if unknown:
        raise FileError(
            f"{label} uses {count(len(unknown), 'op')} not registered in this TensorFlow: "
            f"{', '.join(map(repr, unknown))}. Import the package that defines them, or call "
            f"tf.load_op_library, first. {LOAD_LESS} tfnb.show draws it as it is."
        )


def _is_known(op: str, snapshot: Snapshot) -> bool:
    return op in snapshot.functions or op_def(op) is not None
