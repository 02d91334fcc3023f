"""Comparing two snapshots by name and content, whatever the order of their nodes."""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from tfnb._tf.capi import op_def
from tfnb.base.text import listing
from tfnb.graph import functions
from tfnb.graph.digests import array_digest
from tfnb.graph.order import postorder, topological
from tfnb.graph.protos import (
    array_of,
    dtype_name,
    functions_in,
    is_counter,
    shape_of,
    stable_shared_name,
    with_defaults,
)
from tfnb.graph.snapshot import Node, Snapshot

# Colocation is compared as a field. The others are notes on the node, not part of what it does.
_IGNORED = frozenset(
    {"_class", "_output_shapes", "_handle_dtypes", "_handle_shapes", "_user_specified_name"}
)
_LARGEST_EXPANSION = 1 << 24  # elements; a tensor written as one repeated value may be any size


@dataclass(frozen=True, repr=False)
class Comparison:
    """Node names, sorted. `reasons` says in words how each changed node differs."""

    added: list[str]
    removed: list[str]
    changed: list[str]
    reasons: Mapping[str, str]

    def __bool__(self) -> bool:
        return bool(self.added or self.removed or self.changed)

    def __str__(self) -> str:
        counts = (len(self.added), len(self.removed), len(self.changed))
        return "{:,} added, {:,} removed, {:,} changed".format(*counts) if self else "no difference"

    def __repr__(self) -> str:
        return f"<Comparison: {self}>"


def compare(a: Snapshot, b: Snapshot) -> Comparison:
    """What turns `a` into `b`. An attribute left out equals its default."""
    old, new = _Content(a), _Content(b)
    reasons = {}
    for name in sorted(a.nodes.keys() & b.nodes.keys()):
        if found := _differences(a.nodes[name], b.nodes[name], old, new):
            reasons[name] = "; ".join(found)
    added, removed = b.nodes.keys() - a.nodes.keys(), a.nodes.keys() - b.nodes.keys()
    return Comparison(sorted(added), sorted(removed), list(reasons), reasons)


def _differences(a: Node, b: Node, old: "_Content", new: "_Content") -> list[str]:
    found = []
    if old.op(a) != new.op(b):
        found.append(f"op {a.op} → {b.op}" if a.op != b.op else f"the body of {a.op}")
    if a.inputs != b.inputs:
        if len(a.inputs) == len(b.inputs):
            pairs = enumerate(zip(a.inputs, b.inputs, strict=True))
            found.append(listing((f"input {i} {x} → {y}" for i, (x, y) in pairs if x != y), 3))
        else:
            found.append(f"inputs {len(a.inputs):,} → {len(b.inputs):,}")
    for what, before, after in (
        ("control inputs", set(a.controls), set(b.controls)),
        ("colocation", {*a.colocated} - {a.name}, {*b.colocated} - {b.name}),
    ):
        if before != after:
            changes = [f"+{n}" for n in sorted(after - before)]
            found.append(
                f"{what} {listing(changes + [f'-{n}' for n in sorted(before - after)], 3)}"
            )
    if a.device != b.device:
        found.append(f"device {a.device or 'none'} → {b.device or 'none'}")
    if a.op == b.op and (a.proto != b.proto or functions.called(old.snapshot, a)):
        first, second = old.attrs(a), new.attrs(b)
        for name in sorted(first.keys() | second.keys()):
            if first.get(name) != second.get(name):
                was, now = _text(a, name), _text(b, name)
                found.append(f"{name} {was} → {now}" if was != now else f"{name} differs")
    return found


def _text(node: Node, name: str) -> str:
    """A short attribute value, or the kind of a long one."""
    if name not in node.attrs:
        return "default"
    value = node.attrs[name]
    kind = value.WhichOneof("value") or "empty"
    if kind == "tensor":
        array = array_of(value.tensor, 6)
        text = kind if array is None else " ".join(str(array).split())
    elif kind in _ATTRIBUTE_TEXTS:
        text = str(_ATTRIBUTE_TEXTS[kind](value))
    else:
        text = kind
    return text if len(text) <= 40 else kind


_ATTRIBUTE_TEXTS: dict[str, Any] = {
    "s": lambda value: repr(value.s.decode(errors="replace")),
    "i": lambda value: value.i,
    "f": lambda value: f"{value.f:.7g}",
    "b": lambda value: value.b,
    "type": lambda value: dtype_name(value.type),
    "shape": lambda value: shape_of(value.shape),
    "list": lambda value: list(value.list.i) or "list",
}


class _Content:
    """Canonical forms for one snapshot. A function counts by its body: its name holds a counter."""

    def __init__(self, snapshot: Snapshot) -> None:
        self.snapshot = snapshot
        self._functions: dict[str, bytes] = {}

    def op(self, node: Node) -> str | bytes:
        return self._function(node.op) if node.op in self.snapshot.functions else node.op

    def attrs(self, node: Node) -> dict[str, Any]:
        values = with_defaults(node.proto, op_def(node.op))
        return {
            name: self._value(name, value)
            for name, value in values.items()
            if name not in _IGNORED and not is_counter(node.op, name)
        }

    def _value(self, name: str, value: Any) -> Any:
        if name == "shared_name":
            return stable_shared_name(value)
        if name == "_gradient_op_type":
            return value.s.rstrip(b"0123456789")
        if calls := functions_in(value):
            return [
                (self._function(call.name), sorted((k, _bytes(v)) for k, v in call.attr.items()))
                for call in calls
            ]
        # One tensor has several encodings.
        most = max(_LARGEST_EXPANSION, value.ByteSize())
        array = array_of(value.tensor, most) if value.HasField("tensor") else None
        if array is None:
            return _bytes(value)
        return value.tensor.dtype, array.shape, array_digest(array)

    def _function(self, name: str) -> bytes:
        if name not in self._functions and name in self.snapshot.functions:
            bodies: dict[str, Snapshot] = {}

            def callees(caller: str) -> list[str]:
                body = bodies[caller] = functions.body(self.snapshot, caller)
                names = (n for node in body for n in functions.called(body, node).values())
                return [n for n in names if n not in self._functions]

            order = postorder([name], callees)
            self._functions.update(dict.fromkeys(order, b"recursive"))
            for each in order:
                self._functions[each] = self._digest(bodies[each])
        return self._functions.get(name, name.encode())

    def _digest(self, body: Snapshot) -> bytes:
        """Each node counts by what it is and what feeds it; arguments and results by position."""
        ends = [node.name for node in body if node.op in ("_Arg", "_Retval")]
        position = {name: index for index, name in enumerate(ends)}
        digests: dict[str, bytes] = {}
        twins: dict[bytes, int] = {}
        for name in topological(_by_name(body)):
            node = body.nodes[name]
            facts = (
                self.op(node),
                node.device,
                sorted(self.attrs(node).items()),
                [(digests.get(ref.node), ref.port) for ref in node.inputs],
                sorted(digests.get(control, b"") for control in node.controls),
                position.get(name),
                node.outputs[0].dtype if node.op == "_Arg" and node.outputs else "",
            )
            digest = hashlib.sha256(repr(facts).encode()).digest()
            twins[digest] = twins.get(digest, 0) + 1  # two random ops are alike but not the same
            digests[name] = digest + twins[digest].to_bytes(4)
        return hashlib.sha256(b"".join(sorted(digests.values()))).digest()


def _by_name(body: Snapshot) -> Snapshot:
    return body.with_nodes(sorted(body, key=lambda node: node.name))


def _bytes(value: Any) -> bytes:
    serialized: bytes = value.SerializeToString(deterministic=True)
    return serialized
