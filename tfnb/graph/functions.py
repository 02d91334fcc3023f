"""Stepping from a call, `If` or `While` into the body of its function."""

from difflib import get_close_matches
from typing import Any

import tensorflow as tf
from tensorflow.core.framework.node_def_pb2 import NodeDef

from tfnb._tf.capi import op_def
from tfnb.errors import NotFoundError
from tfnb.graph.snapshot import Node, Output, Ref, Snapshot, colocation_of
from tfnb.graph.table import listing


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


def body(snapshot: Snapshot, function_name: str) -> Snapshot:
    """A function as a graph. Its arguments are `_Arg` nodes and its results `_Retval` nodes."""
    if function_name not in snapshot.functions:
        near = get_close_matches(function_name, snapshot.functions, 5, 0.3)
        known = (
            f"Try {listing(near or snapshot.functions)}." if snapshot.functions else "It has none."
        )
        raise NotFoundError(f"The graph has no function {function_name!r}. {known}")
    function = snapshot.functions[function_name]
    results = {proto.name: _results(snapshot, proto) for proto in function.node_def}

    def ref(text: str) -> Ref:
        # Within a function, a tensor is named node:result:index.
        name, _, rest = text.partition(":")
        result, _, index = rest.partition(":")
        port = int(index) if index.isdecimal() else 0
        for other, types in results.get(name, {}).items():
            if other == result:
                return Ref(name, port)
            port += len(types)
        return Ref(name, int(index) if index.isdecimal() else 0)

    nodes = [_argument(function, index) for index in range(len(function.signature.input_arg))]
    for proto in function.node_def:
        inputs = tuple(ref(text) for text in proto.input if not text.startswith("^"))
        controls = tuple(text[1:] for text in proto.input if text.startswith("^"))
        outputs = _outputs([t for types in results[proto.name].values() for t in types], proto.attr)
        node = Node(proto.name, proto.op, inputs, controls, proto.device, proto)
        nodes.append(node._replace(colocated=colocation_of(proto), outputs=outputs))
    taken = {node.name for node in nodes}
    for result in function.signature.output_arg:
        name = result.name
        while name in taken:
            name += "_result"
        taken.add(name)
        inputs = (ref(function.ret[result.name]),) if result.name in function.ret else ()
        nodes.append(Node(name, "_Retval", inputs, (), "", NodeDef(), outputs=()))
    return snapshot.with_nodes(nodes)


def _argument(function: Any, index: int) -> Node:
    argument = function.signature.input_arg[index]
    attrs = function.arg_attr[index].attr if index in function.arg_attr else {}
    return Node(
        argument.name, "_Arg", (), (), "", NodeDef(), outputs=_outputs([argument.type], attrs)
    )


def _results(snapshot: Snapshot, proto: Any) -> dict[str, list[int]]:
    """The dtypes of each named result of a node; 0 where one is not stated."""
    function = snapshot.functions.get(proto.op)
    signature = function.signature if function else op_def(proto.op)
    if signature is None:
        return {}
    attrs = {attr.name: attr.default_value for attr in signature.attr} | dict(proto.attr)
    found = {}
    for result in signature.output_arg:
        if result.type_list_attr:
            found[result.name] = list(attrs[result.type_list_attr].list.type)
        else:
            dtype = attrs[result.type_attr].type if result.type_attr else result.type
            number = attrs[result.number_attr].i if result.number_attr else 1
            found[result.name] = [dtype] * min(number, 1 << 20)
    return found


def _outputs(types: list[int], attrs: Any) -> tuple[Output, ...]:
    declared = attrs["_output_shapes"].list.shape if "_output_shapes" in attrs else ()
    shapes = [shape_of(shape) for shape in declared] + [None] * len(types)
    return tuple(map(Output, map(dtype_name, types), shapes))


def dtype_name(number: int) -> str:
    try:
        return str(tf.as_dtype(number).base_dtype.name)
    except (TypeError, KeyError):
        return "?"


def shape_of(proto: Any) -> tuple[int | None, ...] | None:
    if proto.unknown_rank:
        return None
    return tuple(dim.size if dim.size >= 0 else None for dim in proto.dim)
