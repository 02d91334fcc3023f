"""The order of a notebook's cells: as the extension says, or else as they have been run."""

import itertools
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

_NO_ID = "run "


class RowInfo(NamedTuple):
    """What the order needs to know of a cell."""

    builds: bool = False
    defs: frozenset[str] = frozenset()
    refs: frozenset[str] = frozenset()


def has_id(row: str) -> bool:
    """Whether the front end named this cell, and so can run it again."""
    return not row.startswith(_NO_ID)


class CellOrder:
    """Cells by their ids. One that has none gets a new id for each run."""

    def __init__(self) -> None:
        self.rows: dict[str, int] = {}
        self._numbers = itertools.count()
        self._run_all: list[str] = []  # the cells of a Run All that may be under way
        self._anchor = ""  # the last of those that came in its turn
        self._confirmed: set[str] = set()  # whose rows a Run All has shown

    def _set(self, ids: Iterable[str]) -> None:
        self.rows = {cell_id: row for row, cell_id in enumerate(ids)}

    def append(self, cell_id: str | None) -> str:
        cell_id = cell_id or f"{_NO_ID}{next(self._numbers)}"
        self.rows.setdefault(cell_id, len(self.rows))
        return cell_id

    def replace(self, old: str, new: str) -> None:
        self._set([new if cell_id == old else cell_id for cell_id in self.rows if cell_id != new])

    def see(self, visible: Sequence[str]) -> None:
        """Take in a notebook's order. Cells from elsewhere, such as a console, keep their rows."""
        shown = set(visible)
        known = iter([cell_id for cell_id in visible if cell_id in self.rows])
        new_after: dict[str | None, list[str]] = {}
        anchor = None
        for cell_id in visible:
            if cell_id in self.rows:
                anchor = cell_id
            else:
                new_after.setdefault(anchor, []).append(cell_id)
        ids: list[str] = []
        for cell_id in self.rows:
            if cell_id in shown:
                cell_id = next(known)
                ids += (*new_after.pop(None, ()), cell_id, *new_after.get(cell_id, ()))
            else:
                ids.append(cell_id)
        self._set([*ids, *new_after.get(None, ())])
        self.end_run_all()

    def move_above(self, cell_id: str, others: Sequence[str]) -> None:
        """Put the others directly above the cell, in their order."""
        ids = [other for other in self.rows if other not in others]
        at = ids.index(cell_id)
        self._set([*ids[:at], *sorted(others, key=self.rows.__getitem__), *ids[at:]])

    def end_run_all(self) -> None:
        self._run_all = []

    def just_run(self, cell_id: str) -> frozenset[str]:
        """The cells before this one in a Run All that has left the known order, if there is one."""
        is_astray = self._run_all[-1:] == [cell_id] != [self._anchor]
        return frozenset(self._run_all[:-1] if is_astray else ())

    def arrive(self, cell_id: str, describe: Callable[[str], RowInfo]) -> None:
        """A cell that the extension has not placed is about to run.

        A new cell goes last. A Run All, which starts at the first cell, corrects that.
        """
        is_new = cell_id not in self.rows
        self.append(cell_id)
        ids = list(filter(has_id, self.rows))
        if cell_id == ids[0]:
            self._run_all, self._anchor = [cell_id], cell_id
            return
        if not self._run_all or cell_id in self._run_all:
            self.end_run_all()
            return
        early = self._run_all[self._run_all.index(self._anchor) + 1 :]
        self._run_all.append(cell_id)
        between = ids[ids.index(self._anchor) + 1 : ids.index(cell_id)]
        skipped = [other for other in between if other not in self._run_all]
        is_complete = not any(describe(other).builds for other in ids if other not in self._run_all)
        if not (any(describe(other).builds for other in skipped) or (is_new and skipped)):
            self._learn(early, skipped, describe, is_complete=is_complete)

    def _learn(
        self,
        early: list[str],
        skipped: list[str],
        describe: Callable[[str], RowInfo],
        is_complete: bool,
    ) -> None:
        """The next cell in the order has come, after some that were thought to be further down."""
        cell_id, rows = self._run_all[-1], list(map(describe, self.rows))
        anywhere = frozenset[str]().union(*(row.defs for row in rows))
        built = frozenset[str]().union(*(row.defs for row in rows if row.builds))
        defined: set[str] = set()
        for other in self._run_all[:-1]:
            row = describe(other)
            if other in early:
                if not (row.refs & anywhere) <= defined:  # it cannot stand there
                    return self.end_run_all()
                takes_a_graph_name = not row.builds and row.defs & built
                if not is_complete and (other in self._confirmed or takes_a_graph_name):
                    return None  # a person may have run it out of turn, so wait for the rest
            defined |= row.defs
        # A deletion may go unreported, and such a cell must not override one that has just run.
        gone = [other for other in skipped if describe(other).defs & defined]
        moving = {*early, *gone}
        ids = [other for other in self.rows if other not in moving]
        at = ids.index(cell_id)
        self._set([*ids[:at], *early, cell_id, *gone, *ids[at + 1 :]])
        self._anchor = cell_id
        self._confirmed.update(self._run_all)
        return None
