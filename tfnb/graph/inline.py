"""A function's body in the place of its call."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any

from tfnb.base.text import claim_name
from tfnb.errors import GraphError
from tfnb.graph import calls, edit, effects, functions, kinds
from tfnb.graph.order import postorder
from tfnb.graph.signatures import input_slots, output_slots
from tfnb.graph.snapshot import Node, Ref, Snapshot

_MOST_NODES = 500_000  # nested calls multiply
_CHECKS = frozenset({"Assert", "CheckNumerics", "CheckNumericsV2"})


def inline_calls(snapshot: Snapshot) -> Snapshot:
    """A body goes under its call's name, with its cell and line; the call becomes an IdentityN."""
    taken = set(snapshot.nodes)
    gated = any(node.op in kinds.V1_CONTROL_FLOW for node in snapshot)
    flat = []
    pending: list[tuple[Node, tuple[str, ...]]] = [(node, ()) for node in list(snapshot)[::-1]]
    while pending:
        node, callers = pending.pop()
        name = calls.target(node)[0]
        if name not in snapshot.functions or name in callers:  # a recursive call is refused later
            flat.append(node)
            continue
        body, stand_in = expand(
            node, snapshot.functions, lambda full: claim_name(full, taken, "_"), gated=gated
        )
        pending.extend((inner, (*callers, name)) for inner in (stand_in, *reversed(body.values())))
        if len(taken) > _MOST_NODES:
            raise GraphError(
                f"Inlining {node.describe()} passes {_MOST_NODES:,} nodes. Choose fewer outputs."
            )
    return snapshot.with_nodes(flat)


def expand(
    call: Node, library: Mapping[str, Any], claim: Callable[[str], str], *, gated: bool
) -> tuple[dict[str, Node], Node]:
    """The body's nodes by their own names, and a node that gives its results as the call did.

    In a v1 loop or branch, the body must be `gated`: its constants join that frame, and none of
    it runs unless the call would.
    """
    name, bound = calls.target(call)
    function = functions.bind(library[name], bound)
    nodes, results = functions.opened(function, library)
    names = {own: claim(f"{call.name}/{own}") for own in nodes}
    arguments = calls.arguments(function, call.op, call.inputs)
    body: dict[str, Node] = {}
    first = call.controls
    if gated and call.inputs:
        types = _types(input_slots(call.proto, library))
        body[""] = edit.new_node(claim(f"{call.name}/pivot"), "IdentityN", call.inputs, T=types)
        first = (*first, body[""].name)

    def wired(ref: Ref) -> Ref:
        return Ref(names[ref.node], ref.port) if ref.node in names else arguments[ref.node]

    acting, ordered = _acting(nodes, library)
    for own, node in nodes.items():
        inner = (c for c in node.controls if c in names and (own in ordered or c in acting))
        controls = tuple(names[control] for control in inner)
        controls += tuple(arguments[c].node for c in node.controls if c in arguments)
        is_root = not any(ref.node in names for ref in node.inputs)
        body[own] = node._replace(
            name=names[own],
            inputs=tuple(map(wired, node.inputs)),
            controls=tuple(dict.fromkeys((*controls, *(first if is_root else ())))),
            device=node.device or call.device,
            colocated=tuple(names[other] for other in node.colocated if other in names),
            cell=call.cell,
            line=call.line,
        )
    done = (names[own] for own in sorted(function.control_ret.values()) if own in acting)
    if results:
        types = _types(output_slots(call.proto, library))
        proto = edit.new_node(call.name, "IdentityN", T=types).proto
    else:
        proto = edit.new_node(call.name, "NoOp").proto
    inputs, controls = tuple(map(wired, results)), (*first, *done)
    return body, call._replace(op=proto.op, proto=proto, inputs=inputs, controls=controls)


def _types(slots: Any) -> dict[str, Any]:
    return {"list": {"type": [slot.dtype for slot in slots]}}


def _acting(nodes: Mapping[str, Node], library: Mapping[str, Any]) -> tuple[set[str], set[str]]:
    """Those that act or wait for one that does; and those that one which acts waits for.

    A body waits for all its reads. That orders nothing unless a write follows, and would make a
    cut need the inputs of what it leaves out.
    """

    def acts(node: Node) -> bool:
        found = effects.within(node.proto, library.get)
        return any(effect.changes or proto.op in _CHECKS for proto, effect in found)

    def sources(name: str) -> Iterator[str]:
        return (source for source in nodes[name].sources if source in nodes)

    acting = {
        name for name, node in nodes.items() if not effects.is_mergeable(node.op) and acts(node)
    }
    ordered = set(postorder(acting, sources))
    for name in postorder(nodes, sources) if acting else ():
        if not acting.isdisjoint(sources(name)):
            acting.add(name)
    return acting, ordered
