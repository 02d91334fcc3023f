"""What LiteRT's own schema says of a file: its ops, their options, and its constants."""

import functools
import math
import re
import struct
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

from tfnb.errors import FileError
from tfnb.graph import limits

try:
    from ai_edge_litert import schema_py_generated as schema
except ImportError as error:
    raise FileError(
        "A .tflite file needs LiteRT, which is an optional extra. "
        "Install it with: pip install ai-edge-litert"
    ) from error

_PACKED_BITS = {"int4": 4, "uint4": 4, "int2": 2}
_ENUMS = {  # the options that are not plain numbers
    "fusedActivationFunction": "ActivationFunctionType",
    "padding": "Padding",
    "mode": "MirrorPadMode",
    "weightsFormat": "FullyConnectedOptionsWeightsFormat",
    **dict.fromkeys(
        ("outType", "outputType", "inDataType", "outDataType", "idxOutType", "quantizedBiasType")
        + ("keyDtype", "valueDtype"),
        "TensorType",
    ),
}
_DAMAGE = (struct.error, ValueError, TypeError, LookupError, AttributeError, OverflowError)


@contextmanager
def explained(path: Path | str) -> Iterator[None]:
    """A flatbuffer is read without checks, so damage shows as any error of indexing."""
    try:
        yield
    except _DAMAGE as error:
        raise FileError(
            f"{path} is a truncated or damaged LiteRT model ({type(error).__name__}: {error})."
        ) from None


def unpacked(data: bytes) -> Any:
    return schema.ModelT.InitFromPackedBuf(data, 0)


@functools.cache
def _names(enum: str) -> dict[int, str]:
    return {n: name for name, n in vars(getattr(schema, enum)).items() if name[0] != "_"}


def text(data: bytes | None) -> str:
    return (data or b"").decode(errors="replace")


def listed(vector: Any) -> list[Any]:
    return vector.tolist() if isinstance(vector, np.ndarray) else list(vector or ())


def op_type(model: Any, operator: Any) -> str:
    code = model.operatorCodes[operator.opcodeIndex]
    number = max(code.builtinCode, code.deprecatedBuiltinCode)
    return text(code.customCode) or _names("BuiltinOperator").get(number, f"BUILTIN_{number}")


def options(operator: Any) -> dict[str, Any]:
    """By their names in the schema, with enumerations spelled out."""
    found = {}
    for group in filter(None, (operator.builtinOptions, operator.builtinOptions2)):
        for key, value in vars(group).items():
            if key in _ENUMS:
                value = _names(_ENUMS[key]).get(value, value)
            if value is not None:
                found[re.sub("[A-Z]", lambda upper: f"_{upper[0].lower()}", key)] = value
    return found


def dtype(tensor: Any) -> str:
    return _names("TensorType").get(tensor.type, "?").lower()


def shape(tensor: Any) -> tuple[int | None, ...]:
    sizes = listed(tensor.shapeSignature) or listed(tensor.shape)
    return tuple(None if size < 0 else size for size in sizes)


def content(model: Any, tensor: Any, data: bytes) -> Any:
    """A constant's bytes, which a large model keeps after the flatbuffer. Else None."""
    buffer = model.buffers[tensor.buffer] if tensor.buffer else None
    if buffer is not None and buffer.offset > 1:
        return np.frombuffer(data, np.uint8, buffer.size, buffer.offset)
    return None if buffer is None or buffer.data is None or not len(buffer.data) else buffer.data


def array(tensor: Any, raw: Any) -> np.ndarray:
    """Packed integers get a byte each, and a sparse tensor its zeros."""
    name, sizes = dtype(tensor), listed(tensor.shape)
    if not tensor.sparsity:
        return _elements(name, sizes, raw)
    limits.check_bytes(math.prod(sizes), "A sparse constant")
    places = _places(tensor.sparsity, sizes, 8 * len(raw))
    values = _elements(name, [len(places[0])], raw)
    dense = np.zeros(sizes, values.dtype)
    dense[places] = values
    return dense


def _places(sparsity: Any, sizes: list[int], most: int) -> tuple[np.ndarray, ...]:
    """Where a sparse tensor's elements go. Each axis, and each axis of a block, is a level."""
    levels: list[np.ndarray] = []
    number = 1
    for level in sparsity.dimMetadata:
        if level.format == schema.DimensionType.DENSE:
            if number * level.denseSize > max(most, math.prod(sizes)):
                raise ValueError("a sparse tensor has more elements than its shape")
            counts, own = level.denseSize, np.tile(np.arange(level.denseSize), number)
        else:
            counts = np.diff(level.arraySegments.values.astype(int))
            own = np.array(listed(level.arrayIndices.values), int)
        levels, number = [*(np.repeat(outer, counts) for outer in levels), own], len(own)
    by_axis = dict(zip(listed(sparsity.traversalOrder), enumerate(levels), strict=True))
    places = [by_axis[axis][1] for axis in range(len(sizes))]
    for block, axis in enumerate(listed(sparsity.blockMap)):
        level, inner = by_axis[len(sizes) + block]
        places[axis] = places[axis] * sparsity.dimMetadata[level].denseSize + inner
    return tuple(places)


def _elements(name: str, sizes: list[int], raw: Any) -> np.ndarray:
    if name == "string":
        ends = raw[4 : 8 + 4 * int(raw[:4].view("<i4")[0])].view("<i4").tolist()
        items = [raw[start:end].tobytes() for start, end in zip(ends, ends[1:], strict=False)]
        return np.array(items, object).reshape(sizes)
    size = math.prod(sizes)
    if bits := _PACKED_BITS.get(name):
        top = (raw[:, None] << np.arange(8 - bits, -1, -bits, dtype=np.uint8)).ravel()[:size]
        return (top.view(np.uint8 if name[0] == "u" else np.int8) >> (8 - bits)).reshape(sizes)
    return np.frombuffer(raw, tf.as_dtype(name).as_numpy_dtype, size).reshape(sizes)
