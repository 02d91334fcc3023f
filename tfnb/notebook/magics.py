"""IPython: ``%%graph``, ``%fetch`` and ``%tfnb``."""

import ast
import re
import sys
from contextlib import ExitStack
from types import TracebackType
from typing import Any

from IPython.core.magic import Magics, cell_magic, line_magic, magics_class, no_var_expand
from IPython.display import display

from tfnb import session
from tfnb.ask.tables import status
from tfnb.base.text import listing
from tfnb.core.core import Core
from tfnb.errors import Error, NotFoundError, warn
from tfnb.notebook.cells import Notebook
from tfnb.results.cell_report import CellReport
from tfnb.session import current
from tfnb.view.tensors.value import Value

_OWN_MAGIC = re.compile(r"^\s*(%%graph|%tfnb|%(re|un)?load_ext\s+tfnb)\b", re.M)
_FEED = re.compile(r"\s+([\w./:>\[\]-]*[\w\]])\s*=(?!=)")
_COMMANDS = ("status", "refresh", "undo", "redo", "reset", "auto", "auto off")


@magics_class
class GraphMagics(Magics):
    def __init__(self, shell: Any) -> None:
        super().__init__(shell)
        self._known: Notebook | None = None
        self._cell_id: str | None = None
        self._depth = 0  # of cells that run other cells
        self._session_names: list[str] = []  # those that held the session as the cell began
        self._auto = False
        self._auto_cell = ExitStack()
        self._auto_report: CellReport | None = None

    @property
    def _notebook(self) -> Notebook:
        core: Core = current()._core
        if self._known is None or self._known.core is not core:
            self._known = Notebook(core, self.shell.user_ns)
            current()._subscribe(self._known.follow_history)
        return self._known

    @no_var_expand
    @cell_magic
    def graph(self, line: str, cell: str) -> Any:
        """%%graph [name]: build this cell's TensorFlow code in the graph, and draw what it adds.

        Running it again replaces its nodes. Variables keep their values.
        """
        __tracebackhide__ = True
        name = line.partition("#")[0].strip() or None
        try:
            report, value = self._run(name, cell, self._cell_id)
        except Exception as error:
            error.__traceback__ = _without_library_frames(error.__traceback__)
            raise
        display(report)
        return value

    def _run(
        self, name: str | None, source: str, cell_id: str | None, replay: bool = False
    ) -> tuple[CellReport, Any]:
        __tracebackhide__ = True
        shell, value = self.shell, None
        # The newline stands for the magic's own line, so that line numbers match the editor's.
        blank = len(source) - len(source.lstrip("\n"))
        code = "\n" * (1 + blank) + shell.transform_cell(source.lstrip("\n"))
        filename = shell.compile.cache(code, len(shell.history_manager.input_hist_raw) - 1)
        tree = shell.transform_ast(ast.parse(code, filename))
        last = tree.body.pop() if tree.body and isinstance(tree.body[-1], ast.Expr) else None
        with self._notebook.cell(name, source, cell_id, replay=replay) as report:
            exec(compile(tree, filename, "exec"), shell.user_ns)
            if isinstance(last, ast.Expr):
                value = eval(compile(ast.Expression(last.value), filename, "eval"), shell.user_ns)
        return report, None if source.rstrip().endswith(";") else value

    @no_var_expand
    @line_magic
    def fetch(self, line: str) -> Any:
        """%fetch tensor [placeholder=value ...]: show a tensor's value.

        A tensor is a Python expression or a node's name: %fetch loss x=batch[:8] labels:0=targets
        """
        tensor, *feeds = _split_feeds(line)
        if not tensor:
            raise Error("Say what to fetch: %fetch tensor [placeholder=value ...]")
        notebook, pairs = self._notebook, zip(feeds[::2], feeds[1::2], strict=True)
        feed_dict = {notebook.feed_key(key): self._evaluate(value) for key, value in pairs}
        if notebook.is_name(tensor):
            return current().fetch(notebook.tensor(tensor), feed_dict)
        with notebook.core.scratch():
            fetches = notebook.tensor(tensor)
            return Value(tensor, current().fetch(fetches, feed_dict).value)

    def _evaluate(self, text: str) -> Any:
        try:
            return eval(text, self.shell.user_ns)
        except (NameError, SyntaxError) as error:
            raise NotFoundError(f"The feed {text!r} cannot be evaluated: {error}.") from None

    @no_var_expand
    @line_magic
    def tfnb(self, line: str) -> Any:
        """%tfnb status | refresh | undo | redo | reset | auto [off]

        status   list the cells, and say which are stale
        refresh  re-run the stale cells, in dependency order
        undo     take back the last change; redo applies it again
        reset    start again with an empty graph
        auto     make every later cell a graph cell
        """
        command = " ".join(line.partition("#")[0].lower().split()) or "status"
        if command == "status":
            return status(current()._core)
        if command == "refresh":
            with self._notebook.core.as_one_change("the refresh"):
                self._refresh()
        elif command in ("undo", "redo"):
            title = self._notebook.core.step(back=command == "undo")
            print(f"{'Undid' if command == 'undo' else 'Redid'} {title}.")
        elif command == "reset":
            current().reset()
            print("The graph is empty.")
        elif command in ("auto", "auto on", "auto off"):
            self._auto = command != "auto off"
            print(f"{'Every' if self._auto else 'Only a %%graph'} cell now builds in the graph.")
        else:
            raise Error(f"%tfnb has no command {command!r}. It has: {', '.join(_COMMANDS)}.")
        return None

    def _refresh(self) -> None:
        core, tried = self._notebook.core, set()
        while name := next((n for n in core.stale if n not in tried), None):
            tried.add(name)
            if (source := core.cells[name].source) is not None:
                print(self._run(name, source, None, replay=True)[0])
        if core.stale:
            print(
                f"Still stale: {listing(core.stale)}. Such a cell uses what no cell makes "
                "now, or was made by s.cell or s.load and must be run again by hand."
            )
        elif not tried:
            print("No cell is stale.")

    def before_cell(self, info: Any) -> None:
        self._depth += 1
        if self._depth > 1:
            return
        session.take_opened()
        self._session_names = [k for k, v in self.shell.user_ns.items() if session.is_current(v)]
        meta = getattr(info, "cell_meta", None) or {}
        self._cell_id = getattr(info, "cell_id", None) or meta.get("colab", {}).get("cell_id")
        if self._known and meta.get("deletedCells"):
            self._notebook.delete(meta["deletedCells"])
        if self._auto and not _OWN_MAGIC.search(info.raw_cell):
            self._open_auto_cell(info.raw_cell)

    def _open_auto_cell(self, source: str) -> None:
        cell = self._notebook.cell(
            None, source, self._cell_id, as_plain=True, reset=lambda: self._reset_inside(source)
        )
        self._auto_report = self._auto_cell.enter_context(cell)

    def _reset_inside(self, source: str) -> None:
        self._auto_cell.close()
        current().reset()
        self._open_auto_cell(source)

    def after_cell(self, result: Any) -> None:
        self._depth = max(0, self._depth - 1)
        if self._depth:
            return
        if self._auto_report is not None:
            self._close_auto_cell(result)
        if self._known:
            self._known.core.close_forgotten_cell()
        self._follow_opened_sessions()

    def _follow_opened_sessions(self) -> None:
        """``s = Session.open(...)``, where `s` was the notebook's session, switches to that one."""
        named = {name: self.shell.user_ns.get(name) for name in self._session_names}
        for opened in session.take_opened():
            if any(value is opened for value in named.values()):
                session.replace_current(opened)
            elif any(value is opened for value in self.shell.user_ns.values()):
                warn(session.NOT_THE_NOTEBOOKS)

    def _close_auto_cell(self, result: Any) -> None:
        assert self._auto_report is not None
        report, self._auto_report = self._auto_report, None
        error = result and (result.error_before_exec or result.error_in_exec)
        try:
            if error:
                self._auto_cell.__exit__(type(error), error, error.__traceback__)
                return
            self._auto_cell.close()
        except Error as failure:
            print(failure, file=sys.stderr)
        if report.added or report.changed or report.retired or self._notebook.has_nodes(report):
            display(report)

    def complete(self, shell: Any, event: Any) -> list[str]:
        """Node names after %fetch, and the commands of %tfnb."""
        if event.command.lstrip("%") == "tfnb":
            return list(_COMMANDS)
        return self._notebook.completions(event.text_until_cursor, event.symbol)


def _without_library_frames(traceback: TracebackType | None) -> TracebackType | None:
    """A wrong shape is the cell's mistake, however many wrappers lie between it and the op."""
    steps = []
    while traceback:
        steps.append(traceback)
        traceback = traceback.tb_next
    for step in reversed(steps):
        package = step.tb_frame.f_globals.get("__name__", "").split(".")[0]
        if package not in ("tfnb", "tensorflow", "keras"):
            traceback = TracebackType(traceback, step.tb_frame, step.tb_lasti, step.tb_lineno)
    # A fault of tfnb's own has no frame of the user's, and needs all of its own.
    return traceback or steps[0]


def _split_feeds(line: str) -> list[str]:
    """The tensor, then each feed's name and value. ``f(a, axis=0)`` stays whole."""
    parts: list[str] = []
    start = 0
    for found in _FEED.finditer(line):
        before = line[start : found.start()]
        if sum(map(before.count, "([{")) == sum(map(before.count, ")]}")):
            parts += (before.strip().rstrip(","), found[1])
            start = found.end()
    return [*parts, line[start:].strip()]


def register(shell: Any) -> None:
    magics = GraphMagics(shell)
    shell.register_magics(magics)
    shell.events.register("pre_run_cell", magics.before_cell)
    shell.events.register("post_run_cell", magics.after_cell)
    for command in ("%fetch", "%tfnb"):
        shell.set_hook("complete_command", magics.complete, str_key=command)


def unregister(shell: Any) -> None:
    magics = shell.magics_manager.registry.pop(GraphMagics.__name__)
    shell.events.unregister("pre_run_cell", magics.before_cell)
    shell.events.unregister("post_run_cell", magics.after_cell)
