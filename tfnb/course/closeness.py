"""Decides whether a student's value is the wanted one, and says how it differs."""

from collections.abc import Iterable
from typing import Any

import numpy as np

MOST_SHOWN = 8  # elements of a feed or a value, in a hint
_RELATIVE = 1e-4
_ROUNDING = 2e-6  # of float32 over a few ops, as a share of the largest value
_MANY = 64  # elements, among which some are bound to be nearly 0 by chance


def is_numeric(array: np.ndarray) -> bool:
    return array.dtype.kind in "biufc" or array.dtype.name == "bfloat16"


def mismatch(found: np.ndarray, wanted: np.ndarray, inputs: Iterable[Any] = ()) -> str | None:
    """Say how two values differ, as in "is 7, and should be 5". None means that they agree."""
    if found.shape != wanted.shape:
        return f"has the shape {list(found.shape)}, and should have {list(wanted.shape)}"
    if is_numeric(found) and is_numeric(wanted):
        errors = _errors(found, wanted, inputs)
    else:
        errors = np.asarray(_decoded(found) != _decoded(wanted))
    if not errors.any():
        return None
    worst = np.unravel_index(errors.argmax(), errors.shape) if wanted.size > MOST_SHOWN else ()
    at = tuple(map(int, worst))
    place = f" at {list(at)}" if at else ""
    return f"is {text(found[at])}{place}, and should be {text(wanted[at])}"


def text(value: Any) -> str:
    """Write a value as a hint shows it."""
    if np.ndim(value):
        return f"[{', '.join(map(text, value))}]"
    plain = _decoded(np.asarray(value)).item()
    return f"{plain:z.6g}" if isinstance(plain, float) else repr(plain)


def _decoded(array: np.ndarray) -> np.ndarray:
    def decode(one: Any) -> Any:
        return one.decode(errors="replace") if isinstance(one, bytes) else one

    return np.asarray(np.frompyfunc(decode, 1, 1)(array), object)


def _errors(found: np.ndarray, wanted: np.ndarray, inputs: Iterable[Any]) -> np.ndarray:
    """Give each element's error, or 0 where rounding explains it."""
    if found.dtype.kind in "biu" and wanted.dtype.kind in "biu":
        return np.asarray(found != wanted)
    found, wanted = found.astype(complex), wanted.astype(complex)
    with np.errstate(invalid="ignore"):
        errors = np.nan_to_num(np.abs(found - wanted), nan=np.inf, posinf=np.inf)
    is_same = (found == wanted) | (np.isnan(found) & np.isnan(wanted))
    return np.where(is_same | (errors <= _tolerance(wanted, inputs)), 0, errors)


def _tolerance(wanted: np.ndarray, inputs: Iterable[Any]) -> np.ndarray:
    """Allow four digits, and the rounding that is left where larger terms cancel.

    That rounding may never be over 1% of a value, so 0 does not pass for a small number.
    """
    sizes = _sizes(wanted)
    fed = [_sizes(one).max(initial=0) for one in map(np.asarray, inputs) if is_numeric(one)]
    scale = max(sizes.max(initial=0), min(1, max(fed, default=1) or 1))
    is_zero = sizes <= 1e-15 * scale  # as np.sin(np.pi) is
    typical = np.median(sizes[~is_zero]) if np.count_nonzero(~is_zero) > _MANY else 0
    limit = np.where(is_zero, np.inf, 0.01 * np.maximum(sizes, typical))
    return np.asarray(_RELATIVE * sizes + np.minimum(_ROUNDING * scale, limit))


def _sizes(array: np.ndarray) -> np.ndarray:
    return np.asarray(np.nan_to_num(np.abs(array.astype(complex)), posinf=0))
