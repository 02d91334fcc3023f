"""The tree of name scopes, with node and parameter counts."""

from collections import defaultdict
from math import prod
from typing import Any, NamedTuple

import numpy as np

from tfnb._tf.protobufs import DT_BFLOAT16, DT_DOUBLE, DT_FLOAT, DT_HALF
from tfnb.graph import kinds
from tfnb.graph.protos import variable_type
from tfnb.graph.snapshot import CONTROL, Output
from tfnb.view.outline import Outline

_FLOATS = {DT_FLOAT, DT_DOUBLE, DT_HALF, DT_BFLOAT16}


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
