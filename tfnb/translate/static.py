"""Values that are known before any input arrives. TensorFlow's own kernels compute them."""

from typing import Any

import tensorflow as tf

from tfnb._tf.kernels import run_kernel
from tfnb.translate import dtypes
from tfnb.translate.backend import complaint
from tfnb.translate.op import Op
from tfnb.translate.signature import is_stateful

# Ops that only pick from or join shapes, and which of their inputs hold those shapes.
_SHAPE_INPUTS = {
    "Pack": slice(None),
    "ConcatV2": slice(-1),
    **dict.fromkeys(
        ["StridedSlice", "Slice", "GatherV2", "Unpack", "Reshape", "Squeeze", "ExpandDims", "Cast"],
        slice(1),
    ),
}


def evaluate(op: Op) -> list[Any] | None:
    """The outputs of a pure numeric op whose inputs are all constant."""
    arrays = [value.array for value in op._values]
    if any(array is None for array in arrays) or is_stateful(op.type):
        return None
    types = [*(value.dtype for value in op._values), *op._output_types]
    if not all(map(dtypes.kind, types)):
        return None
    return _run(op, arrays)


def evaluate_partly(op: Op) -> list[Any] | None:
    """Follows a dynamic shape through the op, so that ``tf.shape(x)[1]`` is still a constant."""
    if op.type not in _SHAPE_INPUTS or op.attrs.get("DstT", tf.int32) not in (tf.int32, tf.int64):
        return None
    arrays = [value.array for value in op._values]
    for index in range(len(op))[_SHAPE_INPUTS[op.type]]:
        if arrays[index] is None:
            arrays[index] = op._values[index].partial
    return None if any(array is None for array in arrays) else _run(op, arrays)


def _run(op: Op, arrays: list[Any]) -> list[Any]:
    try:
        return run_kernel(op.type, arrays, op.attrs, len(op._output_types))
    except tf.errors.OpError as error:
        op.refuse(f"TensorFlow cannot compute it either: {complaint(error)}")
