"""Has NumPy's unseeded global generator give a cell the numbers that it gave last time.

A Run All may give any numbers. These keep a split of the data, and the weights that were trained.
"""

from typing import Any

import numpy as np

from tfnb.notebook.scope import CellEntry, NameScope

State = list[Any]  # of the generator, as data for JSON


class Draws:
    """Make one before a cell runs, and `finish` it after. It starts from `earlier`, if given."""

    def __init__(self, earlier: State | None) -> None:
        self._found = self._start = np.random.get_state() if _is_unseeded() else None
        if self._found and earlier:
            kind, key, position, has_gauss, gauss = earlier
            np.random.set_state((kind, np.array(key, "uint32"), position, has_gauss, gauss))
            self._start = np.random.get_state()

    def finish(self) -> State | None:
        """Give the state that the cell started from, if it drew any number."""
        if not (self._found and self._start and _is_unseeded()):
            return None
        start, end = (_as_data(state) for state in (self._start, np.random.get_state()))
        if self._start is not self._found:
            np.random.set_state(self._found)
        return start if start != end else None


def to_save(scope: NameScope, opened: list[Any]) -> list[Any]:
    """Give each cell's id, text and state. `opened` has those of cells that are yet to run."""
    runs = ((entry.cell_id, entry.run) for entry in scope.entries if entry.run)
    return [*([i, run.text, run.random_state] for i, run in runs if run.random_state), *opened]


def take_saved(opened: list[Any], entry: CellEntry, text: str) -> State | None:
    """Give the state that an opened session has for this cell, and remove it from there."""
    by_id = (one for one in opened if one[0] is not None and one[0] == entry.cell_id)
    if (found := next(by_id, None) or next((x for x in opened if x[1] == text), None)) is None:
        return None
    opened.remove(found)
    return list(found[2])


def _as_data(state: Any) -> State:
    return [state[0], state[1].tolist(), *state[2:]]


def _is_unseeded() -> bool:
    """Whether the generator is as it started. `np.random.seed` drops its seed sequence."""
    generator = np.random.get_bit_generator()  # type: ignore[attr-defined]
    return generator.seed_seq is not None and isinstance(generator, np.random.MT19937)
