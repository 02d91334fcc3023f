"""Making nodes, and small changes. A change to a Node copies its proto, since protos are shared."""

from collections.abc import Callable, Container, Iterable, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import tensorflow as tf

from tfnb._tf.protobufs import AttrValue, NodeDef
from tfnb.base.text import free_name
from tfnb.graph import kinds
from tfnb.graph.protos import attr, copied, variable_type
from tfnb.graph.shapes import declared
from tfnb.graph.snapshot import Node, Output, Ref, Snapshot

OUTSIDE = "\0"  # starts the name of a session's node, which no name in a model can then hide


class OpSpec(NamedTuple):
    """An op type with its AttrValues: a node but for its name and edges."""

    op: str
    attrs: dict[str, Any]


def attr_value(value: Any) -> Any:
    """A dict stands for the fields of the AttrValue."""
    if isinstance(value, AttrValue):
        return value
    if isinstance(value, dict):
        return AttrValue(**value)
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


def become(proto: Any, op: str, **attrs: Any) -> None:
    """Turn a NodeDef, in place, into another op with only these attributes."""
    proto.op = op
    proto.ClearField("attr")
    set_attrs(proto, attrs)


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
    return new_node(name, "Const", (), controls, **_constant_attrs(value, dtype))


def add_node(nodes: Any, name: str, op: str, inputs: Iterable[str] = (), **attrs: Any) -> Any:
    """Append a NodeDef to those of a GraphDef or a function."""
    proto = nodes.add(name=name, op=op, input=inputs)
    set_attrs(proto, attrs)
    return proto


def add_constant(nodes: Any, name: str, value: Any, inputs: Iterable[str] = ()) -> Any:
    return add_node(nodes, name, "Const", inputs, **_constant_attrs(value))


def _constant_attrs(value: Any, dtype: Any = None) -> dict[str, Any]:
    tensor = tf.make_tensor_proto(value, dtype)
    return {"value": {"tensor": tensor}, "dtype": {"type": tensor.dtype}}


def as_placeholder(node: Node, output: Output) -> Node:
    """A placeholder in the node's place: with its name, device, cell and line."""
    proto = NodeDef()
    become(
        proto, "Placeholder", dtype=tf.as_dtype(output.dtype), shape=tf.TensorShape(output.shape)
    )
    return node._replace(op=proto.op, inputs=(), controls=(), proto=proto, outputs=(output,))


def read_op(variable: Any) -> OpSpec:
    """The op that reads a variable, given as a Node or a NodeDef."""
    if variable.op in kinds.REF_VARIABLES:
        return OpSpec("Identity", {"T": attr(variable, "dtype")})
    return OpSpec("ReadVariableOp", {"dtype": attr(variable, "dtype")})


def usual_read_name(name: str, op: str) -> str:
    """What `tf.Variable` calls the node that reads the variable of this name and op."""
    return f"{name}/read" if op in kinds.REF_VARIABLES else f"{name}/Read/ReadVariableOp"


def read_node(name: str, variable_name: str, variable: Any) -> Node:
    op, attrs = read_op(variable)
    read = new_node(name, op, [Ref(variable_name)], **attrs)
    return read._replace(outputs=(variable_type(variable),))


def write_op(variable: Any) -> OpSpec:
    """The op that takes a variable and a value of any shape."""
    op, key = (
        ("Assign", "T") if variable.op in kinds.REF_VARIABLES else ("AssignVariableOp", "dtype")
    )
    return OpSpec(op, {key: attr(variable, "dtype"), "validate_shape": AttrValue(b=False)})


def table_types(table: Any) -> tuple[Any, Any]:
    """The AttrValues of the dtypes of its keys and its values."""
    return attr(table, "key_dtype"), attr(table, "value_dtype")


def import_op(table: Any) -> OpSpec:
    """The op that takes a table, keys and values, and replaces its entries."""
    op = "LookupTableImportV2" if table.op.endswith("V2") else "LookupTableImport"
    return OpSpec(op, dict(zip(("Tin", "Tout"), table_types(table), strict=True)))


def table_filler(table: Node, keys: Any, values: Any, taken: Container[str]) -> list[Node]:
    """Nodes that put those entries in a table. The last is the one to run."""
    name = free_name(f"{table.name}/entries", taken)
    key_type, value_type = (tf.as_dtype(dtype.type) for dtype in table_types(table))
    parts = [
        constant(free_name(f"{name}/keys", taken), keys, key_type),
        constant(free_name(f"{name}/values", taken), values, value_type),
    ]
    if "Dense" in table.op:  # it gives its buckets as a matrix, which shape inference refuses
        for part in parts[:2]:
            loose = {"dtype": attr(part, "dtype"), "shape": tf.TensorShape(None)}
            own = free_name(f"{part.name}/any_shape", taken)
            parts.append(new_node(own, "PlaceholderWithDefault", [Ref(part.name)], **loose))
    op, attrs = import_op(table)
    inputs = [Ref(node.name) for node in (table, *parts[-2:])]
    return [*parts, new_node(name, op, inputs, **attrs)]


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
