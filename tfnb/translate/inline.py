"""Replaces each function call by the function's body."""

from collections.abc import Iterator
from typing import Any

import tensorflow as tf

from tfnb._tf.capi import op_def as definition
from tfnb.errors import GraphError
from tfnb.graph.snapshot import Node, Ref, Snapshot
from tfnb.translate.signature import attributes, types_of

_CALLS = {"PartitionedCall", "StatefulPartitionedCall"}
_MOST_NODES = 500_000  # nested calls multiply


def inline_calls(snapshot: Snapshot) -> Snapshot:
    """A body goes under its call's name, with its cell and line; the call becomes an IdentityN."""
    taken = set(snapshot.nodes)
    flat = []
    pending: list[tuple[Node, tuple[str, ...]]] = [(node, ()) for node in list(snapshot)[::-1]]
    while pending:
        node, callers = pending.pop()
        name = _callee(node, snapshot)
        if name is None or name in callers:  # a recursive call stays, and is refused
            flat.append(node)
            continue
        body = list(_expand(node, snapshot, snapshot.functions[name], taken))
        pending.extend((inner, (*callers, name)) for inner in reversed(body))
        if len(taken) > _MOST_NODES:
            raise GraphError(
                f"Inlining {node.describe()} passes {_MOST_NODES:,} nodes. Translate less."
            )
    return snapshot.with_nodes(flat)


def _callee(node: Node, snapshot: Snapshot) -> str | None:
    name = node.attrs["f"].func.name if node.op in _CALLS else node.op
    return name if name in snapshot.functions else None


def _expand(call: Node, snapshot: Snapshot, function: Any, taken: set[str]) -> Iterator[Node]:
    bound = call.attrs["f"].func.attr if call.op in _CALLS else call.attrs
    protos = {proto.name: _bind(proto, bound) for proto in function.node_def}
    names = {name: _claim(f"{call.name}/{name}", taken) for name in protos}
    parameters = (argument.name for argument in function.signature.input_arg)
    arguments = dict(zip(parameters, call.inputs, strict=True))

    def resolve(text: str) -> Ref:
        if text in arguments:
            return arguments[text]
        name, argument, index = text.split(":")
        return Ref(names[name], _first_port(protos[name], argument, snapshot) + int(index))

    for name, proto in protos.items():
        inputs = tuple(resolve(text) for text in proto.input if text[0] != "^")
        controls = tuple(names[t[1:]] for t in proto.input if t[0] == "^" and t[1:] in names)
        yield Node(
            names[name], proto.op, inputs, controls, "", proto, cell=call.cell, line=call.line
        )

    results = tuple(resolve(function.ret[output.name]) for output in function.signature.output_arg)
    effects = tuple(names[name] for name in sorted(function.control_ret.values()))
    yield call._replace(
        op="IdentityN",
        inputs=results,
        controls=call.controls + effects,
        proto=tf.compat.v1.NodeDef(op="IdentityN"),
    )


def _bind(proto: Any, bound: Any) -> Any:
    """Fills in attributes that a generic function leaves to its caller."""
    open_attrs = {key: value.placeholder for key, value in proto.attr.items() if value.placeholder}
    if not open_attrs:
        return proto
    copy = tf.compat.v1.NodeDef()
    copy.CopyFrom(proto)
    for key, placeholder in open_attrs.items():
        if placeholder in bound:
            copy.attr[key].CopyFrom(bound[placeholder])
    return copy


def _claim(name: str, taken: set[str]) -> str:
    while name in taken:
        name += "_"
    taken.add(name)
    return name


def _first_port(proto: Any, argument_name: str, snapshot: Snapshot) -> int:
    called = snapshot.functions.get(proto.op)
    op_def = called.signature if called else definition(proto.op)
    port = 0
    for argument in op_def.output_arg if op_def else ():
        if argument.name == argument_name:
            break
        port += len(types_of(argument, attributes(Node.from_proto(proto))))
    return port
