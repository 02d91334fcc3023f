"""The inputs of a translation: their declared shapes, and the arrays of a call."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from tfnb.base.text import count, listing
from tfnb.errors import FeedError, GraphError
from tfnb.graph.cone import Cone
from tfnb.graph.snapshot import Output, Ref
from tfnb.translate import dtypes
from tfnb.translate.backend import complaint


def declare(cone: Cone, shapes: Sequence[Any] | None) -> dict[Ref, Output]:
    """Each input's dtype and shape, narrowed by the shape that the caller gives for it."""
    shapes = [None] * len(cone.fed) if shapes is None else shapes
    if len(shapes) != len(cone.fed):
        raise GraphError(
            f"shapes= needs one shape for each of the {count(len(cone.fed), 'input')}."
        )
    declared = {}
    for ref, given in zip(cone.fed, shapes, strict=True):
        node, known = cone.snapshot.nodes[ref.node], cone.snapshot.output(ref)
        if ref in declared or known is None:
            fault = "is among the inputs twice" if known else "has no known dtype"
            raise GraphError(f"{node.describe()} {fault}.")
        try:
            shape = tf.TensorShape(known.shape).merge_with(given)
        except (TypeError, ValueError):
            raise GraphError(
                f"{node.describe()} is {known}, which {given!r} does not fit."
            ) from None
        declared[ref] = Output(known.dtype, None if shape.rank is None else tuple(shape.as_list()))
    return declared


def accept(
    given: Sequence[Any], inputs: Mapping[Ref, Output], cone: Cone, allow_narrowing: bool
) -> list[Any]:
    """The arguments of a call, as arrays that the model takes."""
    if len(given) != len(inputs):
        names = f" ({listing(map(str, inputs))})" if inputs else ""
        raise FeedError(
            f"The translation takes {count(len(inputs), 'array')}{names}, each as an argument of "
            f"its own, but got {len(given)}."
        )
    arrays = []
    for value, (ref, spec) in zip(given, inputs.items(), strict=True):
        try:
            arrays.append(_convert(value, spec, allow_narrowing))
        except (TypeError, ValueError) as error:
            node = cone.snapshot.nodes[ref.node]
            raise FeedError(f"{node.describe()} is {spec}: {complaint(error)}.") from None
    return arrays


def _convert(value: Any, spec: Output, allow_narrowing: bool) -> Any:
    dtype, given = tf.as_dtype(spec.dtype).base_dtype, np.asarray(value)
    if not spec.admits(given.shape):
        raise ValueError(f"got the shape {list(given.shape)}")
    if given.dtype.kind in "OSUc":
        raise ValueError(f"got {given.dtype.name} values")
    array = given
    if given.dtype != dtype.as_numpy_dtype:
        with np.errstate(all="ignore"):
            array = given.astype(dtype.as_numpy_dtype)
        if not dtype.is_floating and not np.array_equal(array, given):
            raise ValueError(f"got {given.dtype.name} values that it cannot hold")
    if dtype in dtypes.WIDE_INTEGERS:
        large = dtypes.beyond_int32(array)
        if large is not None and not allow_narrowing:
            raise ValueError(
                f"{large} would be narrowed to int32; use smaller values, {dtypes.ALLOW}"
            )
        if large is not None:
            array = array.astype(np.int32)  # wraps, as a constant does; OpenVINO would saturate
    return np.asarray(array.astype(dtypes.boundary(dtype), copy=False), order="C")
