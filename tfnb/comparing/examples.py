"""Two models' outputs over all the examples, in bounded memory."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from tfnb.analysis import tensor_errors
from tfnb.analysis.tensor_errors import ROUNDING, Tolerance
from tfnb.comparing.decisions import OutputPair
from tfnb.comparing.matching.base import Pairing
from tfnb.comparing.model import ComparedModel
from tfnb.graph.shapes import array_bytes
from tfnb.graph.snapshot import Ref
from tfnb.models.base import Feeds, examples_in

_MOST_EXAMPLES = 5
_FEWEST_VALUES = 16  # that have a standard deviation to speak of
_MOST_KEPT_BYTES = 32 * 2**20  # of the first batches' feeds


class Batch(NamedTuple):
    """The feeds of each model."""

    a: Feeds
    b: Feeds

    @property
    def size(self) -> int:
        return examples_in(self.a)

    def equals(self, other: "Batch") -> bool:
        return all(np.array_equal(value, other.a.get(name, ())) for name, value in self.a.items())

    def rows(self, indices: list[int]) -> "Batch":
        """Give those examples. A feed without a batch axis stays whole."""

        def taken(value: Any) -> Any:
            return np.asarray(value)[indices] if np.shape(value)[:1] == (self.size,) else value

        return Batch(*({name: taken(value) for name, value in side.items()} for side in self))


class Example(NamedTuple):
    """One of those whose outputs changed most."""

    is_changed: bool  # its answer
    error: float  # the largest in its outputs
    number: int
    answers: tuple[Any, Any]  # a's and b's
    feeds: Batch


def outputs_of(a: ComparedModel, b: ComparedModel) -> list[OutputPair]:
    """Give the outputs that both have computed."""
    ends = Pairing(a, b, Tolerance(0)).outputs()
    pairs = ((a.source(x), b.source(y)) for x, y in ends)
    return [OutputPair.of(a, b, x, y) for x, y in pairs if x in a.captured and y in b.captured]


class Tally:
    """Counts the examples of each batch that is added.

    Attributes:
        changed: how many got another answer, though it was no tie.
        worst: those that changed most.
        kept: the first batches, as far as they are small.
    """

    def __init__(self) -> None:
        self.batches = self.examples = self.changed = self._decided = self._bytes = 0
        self._agreeing = 0.0
        self._possible = np.zeros(3, int)  # decisions: changed beyond a tie, changed, and all
        self._sums: dict[Ref, Any] = {}  # of each quantized output that holds no scores
        self.worst: list[Example] = []
        self.kept: list[Batch] = []

    @property
    def agreement(self) -> float | None:
        return self._agreeing / self._decided if self._decided else None

    @property
    def possibly_changed(self) -> float:
        """The share of decisions that change, in outputs that may be logits or segmentations.

        It is 0 if all of those are ties.
        """
        beyond_ties, changed, total = self._possible
        return float(changed / total) if beyond_ties else 0.0

    @property
    def large_errors(self) -> dict[Ref, float]:
        """Each quantized regression's error over its standard deviation, where that is large."""
        found = {}
        for ref, sums in self._sums.items():
            _, error, *moments = sums / max(sums[0], 1)
            variance = max(moments[1] - moments[0] ** 2, moments[3] - moments[2] ** 2)
            if sums[0] >= _FEWEST_VALUES and error > ROUNDING["int8"] ** 2 * variance > 0:
                found[ref] = float(np.sqrt(error / variance))
        return found

    def add(
        self,
        batch: Batch,
        outputs: list[OutputPair],
        ours: Mapping[Ref, Any],
        theirs: Mapping[Ref, Any],
    ) -> tuple[bool, float]:
        """Count a batch. Give whether any answer changed, and the largest relative error."""
        size, largest = batch.size, 0.0
        errors, same, changed = np.zeros(size), np.ones(size), np.zeros(size, bool)
        answers: list[tuple[Any, Any]] = [(None, None)] * size
        has_answers = is_other = False
        for output in outputs:
            own, other = ours.get(output.a), theirs.get(output.b)
            any_mask = output.precision != "float32"
            error = tensor_errors.error_between(own, other, any_mask=any_mask)
            largest = max(largest, error.relative)
            if not tensor_errors.shape(own)[:1] == tensor_errors.shape(other)[:1] == (size,):
                continue
            errors = np.maximum(errors, _by_example(own, other, any_mask))
            if (found := output.decided(own, other)) is None:
                if (found := output.possibly_decided(own, other)) is not None:
                    others = found.ours != found.theirs
                    self._possible += found.changed.sum(), others.sum(), others.size
                if output.precision == "int8":
                    self._sums[output.a] = self._sums.get(output.a, 0) + _sums(own, other)
                is_other |= output.changes_answers(own, other)
                continue
            same = np.minimum(same, (found.ours == found.theirs).reshape(size, -1).mean(1))
            for row in range(size) if found.ours.ndim == 1 else ():
                if not has_answers or (found.changed[row] and not changed[row]):
                    answers[row] = int(found.ours[row]), int(found.theirs[row])
            changed |= found.changed.reshape(size, -1).any(1)
            has_answers = True
        for row in np.lexsort((errors, changed))[-_MOST_EXAMPLES:].tolist():
            if errors[row]:
                facts = bool(changed[row]), float(errors[row]), self.examples + row, answers[row]
                self.worst.append(Example(*facts, batch.rows([row])))
        self.worst = sorted(self.worst, key=lambda one: one[:2], reverse=True)[:_MOST_EXAMPLES]
        self.batches += 1
        self.examples += size
        self.changed += int(changed.sum())
        self._decided += size * has_answers
        self._agreeing += float(same.sum()) * has_answers
        self._bytes += sum(array_bytes(np.asarray(value)) for value in batch.a.values())
        if self._bytes <= _MOST_KEPT_BYTES:
            self.kept.append(batch)
        return bool(changed.any()) or is_other, largest


def difference(ours: np.ndarray, theirs: np.ndarray, any_mask: bool = True) -> np.ndarray:
    """Give ``theirs - ours``, with 0 where both hold the same infinity, a NaN or a mask."""
    ours, theirs = tensor_errors.widened(ours), tensor_errors.widened(theirs)
    is_same = (ours == theirs) | (np.isnan(ours) & np.isnan(theirs))
    if any_mask:
        is_same |= tensor_errors.masked_in_both(ours, theirs)
    with np.errstate(all="ignore"):
        return np.where(is_same, 0, theirs - ours)


def _sums(ours: Any, theirs: Any) -> np.ndarray:
    """Give the count, and the sums of the squared errors, and of each side's values and squares."""
    are_floats = all(isinstance(x, np.ndarray) and x.dtype.kind == "f" for x in (ours, theirs))
    if not (are_floats and ours.shape == theirs.shape):
        return np.zeros(6)
    is_ordinary = np.isfinite(ours) & np.isfinite(theirs) & ~tensor_errors.huge_elements(ours)
    a, b = (x[is_ordinary].astype(np.float64) for x in (ours, theirs))
    return np.array([a.size, *(x.sum() for x in ((a - b) ** 2, a, a**2, b, b**2))])


def _by_example(ours: Any, theirs: Any, any_mask: bool) -> Any:
    if isinstance(ours, list) or tensor_errors.shape(ours) != tensor_errors.shape(theirs):
        return 0.0
    gaps = ours != theirs
    if tensor_errors.is_numeric(ours) and tensor_errors.is_numeric(theirs):
        gaps = np.nan_to_num(np.abs(difference(ours, theirs, any_mask)), nan=np.inf, posinf=np.inf)
    return gaps.reshape(len(gaps), -1).max(1, initial=0)
