"""Elementwise arithmetic, and casts."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from tfnb.translate import dtypes
from tfnb.translate.backend import Tensor, opset
from tfnb.translate.op import Op
from tfnb.translate.rules import emit, integers
from tfnb.translate.rules.emit import divide, floats, ints, is_integer, keep_nan, like
from tfnb.translate.table import moving, rule

_DIRECT: dict[str, Callable[..., Tensor]] = {
    "Acos": opset.acos,
    "Acosh": opset.acosh,
    "Asin": opset.asin,
    "Asinh": opset.asinh,
    "Atan": opset.atan,
    "Atanh": opset.atanh,
    "Ceil": opset.ceiling,
    "Cos": opset.cos,
    "Cosh": opset.cosh,
    "Erfc": lambda x: opset.add(opset.erf(opset.negative(x)), floats(1)),
    "Floor": opset.floor,
    "Inv": lambda x: divide(floats(1), x),
    "Log": opset.log,
    "Reciprocal": lambda x: divide(floats(1), x),
    "Rint": lambda x: opset.round(x, "half_to_even"),
    "Rsqrt": lambda x: divide(floats(1), opset.sqrt(x)),
    "Sin": opset.sin,
    "Sinh": opset.sinh,
    "Sqrt": opset.sqrt,
    "Tan": opset.tan,
}
_GROWING: dict[str, Callable[..., Tensor]] = {
    "Abs": opset.abs,
    "Add": opset.add,
    "AddV2": opset.add,
    "Mul": opset.multiply,
    "Neg": opset.negative,
    "Square": lambda x: opset.multiply(x, x),
    "SquaredDifference": opset.squared_difference,
    "Sub": opset.subtract,
}


@rule(*_DIRECT)
def direct(op: Op) -> Tensor:
    return _DIRECT[op.type](op[0])


@rule(*_GROWING, kinds="fi")
def growing(op: Op) -> Tensor:
    return integers.growing(op, _GROWING[op.type], *(op[i] for i in range(len(op))))


@rule("AddN", kinds="fi")
def add_n(op: Op) -> Tensor:
    for index in range(1, len(op)):
        emit.require_same_shape(op, 0, index)
    terms = (op[i] for i in range(len(op)))
    return functools.reduce(lambda x, y: integers.growing(op, opset.add, x, y), terms)


@rule("BiasAdd", kinds="fi")
def bias_add(op: Op) -> Tensor:
    emit.require_channels(op, 1)
    trailing = [] if emit.is_channels_last(op) else range(1, op.rank() - 1)
    return integers.growing(op, opset.add, op[0], emit.unsqueeze(op[1], trailing))


@rule("Round", kinds="fi")
def round_(op: Op) -> Tensor:
    return op[0] if is_integer(op) else opset.round(op[0], "half_to_even")


@rule("Sign", kinds="fi")
def sign(op: Op) -> Tensor:
    return integers.sign(op[0]) if is_integer(op) else keep_nan(op, opset.sign(op[0]))


@rule("Maximum", "Minimum", kinds="fi")
def extreme(op: Op) -> Tensor:
    build = opset.maximum if op.type == "Maximum" else opset.minimum
    return keep_nan(op, build(op[0], op[1]), 0, 1)


@rule("ClipByValue", kinds="fi")
def clip(op: Op) -> Tensor:
    for index in filter(op.rank, (1, 2)):
        emit.require_same_shape(op, 0, index)
    return keep_nan(op, opset.maximum(opset.minimum(op[0], op[2]), op[1]), 0, 1, 2)


def exp(x: Tensor) -> Tensor:
    """Squared, because OpenVINO's Exp gives infinity from 88.38, before float32 ends."""
    root = opset.exp(opset.multiply(x, floats(0.5)))
    return opset.multiply(root, root)


def _near_zero(x: Tensor, coefficients: Sequence[float], elsewhere: Tensor) -> Tensor:
    """A power series without a constant term, where adding 1 would lose the digits of x."""
    total = opset.multiply(x, floats(coefficients[-1]))
    for coefficient in reversed(coefficients[:-1]):
        total = opset.multiply(x, opset.add(total, floats(coefficient)))
    return opset.select(opset.less(opset.abs(x), floats(0.06)), total, elsewhere)


def log1p(x: Tensor) -> Tensor:
    return _near_zero(x, [1, -1 / 2, 1 / 3, -1 / 4, 1 / 5], opset.log(opset.add(x, floats(1))))


@rule("Erf")
def erf(op: Op) -> Tensor:
    """The clamp changes no value. It keeps OpenVINO from taking a near miss of GELU for GELU."""
    return keep_nan(op, opset.erf(opset.clamp(op[0], -10, 10)))


@rule("Exp")
def exp_(op: Op) -> Tensor:
    return keep_nan(op, exp(op[0]))


@rule("Expm1")
def expm1(op: Op) -> Tensor:
    series = [1 / math.factorial(power) for power in range(1, 5)]
    return keep_nan(op, _near_zero(op[0], series, opset.subtract(exp(op[0]), floats(1))))


@rule("Log1p")
def log1p_(op: Op) -> Tensor:
    return log1p(op[0])


@rule("Pow")
def power(op: Op) -> Tensor:
    result, exponent = opset.power(op[0], op[1]), op.constant(1)
    if exponent is None or op.finite():
        return result
    # A constant exponent of 0.5 is compiled as a square root, which differs at -inf.
    at_infinity = floats(np.vectorize(math.pow, otypes=[float])(-np.inf, exponent))
    return opset.select(opset.equal(op[0], floats(-np.inf)), at_infinity, result)


@rule("RealDiv", "Div", kinds="fi")
def true_divide(op: Op) -> Tensor:
    return integers.truncate_divide(op, op[0], op[1])[0] if is_integer(op) else divide(op[0], op[1])


@rule("FloorDiv", kinds="fi")
def floor_divide(op: Op) -> Tensor:
    if is_integer(op):
        return integers.floor_divide(op, op[0], op[1])[0]
    # TensorFlow flushes a subnormal quotient to zero, which then does not round down to -1.
    quotient = divide(op[0], op[1])
    subnormal = opset.less(opset.abs(quotient), floats(np.finfo(np.float32).tiny))
    return opset.select(subnormal, opset.multiply(quotient, floats(0)), opset.floor(quotient))


@rule("TruncateDiv", kinds="i")
def truncate_divide(op: Op) -> Tensor:
    return integers.truncate_divide(op, op[0], op[1])[0]


# No float remainders: OpenVINO takes x - floor(x / y) * y, so that 1 % 0.1 is 0, not 0.0999.
@rule("FloorMod", "Mod", "TruncateMod", kinds="i")
def remainder(op: Op) -> Tensor:
    division = integers.floor_divide if op.type == "FloorMod" else integers.truncate_divide
    return division(op, op[0], op[1])[1]


@rule("DivNoNan", "MulNoNan")
def zero_where_zero(op: Op) -> Tensor:
    build = divide if op.type == "DivNoNan" else opset.multiply
    return opset.select(opset.equal(op[1], floats(0)), floats(0), build(op[0], op[1]))


@moving("Cast")
def cast(op: Op) -> Tensor:
    source, target = op.dtype(), op.attrs["DstT"]
    if source == target:
        return op[0]
    if target == tf.bool:
        return opset.not_equal(op[0], like(op[0], 0))
    if source == tf.bool:
        return opset.convert(op[0], dtypes.carrier(target))
    if target in dtypes.HALVES and not op._context.allow_narrowing:
        op.refuse(f"OpenVINO would skip the rounding to {target.name}; use float32, {dtypes.ALLOW}")
    if target.is_floating:
        return emit.to_float(op[0]) if is_integer(op) else op[0]
    return _resize_integer(op, target) if is_integer(op) else _float_to_integer(op, target)


def _resize_integer(op: Op, target: Any) -> Tensor:
    if target in (tf.uint32, tf.uint64) and not op._context.allow_narrowing:
        op.require(
            opset.less_equal(ints(0), op[0]),
            f"gave a {target.name} that would be narrowed to int32; use int32, {dtypes.ALLOW}",
        )
    return integers.wrap(op[0], target)


def _float_to_integer(op: Op, target: Any) -> Tensor:
    # Rounded first: fused into its neighbours, OpenVINO's conversion need not truncate.
    whole = opset.select(opset.less(op[0], floats(0)), opset.ceiling(op[0]), opset.floor(op[0]))
    low, high = max(target.min, dtypes.INT32.min), min(target.max, dtypes.INT32.max) + 1
    op.require(
        emit.within(whole, floats(low), floats(high)),
        f"got a NaN or a value outside [{low}, {high}), which OpenVINO would cast differently",
    )
    return emit.to_int(whole)
