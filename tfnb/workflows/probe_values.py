"""A tensor in a few words, for an edge and for a table."""

from typing import Any, NamedTuple

import numpy as np

from tfnb.view.tensor_stats import statistics
from tfnb.view.tensor_text import brief, element, kind_of, plain, shape_text

_MOST_ELEMENTS = 4


class Words(NamedTuple):
    label: str  # "[8,3] -1…2.5"
    summary: str  # "float32[8,3] min -1, max 2.5, mean 0.3"


def in_words(value: Any) -> Words:
    """The elements of a tiny tensor; else its shape and statistics."""
    array = plain(value)
    if kind_of(array) == "opaque" or not array.size:
        return Words(brief(value), brief(value))
    if array.size <= _MOST_ELEMENTS and array.ndim <= 2:
        text = f"[{', '.join(map(brief, array))}]" if array.ndim == 2 else brief(value)
        return Words(text, text)
    with np.errstate(all="ignore"):
        stats = statistics(array)
    figures = ", ".join(" ".join(row) for row in stats.rows() if not row[0].startswith("std"))
    summary = f"{brief(value, most=0)} {figures}"
    if stats.nans or stats.infinities:
        gist = f"{stats.nans:,} NaN" if stats.nans else f"{stats.infinities:,} inf"
    elif stats.of:
        return Words(brief(value, most=0), summary)
    elif stats.minimum == stats.maximum:
        gist = f"all {element(stats.minimum, digits=3)}"
    else:
        gist = f"{element(stats.minimum, digits=3)}…{element(stats.maximum, digits=3)}"
    return Words(f"{shape_text(array.shape)} {gist}", summary)
