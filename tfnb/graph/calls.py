"""Which inputs of a call, `If`, `Case` or `While` reach which argument of which function."""

from collections.abc import Container, Mapping, Sequence
from typing import Any, NamedTuple, TypeVar

from tfnb.graph import kinds
from tfnb.graph.protos import attr, functions_in
from tfnb.graph.snapshot import Node

_Input = TypeVar("_Input")


class Call(NamedTuple):
    """An op that hands its inputs, in order, to each of its functions. Names are attributes."""

    input_types: str
    output_types: str
    functions: tuple[str, ...]  # the last gives the outputs
    skipped: int = 0  # leading inputs that choose a branch, and are not passed on


_CALL = Call("Tin", "Tout", ("f",))
_IF = Call("Tin", "Tout", ("then_branch", "else_branch"), 1)
_CASE = Call("Tin", "Tout", ("branches",), 1)
_WHILE = Call("T", "T", ("cond", "body"))
CALLERS = {
    **dict.fromkeys((*kinds.CALLS, "TPUPartitionedCall"), _CALL),
    **dict.fromkeys(("If", "StatelessIf", "XlaIf", "_If"), _IF),
    **dict.fromkeys(("Case", "StatelessCase"), _CASE),
    **dict.fromkeys(("While", "StatelessWhile", "XlaWhile", "_While"), _WHILE),
}
_ORDINARY = kinds.CALLS | kinds.V2_CONTROL_FLOW
_ROLES = {_CALL: ["call"], _IF: ["then", "else"], _WHILE: ["cond", "body"]}
# Attributes of tfnb's own. Saved sessions hold them.
OPENED, RESULTS, SERVING = "_body_nodes", "_body_results", "_serving_default"
TAKERS = "_body_inputs"  # "2 0 mul" says that the call's input 2 is input 0 of mul


def is_ordinary(op: str) -> bool:
    """Whether it is a call, branch or loop whose bodies may be rewritten, unlike XLA's or TPUs'."""
    return op in _ORDINARY


def function_values(proto: Any) -> list[Any]:
    """The NameAttrList of each function of a caller, in the order of their roles."""
    names = CALLERS[proto.op].functions if proto.op in CALLERS else ()
    return [function for name in names for function in functions_in(attr(proto, name))]


def functions_of(proto: Any) -> list[str]:
    """The functions that one of the `CALLERS` hands its inputs to. For other ops, none."""
    return [function.name for function in function_values(proto)]


def roles(proto: Any, functions: Container[str]) -> dict[str, str]:
    """The functions of a call, a loop or a branch, by the part that each plays. All or none."""
    names = functions_of(proto) if is_ordinary(proto.op) else [proto.op]
    parts = _ROLES.get(CALLERS.get(proto.op, _CALL)) or [f"branch{i}" for i in range(len(names))]
    if len(parts) != len(names) or not all(name in functions for name in names):
        return {}
    return dict(zip(parts, names, strict=True))


def is_stand_in(proto: Any) -> bool:
    """Whether it stands for a call, and gives the results of a body that is now in the graph."""
    return proto.op in kinds.STAND_INS and OPENED in proto.attr


def opened_names(proto: Any) -> list[str]:
    """The names of that body's nodes, below the call's."""
    return [name.decode(errors="replace") for name in attr(proto, OPENED).list.s]


def opened_results(proto: Any) -> list[str]:
    return [name.decode(errors="replace") for name in attr(proto, RESULTS).list.s]


def takers(proto: Any, index: int) -> list[tuple[str, int]]:
    """The nodes of that body that take one of the call's inputs, each with the place where."""
    entries = (text.decode(errors="replace").split(" ", 2) for text in attr(proto, TAKERS).list.s)
    return [(own, int(place)) for given, place, own in entries if given == str(index)]


def is_serving(node: Node) -> bool:
    """Whether it is the call of a SavedModel's default signature."""
    fed = (ref.node.rpartition("/")[2] for ref in node.inputs)
    return SERVING in node.attrs or any(name.startswith("serving_default_") for name in fed)


def target(node: Node) -> tuple[str, Mapping[str, Any]]:
    """The function that a node runs exactly once, and the attributes that it gives to it.

    An old graph calls a function by using its name as the op, so any other node gives its op.
    """
    if node.op not in kinds.CALLS:
        return node.op, node.attrs
    function = attr(node, "f").func
    return function.name, function.attr


def argument_index(op: str, input_index: int) -> int:
    """Which argument an input becomes. Negative for one that only chooses a branch."""
    return input_index - _skipped(op)


def passed_on(op: str, inputs: Sequence[_Input]) -> Sequence[_Input]:
    """One input for each argument."""
    return inputs[_skipped(op) :]


def arguments(
    function: Any, op: str, inputs: Sequence[_Input], *, strict: bool = True
) -> dict[str, _Input]:
    """The input that reaches each argument of a FunctionDef, by the argument's name."""
    names = (argument.name for argument in function.signature.input_arg)
    return dict(zip(names, passed_on(op, inputs), strict=strict))


def _skipped(op: str) -> int:
    return CALLERS[op].skipped if op in CALLERS else 0
