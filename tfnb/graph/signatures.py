"""A node's inputs and outputs, paired with the arguments of its op's definition."""

import functools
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
    return _slots(proto, functions, "input_arg")


def output_slots(proto: Any, functions: Mapping[str, Any]) -> list[Slot]:
    """Empty for an unknown op, or one that claims more outputs than any may have."""
    return _slots(proto, functions, "output_arg")


_Argument = tuple[str, str, str, str, int, bool]


def _arguments(definition: Any, side: str) -> list[_Argument]:
    return [
        (a.name, a.type_list_attr, a.number_attr, a.type_attr, a.type, a.is_ref)
        for a in getattr(definition, side)
    ]


@functools.cache  # reading a protobuf's fields is most of the time
def _registered_arguments(op: str, side: str) -> list[_Argument]:
    return _arguments(op_def(op), side)


def _slots(proto: Any, functions: Mapping[str, Any], side: str) -> list[Slot]:
    op, attrs = proto.op, proto.attr
    if (definition := op_def(op)) is not None:
        arguments = _registered_arguments(op, side)
    elif op in functions:
        arguments = _arguments(definition := functions[op].signature, side)
    else:
        return []

    def value(name: str) -> Any:
        if name in attrs:
            return attrs[name]
        return next((a.default_value for a in definition.attr if a.name == name), attr(proto, name))

    slots: list[Slot] = []
    for name, list_attr, number_attr, type_attr, dtype, is_ref in arguments:
        dtype = value(type_attr).type if type_attr else dtype
        if not (list_attr or number_attr):
            slots.append(Slot(name, 0, False, dtype, is_ref))
            continue
        number = value(number_attr).i if number_attr else 0
        if number > max(MAX_OUTPUTS, len(proto.input)):
            return []
        dtypes = value(list_attr).list.type if list_attr else [dtype] * number
        slots += [Slot(name, i, True, one, is_ref) for i, one in enumerate(dtypes)]
    return slots
