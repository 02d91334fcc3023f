"""Tensor elements as text. Integers and strings are always exact; floats are when asked."""

from typing import Any, Literal

import ml_dtypes
import numpy as np

from tfnb.graph.protos import as_array

Kind = Literal["float", "int", "bool", "complex", "string", "opaque"]

_KINDS: dict[str, Kind] = {
    "f": "float",
    "i": "int",
    "u": "int",
    "b": "bool",
    "c": "complex",
    "O": "string",
    "S": "string",
    "U": "string",
}
_NARROW_INTEGERS = {np.dtype(getattr(ml_dtypes, n)) for n in ("int2", "uint2", "int4", "uint4")}


def plain(value: Any) -> np.ndarray:
    """`value` as an array of a dtype that NumPy can compute with, holding the same numbers."""
    array = as_array(value)
    names = array.dtype.names
    return array[names[0]] if names and len(names) == 1 else array  # quantized: one named field


def kind_of(array: np.ndarray) -> Kind:
    if array.dtype in _NARROW_INTEGERS:
        return "int"
    if array.dtype.type.__module__ == "ml_dtypes":
        return "float"
    return _KINDS.get(array.dtype.kind, "opaque")


def dtype_name(value: Any) -> str:
    """TensorFlow's name for the dtype of a fetched array."""
    dtype = np.asarray(value).dtype
    if dtype.names:
        return str(dtype.names[0])
    return "string" if dtype.kind in "OSU" else str(dtype.name)


def shape_text(shape: Any) -> str:
    return f"[{','.join('?' if size is None else str(size) for size in shape)}]"


def element(item: Any, *, digits: int | None = None, most: int | None = None) -> str:
    """One element. A float is cut to `digits` significant digits, a string to `most` bytes."""
    if isinstance(item, bytes | str):
        return _quoted(item, most)
    kind = kind_of(np.asarray(item))
    if kind == "int":
        return str(int(item))
    if kind == "float":
        return _float(item, digits)
    if kind == "complex":
        imaginary = _float(item.imag, digits)
        return f"{_float(item.real, digits)}{'' if imaginary[0] == '-' else '+'}{imaginary}j"
    return str(item)


def _float(item: Any, digits: int | None) -> str:
    if digits:
        return f"{float(item):.{digits}g}"
    # str gives the shortest text that reads back as the same NumPy float.
    return str(item if isinstance(item, np.floating | float) else np.float32(item))


def _quoted(item: bytes | str, most: int | None) -> str:
    """A Python literal, so that quotes, line ends and bytes that are not UTF-8 stay distinct."""
    data = item.encode() if isinstance(item, str) else bytes(item)
    try:
        whole: bytes | str = data.decode()
    except UnicodeDecodeError:
        whole = data
    if most is not None and len(whole) > most:
        return f"{whole[:most]!r}… ({len(data):,} bytes)"
    return repr(whole)


def brief(value: Any, *, most: int = 4, digits: int | None = 4) -> str:
    """A few words for an edge label: the elements of a tiny tensor, else its dtype and shape."""
    array = plain(value)
    if array.ndim > 1 or array.size > most or kind_of(array) == "opaque":
        return dtype_name(value) + shape_text(array.shape)
    texts = [element(item, digits=digits, most=4 * most) for item in array.flat]
    return texts[0] if array.ndim == 0 else f"[{', '.join(texts)}]"
