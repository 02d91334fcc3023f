"""A constant's value, in a few characters."""

from math import prod
from typing import Any

import tensorflow as tf

from tfnb.graph.functions import dtype_name, shape_of
from tfnb.graph.snapshot import Node, Output

_MOST_ELEMENTS = 6


def constant_text(node: Node) -> str:
    """``0.5`` or ``[-1, 784]`` for a short value; otherwise its dtype and shape."""
    if "value" not in node.attrs:
        return ""
    tensor = node.attrs["value"].tensor
    shape = shape_of(tensor.tensor_shape)
    summary = str(Output(dtype_name(tensor.dtype), shape))
    if shape is None or len(shape) > 2 or prod(size or 1 for size in shape) > _MOST_ELEMENTS:
        return summary
    try:
        text = _text(tf.make_ndarray(tensor).tolist())
    except (TypeError, ValueError, KeyError):  # a variant, or bytes that do not fit the shape
        return summary
    return text if len(text) <= 26 or not shape else summary


def _text(value: Any) -> str:
    if isinstance(value, list):
        return f"[{', '.join(map(_text, value))}]"
    if isinstance(value, bytes) and b"\0" in value:
        return f"{len(value):,} bytes"
    if isinstance(value, bytes):
        return f'"{value[:60].decode(errors="replace")}{"…" * (len(value) > 60)}"'
    return f"{value:.6g}" if isinstance(value, float | complex) else str(value)
