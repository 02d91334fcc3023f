"""A node's inputs and outputs, paired with the arguments of its op's definition."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from tfnb._tf.capi import op_def
from tfnb.graph.protos import attr

MAX_OUTPUTS = 65_536  # of one node


class Slot(NamedTuple):
    """One tensor that a node takes or gives."""

    argument: str
    position: int  # within the argument
    is_list: bool
    dtype: int  # a DataType value; 0 where the attributes leave it open
    is_ref: bool

    @property
    def label(self) -> str:
        return f"{self.argument}[{self.position}]" if self.is_list else self.argument


def signature_of(op: str, functions: Mapping[str, Any]) -> Any:
    """The OpDef of a registered op or of a library function, or None."""
    return op_def(op) or (functions[op].signature if op in functions else None)


def input_slots(proto: Any, functions: Mapping[str, Any]) -> list[Slot]:
    """Empty for an unknown op."""
    definition = signature_of(proto.op, functions)
    return _slots(proto, definition, definition.input_arg) if definition else []


def output_slots(proto: Any, functions: Mapping[str, Any]) -> list[Slot]:
    """Empty for an unknown op, or one that claims more outputs than any may have."""
    definition = signature_of(proto.op, functions)
    return _slots(proto, definition, definition.output_arg) if definition else []


def _slots(proto: Any, definition: Any, arguments: Any) -> list[Slot]:
    def value(name: str) -> Any:
        if name in proto.attr:
            return proto.attr[name]
        return next((a.default_value for a in definition.attr if a.name == name), attr(proto, name))

    slots: list[Slot] = []
    for arg in arguments:
        if arg.type_list_attr:
            dtypes = value(arg.type_list_attr).list.type
        else:
            number = value(arg.number_attr).i if arg.number_attr else 1
            if number > max(MAX_OUTPUTS, len(proto.input)):
                return []
            dtypes = [value(arg.type_attr).type if arg.type_attr else arg.type] * number
        is_list = bool(arg.type_list_attr or arg.number_attr)
        slots += [Slot(arg.name, i, is_list, dtype, arg.is_ref) for i, dtype in enumerate(dtypes)]
    return slots
