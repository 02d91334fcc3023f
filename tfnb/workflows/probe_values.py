"""A tensor in one line of bounded length."""

from typing import Any

import numpy as np

from tfnb.view.tensor_stats import statistics
from tfnb.view.tensor_text import brief, plain

_MOST_ELEMENTS = 6


def summary(value: Any) -> str:
    """The elements of a tiny tensor; else its dtype, shape and statistics."""
    array = plain(value)
    text = brief(value, most=_MOST_ELEMENTS)
    if array.ndim <= 1 and array.size <= _MOST_ELEMENTS:
        return text
    with np.errstate(all="ignore"):
        rows = statistics(array).rows()
    figures = (f"{label} {figure}" for label, figure in rows if not label.startswith("std"))
    return f"{text} {', '.join(figures)}".strip()
