"""The tree of name scopes, with node and parameter counts."""

from collections import defaultdict
from math import prod
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from tfnb._tf.protobufs import DT_BFLOAT16, DT_DOUBLE, DT_FLOAT, DT_HALF, DT_INT32, DT_INT64
from tfnb.graph import kinds
from tfnb.graph.protos import tensor_type, variable_type
from tfnb.graph.snapshot import CONTROL, Node, Output
from tfnb.view.arrays import Flags
from tfnb.view.outline import Outline

_FLOATS = {DT_FLOAT, DT_DOUBLE, DT_HALF, DT_BFLOAT16}
_STORED = _FLOATS | {dtype.as_datatype_enum for dtype in (tf.int8, tf.uint8, tf.qint8, tf.quint8)}
_COUNTERS = ("int32", "int64", "uint32", "uint64", "bool")


class Scope(NamedTuple):
    path: str
    name: str
    nodes: int
    parameters: int  # the elements of its variables, an optimizer's included
    has_children: bool


def children(outline: Outline, scope: str = "") -> list[Scope]:
    """The scopes directly inside `scope`, in order of creation."""
    prefix = scope + "/" if scope else ""
    names, start = outline.wiring.names, len(prefix)
    members: dict[str, list[int]] = defaultdict(list)
    nested = set()
    for number in range(len(outline.snapshot)):
        name = names[number]
        if name.startswith(prefix) and (end := name.find("/", start)) > start:
            members[name[:end]].append(number)
            if name.find("/", end + 1) > 0:
                nested.add(name[:end])
    sizes, found = parameters(outline), []
    for path, numbers in members.items():
        if path in outline.snapshot.nodes:  # as in a picture, a scope holds the node of its name
            numbers.append(outline.wiring.number[path])
        total = int(sizes[numbers].sum())
        found.append(Scope(path, path[start:], len(numbers), total, path in nested))
    return found


def parameters(outline: Outline) -> Any:
    """For each node, how many elements it holds as a variable, or as a frozen graph's weights."""
    if "parameters" not in outline.memo:
        sizes = np.zeros(len(outline.wiring))
        for number, held in variable_types(outline).items():
            sizes[number] = held.size or 0
        if not outline.is_variable.any():
            constants, nodes = np.flatnonzero(outline.wiring.has_op("Const")), outline.wiring.nodes
            sizes[constants] = [_weights(nodes[i].proto.attr) for i in constants.tolist()]
        outline.memo["parameters"] = sizes
    return outline.memo["parameters"]


def weights(outline: Outline) -> Flags:
    """The variables that the model computes with, or a frozen graph's array constants."""
    if "weights" not in outline.memo:
        wiring, filing, held = outline.wiring, outline.filing, variable_types(outline)
        found = np.zeros(len(wiring), bool)
        for number in filing.used_in:  # but not counters, nor the state of a random generator
            found[number] = number not in held or held[number].dtype not in _COUNTERS
        for number in np.flatnonzero(wiring.has_op("Const")).tolist():
            node = wiring.nodes[number]
            was_variable = node.name.endswith("/resource") or f"{node.name}/read" in wiring.number
            if was_variable or not held:
                found[number] = _constant_type(node) in _STORED
        for number in np.flatnonzero(found & ~outline.is_variable).tolist():
            if _constant_type(wiring.nodes[number]) not in _FLOATS:  # its bias is whole numbers
                beside = (i for user in wiring.consumers(number) for i in wiring.sources(user))
                found[[i for i in beside if _is_bias(outline, i, number)]] = True
        outline.memo["weights"] = found
    flags: Flags = outline.memo["weights"]
    return flags


def _constant_type(node: Node) -> int | None:
    """The dtype of a constant that is no scalar."""
    if node.op != "Const" or "value" not in node.attrs:
        return None
    tensor = node.attrs["value"].tensor
    return tensor.dtype if tensor.tensor_shape.dim else None


def _is_bias(outline: Outline, number: int, kernel: int) -> bool:
    bias, kernel_node = outline.wiring.nodes[number], outline.wiring.nodes[kernel]
    if _constant_type(bias) not in (DT_INT32, DT_INT64):
        return False
    own, other = (tensor_type(n.attrs["value"].tensor).shape or () for n in (bias, kernel_node))
    return own in (other[:1], other[-1:])


def _weights(attrs: Any) -> int:
    if "value" not in attrs:
        return 0
    tensor = attrs["value"].tensor
    dims = tensor.dtype in _FLOATS and tensor.tensor_shape.dim
    return prod(max(dim.size, 0) for dim in dims) if dims else 0


def variable_types(outline: Outline) -> dict[int, Output]:
    """The dtype and shape of each variable's value, where known."""
    if "variable types" not in outline.memo:
        wiring, found = outline.wiring, {}
        reads = outline.is_variable[wiring.source] & (wiring.port != CONTROL)
        reads &= wiring.has_op("ReadVariableOp")[wiring.target]
        for variable, read in zip(wiring.source[reads], wiring.target[reads], strict=True):
            if outputs := wiring.nodes[read].outputs:
                found[int(variable)] = outputs[0]
        for number in np.flatnonzero(outline.is_variable).tolist():
            if (node := wiring.nodes[number]).op in kinds.VARIABLES and "shape" in node.attrs:
                found[number] = variable_type(node)
        outline.memo["variable types"] = found
    types: dict[int, Output] = outline.memo["variable types"]
    return types
