"""The inside of a session: one draft, its history, and the runtime that follows them."""

import threading
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

import tensorflow as tf

from tfnb._tf import build_state
from tfnb.base.text import listing
from tfnb.build import buffer, rewiring, to_snapshot
from tfnb.build.cell import Cell
from tfnb.build.collections import VisibleCollections
from tfnb.build.draft import Draft
from tfnb.build.ledger import UNDO_DEPTH, Change, Ledger
from tfnb.build.open_cell import LineFinder, OpenCell
from tfnb.build.publishing import Outcome, publish
from tfnb.build.source_lines import innermost_user_line
from tfnb.core import cones
from tfnb.core.lookup import Lookup
from tfnb.core.requests import locate, locate_tensor, value_of_variable
from tfnb.core.running import Runner
from tfnb.core.variables import Variables
from tfnb.errors import GraphError, StaleWarning, warn
from tfnb.graph.cone import Cone
from tfnb.graph.record import Port, Query, Record, downstream
from tfnb.graph.snapshot import Snapshot, State
from tfnb.runtime.config import Settings
from tfnb.runtime.flush import Flush
from tfnb.runtime.runtime import Runtime


class Core:
    """Features use its methods, `lookup`, `variables`, and the functions of this package. The
    draft, the ledger, the runtime, the runner and the lock are for this package alone.

    `lock` guards every structure and is never held during an ordinary run. `_building` admits
    one change of the graph at a time, and is taken first.
    """

    def __init__(self, settings: Settings, notify: Callable[[str], None]) -> None:
        self.settings = settings
        self.lock = threading.RLock()
        self.variables = Variables(self)
        self.ledger = Ledger(self._retired, self._dropped, self.variables.swap)
        self.draft = Draft(self.ledger, self.lock, self.variables)
        self.runtime = Runtime(
            settings, self.draft.library, self.lock, self._node_name, self.draft.in_program_order
        )
        self.runner = Runner(self.draft, self.runtime)
        self.lookup = Lookup(self)
        self.run = self.runner.run
        self.last_feeds = self.runner.last_feeds
        self.notify = notify
        self._building = threading.RLock()
        self._snapshot: tuple[tuple[int, int], Snapshot] | None = None
        self._runs: dict[str, int] = {}  # the order in which cells last ran

    @property
    def graph(self) -> tf.Graph:
        return self.draft.graph

    @property
    def cells(self) -> dict[str, Cell]:
        """Today's, each after those that it uses."""
        return dict(self.ledger.cells)

    @property
    def stale(self) -> list[str]:
        with self.lock:
            return list(self.ledger.stale)

    @property
    def version(self) -> int:
        """Changes when the graph is edited, but not when it is only flushed."""
        return self.ledger.version

    @property
    def flushes(self) -> list[Flush]:
        return list(self.runtime.flushes)

    @property
    def flushed(self) -> int:
        """How many nodes have been sent to the live graph."""
        return len(self.runtime.sent)

    @property
    def is_building(self) -> bool:
        """Whether this thread is inside a cell."""
        return self.draft.open_cell is not None

    def _retired(self, records: list[Record]) -> None:
        self.runtime.store.retire(records)
        self.runner.clear()

    def _dropped(self, records: list[Record]) -> None:
        self.draft.drop(records)
        self.runtime.store.forget(records)
        self.runtime.variants.forget(records)

    def _node_name(self, record: Record) -> str:
        return self.ledger.twins(record)[0].name if record.active else record.name

    @contextmanager
    def changing(self, action: str) -> Iterator[None]:
        cell = self.draft.open_cell
        if cell is None:
            with self._building:
                yield
            return
        if not cell.implicit or cell.ops or cell.lines or (cell.previous and cell.previous.lines):
            raise GraphError(f"Cannot {action} inside the graph cell {cell.name!r}: end it first.")
        # Under %tfnb auto there is no "outside", so a cell that builds nothing steps aside.
        self.draft.open_cell = None
        try:
            yield
        finally:
            self._resume(cell)

    def unused_name(self, stem: str = "#") -> str:
        """A name for a cell that was given none."""
        number = len(self._runs) + 1
        while f"{stem}{number}" in self._runs or f"{stem}{number}" in self.ledger.cells:
            number += 1
        return f"{stem}{number}"

    @contextmanager
    def cell(
        self,
        name: str | None,
        outcomes: list[Outcome],
        *,
        source: str | None = None,
        replaces: str | None = None,
        find_line: LineFinder = innermost_user_line,
        as_plain: bool = False,
        reset: Callable[[], None] | None = None,
    ) -> Iterator[OpenCell]:
        """Build a cell, and on success append what it did to `outcomes`.

        With `as_plain`, a cell that runs again out of turn sees later cells' collections, as it
        would without tfnb.
        """
        with self.changing("start a cell"):
            with self.lock:
                name = name or self.unused_name()
                previous = self.ledger.cells.get(name) or self.ledger.cells.get(replaces or "")
                hidden = self._later_cells(previous, as_plain)
                cell = OpenCell(self.draft, name, previous, hidden, find_line, implicit=as_plain)
                self._runs[name] = max(self._runs.values(), default=0) + 1
            with self._opened(cell):
                with cell.building(_EvalSession(self), reset):
                    yield cell
                with self.lock:
                    outcomes.append(publish(cell, source))
            with self.lock:
                self._await_values([outcomes[-1].cell])
        self.notify("cell")

    @contextmanager
    def scratch(self) -> Iterator[None]:
        """Build and run ops that leave no node behind. Inside a cell, they are that cell's."""
        cell = self.draft.open_cell
        if cell and (not cell.implicit or cell.ops or cell.lines):
            yield
            return
        self.draft.open_cell = None
        try:
            with self._building:
                with self.lock:
                    scratch = OpenCell(self.draft, "%fetch", None, (), lambda frame: None)
                with self._opened(scratch):
                    with scratch.building(_EvalSession(self), None):
                        yield
                    with self.lock:
                        self.runtime.store.retire(scratch.lines)
                        scratch.abandon()
        finally:
            if cell:
                self._resume(cell)

    @contextmanager
    def _opened(self, cell: OpenCell) -> Iterator[None]:
        self.draft.open_cell = cell
        try:
            yield
        except BaseException:
            with self.lock:
                cell.abandon()
            raise
        finally:
            with self.lock:
                self.draft.open_cell = None
                cell.gradients.close()
                self.draft.flow_contexts.end_cell()
                build_state.unfinalize(self.draft.graph)
                VisibleCollections(self.draft)

    def _resume(self, cell: OpenCell) -> None:
        with self.lock:
            self.draft.open_cell = cell
            cell.collections = VisibleCollections(self.draft, cell.replaces)

    def _later_cells(self, previous: Cell | None, as_plain: bool) -> list[str]:
        if previous is None:
            return []
        names = list(self.ledger.cells)
        index = names.index(previous.name)
        later = names[index + 1 :]
        if as_plain and index:
            # A cell that has not run since an earlier one did is left from the last "Run all".
            latest = max(self._runs.get(name, 0) for name in names[:index])
            dependents = self.ledger.built_on([previous.name])
            return [n for n in later if n in dependents or self._runs.get(n, 0) < latest]
        return later

    def _await_values(self, cells: Iterable[Cell]) -> None:
        runtime = self.runtime
        for cell in cells:
            runtime.initializers.waiting.update(dict.fromkeys(cell.initializers))
            heirs = {r: r.heir_of for r in cell.initializers if r.heir_of}
            values = runtime.store.values(heirs.values()) if heirs else {}
            runtime.store.set_values(
                {new: values[old] for new, old in heirs.items() if old in values}
            )
            for resource in heirs:
                resource.heir_of = None

    def remove(self, names: Iterable[str]) -> None:
        with self.changing("delete a cell"), self.lock:
            gone = [name for name in names if name in self.ledger.cells]
            if not gone:
                return
            title = f"the deletion of {listing(map(repr, gone))}"
            empty = not any(self.ledger.cells[name].lines for name in gone)
            self.ledger.commit(Change(title, dict.fromkeys(gone)), undoable=not empty)
            VisibleCollections(self.draft)
        self.notify("cell")

    def step(self, *, back: bool) -> Change:
        action = "undo" if back else "redo"
        with self.changing(action), self.lock:
            change = self.ledger.step(back=back)
            if change is None:
                depth = f" The history holds {UNDO_DEPTH} changes." if back else ""
                raise GraphError(f"There is nothing to {action}.{depth}")
            for record in change.definitions:
                self.draft.connect_inputs(record)
            self._await_values(cell for cell in change.cells.values() if cell)
            VisibleCollections(self.draft)
        self.notify(action)
        return change

    def rewire(self, consumer: Any, index: int, tensor: Any) -> None:
        with self.changing("rewire"), self.lock:
            record = locate(self.draft, consumer)[0]
            port = locate_tensor(self.draft, tensor)
            old = record.inputs[index] if index in range(len(record.inputs)) else None
            if old and self.draft.outputs(old[0])[old[1]].dtype != "resource":
                port = value_of_variable(port, self.runtime.store.helpers)
            rewiring.rewire(self.draft, record, index, port)
        self.notify("rewire")

    def flush(self) -> Flush:
        with self.lock:
            flush = self.runtime.flush(buffer.pending(self.ledger, self.runtime.sent))
        self.notify("flush")
        return flush

    def buffer(self) -> buffer.Buffer:
        with self.lock:
            initializers = [r.handle.name for r in self.runtime.initializers.pending()]
            return buffer.Buffer(self.ledger, self.runtime.sent, initializers)

    def state_of(self) -> Callable[[Record], State]:
        stale, sent = set(self.ledger.stale), self.runtime.sent

        def state(record: Record) -> State:
            if not record.active:
                return "retired"
            return "stale" if record.cell in stale else "live" if record.key in sent else "buffered"

        return state

    def snapshot(self) -> Snapshot:
        with self.lock:
            version = (self.ledger.version, len(self.runtime.sent))
            if self._snapshot is None or self._snapshot[0] != version:
                records = self.ledger.records()
                made = to_snapshot.snapshot(self.draft, records, state_of=self.state_of())
                self._snapshot = version, made
            return self._snapshot[1]

    def graph_def(self) -> Any:
        with self.lock:
            records = list(self.ledger.records())
            stale = self.ledger.stale
            used = (record for name in stale for record in self.ledger.cells[name].uses)
            orphaned = set(downstream(record for record in used if not record.active))
            if left_out := [r for r in records if r in orphaned]:
                cells = listing(map(repr, dict.fromkeys(record.cell for record in left_out)))
                message = f"Nodes built on retired ones are left out. Re-run the cells {cells}."
                warn(message, StaleWarning)
            current = [record for record in records if record not in orphaned]
            return to_snapshot.snapshot(self.draft, current, outputs=False).to_graph_def()

    def cone(
        self,
        fetches: Any,
        feed_dict: Mapping[Any, Any] | None = None,
        *,
        inputs: Sequence[Any] = (),
    ) -> Cone:
        """A detached copy of what `fetches` need. Give either values to feed, or just `inputs`."""
        with self.lock:
            return cones.named_cone(self, fetches, feed_dict, inputs)[0]

    def needs(self, fetches: Any, fed: Sequence[Any] = ()) -> cones.Needs:
        with self.lock:
            return cones.needs(self, fetches, fed)

    def set_shape(self, port: Port, shape: tf.TensorShape) -> None:
        record, index = port
        with self.lock:
            self.draft.op(record).outputs[index].set_shape(shape)
            record.note_outputs(self.draft.current_outputs(record))
            self.ledger.version += 1  # pictures and feed checks are cached by it
        self.notify("cell")

    def devices_of(self, variables: Sequence[Record]) -> list[str]:
        """Where each lives. It stays where it was initialized, whatever later ops ask."""
        runtime, metadata = self.runtime, tf.compat.v1.RunMetadata()
        options = tf.compat.v1.RunOptions(output_partition_graphs=True)
        with self.lock:  # running a variable's own op yields its handle and no more
            prepared = runtime.prepare(Query(targets=variables), (), options=options)
            runtime.execute(prepared, (), run_metadata=metadata)
            real = {n.name: n.device for part in metadata.partition_graphs for n in part.node}
            return [real[prepared.live.name_of(record)] for record in variables]

    def runtime_names(self, records: Mapping[str, Record]) -> dict[str, str]:
        """From each name that TensorFlow may report for one of the records, to its key."""
        with self.lock:
            live, variants = self.runtime.live, self.runtime.variants
            return {
                live.name_of(node): name
                for name, record in records.items()
                for node in (record, *variants.copies_of(record))
            }

    def on_target(self, probe: Callable[..., Any]) -> Any:
        """Call a probe that asks the session's own devices, which may be those of a cluster."""
        work = partial(probe, config=self.settings.proto(), target=self.settings.target)
        cluster = self.runtime.live.cluster
        return cluster.call(work) if cluster else work()

    def reconnect(self) -> None:
        with self.lock:
            self.runtime.store.reconnect()

    def warn_if_stale(self, records: Sequence[Record]) -> None:
        if message := self.runner.stale_warning(records):
            warn(message, StaleWarning)

    def close(self) -> None:
        with self.lock:
            self.runtime.close()
            self.runner.clear()


def core_of(source: Any) -> Core | None:
    """The inside of a `tfnb.Session`; None for anything else."""
    core = getattr(source, "_core", None)
    return core if isinstance(core, Core) else None


class _EvalSession:
    """What `Tensor.eval` and `Operation.run` use in a cell, if the user has no session open."""

    def __init__(self, core: Core) -> None:
        self.graph: tf.Graph = core.draft.graph
        self.run = core.run
