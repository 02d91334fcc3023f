"""The import options, each a function from a snapshot to a snapshot."""

import re
from collections.abc import Callable, Collection, Container, Iterable, Mapping
from dataclasses import replace
from typing import Any

import tensorflow as tf

from tfnb.base.text import listing
from tfnb.graph import edit, kinds, order
from tfnb.graph.edit import OUTSIDE, updated
from tfnb.graph.protos import attr, copied
from tfnb.graph.snapshot import Node, Ref, Snapshot

_VALID_NAME = re.compile(r"[A-Za-z0-9.][A-Za-z0-9_./-]*(>[A-Za-z0-9.][A-Za-z0-9_./-]*)*")
_VERSION_MARK = re.compile(r"__v(?=\d)")  # the draft tells versions of one name apart by it


def redirect(
    snapshot: Snapshot,
    tensors: Mapping[Ref, Ref],
    nodes: Mapping[str, str],
    dropped: Container[str],
) -> Snapshot:
    """Point data edges at other `tensors`, and control edges and colocation at other `nodes`."""
    touched = {ref.node for ref in tensors} | set(nodes)

    def moved(names: tuple[str, ...]) -> tuple[str, ...]:
        return tuple(dict.fromkeys(nodes.get(name, name) for name in names))

    def changed(node: Node) -> Node:
        if touched.isdisjoint((*node.sources, *node.colocated)):
            return node
        return node._replace(
            inputs=tuple(tensors.get(ref, ref) for ref in node.inputs),
            controls=moved(node.controls),
            colocated=moved(node.colocated),
        )

    return snapshot.with_nodes(changed(node) for node in snapshot if node.name not in dropped)


def prune(
    snapshot: Snapshot, roots: Iterable[str], companions: Mapping[str, Iterable[str]]
) -> Snapshot:
    """Only the roots and what they need. A node's companions, such as its initializer, stay too."""
    nodes = snapshot.nodes

    def needs(name: str) -> list[str]:
        return [n for n in (*nodes[name].sources, *companions.get(name, ())) if n in nodes]

    kept = set(order.postorder((name for name in roots if name in nodes), needs))

    def detached(node: Node) -> Node:
        if not node.colocated:
            return node
        return node._replace(
            colocated=tuple(n for n in node.colocated if n in kept or n not in nodes)
        )

    return snapshot.with_nodes(detached(node) for node in snapshot if node.name in kept)


def run_after(snapshot: Snapshot, controls: Collection[str], exempt: Container[str]) -> Snapshot:
    """Make every node but the exempt wait for `controls`, through those that come first."""
    nodes = snapshot.nodes
    first = (
        node
        for node in snapshot
        if node.name not in exempt and all(s in exempt or s not in nodes for s in node.sources)
    )
    return edit.updated(
        snapshot,
        (n._replace(controls=tuple(dict.fromkeys((*n.controls, *controls)))) for n in first),
    )


def valid_name(name: str) -> str:
    if _VALID_NAME.fullmatch(name) and "__v" not in name and name[-1] != "/":
        return name
    name = re.sub(r"[^A-Za-z0-9_./-]", "_", name).lstrip("_/-").rstrip("/")
    return _VERSION_MARK.sub("_-v", name) or "node"


def new_names(names: Collection[str], prefix: str, taken: Container[str]) -> dict[str, str]:
    """The names that change: by the prefix, for being invalid, or for being `taken`."""
    changed = {name: prefix + name for name in names} if prefix else {}
    wanted = changed.values() if prefix else names
    odd = {
        name: new
        for name, new in zip(names, wanted, strict=True)
        if valid_name(new) != new or new in taken
    }
    used = set(wanted) if odd else set()
    for name, new in odd.items():
        changed[name] = edit.free_name(valid_name(new), used, taken)
        used.add(changed[name])
    return changed


def rename(snapshot: Snapshot, names: Mapping[str, str]) -> Snapshot:
    """Give nodes, and every mention of them, the new names."""
    if not names:
        return snapshot
    get, new = names.get, tuple.__new__  # the constructors would take most of a large load's time
    nodes = {}
    for name, op, inputs, controls, device, proto, colocated, *rest in snapshot.nodes.values():
        name = get(name, name)
        inputs = tuple([new(Ref, (get(source, source), port)) for source, port in inputs])
        controls = controls and tuple([get(source, source) for source in controls])
        colocated = colocated and tuple([get(source, source) for source in colocated])
        nodes[name] = new(Node, (name, op, inputs, controls, device, proto, colocated, *rest))
    return replace(snapshot, nodes=nodes)


def outside_names(names: Iterable[str]) -> dict[str, str]:
    """The renaming that turns marked names of a session's nodes into their real ones."""
    return {OUTSIDE + name: name for name in names}


def isolate_state(snapshot: Snapshot, scope: str) -> Snapshot:
    """Put the names of variables, tables and queues under `scope`, in functions too."""

    def scoped(proto: Any) -> dict[str, Any]:
        shared = attr(proto, "shared_name").s
        by_node = proto.op in kinds.VARIABLES or attr(proto, "use_node_name_sharing").b
        if shared == kinds.ANONYMOUS.encode() or not shared:
            shared = proto.name.encode() if by_node else b""
        return {"shared_name": scope + shared.decode(errors="backslashreplace")} if shared else {}

    return edit.with_attrs_everywhere(snapshot, kinds.holds_state, scoped)


def isolate_frames(snapshot: Snapshot, rename_frame: Callable[[str], str]) -> Snapshot:
    def renamed(proto: Any) -> dict[str, Any]:
        return {"frame_name": rename_frame(attr(proto, "frame_name").s.decode(errors="replace"))}

    return edit.with_attrs_everywhere(snapshot, kinds.ENTERS.__contains__, renamed)


def without_devices(
    snapshot: Snapshot, present: Callable[[], Iterable[str]] | None, notices: list[str]
) -> Snapshot:
    """Clear the requests that no present device meets; with None, clear them all."""
    bodies = [proto for function in snapshot.functions.values() for proto in function.node_def]
    asked = {node.device for node in snapshot.nodes.values()} | {node.device for node in bodies}
    asked.discard("")
    specs = [tf.DeviceSpec.from_string(name) for name in present()] if present and asked else []
    cleared = {device for device in asked if not _is_met(device, specs)}
    if not cleared:
        return snapshot
    if present is not None:
        notices.append(
            f"The model asks for devices that are absent here: {listing(sorted(cleared))}. "
            "Those requests were cleared, so TensorFlow chooses."
        )

    def freed(node: Node) -> Node:
        proto = copied(node.proto)
        proto.device = ""
        return node._replace(device="", proto=proto)

    functions = dict(snapshot.functions)
    for name, function in snapshot.functions.items():
        if any(proto.device in cleared for proto in function.node_def):
            functions[name] = copied(function)
            for proto in functions[name].node_def:
                proto.device = "" if proto.device in cleared else proto.device
    snapshot = updated(snapshot, (freed(node) for node in snapshot if node.device in cleared))
    return replace(snapshot, functions=functions)


def _is_met(device: str, present: list[Any]) -> bool:
    try:
        asked = tf.DeviceSpec.from_string(device)
    except ValueError:
        return False
    return any(spec.make_merged_spec(asked) == spec for spec in present)
