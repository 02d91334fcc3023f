"""Exact integer arithmetic.

OpenVINO adds, multiplies and compares i32 exactly, but divides and reduces it in f32, saturates
smaller types where TensorFlow wraps, and narrows larger ones.
"""

from collections.abc import Callable

import tensorflow as tf

from tfnb.translate import dtypes
from tfnb.translate.backend import Tensor, opset
from tfnb.translate.op import Op
from tfnb.translate.rules.emit import floats, ints, select, to_float, to_int, within

_EXACT_IN_FLOAT = 2**24
_INT32_LIMIT = 2**31 - 2**12  # less the error of an f32 estimate
_LARGEST_DIVISOR = 2**29


def wrap(tensor: Tensor, dtype: tf.DType) -> Tensor:
    """Overflows as an 8-bit or 16-bit type does."""
    if dtype.size >= 4:
        return tensor
    mask = ints(2 ** (8 * dtype.size) - 1)
    if dtype.is_unsigned:
        return opset.bitwise_and(tensor, mask)
    low = ints(dtype.min)
    return opset.add(opset.bitwise_and(opset.subtract(tensor, low), mask), low)


def fit(op: Op, result: Tensor, estimate: Callable[[], Tensor], dtype: tf.DType) -> Tensor:
    """An i32 result as `dtype` would hold it. `estimate` builds it in f32, which cannot wrap."""
    if dtype in dtypes.WIDE_INTEGERS and not op._context.allow_narrowing:
        fits = opset.less(opset.abs(estimate()), floats(_INT32_LIMIT))
        if dtype.is_unsigned:
            fits = opset.logical_and(fits, opset.less_equal(ints(0), result))
        op.require(
            fits,
            f"gave a {dtype.name} that would be narrowed to int32; use smaller values, "
            f"{dtypes.ALLOW}",
        )
    return wrap(result, dtype)


def growing(op: Op, build: Callable[..., Tensor], *operands: Tensor) -> Tensor:
    """An op whose integer result may be larger than its operands."""
    result = build(*operands)
    if dtypes.kind(op.dtype()) != "i":
        return result
    return fit(op, result, lambda: build(*map(to_float, operands)), op.dtype())


def in_float(op: Op, build: Callable[..., Tensor], *operands: Tensor) -> Tensor:
    """A sum or product that OpenVINO has in f32 only, which is exact while every term is small."""
    if dtypes.kind(op.dtype()) != "i":
        return build(*operands)
    converted = [to_float(operand) for operand in operands]
    require_exact(op, build(*map(opset.abs, converted)))
    return wrap(to_int(build(*converted)), op.dtype())


def require_exact(op: Op, magnitude: Tensor) -> None:
    op.require(
        opset.less(magnitude, floats(_EXACT_IN_FLOAT)),
        "reached an integer of 2**24 or more, which OpenVINO would round",
    )


def floor_divide(op: Op, x: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
    """Quotient and remainder: an f32 estimate, refined and then corrected in exact arithmetic."""
    size = opset.abs(y)
    op.require(opset.not_equal(y, ints(0)), "divided an integer by zero")
    op.require(
        within(size, ints(0), ints(_LARGEST_DIVISOR + 1)),
        "got a divisor beyond 2**29, where OpenVINO's division is not exact",
    )
    op.require(
        opset.logical_or(
            opset.not_equal(x, ints(max(op.dtype().min, dtypes.INT32.min))),
            opset.not_equal(y, ints(-1)),
        ),
        "divided the lowest integer by -1, which overflows",
    )

    def estimate(dividend: Tensor) -> Tensor:
        ratio = opset.floor(opset.divide(to_float(dividend), to_float(y)))
        return to_int(opset.clamp(ratio, -_INT32_LIMIT, _INT32_LIMIT))

    def remainder(quotient: Tensor) -> Tensor:
        return opset.subtract(x, opset.multiply(quotient, y))

    quotient = estimate(x)
    quotient = opset.add(quotient, estimate(remainder(quotient)))
    rest = opset.multiply(remainder(quotient), sign(y))
    too_small = to_int(opset.less_equal(size, rest))
    too_large = to_int(opset.less(rest, ints(0)))
    quotient = opset.add(quotient, opset.subtract(too_small, too_large))
    return quotient, remainder(quotient)


def truncate_divide(op: Op, x: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
    quotient, rest = floor_divide(op, x, y)
    rounded_down = opset.logical_and(opset.less(quotient, ints(0)), opset.not_equal(rest, ints(0)))
    return (
        select(rounded_down, opset.add(quotient, ints(1)), quotient),
        select(rounded_down, opset.subtract(rest, y), rest),
    )


def sign(x: Tensor) -> Tensor:
    return opset.maximum(opset.minimum(x, ints(1)), ints(-1))
