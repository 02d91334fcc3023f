"""Whether two models give the same answers: the same largest output for each example."""

import re
from enum import Enum
from typing import Any, NamedTuple

import numpy as np

from tfnb.analysis import tensor_errors
from tfnb.analysis.tensor_errors import EPSILON, ROUNDING
from tfnb.comparing import rounding
from tfnb.comparing.model import ComparedModel
from tfnb.graph.snapshot import Ref

_COARSEST_TIE = 0.01  # of the scores' spread. A coarser step loses answers that were clear.
# Of the spread, for sigmoids: near 0.5, one step of a logit is many of theirs.
_TIE_OF_LABELS = 0.05
# A faithful copy of a regression crosses 0 now and then, but not by this share of its spread,
# nor for this share of the values on its rarer side.
_CLEAR_MARGIN, _COMMON = 0.15, 0.03
# The roundings of several layers add up now and then: for this share of the decisions, to this
# share of the scores' spread.
_RARE, _RARE_TIE = 0.02, 0.04
_REGRESSES = re.compile(r"m(s|a|sl|ap)e$|mean_?(squared|absolute)|huber|log_?cosh")


class OutputKind(Enum):
    """What an output holds, by its last op and the loss that the model was compiled with."""

    UNKNOWN = 0
    QUANTITY = 1  # a regression's, which chooses nothing
    CLASSES = 2  # scores along the last axis
    SIGMOID = 3  # labels, or else the pixels of a picture
    LABELS = 4  # the probability of each
    LABEL_LOGITS = 5


def _kind(op: str, loss: str) -> OutputKind:
    is_binary = loss.startswith(("binary", "bce", "dice"))
    if op == "SOFTMAX" or "categorical" in loss:
        return OutputKind.CLASSES
    if op in ("SIGMOID", "LOGISTIC"):
        return OutputKind.LABELS if is_binary else OutputKind.SIGMOID
    if is_binary:
        return OutputKind.LABEL_LOGITS
    return OutputKind.QUANTITY if _REGRESSES.match(loss) else OutputKind.UNKNOWN


class Decided(NamedTuple):
    """Each has the examples on its first axis, and then any positions in them."""

    ours: np.ndarray  # the index of the largest score
    theirs: np.ndarray
    changed: np.ndarray  # where they differ, though it was no tie
    margins: np.ndarray  # by how much the finer model's answer leads the other's


class OutputPair(NamedTuple):
    """An output of both models, and how close two of its scores may be to count as a tie."""

    a: Ref
    b: Ref
    precision: str
    step: float
    kind: OutputKind
    is_b_finer: bool = False  # so its scores tell better whether there was a tie

    @classmethod
    def of(cls, a: ComparedModel, b: ComparedModel, x: Ref, y: Ref) -> "OutputPair":
        step = max(rounding.step_of(a, x), rounding.step_of(b, y))
        op = a.op(a.source(x, past_casts=True)).upper()
        kind = _kind(op, a.loss or b.loss)
        is_b_finer = ROUNDING[b.precision] < ROUNDING[a.precision]
        return cls(x, y, rounding.precision_of_both(a, b), step, kind, is_b_finer)

    def decided(self, ours: Any, theirs: Any) -> Decided | None:
        """Give each model's answers; None if the output holds no scores."""
        is_alike = tensor_errors.shape(ours) == tensor_errors.shape(theirs)
        if self.kind is OutputKind.QUANTITY or not is_alike:
            return None
        own, other = self._scores(ours), self._scores(theirs)
        if own is None or other is None or (np.isnan(own) & np.isnan(other)).all():
            return None
        best, chosen = own.argmax(-1), other.argmax(-1)
        finer, rival = (other, best) if self.is_b_finer else (own, chosen)
        with np.errstate(invalid="ignore"):
            margins = finer.max(-1) - np.take_along_axis(finer, rival[..., None], -1)[..., 0]
        undefined = np.isnan(own).any(-1) != np.isnan(other).any(-1)  # a NaN is no answer
        chosen, margins = np.where(undefined, -1, chosen), np.where(undefined, np.inf, margins)
        changed = (best != chosen) & ~(margins <= (tie := self._tie(finer)))
        if self.precision == "int8" and changed.any() and _is_rare(changed, best):
            changed &= ~(margins <= max(tie, _RARE_TIE * np.ptp(_ordinary(finer))))
        return Decided(best, chosen, changed, margins)

    def possibly_decided(self, ours: Any, theirs: Any) -> Decided | None:
        """Give the answers of an output that `decided` cannot tell from a regression's.

        With no loss to go by, one number may be a logit, and a picture a segmentation.
        """
        if self.kind is OutputKind.SIGMOID:
            kind = OutputKind.LABELS
        elif self.kind is OutputKind.UNKNOWN and isinstance(ours, np.ndarray):
            is_one = ours.ndim < 2 or ours.shape[-1] == 1
            kind = OutputKind.LABEL_LOGITS if is_one else OutputKind.CLASSES
        else:
            return None
        if self.decided(ours, theirs) is not None:
            return None
        return self._replace(kind=kind).decided(ours, theirs)

    def changes_answers(self, ours: Any, theirs: Any) -> bool:
        """Whether an answer changes. One that is only possible must do so beyond doubt."""
        if (found := self.decided(ours, theirs)) is not None:
            return bool(found.changed.any())
        if (found := self.possibly_decided(ours, theirs)) is None or not found.changed.any():
            return False
        low, high = np.percentile(ours[np.isfinite(ours)], [5, 95])
        is_clear = found.margins[found.changed] > _CLEAR_MARGIN * max(high - low, self.step)
        is_binary = self.kind is OutputKind.SIGMOID or ours.ndim < 2 or ours.shape[-1] == 1
        rarer = min(found.ours.sum(), (found.ours == 0).sum())  # as a mask's foreground is
        is_common = is_binary and found.changed.sum() > max(_COMMON * rarer, 2)
        return bool(is_clear.any() or is_common)

    def _scores(self, value: Any) -> np.ndarray | None:
        if not isinstance(value, np.ndarray) or not tensor_errors.is_numeric(value):
            return None
        if value.dtype.kind in "iubc" or not value.ndim or not value.size:
            return None
        value = value[:, None] if value.ndim == 1 else value
        inner = [size for size in value.shape[1:-1] if size != 1]
        scores = value.astype(np.float64).reshape(len(value), *inner, value.shape[-1])
        is_mask = self.kind is OutputKind.LABELS or (self.kind is OutputKind.SIGMOID and not inner)
        if is_mask or self.kind is OutputKind.LABEL_LOGITS:  # each is a choice of its own
            labels = scores[..., 0] if scores.shape[-1] == 1 else scores
            return np.stack([1 - labels if is_mask else np.zeros_like(labels), labels], -1)
        if scores.shape[-1] == 1:
            return None
        # A picture has channels, but no classes, unless it is a map of probabilities.
        is_picture = len(inner) > 1 and not np.allclose(scores.sum(-1), 1, atol=0.05)
        return None if is_picture and self.kind is not OutputKind.CLASSES else scores

    def _tie(self, scores: np.ndarray) -> float:
        scores = _ordinary(scores)
        largest = float(np.abs(scores).max())
        spread = max(float(np.ptp(scores)), min(largest, 1.0))
        if self.precision == "int8" and self.kind in (OutputKind.SIGMOID, OutputKind.LABELS):
            return _TIE_OF_LABELS * float(np.ptp(scores))
        if self.precision == "int8":
            return min(2 * self.step or np.inf, _COARSEST_TIE * spread)
        is_fine = ROUNDING[self.precision] < _COARSEST_TIE
        return ROUNDING[self.precision] * spread + is_fine * 4 * EPSILON[self.precision] * largest


def _ordinary(scores: np.ndarray) -> np.ndarray:
    """Give the scores but for NaNs, infinities and masks; or else a single 0."""
    scores = scores[np.isfinite(scores)]
    scores = scores[~tensor_errors.huge_elements(scores)]
    return scores if scores.size else np.zeros(1)


def _is_rare(changed: np.ndarray, answers: np.ndarray) -> bool:
    """Whether few decisions change. A background that has most of them does not count."""
    size = min(answers.size, 2 * (answers.size - np.bincount(answers.ravel()).max()))
    return bool(changed.sum() <= max(_RARE * size, min(2, answers.size // 8)))
