"""Ops that reshape, join, split, pad and fill."""

from typing import Any

import numpy as np
import tensorflow as tf

from tfnb.translate import dtypes
from tfnb.translate.backend import Tensor, opset
from tfnb.translate.op import Op
from tfnb.translate.rules import emit
from tfnb.translate.rules.emit import ints, like
from tfnb.translate.table import moving, rule


@moving("Reshape")
def reshape(op: Op) -> Tensor:
    return opset.reshape(op[0], op[1] if op.rank(1) else emit.reshape(op[1], [1]), False)


@moving("ExpandDims")
def expand_dims(op: Op) -> Tensor:
    return emit.unsqueeze(op[0], [op.axis(op.static(1), op.rank() + 1)])


@moving("Squeeze")
def squeeze(op: Op) -> Tensor:
    axes = sorted({op.axis(axis) for axis in op.attrs["squeeze_dims"]})
    named = bool(axes)
    for axis, size in enumerate(op.shape()):
        if size is None and named and axis in axes:
            is_one = opset.equal(emit.dimensions(op[0], axis), ints(1))
            op.require(is_one, f"cannot remove axis {axis}, whose size is not 1")
        elif size is None and not named:
            op.refuse("its rank would depend on a dynamic size; name the axes to remove")
        elif size == 1 and not named:
            axes.append(axis)
    return emit.squeeze(op[0], axes)


@moving("Transpose")
def transpose(op: Op) -> Tensor:
    return emit.transpose(op[0], [op.axis(axis) for axis in op.static(1)])


def _concat(op: Op, indices: range, axis: int) -> Tensor:
    filled = [i for i in indices if op.shape(i)[axis] != 0] or indices[:1]
    return opset.concat([op[i] for i in filled], axis)


@moving("ConcatV2")
def concat(op: Op) -> Tensor:
    return _concat(op, range(len(op) - 1), op.axis(op.static(-1)))


@moving("Concat")
def concat_axis_first(op: Op) -> Tensor:
    return _concat(op, range(1, len(op)), op.axis(op.static(0), op.rank(1)))


@moving("Pack")
def pack(op: Op) -> Tensor:
    axis = op.axis(op.attrs["axis"], op.rank() + 1)
    return opset.concat([emit.unsqueeze(op[i], [axis]) for i in range(len(op))], axis)


@moving("Unpack")
def unpack(op: Op) -> list[Tensor]:
    axis = op.axis(op.attrs["axis"])
    parts = opset.variadic_split(op[0], ints(axis), ints([1] * op.attrs["num"]))
    return [emit.squeeze(part, [axis]) for part in parts.outputs()]


@moving("Split")
def split(op: Op) -> Tensor:
    return opset.split(op[1], ints(op.axis(op.static(0), op.rank(1))), op.attrs["num_split"])


@moving("SplitV")
def split_sizes(op: Op) -> Tensor:
    return opset.variadic_split(op[0], ints(op.axis(op.static(2))), ints(op.static(1)))


@moving("Pad", "PadV2", "MirrorPad")
def pad(op: Op) -> Tensor:
    pads = op.static(1)
    if (pads < 0).any():
        op.refuse("paddings must not be negative")
    if not pads.any():
        return op[0]
    before, after = ints(pads[:, 0]), ints(pads[:, 1])
    if op.type == "MirrorPad":
        return opset.pad(op[0], before, after, op.attrs["mode"].lower())
    if op.type == "Pad":
        return opset.pad(op[0], before, after, "constant", like(op[0], 0))
    # OpenVINO passes the padding value through a float, and may take it for zero when it fuses.
    inside = opset.pad(opset.broadcast(ints(1), emit.full_shape(op[0])), before, after, "constant")
    padded = opset.pad(op[0], before, after, "constant", like(op[0], 0))
    return emit.select(opset.equal(inside, ints(1)), padded, op[2])


@moving("Tile")
def tile(op: Op) -> Tensor:
    """Gathers, as OpenVINO's Tile scrambles some 4-D tensors that have a dynamic batch."""
    x, known = op[0], op._values[1].array is not None or op._values[1].partial is not None
    for axis, times in enumerate(op.sizes(1) if known else [None] * op.rank()):
        size = op.shape()[axis]
        if times == 1:
            continue
        if size is not None and times is not None:
            indices = ints(np.tile(np.arange(size), times))
        else:
            length = emit.dimensions(op[0], axis)
            grid = [opset.gather(op[1], ints([axis]), ints(0)), emit.unsqueeze(length, [0])]
            once = opset.range(ints(0), length, ints(1), "i32")
            indices = emit.reshape(opset.broadcast(once, opset.concat(grid, 0)), [-1])
        x = opset.gather(x, indices, ints(axis))
    return x


@moving("BroadcastTo")
def broadcast_to(op: Op) -> Tensor:
    return opset.broadcast(op[0], op[1])


@moving("Fill")
def fill(op: Op) -> Tensor:
    return opset.broadcast(op[1], op[0])


@moving("ZerosLike", "OnesLike")
def fill_like(op: Op) -> Tensor:
    return opset.broadcast(like(op[0], op.type == "OnesLike"), emit.full_shape(op[0]))


@rule("Range", kinds="i")
def range_(op: Op) -> Tensor:
    """Counts from zero and scales, as OpenVINO's Range may count in floating point."""
    if dtypes.kind(op.dtype()) != "i":
        op.refuse("the length of a range of floats depends on rounding; cast a range of integers")
    step = int(op.static(2))
    start, limit = op[0], op[1]
    span = opset.subtract(limit, start) if step > 0 else opset.subtract(start, limit)
    ordered = opset.less_equal(start, limit) if step > 0 else opset.less_equal(limit, start)
    op.require(
        opset.logical_and(ordered, emit.within(span, ints(0), ints(2**24))),
        "got a limit before its start, or 2**24 or more beyond it",
    )
    steps = opset.range(ints(0), opset.minimum(span, ints(2**24)), ints(abs(step)), "i32")
    return opset.add(start, steps) if step > 0 else opset.subtract(start, steps)


@moving("OneHot")
def one_hot(op: Op) -> Tensor:
    """A comparison, so that a negative index gives a row that is off, and does not wrap."""
    axis, depth = op.axis(op.attrs["axis"], op.rank() + 1), int(op.static(1))
    classes = np.arange(depth).reshape(depth, *[1] * (op.rank() - axis))
    return emit.select(opset.equal(emit.unsqueeze(op[0], [axis]), ints(classes)), op[2], op[3])


@moving("MatrixBandPart")
def band_part(op: Op) -> Tensor:
    def positions(axis: int) -> Any:
        return opset.range(ints(0), emit.dimensions(op[0], op.axis(axis)), ints(1), "i32")

    lower, upper = (n if n >= 0 else tf.int32.max - 1 for n in (op.static(1), op.static(2)))
    above = opset.subtract(positions(-1), emit.unsqueeze(positions(-2), [1]))
    return emit.select(emit.within(above, ints(-lower), ints(upper + 1)), op[0], like(op[0], 0))
