"""Constants, frozen variables, shapes, and ops that pass their input on."""

import math
from collections.abc import Callable

import numpy as np
import tensorflow as tf

from tfnb.translate.backend import Tensor, opset
from tfnb.translate.op import UNKNOWN, Op, Operand
from tfnb.translate.rules.emit import ints
from tfnb.translate.table import free


@free("Const")
def constant(op: Op) -> Operand:
    return Operand.constant(tf.make_ndarray(op.attrs["value"]), op.name)


@free("VarHandleOp", "VariableV2", "Variable")
def variable(op: Op) -> Operand:
    """A handle stands for the value itself, so that a read of it is an identity."""
    if op._context.variables.get(op.name) is None:
        op.refuse("the variable has no value; initialize it first")
    return Operand.constant(op._context.variables[op.name], op.name)


@free("Placeholder")
def placeholder(op: Op) -> Operand:
    op.refuse("the outputs need it, but it is not among the inputs")


@free("Identity", "IdentityN", "Snapshot", "StopGradient", "PreventGradient", "NoOp")
@free("ReadVariableOp", "PlaceholderWithDefault")
def identity(op: Op) -> list[Operand]:
    return op._values


@free("EnsureShape")
def ensure_shape(op: Op) -> list[Operand]:
    wanted, shape = op.attrs["shape"], op.shape()
    if not wanted.is_compatible_with(shape):
        op.refuse(f"its input has the shape {shape}, not {wanted}")
    for axis, size in enumerate(wanted.as_list() if wanted.rank else ()):
        if size is not None and shape[axis] is None:
            actual = opset.gather(opset.shape_of(op[0], "i32"), ints(axis), ints(0))
            op.require(opset.equal(actual, ints(size)), f"got a shape other than {wanted}")
    return op._values


def _measure(op: Op, known: object, build: Callable[[], Tensor]) -> Operand:
    dtype = op.attrs.get("out_type", tf.int32)
    array = np.array(known, dtype.as_numpy_dtype)
    if not (array == UNKNOWN).any():
        return Operand.constant(array, op.name)
    tensor = build().output(0)
    op._context.provenance.tag([tensor], op.name)
    return Operand(dtype, op.name, tensor, partial=array)


@free("Shape", "ShapeN", "VariableShape")
def shape(op: Op) -> list[Operand]:
    def measure(index: int) -> Operand:
        sizes = [UNKNOWN if size is None else size for size in op.shape(index)]
        return _measure(op, sizes, lambda: opset.shape_of(op[index], "i32"))

    return [measure(index) for index in range(len(op))]


@free("Size")
def size(op: Op) -> Operand:
    def build() -> Tensor:
        flat = opset.reshape(op[0], ints([-1]), False)
        return opset.squeeze(opset.shape_of(flat, "i32"), ints([0]))

    sizes = [size for size in op.shape() if size is not None]
    return _measure(op, math.prod(sizes) if len(sizes) == op.rank() else UNKNOWN, build)


@free("Rank")
def rank(op: Op) -> Operand:
    return Operand.constant(np.int32(op.rank()), op.name)
