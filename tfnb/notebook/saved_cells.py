"""Which cell of an opened session is which cell of the notebook."""

import ast
import difflib
from collections.abc import Callable, Iterable, Mapping
from typing import NamedTuple

from tfnb.build.cell import Cell

_SIMILAR = 0.6


class NotebookCell(NamedTuple):
    id: str | None
    name: str | None
    source: str


def pair_with_saved(
    cells: Iterable[NotebookCell], saved: Mapping[str, Cell], *, is_whole_notebook: bool
) -> dict[NotebookCell, str]:
    """Pair by name, else by code, else by id, else by being much alike.

    Some front ends number their cells anew in each window, so an id alone does not count unless
    the whole notebook is known. Nor does likeness, since the cell's twin may be still to come.
    """
    pairs: dict[NotebookCell, str] = {}
    waiting, free = list(cells), dict(saved)

    def pair(is_it: Callable[[NotebookCell, Cell], bool]) -> None:
        for cell in [cell for cell in waiting if cell not in pairs]:
            if name := next((name for name, old in free.items() if is_it(cell, old)), None):
                pairs[cell] = free.pop(name).name

    def has_its_id(cell: NotebookCell, old: Cell) -> bool:
        return cell.id is not None and cell.id == old.notebook_id

    def has_its_code(cell: NotebookCell, old: Cell) -> bool:
        return _code(cell.source) == _code(old.source or "")

    def is_alike(cell: NotebookCell, old: Cell) -> bool:
        return difflib.SequenceMatcher(None, cell.source, old.source or "").ratio() >= _SIMILAR

    pair(lambda cell, old: cell.name == old.name)
    pair(lambda cell, old: has_its_id(cell, old) and has_its_code(cell, old))
    if is_whole_notebook:
        pair(has_its_id)
    pair(has_its_code)
    pair(lambda cell, old: has_its_id(cell, old) and is_alike(cell, old))
    if is_whole_notebook:
        pair(lambda cell, old: old.notebook_id is None and is_alike(cell, old))
    return pairs


def _code(source: str) -> str:
    """The source without its comments and layout."""
    try:
        return ast.dump(ast.parse(source))
    except (SyntaxError, ValueError):  # as a magic gives
        return source.strip()
