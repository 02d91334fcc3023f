"""Follows the executions of an IPython shell, and runs its graph cells."""

import ast
import re
import sys
import threading
from collections.abc import Callable, Hashable
from contextlib import ExitStack
from dataclasses import dataclass, field
from typing import Any

from IPython.terminal.interactiveshell import TerminalInteractiveShell

from tfnb import session
from tfnb.errors import Error, warn
from tfnb.notebook import front_end
from tfnb.notebook.cell_order import RowInfo
from tfnb.notebook.cells import Notebook
from tfnb.notebook.edits import edited_row
from tfnb.notebook.front_end import ExecuteRequest, VisibleCell
from tfnb.notebook.marks import marks, update_outputs
from tfnb.notebook.name_refs import defs_written, names_in
from tfnb.notebook.open_run import Rewind
from tfnb.notebook.outputs import Outputs
from tfnb.notebook.places import NotebookCellId
from tfnb.notebook.plain_cells import PlainCells
from tfnb.notebook.plain_run import PlainRun
from tfnb.notebook.refresh import Refresh, can_run, summary
from tfnb.notebook.scope import CellEntry
from tfnb.results.cell_report import CellReport

_OWN_MAGIC = re.compile(r"^\s*(%%graph|%tfnb|%(re|un)?load_ext\s+tfnb)\b", re.M)
_SECOND_HEADER = re.compile(r"^%%graph\b.*", re.M)  # as a merge of two cells leaves


@dataclass
class _Execution:
    """One cell of the notebook, while it runs."""

    request: ExecuteRequest = field(default_factory=ExecuteRequest)
    row: str | None = None  # its id in the order; None if it is not followed
    is_replay: bool = False  # the toolbar button is running it
    plain: PlainRun | None = None
    session_names: list[str] = field(default_factory=list)  # that held the notebook's session
    stale: list[str] = field(default_factory=list)  # as it began
    graph_cells: int = 0  # more than one where it runs another notebook
    auto_cell: ExitStack = field(default_factory=ExitStack)
    auto_report: CellReport | None = None


class _Shell(threading.local):
    """The main shell or a subshell. Each has a thread, and runs cells beside the others."""

    def __init__(self) -> None:
        self.execution = _Execution()
        self.depth = 0  # of cells that run other cells


class Kernel:
    def __init__(self, shell: Any) -> None:
        self.auto = False
        self._shell = shell
        self._plain = PlainCells(shell.user_ns)
        self._outputs = Outputs(can_update=not isinstance(shell, TerminalInteractiveShell))
        self._known: Notebook | None = None
        self._here = _Shell()
        self._has_adopted = False
        self._button: tuple[str, Refresh] | None = None  # one press of it, while that lasts
        self._next: CellEntry | None = None  # the cell that the button was told to run

    @property
    def notebook(self) -> Notebook:
        core, earlier = session.current()._core, self._known
        if earlier and earlier.core is core:
            return earlier
        self._known = Notebook(core, self._plain)
        if earlier:
            self._known.places.take_view_of(earlier.places)
            self._known.cell_list.reset_by = None if core.cells else self._here.execution.row
            self._plain.leave_session(core.variables.identities())
        session.current()._subscribe(self._known.follow_history)
        return self._known

    def sync(self, path: str, cells: list[VisibleCell], press: str | None) -> dict[str, Any]:
        """Take in the notebook, and say how its cells stand. `press` is one of the button's."""
        notebook = self.notebook
        if self._button and self._button[0] != press:
            self._release_button()
            notebook.end_refresh()
        if press and not self._button:
            self._button = press, Refresh(notebook.core)
        notebook.see(path, cells)
        if press and any(entry.drops_an_assignment for entry in notebook.staleness.needed):
            notebook.begin_refresh()
        update_outputs(notebook, self._outputs)
        due = [
            entry
            for entry in notebook.staleness.runnable
            if notebook.places.shows_id(entry.cell_id)
        ]
        self._next = self._button[1].next(due) if self._button else None
        return marks(notebook) | {
            "next": self._next and self._next.cell_id,
            "outputs": self._outputs.bundles(cells),
        }

    def _release_button(self) -> None:
        if self._button:
            self._button[1].close()
        self._button = self._next = None

    # Graph cells.

    def run_graph_cell(self, name: str | None, source: str) -> Any:
        __tracebackhide__ = True
        execution = self._here.execution
        request, cell_id = execution.request, execution.row or self._plain.order.append(None)
        is_the_cell = not execution.graph_cells and front_end.parse(request.text) is not None
        execution.graph_cells += 1
        row = NotebookCellId(cell_id, 0 if is_the_cell else 2 * execution.graph_cells - 1)
        plain, execution.plain = execution.plain, None
        if plain:  # a plain cell that runs graph cells is followed in parts
            plain.finish(self.notebook, can_rerun=False)
        try:
            text = request.text if is_the_cell else ""
            if is_the_cell and row.has_id and not execution.is_replay:
                self._run_stale_above(row, source)
            report, value = self._build(name, source, row, text, replay=execution.is_replay)
        finally:
            if plain:
                after = NotebookCellId(cell_id, 2 * execution.graph_cells)
                execution.plain = PlainRun(self._plain, self.notebook, after, "")
        self._outputs.show(_key(row, report), report)
        return value

    def _build(
        self, name: str | None, source: str, row: NotebookCellId, text: str, *, replay: bool
    ) -> tuple[CellReport, Any]:
        __tracebackhide__ = True
        runs_once, value = self._here.execution.request.runs_once, None
        with self.notebook.cell(
            name, source, row, text=text, runs_once=runs_once, replay=replay
        ) as report:
            # The newline stands for the magic's own line, so that line numbers match the editor's.
            for part in self._compile("\n" + _SECOND_HEADER.sub("", source)):
                value = eval(part, self._shell.user_ns)
        return report, None if source.rstrip().endswith(";") else value

    def _compile(self, source: str) -> list[Any]:
        """The statements, and then the last one by itself if it has a value."""
        __tracebackhide__ = True
        shell, blank = self._shell, len(source) - len(source.lstrip("\n"))
        code = "\n" * blank + shell.transform_cell(source.lstrip("\n"))
        filename = shell.compile.cache(code, len(shell.history_manager.input_hist_raw) - 1)
        tree = shell.transform_ast(ast.parse(code, filename))
        last = tree.body.pop() if tree.body and isinstance(tree.body[-1], ast.Expr) else None
        codes = [compile(tree, filename, "exec")]
        if isinstance(last, ast.Expr):
            codes.append(compile(ast.Expression(last.value), filename, "eval"))
        return codes

    # %tfnb refresh.

    def refresh(self) -> None:
        """Run the cells that would come out otherwise in a Run All."""
        __tracebackhide__ = True
        notebook, own = self.notebook, self._here.execution.row
        notebook.history_steps += 1
        self._plain.order.end_run_all()
        self._release_button()
        notebook.begin_refresh()
        self._announce()
        ran = self._run_due(lambda: [e for e in notebook.staleness.runnable if can_run(e, own)])
        notebook.end_refresh()
        print(summary(notebook, ran))

    def _run_due(self, due: Callable[[], list[CellEntry]]) -> int:
        """Gives how many cells it ran."""
        __tracebackhide__ = True
        refresh = Refresh(self.notebook.core)
        try:
            while entry := refresh.next(due()):
                refresh.note(entry.key)
                self._replay(entry)
        finally:
            refresh.close()
        return len(refresh.ran)

    def _run_stale_above(self, row: NotebookCellId, source: str) -> None:
        """Before a cell that would otherwise join the new and the old layers of one model."""
        __tracebackhide__ = True
        notebook = self.notebook
        if not notebook.core.stale or self._plain.order.just_run(row.cell_id):
            return
        entry = CellEntry(None, notebook.cell_list.position(row))
        if keys := {e.key for e in notebook.staleness.would_mix(entry, names_in(source).refs)}:
            print("The stale cells that this one builds on run first.")
            self._run_due(
                lambda: [
                    e for e in notebook.staleness.runnable if e.key in keys and can_run(e, None)
                ]
            )

    def _replay(self, entry: CellEntry) -> None:
        __tracebackhide__ = True
        notebook = self.notebook
        row = entry.key if isinstance(entry.key, NotebookCellId) else entry.row
        row = row or NotebookCellId(self._plain.order.append(None))
        latest = notebook.cell_list.latest_text(entry, row)
        source = notebook.core.cells[entry.name].source if entry.name else None
        if latest and (code := front_end.parse(latest)):
            report = self._build(*code, row, latest, replay=True)[0]
        elif entry.run.is_auto if entry.run else self.auto and source is None:
            text = latest or source or ""
            with notebook.cell(entry.name, text, row, replay=True, reset=_refuse_reset) as report:
                self._execute(text)
        elif source is not None:
            text = notebook.cell_list.text_that_ran(row) or ""
            report = self._build(entry.name, source, row, text, replay=True)[0]
        else:
            return self._replay_plain(
                row, entry.run.text if latest is None and entry.run else latest or ""
            )
        report._follow("", [])  # the refresh goes on to those
        print(report)
        return self._outputs.replace(_key(row, report), report)

    def _replay_plain(self, row: NotebookCellId, text: str) -> None:
        __tracebackhide__ = True
        print(f"Plain cell: {front_end.first_line(text)}")
        plain, has_failed = PlainRun(self._plain, self.notebook, row, text, replay=True), True
        self.notebook.places.headless.discard(row.cell_id)
        try:
            plain.leave_out_statements(self._shell)
            self._execute(text)
            has_failed = False
        finally:
            plain.finish(self.notebook, has_failed=has_failed)

    def _execute(self, text: str) -> None:
        __tracebackhide__ = True
        for code in self._compile(text):
            eval(code, self._shell.user_ns)

    # Around every cell.

    def before_cell(self, info: Any) -> None:
        here = self._here
        here.depth += 1
        if here.depth > 1:
            return
        request, namespace = front_end.request_of(info, self._shell), self._shell.user_ns
        here.execution = execution = _Execution(request)
        is_beside = (
            not request.cell_id and threading.current_thread() is not threading.main_thread()
        )
        if request.is_hidden or is_beside:  # a subshell's console binds names while cells run
            return
        history = self._shell.history_manager.input_hist_raw
        self._adopt(history[:-1] if info.store_history else history)
        session.take_opened()
        execution.session_names = [k for k, v in namespace.items() if session.is_current(v)]
        is_auto = self.auto and not _OWN_MAGIC.search(request.text)
        self._follow_button(execution)
        self._place(execution)
        self._catch_up(request, is_auto)
        execution.stale = self.notebook.stale_labels()
        for name in defs_written(request.text):
            self.notebook.core.failed.defs.pop(name, None)
        assert execution.row is not None
        if is_auto or front_end.parse(request.text):
            self._plain.forget([execution.row])
        else:
            row, replay = NotebookCellId(execution.row), execution.is_replay
            execution.plain = PlainRun(self._plain, self.notebook, row, request.text, replay=replay)
            execution.plain.leave_out_statements(self._shell)
        self._announce()
        if is_auto:
            self._open_auto_cell(execution)

    def _adopt(self, history: list[str]) -> None:
        if not self._has_adopted:
            self._has_adopted = True
            self._plain.adopt(history)

    def _follow_button(self, execution: _Execution) -> None:
        if self._button and self._next and self._next.cell_id == execution.request.cell_id:
            execution.is_replay = True
            self._button[1].note(self._next.key)
            self._next = None
        else:
            self._release_button()

    def _place(self, execution: _Execution) -> None:
        cell_id, order = execution.request.cell_id, self._plain.order
        if cell_id and not self.notebook.places.shows_id(cell_id):
            self._plain.recognize(cell_id, execution.request.text)
            rows = self.notebook.cell_list.rows()
            order.arrive(cell_id, lambda row: rows.get(row, RowInfo()))
            source = (front_end.parse(execution.request.text) or (None, execution.request.text))[1]
            self.notebook.cell_list.infer_order(cell_id, names_in(source).refs)
        elif not cell_id and self._known and not front_end.parse(execution.request.text):
            needed = self.notebook.staleness.needed
            cell_id = edited_row(execution.request.text, self.notebook.cell_list.scope(), needed)
        execution.row = order.append(cell_id)

    def _catch_up(self, request: ExecuteRequest, is_auto: bool) -> None:
        notebook, own = self.notebook, NotebookCellId(request.cell_id or "")
        places = notebook.places
        places.executed.add(own.cell_id)
        places.headless.discard(own.cell_id)
        # JupyterLab reports a cell as deleted even after a paste or an undo has brought it back.
        present = {own.cell_id, *(cell.id for cell in places.visible if places.shows(own))}
        deleted = set(request.deleted) - present
        self._plain.forget(deleted)
        leaving = places.in_cells(deleted)
        if own in places.made and not (is_auto or front_end.parse(request.text)):
            leaving += [own] if places.made[own].text else []
        notebook.leave(leaving)
        self._outputs.forget(own, own.cell_id)

    def _announce(self) -> None:
        while self.notebook.announcements:
            print(self.notebook.announcements.pop(0))

    def _open_auto_cell(self, execution: _Execution) -> None:
        def reset() -> None:
            execution.auto_cell.close()
            self._outputs.forget_all()  # they show what a Run All would
            session.current().reset()
            self._open_auto_cell(execution)

        request, replay = execution.request, execution.is_replay
        rewind = Rewind.GRAPH_NAMES if request.cell_id else Rewind.NOTHING
        cell = self.notebook.cell(
            None,
            request.text,
            NotebookCellId(execution.row or ""),
            rewind=Rewind.ALL if replay else rewind,
            runs_once=request.runs_once,
            replay=replay,
            reset=reset,
        )
        execution.auto_report = execution.auto_cell.enter_context(cell)

    def after_cell(self, result: Any) -> None:
        here = self._here
        if not here.depth and result and not self._has_adopted:  # the cell that loaded tfnb
            self._adopt([*self._shell.history_manager.input_hist_raw, result.info.raw_cell])
            if cell_id := front_end.request_of(result.info, self._shell).cell_id:
                self._plain.recognize(cell_id, result.info.raw_cell, is_exact=True)
                self._plain.order.arrive(cell_id, lambda row: RowInfo())
        here.depth = max(0, here.depth - 1)
        execution = here.execution
        if here.depth or execution.row is None:
            return
        try:
            self._finish(execution, result)
        finally:
            here.execution = _Execution()

    def _finish(self, execution: _Execution, result: Any) -> None:
        self._close_auto_cell(execution, result)
        if self._known:
            self._known.core.close_forgotten_cell()
        self._follow_opened_sessions(execution)
        notebook, values = self.notebook, self._shell.user_ns
        if not (result and result.success):
            left = defs_written(execution.request.text) & values.keys()
            notebook.core.failed.defs.update({name: values[name] for name in left})
        if execution.plain:
            has_failed, is_whole = not (result and result.success), not execution.graph_cells
            execution.plain.finish(notebook, has_failed=has_failed, can_rerun=is_whole)
            new = [name for name in notebook.stale_labels() if name not in execution.stale]
            if new and is_whole:
                self._outputs.announce_stale(execution.request.cell_id, new)
        elif not (result and result.success):
            notebook.check()
        update_outputs(notebook, self._outputs)

    def _follow_opened_sessions(self, execution: _Execution) -> None:
        """``s = Session.open(...)``, where `s` was the notebook's session, switches to that one."""
        namespace = self._shell.user_ns
        for opened in session.take_opened():
            if any(namespace.get(name) is opened for name in execution.session_names):
                session.replace_current(opened)
            elif any(value is opened for value in namespace.values()):
                warn(session.NOT_THE_NOTEBOOKS)

    def _close_auto_cell(self, execution: _Execution, result: Any) -> None:
        report = execution.auto_report
        if report is None:
            return
        error = result and (result.error_before_exec or result.error_in_exec)
        try:
            if error:
                execution.auto_cell.__exit__(type(error), error, error.__traceback__)
                return
            execution.auto_cell.close()
        except Error as failure:
            print(failure, file=sys.stderr)
        cell = self.notebook.core.cells.get(report.name or "")
        if report.retired or (cell and cell.lines):
            self._outputs.show(_key(NotebookCellId(execution.row or ""), report), report)


def _key(row: NotebookCellId, report: CellReport) -> Hashable:
    return row if row.has_id else report.name


def _refuse_reset() -> None:
    raise Error("This cell resets the graph, which a refresh does not do. Run it yourself.")
