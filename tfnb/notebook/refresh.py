"""One refresh: which cell runs next. `%tfnb refresh` and the toolbar button both follow this."""

from collections.abc import Hashable, Sequence
from contextlib import ExitStack

from tfnb.base.text import count, listing
from tfnb.core.core import Core
from tfnb.notebook.cells import Notebook
from tfnb.notebook.front_end import first_line
from tfnb.notebook.scope import CellEntry

_MOST_PASSES = 3


class Refresh:
    """Goes through the cells that are due from top to bottom. All of it is one step for undo.

    A cell can make one above it stale, as by freeing a name. So there is another pass if need be.
    """

    def __init__(self, core: Core) -> None:
        self.ran: set[Hashable] = set()
        self._in_this_pass: set[Hashable] = set()
        self._due_at_start: list[set[Hashable]] = []  # of each pass
        self._joint = ExitStack()
        self._joint.enter_context(core.as_one_change("the refresh"))

    def next(self, due: Sequence[CellEntry]) -> CellEntry | None:
        keys = {entry.key for entry in due}
        if not self._due_at_start or keys <= self._in_this_pass:
            if keys in self._due_at_start or len(self._due_at_start) == _MOST_PASSES:
                return None
            self._due_at_start.append(keys)
            self._in_this_pass = set()
        chosen = next((entry for entry in due if entry.key not in self._in_this_pass), None)
        if chosen:  # it may stand above some that have run, which then must run after it again
            self._in_this_pass -= {entry.key for entry in due if entry.position > chosen.position}
        return chosen

    def note(self, key: Hashable) -> None:
        """That cell is running."""
        self._in_this_pass.add(key)
        self.ran.add(key)

    def close(self) -> None:
        self._joint.close()


def can_run(entry: CellEntry, own: str | None) -> bool:
    """Whether a refresh that the cell `own` asked for can run this one."""
    if entry.cell_id and entry.cell_id == own:
        return False
    if entry.name:
        return True
    is_block = bool(entry.blocks) and not entry.cell_id
    return not is_block and (entry.pending is not None or not entry.run or entry.run.can_rerun)


def summary(notebook: Notebook, refreshed: int) -> str:
    """What a refresh did, and whatever keeps the graph from being that of a Run All."""
    if (blocked := notebook.staleness.blocked) and blocked[0].is_headless:
        return (
            f"The cell `{first_line(blocked[0].text)}` was split from a graph cell. Add %%graph as "
            "its first line, or run it yourself as a plain cell, and then refresh."
        )
    if blocked and blocked[0] in notebook.staleness.overwriting:
        return (
            f"Still stale: {listing(notebook.stale_labels())}. The cell "
            f"`{first_line(blocked[0].text)}` would overwrite a trained model's file with weights "
            "that have started afresh. Train again, or run it yourself, and then refresh."
        )
    if blocked:
        return (
            f"Still stale: {listing(notebook.stale_labels())}. A refresh does not train, so run "
            f"the cell `{first_line(blocked[0].text)}` yourself, and then refresh."
        )
    if notebook.core.stale and (modules := notebook.changed_modules()):
        return (
            f"Still stale: {listing(notebook.core.stale)}. Python has not read {listing(modules)} "
            "since it changed. Run `%load_ext autoreload` and `%autoreload 2`, and save the file "
            "again; or reload it with importlib."
        )
    undefined = sorted({name for names in notebook.staleness.undefined.values() for name in names})
    if stale := notebook.core.stale:
        why = (
            f"No cell above such a cell defines {listing(undefined)}."
            if undefined
            else "Such a cell uses what no cell makes now, or was made by s.cell or s.load and "
            "must be run again by hand."
        )
        return f"Still stale: {listing(stale)}. {why}"
    text = f"Refreshed {count(refreshed, 'cell')}. " * bool(refreshed) + "No cell is stale."
    if waiting := notebook.cell_list.not_reached():
        text += f" Not run yet: {count(waiting, 'graph cell')} further down."
    if saved := list(notebook.saved_cells()):
        text += f" Opened from a file, and not run here yet: {listing(saved)}."
    return text
