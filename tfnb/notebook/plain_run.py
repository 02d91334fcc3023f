"""One run of a plain cell, by hand or in a refresh."""

from tfnb._tf.object_kinds import name_counts
from tfnb.notebook.cells import Notebook
from tfnb.notebook.name_refs import names_in
from tfnb.notebook.open_run import OpenRun, Rewind
from tfnb.notebook.places import Place
from tfnb.notebook.plain_cells import PlainCells


class PlainRun:
    """Make one before the cell's code runs, and `finish` it after.

    A cell that the graph depends on finds everything as the cells above left it. Any other finds
    the graph's names so, and is otherwise left to Jupyter: ``epoch += 1`` goes on counting.
    """

    def __init__(
        self, plain: PlainCells, notebook: Notebook, row: Place, text: str, *, replay: bool = False
    ) -> None:
        self._plain, self._notebook, self._row, self._replay = plain, notebook, row, replay
        core = notebook.core
        scope, entry = notebook.cell_list.scope_for(None, row)
        last = entry.run
        has_trained = bool(last and last.has_trained)
        if replay or (row in notebook.staleness.needed_keys and not has_trained):
            rewind = Rewind.ALL
        else:
            rewind = Rewind.GRAPH_NAMES if entry.is_visible or last else Rewind.NOTHING
        if replay:  # an unnamed block is a new cell each time
            core.remove([name for name in entry.blocks if name.startswith("#")])
        # A refresh runs such a cell for the names that it defines, and not to train again.
        is_repeat = replay and has_trained and entry.pending is None
        self._trained = core.variables.trained_values() if is_repeat else {}
        self._cells, self._value_changes = core.cells, core.value_changes
        self._history_steps = notebook.history_steps
        # Layers from plain cells and from graph cells may meet in one model.
        counts = name_counts()
        counts.update({k: n for k, n in core.layer_numbers().items() if n > counts.get(k, 0)})
        self._counts = dict(counts)
        self._open = OpenRun(plain.namespace, scope, entry, text, names_in(text), rewind)
        self._open.start()

    def finish(
        self, notebook: Notebook, *, has_failed: bool = False, can_rerun: bool = True
    ) -> None:
        """`notebook` is another one than at the start if the cell reset or opened a session."""
        is_same = notebook is self._notebook
        is_own_work = self._notebook.history_steps == self._history_steps
        run = self._open.finish(has_failed=has_failed, observe=is_own_work)
        counts = name_counts().items()
        run.layer_numbers = [(k, i) for k, n in counts for i in range(self._counts.get(k, 0), n)]
        run.can_rerun = can_rerun and is_same and is_own_work
        run.has_trained = is_same and notebook.core.value_changes != self._value_changes
        run.blocks = (
            notebook.note_blocks(self._row, self._cells if is_same else {}) if is_same else ()
        )
        if is_same and self._trained:
            notebook.core.variables.restore(self._trained)
        if not self._row.part:
            self._plain.forget([self._row.cell_id])
        self._plain.runs[self._row] = run
        notebook.after_run(run, replay=self._replay)
