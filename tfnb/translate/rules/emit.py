"""Small pieces that many rules build with."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tfnb.translate import dtypes
from tfnb.translate.backend import Tensor, opset, ov
from tfnb.translate.op import Op, as_output, shape_of


def ints(values: Any) -> Tensor:
    return opset.constant(np.asarray(values, np.int32))


def floats(values: Any) -> Tensor:
    return opset.constant(np.asarray(values, np.float32))


def like(tensor: Tensor, values: Any) -> Tensor:
    """A constant of the same type as `tensor`."""
    return opset.constant(np.asarray(values, as_output(tensor).get_element_type().to_dtype()))


def is_integer(op: Op, index: int = 0) -> bool:
    return dtypes.kind(op.dtype(index)) == "i"


def to_float(tensor: Tensor) -> Tensor:
    return opset.convert(tensor, "f32")


def to_int(tensor: Tensor) -> Tensor:
    return opset.convert(tensor, "i32")


def is_nan(x: Tensor) -> Tensor:
    """On AVX2, OpenVINO's own IsNaN, IsInf and IsFinite overwrite x where they are fused."""
    return opset.not_equal(x, x)


def is_inf(x: Tensor) -> Tensor:
    return opset.logical_xor(is_nan(x), is_nan(opset.subtract(x, x)))


def is_finite(x: Tensor) -> Tensor:
    return opset.logical_not(is_nan(opset.subtract(x, x)))


def _varies(tensor: Tensor) -> bool:
    """Whether it depends on the values of an input, so that compiling cannot make it a constant."""
    waiting, seen = [as_output(tensor).get_node()], set()
    while waiting:
        node = waiting.pop()
        if node.get_type_name() == "Parameter":
            return True
        if node.get_type_name() != "ShapeOf" and node.get_name() not in seen:
            seen.add(node.get_name())
            waiting += (source.get_node() for source in node.input_values())
    return False


def divide(x: Tensor, y: Tensor) -> Tensor:
    """A true division. Unmarked, x / 41 is compiled as x * (1 / 41), and 41 / 41 is below 1."""
    if as_output(y).get_element_type().is_real() and _varies(y) and not _varies(x):
        # Fused into the op that makes y, constant / y is computed as y / constant. This is the
        # same numerator, but it gives y a second consumer, which prevents the fusion.
        x = opset.select(is_nan(y), y, x)
    quotient = opset.divide(x, y)
    quotient.set_rt_info("", "nonconvertable_divide_0")
    return quotient


def select(condition: Tensor, then: Tensor, otherwise: Tensor) -> Tensor:
    """Arithmetic for integers: a Select fused with its condition would round them to f32."""
    if as_output(then).get_element_type() != ov.Type.i32:
        return opset.select(condition, then, otherwise)
    return opset.add(otherwise, opset.multiply(to_int(condition), opset.subtract(then, otherwise)))


def keep_nan(op: Op, result: Tensor, *indices: int) -> Tensor:
    """NaN wherever one of these inputs is NaN, for ops of OpenVINO's that lose it."""
    for index in indices or (0,):
        if not op.finite(index):
            result = opset.select(is_nan(op[index]), op[index], result)
    return result


def refuse_nan(op: Op) -> None:
    if not op.finite():
        op.require(
            opset.logical_not(is_nan(op[0])),
            "got a NaN, which TensorFlow and OpenVINO order differently",
        )


def dimensions(tensor: Tensor, axes: Any) -> Tensor:
    """The size of one axis as a scalar, or of several as a vector."""
    known = np.array(shape_of(tensor), object)[axes]
    if None not in np.ravel(known):
        return ints(known)
    return opset.gather(opset.shape_of(tensor, "i32"), ints(axes), ints(0))


def require_equal(
    op: Op, first: int, axes: Sequence[int], second: int, others: Sequence[int]
) -> None:
    """For sizes of two inputs that OpenVINO would broadcast, and TensorFlow does not."""
    problem = "got shapes that TensorFlow does not broadcast"
    for axis, other in zip(axes, others, strict=True):
        sizes = op.shape(first)[axis], op.shape(second)[other]
        if None in sizes:
            equal = opset.equal(dimensions(op[first], axis), dimensions(op[second], other))
            op.require(equal, problem)
        elif sizes[0] != sizes[1]:
            op.refuse(f"it {problem}: {op.shape(first)} and {op.shape(second)}")


def require_same_shape(op: Op, first: int, second: int) -> None:
    if op.rank(first) != op.rank(second):
        op.refuse(f"its inputs differ in rank: {op.shape(first)} and {op.shape(second)}")
    require_equal(op, first, range(op.rank(first)), second, range(op.rank(first)))


def require_channels(op: Op, *vectors: int) -> None:
    for index in vectors:
        require_equal(op, 0, [-1 if is_channels_last(op) else 1], index, [0])


def full_shape(tensor: Tensor) -> Tensor:
    return dimensions(tensor, list(range(len(shape_of(tensor)))))


def reshape(tensor: Tensor, shape: Sequence[int]) -> Tensor:
    return opset.reshape(tensor, ints(shape), False)


def transpose(tensor: Tensor, order: Sequence[int]) -> Tensor:
    return tensor if list(order) == sorted(order) else opset.transpose(tensor, ints(order))


def squeeze(tensor: Tensor, axes: Sequence[int]) -> Tensor:
    return opset.squeeze(tensor, ints(axes)) if len(axes) else tensor


def unsqueeze(tensor: Tensor, axes: Sequence[int]) -> Tensor:
    return opset.unsqueeze(tensor, ints(axes)) if len(axes) else tensor


def within(tensor: Tensor, low: Tensor, high: Tensor) -> Tensor:
    """low <= tensor < high, and false for NaN."""
    return opset.logical_and(opset.less_equal(low, tensor), opset.less(tensor, high))


def is_channels_last(op: Op) -> bool:
    layout = op.attrs.get("data_format", "NHWC")
    if layout not in ("NHWC", "NDHWC", "NCHW", "NCDHW"):
        op.refuse(f"its rule does not cover the data format {layout}")
    return layout.endswith("C")


def channels_first(op: Op, image: Tensor, build: Callable[[Tensor], Tensor]) -> Tensor:
    """OpenVINO's image ops are NCHW, so each sits between two transposes until they are sunk."""
    if not is_channels_last(op):
        return build(image)
    rank = len(shape_of(image))
    result = build(transpose(image, [0, rank - 1, *range(1, rank - 1)]))
    return transpose(result, [0, *range(2, rank), 1])
