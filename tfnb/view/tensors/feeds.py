"""Feeds from a form: typed text, zeros or random values. Text is parsed, never evaluated."""

import ast
import math
import re
import warnings
from collections.abc import Callable, Mapping
from decimal import Decimal
from typing import Any

import ml_dtypes
import numpy as np

from tfnb.errors import FeedError
from tfnb.graph.snapshot import Output
from tfnb.view.tensors.text import dtype_name, kind_of, shape_text

MOST_ELEMENTS = 1 << 28
_MOST_AXES = 32
_TOKEN = re.compile(
    r"""b?"(?:[^"\\\n]|\\.)*"|b?'(?:[^'\\\n]|\\.)*'|[\[\]();\n]|[^\s,;\[\]()]+""",
)
_OPENING, _CLOSING, _ROW_ENDS = ("[", "("), ("]", ")"), (";", "\n")
_TRUTH = {"true": True, "false": False, "1": True, "0": False}

Shape = tuple[int, ...]


def parse(text: str, wanted: Output) -> np.ndarray:
    """``1 2 3``, ``[[1, 2], [3, 4]]``, rows ended by ``;`` or a line end, or one value for all."""
    dtype = _numpy_dtype(wanted)
    kind = kind_of(np.empty(0, dtype))
    if kind == "string" and not text.lstrip().startswith(("[", '"', "'", 'b"', "b'")):
        return _fitted(np.array(text.encode(), object), wanted)
    words, shape = _words(text)
    items = []
    for word in words:
        try:
            items.append(_READERS[kind](word, dtype))
        except (ValueError, ArithmeticError, KeyError, SyntaxError):
            raise FeedError(f"{word[:40]!r} is not a value of type {wanted.dtype}.") from None
    return _fitted(np.array(items, dtype).reshape(shape), wanted)


def generate(how: str, wanted: Output, shape: str = "") -> np.ndarray:
    """Zeros, or random values: floats in [0, 1), and integers 0 or 1, safe as indices."""
    dtype = _numpy_dtype(wanted)
    sizes = parse_shape(shape) if shape.strip() else smallest_shape(wanted)
    _check_shape(sizes, wanted)
    kind = kind_of(np.empty(0, dtype))
    if how == "zeros":
        return np.full(sizes, b"" if kind == "string" else 0, dtype)
    generator = np.random.default_rng(0)  # its own stream, and the same for each tensor looked at
    if kind == "string":
        return np.asarray(generator.integers(10, size=sizes)).astype("S1").astype(object)
    if kind in ("int", "bool"):
        return np.asarray(generator.integers(2, size=sizes, dtype=np.int8)).astype(dtype)
    return np.asarray(generator.random(sizes, np.float32)).astype(dtype, copy=False)


def smallest_shape(wanted: Output) -> Shape:
    return tuple(1 if size is None else size for size in wanted.shape or ())


def parse_shape(text: str) -> Shape:
    words = re.findall(r"[^\s,x×\[\]()]+", text)
    if not all(word.isdecimal() and len(word) < 19 for word in words):
        raise FeedError(f"{text[:40]!r} is not a shape. Write sizes, such as 8, 28, 28.")
    return tuple(int(word) for word in words)


def candidates(namespace: Mapping[str, Any], wanted: Output) -> dict[str, str]:
    """The notebook's variables that could be fed, each with a few words on what it holds."""
    found = {}
    for name, value in list(namespace.items()):
        described = None if name.startswith("_") or name in ("In", "Out") else _described(value)
        if described is None or (described[0] == "string") != (wanted.dtype == "string"):
            continue
        dtype, shape = described
        if wanted.admits(shape):
            found[name] = dtype + shape_text(shape)
        elif wanted.admits((1, *shape)):
            found[name] = f"{dtype}{shape_text(shape)}, as a batch of one"
    return found


def batched(candidate: Any, wanted: Output) -> Any:
    """One of the `candidates`, with the batch axis if it lacks that."""
    described = _described(candidate)
    is_whole = described is None or wanted.admits(described[1])
    if isinstance(candidate, list | tuple | bytes | str):
        return candidate if is_whole else [candidate]
    return np.asarray(candidate) if is_whole else np.asarray(candidate)[np.newaxis]


def _described(value: Any) -> tuple[str, Shape] | None:
    """Dtype and shape, without converting anything that might be large or lazy."""
    sizes: list[int] = []
    while isinstance(value, list | tuple) and value and len(sizes) < _MOST_AXES:
        sizes.append(len(value))
        value = value[0]
    if isinstance(value, np.ndarray | np.generic | int | float | str | bytes):
        return dtype_name(value), (*sizes, *np.shape(value))
    if type(value).__name__ == "EagerTensor":
        return value.dtype.name, (*sizes, *value.shape)
    if type(value).__name__ in ("DataFrame", "Series") and hasattr(value, "iloc"):
        return dtype_name(value.iloc[:1].to_numpy()), (*sizes, *value.shape)
    return None


def _numpy_dtype(wanted: Output) -> np.dtype:
    name = {"string": "object", "half": "float16"}.get(wanted.dtype, wanted.dtype)
    try:
        return np.dtype(name.removeprefix("q"))
    except TypeError:
        raise FeedError(f"A value of type {wanted.dtype} cannot be made in a form.") from None


def _words(text: str) -> tuple[list[str], Shape]:
    """The values in order, and the shape that the brackets or rows give them."""
    tokens = _TOKEN.findall(text.strip())
    if not tokens:
        raise FeedError("Type a value, such as 0.5 or [1, 2, 3].")
    if tokens[0] in _OPENING:
        return _bracketed([token for token in tokens if token not in _ROW_ENDS])
    rows: list[list[str]] = [[]]
    for token in tokens:
        if token in _ROW_ENDS:
            rows.append([])
        else:
            rows[-1].append(token)
    rows = [row for row in rows if row]
    if len({len(row) for row in rows}) != 1:
        raise FeedError("The rows differ in length.")
    words = [word for row in rows for word in row]
    return words, tuple(size for size in (len(rows), len(rows[0])) if size > 1)


def _bracketed(tokens: list[str]) -> tuple[list[str], Shape]:
    words, depths = [], set()
    counts = [0]  # the items so far in each open bracket
    sizes: dict[int, int] = {}
    for token in tokens:
        if token in _CLOSING:
            if len(counts) == 1:
                raise FeedError("The brackets do not match.")
            size = counts.pop()
            if sizes.setdefault(len(counts), size) != size:
                raise FeedError("The rows differ in length.")
            continue
        counts[-1] += 1
        if token in _OPENING:
            counts.append(0)
        else:
            words.append(token)
            depths.add(len(counts) - 1)
    if len(counts) > 1:
        raise FeedError("The brackets do not match.")
    if depths - {len(sizes)} or len(sizes) > _MOST_AXES:
        raise FeedError("The brackets nest unevenly or too deeply.")
    rows = (counts[0],) if counts[0] > 1 else ()  # "[1, 2], [3, 4]" lacks its outer pair
    return words, rows + tuple(sizes[depth] for depth in sorted(sizes))


def _fitted(array: np.ndarray, wanted: Output) -> np.ndarray:
    """One value fills the shape; a flat list is folded into it where only one way fits."""
    if wanted.shape is not None and not wanted.admits(array.shape):
        smallest = smallest_shape(wanted)
        row, unknown = math.prod(smallest), wanted.shape.count(None)
        if array.ndim == 0:
            _check_shape(smallest, wanted)
            return np.broadcast_to(array, smallest).copy()
        if array.ndim == 1 and array.size == row:
            return array.reshape(smallest)
        if array.ndim == 1 and unknown == 1 and row and array.size % row == 0:
            return array.reshape([-1 if size is None else size for size in wanted.shape])
    _check_shape(array.shape, wanted)
    return array


def _check_shape(shape: Shape, wanted: Output) -> None:
    if not wanted.admits(shape):
        raise FeedError(f"The shape {shape_text(shape)} does not fit {wanted}.")
    if len(shape) > _MOST_AXES or math.prod(size or 1 for size in shape) > MOST_ELEMENTS:
        raise FeedError(f"A form makes at most {MOST_ELEMENTS:,} elements. Feed a variable.")


def _integer(word: str, dtype: np.dtype) -> int:
    number, limits = Decimal(word), ml_dtypes.iinfo(dtype)  # a float would round an int64
    if not limits.min <= number <= limits.max or number != number.to_integral_value():
        raise ValueError(word)
    return int(number)


def _real(word: str, dtype: np.dtype) -> Any:
    with np.errstate(over="ignore"):
        number = dtype.type(float(word))
    if not np.isfinite(number) and Decimal(word).is_finite():
        raise ValueError(word)
    return number


def _string(word: str, dtype: np.dtype) -> bytes:
    if not word.startswith(('"', "'", 'b"', "b'")):
        return word.encode()
    if not re.fullmatch(r"""b?("(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*')""", word):
        raise ValueError(word)
    with warnings.catch_warnings(action="ignore"):  # an unknown escape keeps its backslash
        text: str | bytes = ast.literal_eval(word)  # exactly one string literal
    return text.encode() if isinstance(text, str) else text


_READERS: dict[str, Callable[[str, np.dtype], Any]] = {
    "float": _real,
    "int": _integer,
    "bool": lambda word, dtype: _TRUTH[word.lower()],
    "complex": lambda word, dtype: complex(word),
    "string": _string,
}
