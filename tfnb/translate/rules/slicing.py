"""Slices and gathers. OpenVINO clamps or wraps an index that TensorFlow rejects, hence guards."""

from typing import Any

import numpy as np

from tfnb.translate.backend import Tensor, opset
from tfnb.translate.dtypes import INT32
from tfnb.translate.op import Op
from tfnb.translate.rules import emit
from tfnb.translate.rules.emit import ints
from tfnb.translate.table import moving

_FAR = INT32.max


def _element(op: Op, index: int, position: int) -> int | Tensor:
    """One element of a vector input: a number if it is known now, otherwise a scalar tensor."""
    value = op._values[index]
    known = None if value.array is None and value.partial is None else op.sizes(index)[position]
    if known is None:
        return opset.gather(op[index], ints(position), ints(0))
    return max(-_FAR, min(known, _FAR))


def _scalar(number: int | Tensor) -> Tensor:
    return ints(number) if isinstance(number, int) else number


def _vector(numbers: list[int | Tensor]) -> Tensor:
    if all(isinstance(number, int) for number in numbers):
        return ints(numbers)
    return opset.concat([emit.unsqueeze(_scalar(number), [0]) for number in numbers], 0)


def _slice(x: Tensor, cuts: dict[int, tuple[int | Tensor, int | Tensor, int]]) -> Tensor:
    if not cuts:
        return x
    starts, stops, steps = (_vector(list(column)) for column in zip(*cuts.values(), strict=True))
    return opset.slice(x, starts, stops, steps, ints(list(cuts)))


@moving("StridedSlice")
def strided_slice(op: Op) -> Tensor:
    strides = op.static(3).tolist()

    def masked(name: str, position: int) -> bool:
        return bool(op.attrs[f"{name}_mask"] >> position & 1)

    explicit = sum(
        not masked("ellipsis", i) and not masked("new_axis", i) for i in range(len(strides))
    )
    cuts: dict[int, tuple[int | Tensor, int | Tensor, int]] = {}
    picks: dict[int, int | Tensor] = {}
    added: list[int] = []
    axis = 0
    for i, step in enumerate(strides):
        if masked("ellipsis", i):
            axis += op.rank() - explicit
            continue
        if masked("new_axis", i):
            added.append(axis - len(picks) + len(added))
            continue
        if masked("shrink_axis", i):
            picks[axis] = _checked_pick(op, axis, _element(op, 1, i))
        elif not (masked("begin", i) and masked("end", i) and step == 1):
            start = None if masked("begin", i) else _element(op, 1, i)
            stop = None if masked("end", i) else _element(op, 2, i)
            cuts[axis] = _bounds(op, axis, start, stop, step)
        axis += 1
    x = _slice(op[0], cuts)
    for axis in sorted(picks, reverse=True):
        x = opset.gather(x, _scalar(picks[axis]), ints(axis))
    return emit.unsqueeze(x, added)


def _bounds(
    op: Op, axis: int, start: int | Tensor | None, stop: int | Tensor | None, step: int
) -> tuple[int | Tensor, int | Tensor, int]:
    if step > 0:
        return 0 if start is None else start, _FAR if stop is None else stop, step
    stop = -_FAR if stop is None else stop
    if start is None:
        return -1, stop, step
    # Going backwards from before the first element gives nothing; OpenVINO would give that element.
    size = op.shape()[axis]
    if isinstance(start, int) and (start >= 0 or size is not None):
        return (0, 0, step) if start < -(size or 0) else (start, stop, step)
    outside = opset.less(_scalar(start), opset.negative(emit.dimensions(op[0], axis)))
    return start, emit.select(outside, ints(0), _scalar(stop)), step


def _checked_pick(op: Op, axis: int, index: int | Tensor) -> int | Tensor:
    size = op.shape()[axis]
    problem = f"got an index that is out of range for axis {axis}"
    if size is None or not isinstance(index, int):
        length = emit.dimensions(op[0], axis)
        op.require(emit.within(_scalar(index), opset.negative(length), length), problem)
        from_end = opset.less(_scalar(index), ints(0))
        return _clamp(
            emit.select(from_end, opset.add(_scalar(index), length), _scalar(index)), length
        )
    if not -size <= index < size:
        op.refuse(f"it {problem}")
    return index % size


@moving("Slice")
def slice_(op: Op) -> Tensor:
    cuts: dict[int, tuple[int | Tensor, int | Tensor, int]] = {}
    for axis, length in enumerate(op.shape()):
        start, size = _element(op, 1, axis), _element(op, 2, axis)
        problem = f"got a slice that is out of range for axis {axis}"
        if isinstance(start, int) and isinstance(size, int):
            if (start, size) == (0, -1):
                continue
            if length is not None:
                stop = length if size == -1 else start + size
                if not 0 <= start <= stop <= length:
                    op.refuse(f"it {problem}")
                cuts[axis] = (start, stop, 1)
                continue
        first, count, whole = _scalar(start), _scalar(size), emit.dimensions(op[0], axis)
        last = emit.select(opset.equal(count, ints(-1)), whole, opset.add(first, count))
        beyond = opset.add(whole, ints(1))
        op.require(
            opset.logical_and(
                emit.within(first, ints(0), beyond), emit.within(last, first, beyond)
            ),
            problem,
        )
        cuts[axis] = (start, last, 1)
    return _slice(op[0], cuts)


@moving("ReverseV2")
def reverse(op: Op) -> Tensor:
    return _slice(op[0], {op.axis(axis): (-1, -_FAR, -1) for axis in op.static(1)})


def _indices(op: Op, axes: int | list[int]) -> Tensor:
    indices, sizes = op.constant(1), np.array(op.shape(), object)[axes]
    if indices is not None and None not in np.ravel(sizes):
        if ((indices < 0) | (indices >= sizes)).any():
            op.refuse("it has an index that is out of range")
        return op[1]
    lengths = emit.dimensions(op[0], axes)
    op.require(emit.within(op[1], ints(0), lengths), "got an index that is out of range")
    return _clamp(op[1], lengths)


def _clamp(indices: Tensor, lengths: Tensor) -> Tensor:
    """OpenVINO's kernels may read wherever an index points, before any guard is looked at."""
    return opset.maximum(opset.minimum(indices, opset.subtract(lengths, ints(1))), ints(0))


@moving("Gather", "GatherV2", "ResourceGather")
def gather(op: Op) -> Tensor:
    batch = op.attrs.get("batch_dims", 0)
    batch += op.rank(1) if batch < 0 else 0
    axis = op.axis(op.static(2)) if op.type == "GatherV2" else batch
    indices = _indices(op, axis)
    if not batch and _is_shuffle(order := op.constant(1)):
        # Before a convolution, OpenVINO moves a shuffle into the weights, but the wrong way round.
        # With one index too many, it is not taken for one.
        longer = opset.gather(op[0], ints([*order, 0]), ints(axis))
        return _slice(longer, {axis: (0, len(order), 1)})
    if not batch:
        return opset.gather(op[0], indices, ints(axis))
    # Not Gather's own batch_dims, which gives zeros or crashes on integers in a batch of one.
    between, after, end = range(batch, axis), range(axis + 1, op.rank()), op.rank(1)
    data = emit.transpose(op[0], [*range(batch), axis, *between, *after])
    picked = opset.gather_nd(data, emit.unsqueeze(indices, [end]), batch)
    moved = range(end, end + len(between))
    last = range(moved.stop, moved.stop + len(after))
    return emit.transpose(picked, [*range(batch), *moved, *range(batch, end), *last])


def _is_shuffle(indices: Any) -> bool:
    """Whether constant indices are a permutation that is not its own inverse."""
    if indices is None or indices.ndim != 1:
        return False
    places = np.arange(len(indices))
    return np.array_equal(np.sort(indices), places) and not np.array_equal(indices[indices], places)


@moving("GatherNd", "ResourceGatherNd")
def gather_nd(op: Op) -> Tensor:
    depth = op.shape(1)[-1]
    if not depth:
        op.refuse("the last axis of the indices must be static and not empty")
    return opset.gather_nd(op[0], _indices(op, list(range(depth))))
