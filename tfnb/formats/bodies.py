"""A FunctionDef as ordinary nodes, and back. Inside one, inputs name an output argument."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from tfnb.formats.edit import copied
from tfnb.formats.outputs import argument_types, signature_of
from tfnb.graph.snapshot import Node, Ref


class Body(NamedTuple):
    nodes: dict[str, Node]  # an argument is a name that is not in here
    results: list[Ref]


def _port_names(proto: Any, functions: Mapping[str, Any]) -> list[str]:
    definition = signature_of(proto.op, functions)
    groups = argument_types(definition.output_arg, proto, definition) or []
    pairs = zip(definition.output_arg, groups, strict=True)
    return [f"{arg.name}:{index}" for arg, group in pairs for index in range(len(group))]


def opened(function: Any, functions: Mapping[str, Any]) -> Body:
    refs = {
        f"{proto.name}:{port_name}": Ref(proto.name, port)
        for proto in function.node_def
        for port, port_name in enumerate(_port_names(proto, functions))
    }

    def ref(text: str) -> Ref:
        return refs.get(text) or refs.get(f"{text}:0") or Ref(text)

    nodes = {
        proto.name: Node.from_proto(proto)._replace(
            inputs=tuple(ref(text) for text in proto.input if not text.startswith("^"))
        )
        for proto in function.node_def
    }
    return Body(nodes, [ref(function.ret[arg.name]) for arg in function.signature.output_arg])


def closed(body: Body, like: Any, functions: Mapping[str, Any]) -> Any:
    """A copy of the function `like`, with this body."""
    ports = {name: _port_names(node.proto, functions) for name, node in body.nodes.items()}

    def text(ref: Ref) -> str:
        return f"{ref.node}:{ports[ref.node][ref.port]}" if ref.node in ports else ref.node

    function = copied(like)
    del function.node_def[:]
    for node in body.nodes.values():
        proto = function.node_def.add()
        node.write_to(proto)
        proto.input[:] = [*map(text, node.inputs), *(f"^{name}" for name in node.controls)]
    for arg, result in zip(function.signature.output_arg, body.results, strict=True):
        function.ret[arg.name] = text(result)
    return function
