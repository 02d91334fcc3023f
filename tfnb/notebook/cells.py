"""A notebook's view of a session: which cell is which, and the Python names bound to the graph."""

import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import keras
import tensorflow as tf

from tfnb.base.guard import uninterrupted
from tfnb.build.publishing import Outcome
from tfnb.build.source_lines import line_in_notebook_cell
from tfnb.core.core import Core
from tfnb.errors import NotFoundError
from tfnb.results.cell_report import CellReport

_NODE_NAME = re.compile(r"[\w.][\w./>-]*(:\d+)?")
_COMPOSITES = (tf.SparseTensor, tf.RaggedTensor, tf.IndexedSlices)
_MOST_COMPLETIONS = 200


class Notebook:
    def __init__(self, core: Core, namespace: dict[str, Any]) -> None:
        self.core = core
        self._namespace = namespace
        self._ids: dict[str, str] = {}  # each cell's latest id in the front end
        self._unnamed: dict[str, str] = {}  # cell id to the name that tfnb chose
        self._shown = core.cells

    def _identify(self, source: str, cell_id: str | None) -> str:
        if cell_id in self._unnamed:
            return self._unnamed[cell_id or ""]
        # By source also after Session.open, where the saved cells have met no id yet.
        free = (c for c in self.core.cells.values() if not (cell_id and c.name in self._ids))
        same = (cell.name for cell in free if cell.name.startswith("#") and cell.source == source)
        name = next(same, None) or self.core.unused_name()
        if cell_id:
            self._unnamed[cell_id] = name
        return name

    @contextmanager
    def cell(
        self,
        name: str | None,
        source: str,
        cell_id: str | None,
        *,
        as_plain: bool = False,
        replay: bool = False,
        reset: Callable[[], None] | None = None,
    ) -> Iterator[CellReport]:
        """With `replay`, the cell finds every tensor's name as it would in a "Run all"."""
        core, namespace = self.core, self._namespace
        replaces = self._unnamed.get(cell_id or "") if name else None  # it has been given a name
        name = name or self._identify(source, cell_id)
        report, at_start = CellReport(name), dict(namespace)
        rewound = self._earlier_bindings(name if name in core.cells else replaces, replay)
        namespace.update(rewound)
        before = dict(namespace)
        outcomes: list[Outcome] = []
        find_line = line_in_notebook_cell(namespace)

        def give_up() -> None:
            if not as_plain:  # the names go back with the graph
                namespace.update({k: v for k, v in at_start.items() if _belongs_to_a_graph(v)})

        def finish() -> None:
            bound = {
                key: value
                for key, value in namespace.items()
                if before.get(key) is not value and key[0] != "_" and _belongs_to_a_graph(value)
            }
            outcomes[0].cell.bindings.update(bound)
            namespace.update({k: at_start[k] for k, v in rewound.items() if namespace.get(k) is v})
            self._shown = core.cells
            if cell_id:
                self._ids[name] = cell_id
            report._fill(core, outcomes[0])

        try:
            with core.cell(
                name,
                outcomes,
                source=source,
                replaces=replaces,
                find_line=find_line,
                as_plain=as_plain,
                reset=reset,
            ):
                yield report
        finally:
            uninterrupted(finish if outcomes else give_up)

    def _earlier_bindings(self, name: str | None, every: bool) -> dict[str, Any]:
        """The names to put back as the cells before this one left them.

        By default just those that it rebinds, so that ``loss = loss + penalty`` starts from the
        earlier `loss` again. A value that a plain cell has since bound is left alone.
        """
        cells = self.core.cells
        if name not in cells:
            return {}
        earlier: dict[str, Any] = {}
        for other in list(cells)[: list(cells).index(name)]:
            earlier.update(cells[other].bindings)
        held = {
            key
            for cell in cells.values()
            for key, value in cell.bindings.items()
            if self._namespace.get(key) is value
        }
        wanted = held if every else held & cells[name].bindings.keys()
        return {key: value for key, value in earlier.items() if key in wanted}

    def follow_history(self, kind: str) -> None:
        """After an undo or redo, point the notebook's names at the versions that are back."""
        if kind in ("undo", "redo"):
            cells = self.core.cells
            gone = [cell for name, cell in self._shown.items() if cells.get(name) is not cell]
            back = [cell for name, cell in cells.items() if self._shown.get(name) is not cell]
            keys = {key for cell in (*gone, *back) for key in cell.bindings}
            for cell in cells.values():
                self._namespace.update({k: v for k, v in cell.bindings.items() if k in keys})
        self._shown = self.core.cells

    def delete(self, cell_ids: Iterable[str]) -> None:
        deleted = set(cell_ids)
        self.core.remove([name for name, cell_id in self._ids.items() if cell_id in deleted])

    def has_nodes(self, report: CellReport) -> bool:
        cell = self.core.cells.get(report.name or "")
        return bool(cell and cell.lines)

    def is_name(self, text: str) -> bool:
        """Whether `text` is a notebook variable or a node's name, and so needs no new op."""
        return text.isidentifier() or self._is_node(text)

    def _is_node(self, text: str) -> bool:
        return bool(_NODE_NAME.fullmatch(text)) and (
            ":" in text or self.core.lookup.named(text) is not None
        )

    def tensor(self, text: str) -> Any:
        """What `text` means: a notebook variable, else a node's name, else an expression."""
        if _belongs_to_a_graph(self._namespace.get(text)):
            return self._namespace[text]
        if self._is_node(text):
            return text
        try:
            return eval(text, self._namespace)
        except (NameError, SyntaxError) as error:
            if _NODE_NAME.fullmatch(text):
                return text  # the lookup will suggest near names
            raise NotFoundError(f"{text!r} is neither a node nor an expression: {error}.") from None

    def feed_key(self, text: str) -> Any:
        tensor = self.tensor(text)
        return tensor.ref() if isinstance(tensor, tf.Variable) else tensor

    def completions(self, line: str, symbol: str) -> list[str]:
        """IPython replaces only `symbol`, which stops at a slash."""
        typed = re.split(r"[\s=\"']", line)[-1]
        names = [name for name in self.core.lookup.names() if name.startswith(typed)]
        return [name[len(typed) - len(symbol) :] for name in names[:_MOST_COMPLETIONS]]


def _belongs_to_a_graph(value: Any, depth: int = 0) -> bool:
    if isinstance(value, list | tuple | dict) and value and depth < 2:
        first = next(iter(value.values() if isinstance(value, dict) else value))
        return _belongs_to_a_graph(first, depth + 1)
    kinds = (tf.Operation, tf.Variable, keras.Layer, keras.Variable, keras.Optimizer, *_COMPOSITES)
    return isinstance(value, (*kinds, keras.KerasTensor, keras.Metric)) or bool(
        tf.is_symbolic_tensor(value)
    )
