"""Follows the executions of an IPython shell, and runs its graph cells."""

import ast
import re
import sys
from collections.abc import Hashable
from contextlib import ExitStack
from dataclasses import dataclass, field
from typing import Any

from IPython.terminal.interactiveshell import TerminalInteractiveShell

from tfnb import session
from tfnb.base.text import count, listing
from tfnb.build.ledger import UNDO_DEPTH
from tfnb.errors import Error, warn
from tfnb.notebook import front_end
from tfnb.notebook.cells import Notebook
from tfnb.notebook.front_end import Request, VisibleCell
from tfnb.notebook.outputs import Outputs
from tfnb.notebook.places import Place
from tfnb.notebook.readings import Readings, names_read
from tfnb.results.cell_report import CellReport

_OWN_MAGIC = re.compile(r"^\s*(%%graph|%tfnb|%(re|un)?load_ext\s+tfnb)\b", re.M)
_SECOND_HEADER = re.compile(r"^%%graph\b.*", re.M)  # as a merge of two cells leaves


@dataclass
class _Execution:
    """One cell of the notebook, while it runs."""

    request: Request
    namespace: dict[str, Any]  # as it found it
    cells: dict[str, Any] = field(default_factory=dict)
    session_names: list[str] = field(default_factory=list)  # that held the notebook's session
    graph_cells: int = 0  # more than one where it runs another notebook
    refreshed: bool = False


class Kernel:
    def __init__(self, shell: Any) -> None:
        self.auto = False
        self._shell = shell
        self._readings = Readings(shell.user_ns, UNDO_DEPTH)
        self._outputs = Outputs(can_update=not isinstance(shell, TerminalInteractiveShell))
        self._known: Notebook | None = None
        self._execution = _Execution(Request(), dict(shell.user_ns))
        self._depth = 0  # of cells that run other cells
        self._auto_cell = ExitStack()
        self._auto_report: CellReport | None = None

    @property
    def notebook(self) -> Notebook:
        core, earlier = session.current()._core, self._known
        if earlier and earlier.core is core:
            return earlier
        self._known = Notebook(core, self._shell.user_ns, self._readings, self._outputs)
        if earlier:
            self._known.places.visible = earlier.places.visible
        session.current()._subscribe(self._known.follow_history)
        return self._known

    def sync(self, path: str, cells: list[VisibleCell]) -> dict[str, Any]:
        notebook = self.notebook
        notebook.see(path, cells)
        notebook.update_outputs()
        ran = ((cell.id, notebook.text_that_ran(Place(cell.id))) for cell in cells)
        return {
            "stale": notebook.stale_ids(),
            "unrun": [cell.id for cell in notebook.unrun()],
            "ran": {cell_id: text for cell_id, text in ran if text is not None},
        }

    # Graph cells.

    def run_graph_cell(self, name: str | None, source: str) -> Any:
        __tracebackhide__ = True
        execution, request = self._execution, self._execution.request
        is_the_cell = not execution.graph_cells and front_end.parse(request.text) is not None
        execution.graph_cells += 1
        part = 0 if is_the_cell else execution.graph_cells
        place = Place(request.cell_id, part) if request.cell_id else None
        report, value = self._run(name, source, place, request.text if is_the_cell else "")
        self._outputs.show(_key(place, report), report)
        return value

    def _run(
        self, name: str | None, source: str, place: Place | None, text: str, *, replay: bool = False
    ) -> tuple[CellReport, Any]:
        __tracebackhide__ = True
        shell, value = self._shell, None
        # The newline stands for the magic's own line, so that line numbers match the editor's.
        plain = _SECOND_HEADER.sub("", source)
        blank = len(plain) - len(plain.lstrip("\n"))
        code = "\n" * (1 + blank) + shell.transform_cell(plain.lstrip("\n"))
        filename = shell.compile.cache(code, len(shell.history_manager.input_hist_raw) - 1)
        tree = shell.transform_ast(ast.parse(code, filename))
        last = tree.body.pop() if tree.body and isinstance(tree.body[-1], ast.Expr) else None
        codes = [compile(tree, filename, "exec")]
        if isinstance(last, ast.Expr):
            codes.append(compile(ast.Expression(last.value), filename, "eval"))
        with self.notebook.cell(
            name,
            source,
            place,
            text=text,
            reads=names_read(*codes),
            runs_once=self._execution.request.runs_once,
            replay=replay,
        ) as report:
            for part in codes:
                value = eval(part, shell.user_ns)
        return report, None if source.rstrip().endswith(";") else value

    def refresh(self) -> None:
        """Run the stale cells, and those that the notebook shows otherwise than they ran."""
        notebook, done = self.notebook, []
        self._execution.refreshed = True
        with notebook.core.as_one_change("the refresh"):
            unrun = notebook.unrun()
            for cell in list(notebook.places.visible):
                ran = notebook.text_that_ran(Place(cell.id))
                due = cell in unrun or ran not in (None, cell.text)
                if (code := cell.graph_code) and (due or cell.id in notebook.stale_ids()):
                    done.append(self._replay(*code, Place(cell.id), cell.text))
            tried: set[str] = set()
            while name := next((n for n in notebook.core.stale if n not in tried), None):
                tried.add(name)
                if (source := notebook.core.cells[name].source) is not None:
                    place = next(reversed(notebook.places.of(name)), None)
                    text = notebook.text_that_ran(place) if place else None
                    done.append(self._replay(name, source, place, text or ""))
        if stale := notebook.core.stale:
            print(
                f"Still stale: {listing(stale)}. Such a cell uses what no cell makes "
                "now, or was made by s.cell or s.load and must be run again by hand."
            )
        else:
            print(f"Refreshed {count(len(set(done)), 'cell')}. " * bool(done) + "No cell is stale.")

    def _replay(self, name: str | None, source: str, place: Place | None, text: str) -> str | None:
        report = self._run(name, source, place, text, replay=True)[0]
        report._follow("", [])  # the refresh goes on to those
        print(report)
        self._outputs.replace(_key(place, report), report)
        return report.name

    # Around every cell.

    def before_cell(self, info: Any) -> None:
        self._depth += 1
        if self._depth > 1:
            return
        request, namespace = front_end.request_of(info, self._shell), self._shell.user_ns
        self._execution = execution = _Execution(request, {})
        if request.is_hidden:
            return
        session.take_opened()
        execution.session_names = [k for k, v in namespace.items() if session.is_current(v)]
        is_auto = self.auto and not _OWN_MAGIC.search(request.text)
        if request.cell_id or self._known:
            self._catch_up(request, is_auto)
            execution.cells = self.notebook.core.cells
        execution.namespace = dict(namespace)
        if is_auto:
            self._open_auto_cell(request)

    def _catch_up(self, request: Request, is_auto: bool) -> None:
        notebook, own = self.notebook, Place(request.cell_id or "")
        places = notebook.places
        places.executed.add(own.cell_id)
        # JupyterLab reports a cell as deleted even after a paste or an undo has brought it back.
        present = {own.cell_id, *(cell.id for cell in places.visible if places.shows(own))}
        leaving = places.in_cells(set(request.deleted) - present)
        if own in places.made and not (is_auto or front_end.parse(request.text)):
            leaving += [own] if places.made[own].text else []
        notebook.leave(leaving)
        self._outputs.forget(own)
        while notebook.announcements:
            print(notebook.announcements.pop(0))

    def _open_auto_cell(self, request: Request) -> None:
        def reset() -> None:
            self._auto_cell.close()
            session.current().reset()
            self._open_auto_cell(request)

        place = Place(request.cell_id) if request.cell_id else None
        cell = self.notebook.cell(
            None, request.text, place, runs_once=request.runs_once, reset=reset
        )
        self._auto_report = self._auto_cell.enter_context(cell)

    def after_cell(self, result: Any) -> None:
        self._depth = max(0, self._depth - 1)
        execution = self._execution
        if self._depth or execution.request.is_hidden:
            return
        self._execution = _Execution(Request(), {})
        is_plain = self._auto_report is None and not (execution.graph_cells or execution.refreshed)
        self._close_auto_cell(result, execution.request)
        if self._known:
            self._known.core.close_forgotten_cell()
        self._follow_opened_sessions(execution)
        cell_id = execution.request.cell_id or (result and result.info.cell_id)
        if is_plain:
            text, failed = execution.request.text, not (result and result.success)
            self._readings.bound(cell_id or object(), execution.namespace, text, failed=failed)
        if self._known is None:
            return
        notebook = self.notebook
        if cell_id:
            notebook.note_others(cell_id, execution.cells)
        already = notebook.core.stale
        notebook.check_readings()
        if new := [name for name in notebook.core.stale if name not in already]:
            print(f"Stale now: {listing(new)}. Re-run them, or %tfnb refresh.")
        notebook.update_outputs()

    def _follow_opened_sessions(self, execution: _Execution) -> None:
        """``s = Session.open(...)``, where `s` was the notebook's session, switches to that one."""
        namespace = self._shell.user_ns
        for opened in session.take_opened():
            if any(namespace.get(name) is opened for name in execution.session_names):
                session.replace_current(opened)
            elif any(value is opened for value in namespace.values()):
                warn(session.NOT_THE_NOTEBOOKS)

    def _close_auto_cell(self, result: Any, request: Request) -> None:
        report, self._auto_report = self._auto_report, None
        if report is None:
            return
        error = result and (result.error_before_exec or result.error_in_exec)
        try:
            if error:
                self._auto_cell.__exit__(type(error), error, error.__traceback__)
                return
            self._auto_cell.close()
        except Error as failure:
            print(failure, file=sys.stderr)
        cell = self.notebook.core.cells.get(report.name or "")
        if report.retired or (cell and cell.lines):
            place = Place(request.cell_id) if request.cell_id else None
            self._outputs.show(_key(place, report), report)


def _key(place: Place | None, report: CellReport) -> Hashable:
    return place or report.name
