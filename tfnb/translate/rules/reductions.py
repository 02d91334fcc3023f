"""Reductions, running sums and ordering."""

import functools
from collections.abc import Callable

import numpy as np
import tensorflow as tf

from tfnb.translate.backend import Tensor, opset
from tfnb.translate.op import Op
from tfnb.translate.rules import emit, integers
from tfnb.translate.rules.emit import floats, ints, is_integer, to_float, to_int
from tfnb.translate.table import rule

_SHAPE_LENGTH = 8


def _axes(op: Op) -> list[int]:
    return sorted({op.axis(axis) for axis in op.static(1).ravel()})


def _reducer(op: Op, build: Callable[..., Tensor]) -> Callable[[Tensor], Tensor]:
    axes = _axes(op)
    return lambda x: build(x, ints(axes), op.attrs["keep_dims"]) if axes else x


def _if_nothing_to_reduce(op: Op, identity: object, result: Tensor) -> Tensor:
    """OpenVINO's reduction along an empty axis is not defined."""
    dynamic = [axis for axis in _axes(op) if not op.shape()[axis]]
    if not dynamic:
        return result
    op._may_make_nan = op.type == "Mean"
    sizes = emit.dimensions(op[0], dynamic)
    empty = opset.reduce_logical_or(opset.equal(sizes, ints(0)), ints([0]))
    return opset.select(empty, emit.like(result, identity), result)


@rule("Sum", "Prod", kinds="fi")
def total(op: Op) -> Tensor:
    length = op.shape()[0] if op.rank() == 1 else None
    if is_integer(op) and length and length <= _SHAPE_LENGTH and _axes(op):
        # Most likely a shape. Element by element it is exact, and needs no guard.
        step = opset.add if op.type == "Sum" else opset.multiply
        places = ([i] if op.attrs["keep_dims"] else i for i in range(length))
        terms = (opset.gather(op[0], ints(place), ints(0)) for place in places)
        return functools.reduce(lambda x, y: integers.growing(op, step, x, y), terms)
    build, identity = (opset.reduce_sum, 0) if op.type == "Sum" else (opset.reduce_prod, 1)
    reduce = _reducer(op, build)
    return integers.in_float(op, lambda x: _if_nothing_to_reduce(op, identity, reduce(x)), op[0])


@rule("Mean", kinds="fi")
def mean(op: Op) -> Tensor:
    if not is_integer(op):
        return _if_nothing_to_reduce(op, np.nan, _reducer(op, opset.reduce_mean)(op[0]))
    if op.dtype() not in (tf.int32, tf.int64):
        op.refuse(f"its rule does not cover {op.dtype().name}")
    count = ints(1)
    for axis in _axes(op):
        count = opset.multiply(count, emit.dimensions(op[0], axis))
    summed = integers.in_float(op, _reducer(op, opset.reduce_sum), op[0])
    return integers.truncate_divide(op, summed, count)[0]


@rule("Max", "Min", kinds="fi")
def extreme(op: Op) -> Tensor:
    build, worst = (opset.reduce_max, -np.inf) if op.type == "Max" else (opset.reduce_min, np.inf)
    result = _reducer(op, build)(to_float(op[0]) if is_integer(op) else op[0])
    if not op.finite():
        # OpenVINO skips NaN, and starts from the largest finite number.
        anywhere = _reducer(op, opset.reduce_logical_or)
        result = opset.select(
            anywhere(opset.not_equal(op[0], floats(worst))), result, floats(worst)
        )
        result = opset.select(anywhere(emit.is_nan(op[0])), floats(np.nan), result)
    result = _if_nothing_to_reduce(op, worst, result)
    if is_integer(op):
        integers.require_exact(op, opset.abs(result))
        return to_int(result)
    return result


@rule("All", "Any", kinds="b")
def logical(op: Op) -> Tensor:
    build = opset.reduce_logical_and if op.type == "All" else opset.reduce_logical_or
    return _if_nothing_to_reduce(op, op.type == "All", _reducer(op, build)(op[0]))


@rule("L2Loss")
def l2_loss(op: Op) -> Tensor:
    squares = emit.reshape(opset.multiply(op[0], op[0]), [-1])
    return opset.multiply(opset.reduce_sum(squares, ints([0])), floats(0.5))


@rule("Cumsum", kinds="fi")
def cumsum(op: Op) -> Tensor:
    axis, attrs = ints(op.axis(op.static(1))), op.attrs
    return integers.growing(
        op, lambda x: opset.cum_sum(x, axis, attrs["exclusive"], attrs["reverse"]), op[0]
    )


def _top(op: Op, k: int, axis: int, mode: str) -> Tensor:
    """Stable, so that the first of equal elements wins, as in TensorFlow."""
    emit.refuse_nan(op)
    size = op.shape()[axis]
    if size is None:
        enough = opset.less_equal(ints(k), emit.dimensions(op[0], axis))
        op.require(enough, f"got fewer than {k} elements to choose from")
    elif size < k:
        op.refuse(f"it takes {k} of {size} elements")
    return opset.topk(op[0], ints(k), axis, mode, "value", stable=True)


@rule("ArgMax", "ArgMin", kinds="fi")
def arg_extreme(op: Op) -> Tensor:
    axis = op.axis(op.static(1))
    indices = _top(op, 1, axis, "max" if op.type == "ArgMax" else "min").output(1)
    return integers.wrap(emit.squeeze(indices, [axis]), op.attrs["output_type"])


@rule("TopKV2", kinds="fi")
def top_k(op: Op) -> Tensor:
    k = int(op.static(1))
    if not op.attrs["sorted"] and k > 1:
        op.refuse("with sorted=False the order would differ from TensorFlow's; use sorted=True")
    return _top(op, k, op.axis(-1), "max")
