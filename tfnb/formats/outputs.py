"""The dtypes and shapes of a file's tensors, as far as they are cheap to know."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import tensorflow as tf

from tfnb._tf import capi, registry
from tfnb.formats import limits, sanity
from tfnb.graph import order
from tfnb.graph.snapshot import Output, Snapshot

# Inference costs several times as much as reading, so larger graphs show what they declare.
MAX_INFERRED_NODES = 5_000
_LARGE_CONSTANT = 4096  # bytes; shape functions read only small ones
_SHAPE_ATTR_OPS = {"Placeholder", "PlaceholderV2", "PlaceholderWithDefault", "VariableV2"}


class Declared(Sequence[Output]):
    """A node's outputs according to its attributes, worked out when first looked at."""

    __slots__ = ("_functions", "_known", "_proto")

    def __init__(self, proto: Any, functions: Mapping[str, Any]) -> None:
        self._proto = proto
        self._functions = functions

    def _all(self) -> tuple[Output, ...]:
        if not hasattr(self, "_known"):
            self._known = declared(self._proto, self._functions)
        return self._known

    def __getitem__(self, index: Any) -> Any:
        return self._all()[index]

    def __len__(self) -> int:
        return len(self._all())

    def __iter__(self) -> Iterator[Output]:
        return iter(self._all())

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Sequence) and self._all() == tuple(other)

    def __hash__(self) -> int:
        return hash(self._all())

    def __repr__(self) -> str:
        return repr(self._all())


def signature_of(op: str, functions: Mapping[str, Any]) -> Any:
    """The OpDef of a registered op or a library function, or None."""
    return capi.op_def(op) or (functions[op].signature if op in functions else None)


def argument_types(arguments: Any, proto: Any, op_def: Any) -> list[list[int]] | None:
    """The dtype numbers of each input or output argument; None if attributes do not tell."""

    def attr(name: str) -> Any:
        if name in proto.attr:
            return proto.attr[name]
        return next((a.default_value for a in op_def.attr if a.name == name), None)

    types = []
    try:
        for arg in arguments:
            if arg.type_list_attr:
                types.append(list(attr(arg.type_list_attr).list.type))
                continue
            number = attr(arg.number_attr).i if arg.number_attr else 1
            if number > limits.MAX_OUTPUTS and number > len(proto.input):
                return None
            types.append([attr(arg.type_attr).type if arg.type_attr else arg.type] * number)
    except AttributeError:
        return None
    return types


def dtype_name(number: int) -> str:
    try:
        return str(tf.as_dtype(number).base_dtype.name)
    except (TypeError, KeyError):
        return "?"


def dims(shape: Any) -> tuple[int | None, ...] | None:
    return None if shape.unknown_rank else tuple(d.size if d.size >= 0 else None for d in shape.dim)


def declared(proto: Any, functions: Mapping[str, Any]) -> tuple[Output, ...]:
    attrs = proto.attr
    shapes = []
    if proto.op == "Const" and "value" in attrs:
        shapes = [dims(attrs["value"].tensor.tensor_shape)]
    elif "_output_shapes" in attrs:
        shapes = [dims(shape) for shape in attrs["_output_shapes"].list.shape]
    elif proto.op in _SHAPE_ATTR_OPS and "shape" in attrs:
        shapes = [dims(attrs["shape"].shape) or None]  # old files write [] for "unknown"
    op_def = signature_of(proto.op, functions)
    types = argument_types(op_def.output_arg, proto, op_def) if op_def else None
    if types is None:
        return tuple(Output("?", shape) for shape in shapes)
    names = [dtype_name(number) for group in types for number in group]
    return tuple(Output(n, shapes[i] if i < len(shapes) else None) for i, n in enumerate(names))


def with_inferred(snapshot: Snapshot) -> Snapshot:
    """The snapshot with TensorFlow's own inference, where the graph is small and acceptable."""
    size = len(snapshot) + sum(len(f.node_def) for f in snapshot.functions.values())
    lacking = (n for n in snapshot if "_output_shapes" not in n.attrs and n.outputs)
    if size > MAX_INFERRED_NODES or sum(1 for _ in lacking) * 10 <= len(snapshot):
        return snapshot
    if any(sanity.faults(snapshot)):
        return snapshot
    nodes = snapshot.nodes
    refused = [
        node.name
        for node in snapshot
        if node.name.startswith("_")
        or signature_of(node.op, snapshot.functions) is None
        or any(source not in nodes for source in node.sources)
    ]
    left_out = set(order.descendants(snapshot, refused))
    graph_def = snapshot.with_nodes(()).to_graph_def()
    for node in snapshot:
        if node.name in left_out:
            continue
        if node.op == "Const" and "value" in node.attrs and _is_large(node.attrs["value"].tensor):
            stand_in = graph_def.node.add(name=node.name, op="Placeholder")
            stand_in.attr["dtype"].type = node.attrs["value"].tensor.dtype
            stand_in.attr["shape"].shape.CopyFrom(node.attrs["value"].tensor.tensor_shape)
        else:
            graph_def.node.add().CopyFrom(node.proto)
    try:
        inferred = registry.infer_outputs(graph_def)
    except (tf.errors.OpError, ValueError, TypeError, KeyError, MemoryError):
        return snapshot
    return snapshot.with_nodes(
        node._replace(outputs=tuple(Output(*one) for one in inferred[node.name]))
        if node.name in inferred
        else node
        for node in snapshot
    )


def _is_large(tensor: Any) -> bool:
    elements = 1
    for dim in tensor.tensor_shape.dim:
        elements *= dim.size
    return elements * 4 > _LARGE_CONSTANT
