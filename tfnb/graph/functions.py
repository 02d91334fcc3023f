"""Stepping from a call, `If` or `While` into the body of its function."""

from collections.abc import Mapping
from difflib import get_close_matches
from typing import Any, NamedTuple

from tfnb._tf.protobufs import NodeDef
from tfnb.base.text import claim_name, listing
from tfnb.errors import NotFoundError
from tfnb.graph.protos import copied, dtype_name, shape_of
from tfnb.graph.signatures import output_slots
from tfnb.graph.snapshot import Node, Output, Ref, Snapshot


class Body(NamedTuple):
    nodes: dict[str, Node]  # an argument is a name that is not in here
    results: list[Ref]


def called(snapshot: Snapshot, node: Node) -> dict[str, str]:
    """The functions that a node runs, by attribute: ``{"body": ..., "cond": ...}``."""
    if not snapshot.functions:
        return {}
    found = {"op": node.op}  # an old graph calls a function by using its name as the op
    for name in sorted(node.attrs):
        value = node.attrs[name]
        found[name] = value.func.name
        found.update({f"{name}[{i}]": each.name for i, each in enumerate(value.list.func)})
    return {attr: name for attr, name in found.items() if name in snapshot.functions}


def opened(function: Any, functions: Mapping[str, Any]) -> Body:
    """A FunctionDef as ordinary nodes. Inside one, a tensor is named ``node:argument:index``."""
    slots = {proto.name: output_slots(proto, functions) for proto in function.node_def}
    refs = {
        f"{name}:{slot.argument}:{slot.position}": Ref(name, port)
        for name, found in slots.items()
        for port, slot in enumerate(found)
    }

    def ref(text: str) -> Ref:
        guess = Ref(text.partition(":")[0], Ref.parse(text).port)  # an argument, or an unknown op
        return refs.get(text) or refs.get(f"{text}:0") or guess

    nodes = {
        proto.name: Node.from_proto(proto)._replace(
            inputs=tuple(ref(text) for text in proto.input if not text.startswith("^")),
            outputs=_outputs([slot.dtype for slot in slots[proto.name]], proto.attr),
        )
        for proto in function.node_def
    }
    return Body(nodes, [ref(function.ret.get(a.name, "")) for a in function.signature.output_arg])


def closed(body: Body, like: Any, functions: Mapping[str, Any]) -> Any:
    """A copy of the FunctionDef `like`, with this body."""
    slots = {name: output_slots(node.proto, functions) for name, node in body.nodes.items()}

    def text(ref: Ref) -> str:
        if ref.node not in slots:
            return ref.node
        slot = slots[ref.node][ref.port]
        return f"{ref.node}:{slot.argument}:{slot.position}"

    function = copied(like)
    del function.node_def[:]
    for node in body.nodes.values():
        proto = function.node_def.add()
        node.write_to(proto)
        proto.input[:] = [*map(text, node.inputs), *(f"^{name}" for name in node.controls)]
    for arg, result in zip(function.signature.output_arg, body.results, strict=True):
        function.ret[arg.name] = text(result)
    return function


def body(snapshot: Snapshot, function_name: str) -> Snapshot:
    """A function as a graph. Its arguments are `_Arg` nodes and its results `_Retval` nodes."""
    if function_name not in snapshot.functions:
        near = get_close_matches(function_name, snapshot.functions, 5, 0.3)
        known = (
            f"Try {listing(near or snapshot.functions)}." if snapshot.functions else "It has none."
        )
        raise NotFoundError(f"The graph has no function {function_name!r}. {known}")
    function = snapshot.functions[function_name]
    inner, results = opened(function, snapshot.functions)
    nodes = [argument(function, index) for index in range(len(function.signature.input_arg))]
    nodes += inner.values()
    taken = {node.name for node in nodes}
    for output, result in zip(function.signature.output_arg, results, strict=True):
        name = claim_name(output.name, taken, "_result")
        inputs = (result,) if result.node else ()
        nodes.append(Node(name, "_Retval", inputs, (), "", NodeDef(), outputs=()))
    return snapshot.with_nodes(nodes)


def argument(function: Any, index: int) -> Node:
    given = function.signature.input_arg[index]
    attrs = function.arg_attr[index].attr if index in function.arg_attr else {}
    return Node(given.name, "_Arg", (), (), "", NodeDef(), outputs=_outputs([given.type], attrs))


def bind(function: Any, bound: Any) -> Any:
    """Fills in the attributes that a generic function leaves to its caller."""
    if not function.signature.attr:
        return function
    function = copied(function)
    for value in (value for proto in function.node_def for value in proto.attr.values()):
        if value.placeholder in bound:
            value.CopyFrom(bound[value.placeholder])
    for arg in (*function.signature.input_arg, *function.signature.output_arg):
        if arg.type_attr in bound:
            arg.type, arg.type_attr = bound[arg.type_attr].type, ""
    return function


def _outputs(types: list[int], attrs: Any) -> tuple[Output, ...]:
    declared = attrs["_output_shapes"].list.shape if "_output_shapes" in attrs else ()
    shapes = [shape_of(shape) for shape in declared] + [None] * len(types)
    return tuple(map(Output, map(dtype_name, types), shapes))
