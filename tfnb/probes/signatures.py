"""The types of a node's inputs and outputs, in a graph or in a function body alike."""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from tfnb._tf.capi import op_def


class Port(NamedTuple):
    argument: str
    position: int  # within the argument, which may be a list
    dtype: int  # a DataType value; 0 where a function leaves it open
    is_ref: bool


def signature(op: str, functions: Mapping[str, Any]) -> Any:
    return functions[op].signature if op in functions else op_def(op)


def ports(node: Any, definition: Any, arguments: Any) -> list[Port]:
    """`arguments` is the ``input_arg`` or ``output_arg`` of `definition`, the node's OpDef."""

    def attr(name: str) -> Any:
        if name in node.attr:
            return node.attr[name]
        return next(known.default_value for known in definition.attr if known.name == name)

    found = []
    for argument in arguments:
        if argument.type_list_attr:
            dtypes = list(attr(argument.type_list_attr).list.type)
        else:
            dtype = attr(argument.type_attr).type if argument.type_attr else argument.type
            dtypes = [dtype] * (attr(argument.number_attr).i if argument.number_attr else 1)
        found += [Port(argument.name, i, dtype, argument.is_ref) for i, dtype in enumerate(dtypes)]
    return found


def function_attrs(node: Any) -> Iterator[Any]:
    """Each NameAttrList by which a NodeDef names a function, in a fixed order."""
    for key in sorted(node.attr):
        value = node.attr[key]
        if value.HasField("func"):
            yield value.func
        elif value.HasField("list"):
            yield from value.list.func


def callees(node: Any, functions: Mapping[str, Any]) -> list[str]:
    names = [node.op, *(function.name for function in function_attrs(node))]
    return [name for name in names if name in functions]
