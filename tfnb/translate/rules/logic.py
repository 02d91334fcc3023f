"""Comparisons, boolean and bitwise logic, and selection."""

from collections.abc import Callable

import tensorflow as tf

from tfnb.translate.backend import Tensor, opset
from tfnb.translate.op import Op, Operand
from tfnb.translate.rules import emit
from tfnb.translate.table import free, moving, rule

_LOGIC: dict[str, Callable[..., Tensor]] = {
    "Less": opset.less,
    "LessEqual": opset.less_equal,
    # Turned round, because OpenVINO holds NaN to be greater than everything.
    "Greater": lambda x, y: opset.less(y, x),
    "GreaterEqual": lambda x, y: opset.less_equal(y, x),
    "LogicalAnd": opset.logical_and,
    "LogicalOr": opset.logical_or,
    "LogicalNot": opset.logical_not,
    "IsNan": emit.is_nan,
    "IsInf": emit.is_inf,
    "IsFinite": emit.is_finite,
    "BitwiseAnd": opset.bitwise_and,
    "BitwiseOr": opset.bitwise_or,
    "BitwiseXor": opset.bitwise_xor,
}


@rule(*_LOGIC, kinds="fib")
def logic(op: Op) -> Tensor:
    return _LOGIC[op.type](*(op[i] for i in range(len(op))))


@rule("Equal", "NotEqual", kinds="fib")
def equality(op: Op) -> Tensor:
    if op.dtype() == tf.bool:
        differ = opset.logical_xor(op[0], op[1])
        return opset.logical_not(differ) if op.type == "Equal" else differ
    return (opset.equal if op.type == "Equal" else opset.not_equal)(op[0], op[1])


@moving("SelectV2")
def select(op: Op) -> Tensor:
    return emit.select(op[0], op[1], op[2])


@moving("Select")
def select_rows(op: Op) -> Tensor:
    emit.require_same_shape(op, 1, 2)
    emit.require_equal(op, 0, range(op.rank(0)), 1, range(op.rank(0)))
    trailing = range(1, op.rank(1)) if op.rank(0) == 1 else []
    return emit.select(emit.unsqueeze(op[0], trailing), op[1], op[2])


@free("Assert")
def assertion(op: Op) -> list[Operand]:
    if op.constant(0) is None or not op.constant(0).all():
        op.require(op[0], f"failed{op.attrs.get('message', '')}")
    return []


@rule("CheckNumerics")
def check_numerics(op: Op) -> Tensor:
    op.require(emit.is_finite(op[0]), f"got a NaN or an infinity: {op.attrs['message']}")
    return op[0]
