"""What a tensor's axes stand for, going by the ops around it and then by its shape."""

from collections.abc import Sequence
from math import isqrt
from typing import Literal

from tfnb.graph import kinds
from tfnb.graph.snapshot import Node, Ref, Snapshot

Role = int | str
Meaning = Literal["", "maps", "channels first", "filters", "attention", "product", "einsum"]

_STEPS = 12  # how far upstream an op still tells
_LARGEST_FILTER = 11
_REARRANGES = ("Reshape", "Transpose", "ExpandDims", "Squeeze", "Pack")
_GRIDS: dict[str, tuple[Role, ...]] = {
    "maps": (0, "rows", "columns", "tiles"),
    "heads": (0, "tiles", "rows", "columns"),
    "tokens": (0, "rows", "tiles", "columns"),
}


def meaning_of(snapshot: Snapshot, ref: Ref) -> Meaning:
    """Of the last four axes. The shape [2, 8, 8, 8] alone could be any of them."""
    users = [snapshot.nodes[name] for name in snapshot.consumers.get(ref.node, ())]
    if any(_convolves(user) and user.inputs[1:2] == (ref,) for user in users):
        return "filters"
    normalised = any(user.op == "Softmax" for user in users)
    node = snapshot.nodes.get(ref.node)
    for _ in range(_STEPS):
        if node is None or node.op in _REARRANGES:
            break
        if node.op in kinds.VARIABLES or node.op.endswith("BackpropFilter"):
            return "filters"
        if "data_format" in node.attrs and node.attrs["data_format"].s.startswith(b"NC"):
            return "channels first"
        if _convolves(node) or "Pool" in node.op:
            return "maps"
        normalised |= node.op == "Softmax"
        if node.op == "Einsum" or node.op.startswith("BatchMatMul"):
            return "attention" if normalised else "einsum" if node.op == "Einsum" else "product"
        node = _main_source(snapshot, node)
    return "attention" if normalised else ""


def _convolves(node: Node) -> bool:
    return "conv" in node.op.lower() and "2d" in node.op.lower() and "Backprop" not in node.op


def _main_source(snapshot: Snapshot, node: Node) -> Node | None:
    """The first input of the highest rank: not the scale, the bias or the mask's condition."""

    def rank(ref: Ref) -> tuple[bool, int]:
        dtype, shape = snapshot.output(ref) or ("", None)
        return dtype != "bool", 4 if shape is None else len(shape)

    return snapshot.nodes.get(max(node.inputs, key=rank).node) if node.inputs else None


def square_side(size: int) -> int:
    """The side of the picture that a flat axis may hold, or 0."""
    return isqrt(size) if size >= 64 and isqrt(size) ** 2 == size else 0


def is_photo(shape: Sequence[int], meaning: Meaning) -> bool:
    smallest = _LARGEST_FILTER + 1 if meaning == "filters" else 8
    if len(shape) < 3 or min(shape[-3:-1]) < smallest or meaning not in ("", "maps", "filters"):
        return False
    return shape[-1] in (1, 3) or (shape[-1] == 4 and meaning != "maps")


def grid_roles(shape: Sequence[int], meaning: Meaning) -> tuple[Role, ...] | None:
    """The roles that make a tile of each feature map, filter, head or example, if any do."""
    tail: tuple[Role, ...]
    if len(shape) >= 4:
        tail = _of_four(shape[-4:], meaning)
    elif len(shape) == 3:
        is_last = shape[0] == shape[1] != shape[2]
        tail = ("rows", "columns", "tiles") if is_last else ("tiles", "rows", "columns")
    elif len(shape) == 2 and any(map(square_side, shape)):
        last = square_side(shape[1]) and (shape[1] >= shape[0] or not square_side(shape[0]))
        tail = ("tiles", "square") if last else ("square", "tiles")
    else:
        return None
    roles = (0,) * (len(shape) - len(tail)) + tail
    sizes = dict(zip(roles, shape, strict=True))
    is_grid = sizes["tiles"] > 1 and all(sizes.get(side, 2) > 1 for side in ("rows", "columns"))
    return roles if is_grid else None


def _of_four(shape: Sequence[int], meaning: Meaning) -> tuple[Role, ...]:
    first, second, third, last = shape
    looks_so = not meaning and 1 < first == second and (second != third or third == 3)
    if (meaning == "filters" or looks_so) and max(first, second) <= _LARGEST_FILTER:
        if last == 1:  # depthwise
            return "rows", "columns", "tiles", 0
        return "rows", "columns", "channels" if third == 3 else 0, "tiles"
    if is_photo(shape, meaning):
        return "tiles", "rows", "columns", "channels"
    if meaning == "einsum":  # scores are square; queries, keys and values have the heads inside
        return _GRIDS["heads" if third == last else "tokens"]
    leading = meaning in ("attention", "product", "channels first")
    return _GRIDS["heads" if leading or (meaning != "maps" and second != third == last) else "maps"]
