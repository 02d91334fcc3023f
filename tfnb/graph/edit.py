"""Small changes to nodes and snapshots. Each makes a copy, since protos are shared."""

from collections.abc import Callable, Container, Iterable, Mapping
from dataclasses import replace
from typing import Any

import tensorflow as tf

from tfnb._tf.protobufs import AttrValue, NodeDef
from tfnb.graph.protos import copied
from tfnb.graph.shapes import declared
from tfnb.graph.snapshot import Node, Ref, Snapshot

OUTSIDE = "\0"  # starts the name of a session's node, which no name in a model can then hide


def attr_value(value: Any) -> Any:
    if isinstance(value, AttrValue):
        return value
    if isinstance(value, tf.DType):
        return AttrValue(type=value.as_datatype_enum)
    if isinstance(value, tf.TensorShape):
        return AttrValue(shape=value.as_proto())
    if isinstance(value, str):
        value = value.encode()
    return AttrValue(**{{bool: "b", int: "i", float: "f", bytes: "s"}[type(value)]: value})


def set_attrs(proto: Any, attrs: Mapping[str, Any]) -> None:
    """Change a NodeDef in place. None removes an attribute."""
    for name, value in attrs.items():
        if value is not None:
            proto.attr[name].CopyFrom(attr_value(value))
        elif name in proto.attr:
            del proto.attr[name]


def with_attrs(node: Node, *, op: str | None = None, **attrs: Any) -> Node:
    proto = copied(node.proto)
    proto.op = op or node.op
    set_attrs(proto, attrs)
    return node._replace(op=proto.op, proto=proto, outputs=declared(proto, {}))


def new_node(
    name: str, op: str, inputs: Iterable[Ref] = (), controls: Iterable[str] = (), **attrs: Any
) -> Node:
    proto = NodeDef(name=name, op=op)
    set_attrs(proto, attrs)
    return Node(name, op, tuple(inputs), tuple(controls), "", proto, (), declared(proto, {}))


def constant(name: str, value: Any, dtype: Any, controls: Iterable[str] = ()) -> Node:
    tensor = AttrValue(tensor=tf.make_tensor_proto(value, dtype))
    return new_node(name, "Const", (), controls, value=tensor, dtype=dtype)


def free_name(wanted: str, *taken: Container[str]) -> str:
    name, number = wanted, 0
    while any(name in names for names in taken):
        number += 1
        name = f"{wanted}_{number}"
    return name


def updated(snapshot: Snapshot, nodes: Iterable[Node]) -> Snapshot:
    """The snapshot with these nodes added, or in place of those of the same names."""
    changed = {node.name: node for node in nodes}
    return replace(snapshot, nodes={**snapshot.nodes, **changed}) if changed else snapshot


def with_attrs_everywhere(
    snapshot: Snapshot, ops: Callable[[str], bool], change: Callable[[Any], Mapping[str, Any]]
) -> Snapshot:
    """Set the attributes that `change` gives for each NodeDef of those ops, in functions too."""
    changes = ((node, change(node.proto)) for node in snapshot.nodes.values() if ops(node.op))
    snapshot = updated(snapshot, (with_attrs(node, **attrs) for node, attrs in changes if attrs))
    functions = dict(snapshot.functions)
    for name, function in snapshot.functions.items():
        for index, proto in enumerate(function.node_def):
            if ops(proto.op) and (attrs := change(proto)):
                if functions[name] is function:
                    functions[name] = copied(function)
                set_attrs(functions[name].node_def[index], attrs)
    return replace(snapshot, functions=functions)


def op_types(snapshot: Snapshot) -> set[str]:
    """Every op type used, in functions too."""
    inside = {proto.op for function in snapshot.functions.values() for proto in function.node_def}
    return inside | {node.op for node in snapshot.nodes.values()}
