"""Resizing, and moves between space, depth and batch."""

import math
from typing import Any

import numpy as np

from tfnb.translate import dtypes
from tfnb.translate.backend import Tensor, opset
from tfnb.translate.op import Op
from tfnb.translate.rules import emit
from tfnb.translate.rules.emit import floats, ints
from tfnb.translate.table import moving, rule


def _positions(op: Op, axis: int) -> tuple[Any, int]:
    """Where each new pixel falls among the old, in float32 as TensorFlow's kernels compute it.

    OpenVINO's Interpolate rounds these differently, and so picks other pixels at ties.
    """
    old, new = op.shape()[axis], int(op.static(1)[axis - 1])
    if not old:
        op.refuse("the size of the image must be static")
    corners = op.attrs["align_corners"] and new > 1
    scale = np.float32(old - corners) / np.float32(new - corners)
    offset = np.float32(0.5 if op.attrs["half_pixel_centers"] else 0)
    return (np.arange(new, dtype=np.float32) + offset) * scale, old


@moving("ResizeNearestNeighbor")
def resize_nearest(op: Op) -> Tensor:
    image = op[0]
    for axis in (2, 1):
        positions, size = _positions(op, axis)
        nearest = np.floor(positions.astype(float) + (0.5 if op.attrs["align_corners"] else 0))
        image = opset.gather(image, ints(np.minimum(nearest, size - 1)), ints(axis))
    return image


@rule("ResizeBilinear", kinds="fi")
def resize_bilinear(op: Op) -> Tensor:
    image = op[0] if dtypes.kind(op.dtype()) == "f" else emit.to_float(op[0])
    if op.shape()[1:3] == op.static(1).tolist():
        return image
    for axis in (2, 1):
        positions, size = _positions(op, axis)
        positions -= np.float32(0.5 if op.attrs["half_pixel_centers"] else 0)
        low, high = (
            opset.gather(image, ints(np.clip(indices, 0, size - 1)), ints(axis))
            for indices in (np.floor(positions), np.ceil(positions))
        )
        weights = (positions - np.floor(positions)).reshape(-1, *[1] * (3 - axis))
        image = opset.add(low, opset.multiply(opset.subtract(high, low), floats(weights)))
    return image


@moving("SpaceToDepth", "DepthToSpace")
def depth(op: Op) -> Tensor:
    build = opset.space_to_depth if op.type == "SpaceToDepth" else opset.depth_to_space
    return emit.channels_first(
        op, op[0], lambda x: build(x, "blocks_first", op.attrs["block_size"])
    )


def _blocks(op: Op) -> tuple[list[int], Any, list[int]]:
    """The block shape, the pads or crops of each axis, and the sizes after the batch."""
    block = op.static(1).tolist()
    edges = np.zeros((op.rank(), 2), int)
    edges[1 : len(block) + 1] = op.static(2)
    sizes = [size for size in op.shape()[1:] if size is not None]
    if len(sizes) < op.rank() - 1:
        op.refuse("every size but the batch must be static")
    return block, edges, sizes


# Both are spelled out, as OpenVINO's own ops cover only ranks 4 and 5.
@moving("SpaceToBatchND")
def space_to_batch(op: Op) -> Tensor:
    block, pads, sizes = _blocks(op)
    n = len(block)
    padded = (sizes + pads[1:].sum(axis=1)).tolist()
    if any(size % step for size, step in zip(padded, block, strict=False)):
        op.refuse(f"the padded sizes {padded[:n]} are not multiples of {block}")
    outer, rest = [size // step for size, step in zip(padded, block, strict=False)], padded[n:]
    x = opset.pad(op[0], ints(pads[:, 0]), ints(pads[:, 1]), "constant")
    x = emit.reshape(x, [-1, *np.ravel([outer, block], order="F"), *rest])
    trailing = range(2 * n + 1, 2 * n + 1 + len(rest))
    x = emit.transpose(x, [*range(2, 2 * n + 1, 2), 0, *range(1, 2 * n, 2), *trailing])
    return emit.reshape(x, [-1, *outer, *rest])


@moving("BatchToSpaceND")
def batch_to_space(op: Op) -> Tensor:
    block, crops, sizes = _blocks(op)
    n = len(block)
    grown = np.multiply(sizes[:n], block)
    x = emit.reshape(op[0], [*block, -1, *sizes[:n], math.prod(sizes[n:])])
    pairs = [axis for i in range(n) for axis in (n + 1 + i, i)]
    x = emit.transpose(x, [n, *pairs, 2 * n + 1])
    x = emit.reshape(x, [-1, *grown, *sizes[n:]])
    start, stop = crops[1 : n + 1, 0], grown - crops[1 : n + 1, 1]
    return opset.slice(x, ints(start), ints(stop), ints([1] * n), ints(range(1, n + 1)))
