"""Tell functions which variables they are given. Without it, loaded loops have no gradient."""

from dataclasses import replace
from typing import Any

from tfnb.graph import kinds
from tfnb.graph.library import called_by
from tfnb.graph.protos import attr, copied
from tfnb.graph.snapshot import Snapshot

_CHOOSERS = ("If", "Case")  # their first input picks a branch, and is not passed on
_CALLERS = (*_CHOOSERS, "While", "PartitionedCall")


def with_handle_data(snapshot: Snapshot) -> Snapshot:
    """The snapshot, whose functions must come after those that they call."""
    if not snapshot.functions:
        return snapshot
    given: dict[str, dict[int, list[Any]]] = {}  # function to argument to VarHandleOps

    def note(proto: Any, variables: list[list[Any]]) -> None:
        if proto.op.endswith(_CALLERS):
            for name in called_by(proto)[1:]:
                for index, found in enumerate(variables[proto.op.endswith(_CHOOSERS) :]):
                    known = given.setdefault(name, {}).setdefault(index, [])
                    known[:] = (known + [one for one in found if one not in known])[:2]

    held = {n.name: [_held(n.proto)] for n in snapshot.nodes.values() if n.op == "VarHandleOp"}
    for node in snapshot.nodes.values():
        if kinds.calls_functions(node.op):
            note(node.proto, [held.get(ref.node, []) for ref in node.inputs])
    functions = dict(snapshot.functions)
    for name, function in reversed(list(snapshot.functions.items())):
        arguments = function.signature.input_arg
        inner = {
            i: found for i, found in given.get(name, {}).items() if found and i < len(arguments)
        }
        by_name = {arguments[index].name: found for index, found in inner.items()}
        for proto in function.node_def if inner else ():
            note(proto, [by_name.get(text, []) for text in proto.input])
        # An argument that stands for variables of several kinds is left undescribed.
        lacking = [
            i for i, found in inner.items() if len(found) == 1 and not arguments[i].handle_data
        ]
        if lacking:
            functions[name] = copied(function)
            for index in lacking:
                dtype, shape = inner[index][0]
                functions[name].signature.input_arg[index].handle_data.add(dtype=dtype, shape=shape)
    return replace(snapshot, functions=functions)


def _held(proto: Any) -> tuple[int, Any]:
    return attr(proto, "dtype").type, attr(proto, "shape").shape
