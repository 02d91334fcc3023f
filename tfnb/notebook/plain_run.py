"""One run of a plain cell, by hand or in a refresh."""

import ast
from typing import Any

from tfnb._tf import object_kinds
from tfnb.base.text import listing
from tfnb.notebook.cells import Notebook
from tfnb.notebook.name_refs import names_in, statements_in
from tfnb.notebook.open_run import OpenRun, Rewind
from tfnb.notebook.places import Place
from tfnb.notebook.plain_cells import PlainCells
from tfnb.notebook.scope import CellRun


class PlainRun:
    """Make one before the cell's code runs, and `finish` it after.

    A cell that the graph depends on finds everything as the cells above left it. Any other finds
    the graph's names so, and is otherwise left to Jupyter: ``epoch += 1`` goes on counting.
    """

    def __init__(
        self, plain: PlainCells, notebook: Notebook, row: Place, text: str, *, replay: bool = False
    ) -> None:
        self._plain, self._notebook, self._row, self._replay = plain, notebook, row, replay
        core, staleness = notebook.core, notebook.staleness
        scope, entry = notebook.cell_list.scope_for(None, row)
        self._last = entry.run
        self._omitted = staleness.omitted.get(row, frozenset()) if replay else frozenset()
        if replay or (row in staleness.needed_keys and not (entry.run and entry.run.has_trained)):
            rewind = Rewind.ALL
        else:
            rewind = Rewind.GRAPH_NAMES if entry.is_visible or entry.run else Rewind.NOTHING
        if replay:  # an unnamed block is a new cell each time
            core.remove([name for name in entry.blocks if name.startswith("#")])
        uses_values = replay and (row in staleness.omitted or entry.sets_values)
        self._trained = core.variables.trained_values() if uses_values else {}
        self._cells, self._steps, self._history_steps = (
            core.cells,
            core.steps,
            notebook.history_steps,
        )
        self._writes = core.variables.log_writes()
        # Layers from plain cells and from graph cells may meet in one model.
        counts = object_kinds.name_counts()
        counts.update({k: n for k, n in core.layer_numbers().items() if n > counts.get(k, 0)})
        self._counts = dict(counts)
        statements = enumerate(statements_in(text) if self._omitted else ())
        kept = "\n".join(s.source for index, s in statements if index not in self._omitted)
        self._names = names_in(kept if self._omitted else text)
        self._open = OpenRun(plain.namespace, scope, entry, text, self._names, rewind)
        self._open.start()

    def leave_out_statements(self, shell: Any) -> None:
        """Have the shell's next cell run without those that a refresh does not need."""
        if self._omitted:
            shell.ast_transformers.insert(0, _Omission(shell, self._omitted))

    def finish(
        self, notebook: Notebook, *, has_failed: bool = False, can_rerun: bool = True
    ) -> None:
        """`notebook` is another one than at the start if the cell reset or opened a session."""
        is_own_work = self._notebook.history_steps == self._history_steps
        run = self._open.finish(has_failed=has_failed, observe=is_own_work)
        counts = object_kinds.name_counts().items()
        run.layer_numbers = [(k, i) for k, n in counts for i in range(self._counts.get(k, 0), n)]
        run.can_rerun = can_rerun and is_own_work and notebook is self._notebook
        if notebook is self._notebook:
            self._note_effects(run)
        if self._omitted:
            run.omitted = self._omitted
            if self._last:
                run.defs = self._last.defs | run.defs
                run.has_trained |= self._last.has_trained
                run.can_rerun &= self._last.can_rerun
        if not self._row.part:
            self._plain.forget([self._row.cell_id])
        self._plain.runs[self._row] = run
        notebook.after_run(run, replay=self._replay)

    def _note_effects(self, run: CellRun) -> None:
        """Record what the cell did to the session. A refresh takes back what it would repeat."""
        core = self._notebook.core
        core.variables.end_log()
        run.has_trained, run.writes = core.steps != self._steps, self._writes
        run.blocks = self._notebook.note_blocks(self._row, self._cells)
        bound = self._names.certain - self._names.loop_targets
        run.models = {
            k
            for k in bound & run.defs.keys()
            if object_kinds.is_built_in_a_graph(run.defs[k].value)
        }
        if run.has_trained or run.writes:
            earlier = self._last.writes if self._last else {}
            new = {key for key, value in run.writes.items() if earlier.get(key) != value}
            core.variables.restore(self._trained, but=() if run.has_trained else new)


class _Omission(ast.NodeTransformer):
    """Drops some of a cell's statements, says which, and removes itself."""

    def __init__(self, shell: Any, omitted: frozenset[int]) -> None:
        self._shell, self._omitted = shell, omitted

    def visit(self, node: Any) -> Any:
        # IPython is going through the list, so that must stay as it is.
        self._shell.ast_transformers = [t for t in self._shell.ast_transformers if t is not self]
        lines = sorted({s.lineno for index, s in enumerate(node.body) if index in self._omitted})
        where = f"line {lines[0]}" if len(lines) == 1 else f"lines {listing(list(map(str, lines)))}"
        print(f"The refresh left out what starts on {where}, as the graph does not need it.")
        node.body = [s for index, s in enumerate(node.body) if index not in self._omitted]
        return node
