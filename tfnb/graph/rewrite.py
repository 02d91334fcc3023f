"""Changes to a whole graph: its edges, its names, and which nodes it keeps."""

import re
from collections.abc import Callable, Collection, Container, Iterable, Mapping
from dataclasses import replace
from typing import Any

from tfnb.base.text import free_name, listing
from tfnb.graph import edit, kinds, order
from tfnb.graph.edit import OUTSIDE, updated
from tfnb.graph.protos import attr, copied, meets_request
from tfnb.graph.snapshot import Node, Output, Ref, Snapshot

_VALID_NAME = re.compile(r"[A-Za-z0-9.][A-Za-z0-9_./-]*(>[A-Za-z0-9.][A-Za-z0-9_./-]*)*")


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


def cut(snapshot: Snapshot, outputs: Mapping[Ref, Output]) -> tuple[Snapshot, dict[Ref, Ref]]:
    """Put a placeholder in the place of each tensor. Also gives those whose names change by it."""
    moved = {ref: Ref(f"{ref.node}/output_{ref.port}") for ref in outputs if ref.port}
    placeholders = (
        edit.as_placeholder(snapshot.nodes[ref.node], output)._replace(
            name=moved.get(ref, ref).node
        )
        for ref, output in outputs.items()
    )
    snapshot = updated(snapshot, placeholders)
    return redirect(snapshot, moved, {}, ()) if moved else snapshot, moved


def upstream(
    snapshot: Snapshot, roots: Iterable[str], companions: Mapping[str, Iterable[str]] = {}
) -> Snapshot:
    """Only the roots and what they need. A node's companions, such as its initializer, stay too."""
    nodes = snapshot.nodes

    def needs(name: str) -> list[str]:
        return [n for n in (*nodes[name].sources, *companions.get(name, ())) if n in nodes]

    kept = set(order.postorder(roots, needs))
    return snapshot.with_nodes(node for node in snapshot if node.name in kept)


def prune(
    snapshot: Snapshot, roots: Iterable[str], companions: Mapping[str, Iterable[str]]
) -> Snapshot:
    """As `upstream`, without colocation with the nodes that go. Unknown roots are passed over."""
    nodes = snapshot.nodes
    part = upstream(snapshot, (name for name in roots if name in nodes), companions)

    def detached(node: Node) -> Node:
        return node._replace(
            colocated=tuple(n for n in node.colocated if n in part.nodes or n not in nodes)
        )

    return updated(part, (detached(node) for node in part if node.colocated))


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
    if _VALID_NAME.fullmatch(name) and name[-1] != "/":
        return name
    name = re.sub(r"[^A-Za-z0-9_./-]", "_", name).lstrip("_/-").rstrip("/")
    return name or "node"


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
        changed[name] = free_name(valid_name(new), used, taken)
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


def merge(snapshot: Snapshot, names: Mapping[str, str]) -> Snapshot:
    """As `rename`, where nodes may share a name. The first stays, and lists them as `merged`."""
    first: dict[str, Node] = {}
    others: dict[str, list[str]] = {}
    for node in snapshot:
        name = names.get(node.name, node.name)
        first.setdefault(name, node)
        if name != node.name:
            others.setdefault(name, []).append(node.name)
    kept = (node._replace(merged=tuple(others.get(name, ()))) for name, node in first.items())
    return rename(snapshot.with_nodes(kept), names)


def outside_names(names: Iterable[str]) -> dict[str, str]:
    """The renaming that turns marked names of a session's nodes into their real ones."""
    return {OUTSIDE + name: name for name in names}


def isolate_state(snapshot: Snapshot, scope: str) -> Snapshot:
    """Put the names of variables, tables and queues under `scope`, in functions too."""

    def scoped(proto: Any) -> dict[str, Any]:
        shared = attr(proto, "shared_name").s
        by_node = proto.op in kinds.SELF_NAMED or attr(proto, "use_node_name_sharing").b
        if shared == kinds.ANONYMOUS.encode() or not shared:
            shared = proto.name.encode() if by_node else b""
        return {"shared_name": scope + shared.decode(errors="backslashreplace")} if shared else {}

    return edit.with_attrs_everywhere(snapshot, kinds.holds_state, scoped)


def isolate_frames(snapshot: Snapshot, rename_frame: Callable[[str], str]) -> Snapshot:
    def renamed(proto: Any) -> dict[str, Any]:
        return {"frame_name": rename_frame(attr(proto, "frame_name").s.decode(errors="replace"))}

    return edit.with_attrs_everywhere(snapshot, kinds.ENTERS.__contains__, renamed)


def disowning(proto: Any, *, foreign: bool) -> dict[str, Any]:
    """The attributes that cut a NodeDef off from the Python code of the process that made it.

    In this process, the same token could name some other function. A `foreign` node comes from a
    model's file, and any other from a saved session. The strings are part of the saved format.
    """
    if proto.op in kinds.PY_FUNCS:
        if foreign:
            return {"token": b"lost_" + attr(proto, "token").s}
        return {"token": b"a_python_function_of_an_earlier_process__re_run_its_cell"}
    prefix, sentinel = (
        (b"CustomGradient-", b"CustomGradientLeftInPython")
        if foreign
        else (b"CustomGradient", b"CustomGradient_of_an_earlier_process__re_run_its_cell")
    )
    named = "_gradient_op_type" in proto.attr and proto.attr["_gradient_op_type"].s.startswith(
        prefix
    )
    return {"_gradient_op_type": sentinel} if named else {}


def disown_python(proto: Any) -> None:
    """Apply `disowning`, in place, to a NodeDef of a saved session."""
    edit.set_attrs(proto, disowning(proto, foreign=False))


def without_devices(
    snapshot: Snapshot, present: Callable[[], Iterable[str]] | None, notices: list[str]
) -> Snapshot:
    """Clear the requests that no present device meets; with None, clear them all."""
    bodies = [proto for function in snapshot.functions.values() for proto in function.node_def]
    asked = {node.device for node in snapshot.nodes.values()} | {node.device for node in bodies}
    asked.discard("")
    devices = list(present()) if present and asked else []
    cleared = {wish for wish in asked if not any(meets_request(one, wish) for one in devices)}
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
