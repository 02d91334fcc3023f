"""What each statement of a plain cell does to the session, and which a refresh leaves out."""

import ast
import sys
import threading
from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack
from dataclasses import dataclass, field
from types import TracebackType
from typing import Any

from tfnb.base.callers import is_top_level, package_of, place_of
from tfnb.base.text import listing
from tfnb.graph.digests import array_digest
from tfnb.graph.record import Resource
from tfnb.notebook.statements import Statement, statements_in, without

_GUARD = "_tfnb_refresh"  # the name by which a refresh's statements find their recorder
_Around = Callable[[Statement], AbstractContextManager[None]]  # gives a statement's context


@dataclass
class SessionUses:
    """Of one run of a plain cell. Statements are given by their source."""

    training: set[str] = field(default_factory=set)
    running: set[str] = field(default_factory=set)  # the graph or a model, without training
    reading: set[str] = field(default_factory=set)  # variables' values, as `get_weights` does
    writing: set[str] = field(default_factory=set)
    setup: set[str] = field(default_factory=set)  # compiling or building a model that cells made
    variables: set[Any] = field(default_factory=set)  # the identities of those read or written
    writes: dict[Any, bytes] = field(default_factory=dict)  # digests, by identity
    writers: dict[Any, str] = field(default_factory=dict)  # the last statement, by identity

    @property
    def on_values(self) -> set[str]:
        """The statements that depend on trained values, and not on how the model is built."""
        return (self.reading | self.writing) - self.running - self.training


class _WouldTrain(BaseException):
    """Ends a statement that a refresh is running, before its first training step."""


class UseRecorder:
    """Follows one run. In a refresh, it also keeps the cell from training."""

    def __init__(self, text: str, names: dict[str, Any]) -> None:
        self.uses = SessionUses()
        self.left_out: set[int] = set()  # the indices of statements
        self._text = text
        self._statements = statements_in(text)
        self._names = names
        self._thread = threading.get_ident()
        self._index: int | None = None  # of the statement that a refresh is running
        self._shell: Any = None
        self._inside = ExitStack()

    def _statement(self) -> tuple[str, bool]:
        """The one that is running, and whether it is inside a call of a Keras layer."""
        frame, place, in_call = sys._getframe(), (0, 0), False
        while frame := frame.f_back:  # type: ignore[assignment]
            if is_top_level(frame.f_code) and frame.f_globals is self._names:
                place = place_of(frame.f_code, frame.f_lasti)
                is_timed = frame.f_code.co_filename.startswith("<timed")
                if is_timed and self._text.lstrip().startswith("%%time"):
                    break
            in_call |= frame.f_code.co_name == "__call__" and package_of(frame) == "keras"
        if self._index is not None:
            return self._statements[self._index].source, in_call
        return next((s.source for s in self._statements if place <= s.end), ""), in_call

    def before_run(self, trains: bool) -> None:
        if threading.get_ident() == self._thread:
            (self.uses.training if trains else self.uses.running).add(self._statement()[0])
            if trains and self._index is not None:
                raise _WouldTrain

    def on_setup(self) -> None:
        if threading.get_ident() == self._thread:
            self.uses.setup.add(self._statement()[0])

    def on_access(self, resource: Resource, value: Any) -> None:
        if threading.get_ident() != self._thread:
            return
        uses, (statement, in_call) = self.uses, self._statement()
        uses.variables.add(resource.identity)
        if value is not None:
            uses.writes[resource.identity] = array_digest(value)
            uses.writers[resource.identity] = statement
        (uses.running if in_call else uses.reading if value is None else uses.writing).add(
            statement
        )

    # In a refresh, this is a transformer of the cell's syntax tree, and guards each statement.

    def leave_out(self, indices: frozenset[int], shell: Any, around: _Around) -> None:
        """Have the shell's next cell run without these statements, and without training."""
        self._around = around
        self.left_out, self._shell, self._names[_GUARD] = set(indices), shell, self
        shell.ast_transformers = [self, *shell.ast_transformers]

    def visit(self, module: ast.Module) -> ast.Module:
        self._detach()
        module.body = without(self._text, self.left_out, _guarded)
        return module

    def _detach(self) -> None:
        # IPython may be going through the list, so that must stay as it is.
        self._shell.ast_transformers = [t for t in self._shell.ast_transformers if t is not self]

    def __call__(self, index: int) -> "UseRecorder":
        self._index = index
        return self

    def __enter__(self) -> None:
        assert self._index is not None
        self._inside.enter_context(self._around(self._statements[self._index]))

    def __exit__(self, kind: type | None, error: Any, traceback: TracebackType | None) -> bool:
        self._inside.close()
        unset = (name for index in self.left_out for name in self._statements[index].names.defs)
        is_stopped = kind is _WouldTrain or (kind is NameError and error.name in unset)
        if is_stopped and self._index is not None:
            self.left_out.add(self._index)
        return is_stopped

    def close(self) -> None:
        if self._shell is None:
            return
        self._detach()
        self._names.pop(_GUARD, None)
        if lines := sorted({self._statements[index].first_line for index in self.left_out}):
            where = f"line{'s' * (len(lines) > 1)} {listing(list(map(str, lines)))}"
            print(
                f"The refresh left out what starts on {where}: it trains, or the graph does not "
                "need it."
            )


def _guarded(node: ast.stmt, index: int) -> ast.stmt:
    if isinstance(node, ast.ImportFrom):  # one from __future__ must stand at the top level
        return node
    guard = ast.Call(ast.Name(_GUARD, ast.Load()), [ast.Constant(index)], [])
    return ast.copy_location(ast.With([ast.withitem(guard)], [node]), node)
