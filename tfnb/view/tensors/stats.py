"""Statistics and a histogram of a tensor of any size, in bounded extra memory."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from tfnb.view.tensors.text import element, kind_of, plain

_CHUNK = 1 << 17  # elements; small enough to stay in the cache


@dataclass(frozen=True)
class Statistics:
    """Of the finite elements; of the magnitudes of complex ones; of the lengths of strings."""

    size: int
    of: str = ""  # "", "magnitude" or "length"
    minimum: Any = None  # exact: an integer is not rounded through a float
    maximum: Any = None
    mean: float | None = None
    std: float | None = None
    zeros: int = 0
    nans: int = 0
    infinities: int = 0

    def rows(self) -> list[tuple[str, str]]:
        """Label and text for each figure that applies."""
        figures = {"min": self.minimum, "max": self.maximum, "mean": self.mean, "std": self.std}
        rows = [
            (f"{label} {self.of}".strip(), element(figure, digits=4))
            for label, figure in figures.items()
            if figure is not None
        ]
        empty = "empty" if self.of == "length" else "zeros"
        counts = {empty: self.zeros, "NaN": self.nans, "inf": self.infinities}
        return rows + [(label, f"{number:,}") for label, number in counts.items() if number]


@dataclass(frozen=True)
class Histogram:
    counts: list[int]
    labels: list[str]  # what each bar covers


def statistics(value: Any) -> Statistics:
    array = plain(value)
    kind = kind_of(array)
    if kind == "opaque":
        return Statistics(array.size)
    low = high = None
    zeros = nans = infinities = 0
    parts = []
    for chunk in _chunks(array):
        finite = _finite(chunk)
        if finite.size < chunk.size:
            missing = int(np.count_nonzero(np.isnan(chunk)))
            nans += missing
            infinities += chunk.size - finite.size - missing
        if not finite.size:
            continue
        least, greatest = finite.min().item(), finite.max().item()
        low = least if low is None else min(low, least)
        high = greatest if high is None else max(high, greatest)
        zeros += finite.size - int(np.count_nonzero(finite))
        parts.append(_moments(finite, float(max(abs(least), abs(greatest)))))
    mean, std = _combined(parts) if parts else (None, None)
    of = {"complex": "magnitude", "string": "length"}.get(kind, "")
    return Statistics(array.size, of, low, high, mean, std, zeros, nans, infinities)


def histogram(value: Any, stats: Statistics, *, bins: int = 32) -> Histogram:
    """Equal bins over the finite range; integers get bins of whole numbers."""
    low, high = stats.minimum, stats.maximum
    if low is None:
        return Histogram([], [])
    whole = isinstance(low, int)
    if whole:
        width = (high - low) // bins + 1
        starts = range(low, high + 1, width)
        labels = [str(a) if width == 1 else f"{a} to {min(a + width - 1, high)}" for a in starts]
    elif low == high:
        return Histogram([stats.size - stats.nans - stats.infinities], [f"{low:.4g}"])
    else:
        edges = [low * (1 - i / bins) + high * (i / bins) for i in range(bins + 1)]
        labels = [f"{a:.4g} to {b:.4g}" for a, b in zip(edges, edges[1:], strict=False)]
        scale = max(abs(low), abs(high))  # high - low may overflow
    counts = np.zeros(len(labels), np.int64)
    for chunk in _chunks(plain(value)):
        if whole:  # unsigned subtraction wraps to the exact distance from the minimum
            index = (chunk.astype(np.uint64) - np.uint64(low % 2**64)) // np.uint64(width)
        else:
            index = np.divide(_finite(chunk), scale, dtype=np.float64) - low / scale
            index *= bins / (high / scale - low / scale)
        counts += np.bincount(index.astype(np.intp).clip(0, len(labels) - 1), None, len(labels))
    return Histogram(counts.tolist(), labels)


def real_numbers(array: np.ndarray) -> np.ndarray:
    """What is measured and coloured of each element, in one of NumPy's own dtypes."""
    kind = kind_of(array)
    if kind == "string":
        return np.array([len(item) for item in array.flat], np.int64).reshape(array.shape)
    if kind == "complex":
        return np.where(np.isnan(array), np.nan, np.abs(array.astype(np.complex128)))
    if kind == "float":
        return array if array.itemsize >= 4 else array.astype(np.float32)
    return array if array.dtype.kind in "iu" else array.astype(np.int8)


def _chunks(array: np.ndarray) -> Iterator[np.ndarray]:
    flat = array.reshape(-1) if array.flags.c_contiguous else array.flat
    for start in range(0, array.size, _CHUNK):
        yield real_numbers(flat[start : start + _CHUNK])


def _finite(chunk: np.ndarray) -> np.ndarray:
    mask = np.isfinite(chunk)
    return chunk if mask.all() else chunk[mask]


def _moments(finite: np.ndarray, largest: float) -> tuple[int, float, float]:
    scale = largest or 1.0  # keeps squares from overflowing
    scaled = np.divide(finite, scale, dtype=np.float64)
    return finite.size, float(scaled.mean()) * scale, float(scaled.std()) * scale


def _combined(parts: list[tuple[int, float, float]]) -> tuple[float, float]:
    sizes, means, stds = np.array(parts).T
    scale = max(np.abs(means).max(), stds.max()) or 1.0
    weights, means, stds = sizes / sizes.sum(), means / scale, stds / scale
    mean = weights @ means
    return float(mean * scale), float(np.sqrt(weights @ (stds**2 + (means - mean) ** 2)) * scale)
