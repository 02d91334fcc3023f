"""The inside of a session: one draft, its history, and the runtime that follows them."""

import weakref
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any, TypeVar

import tensorflow as tf

from tfnb._tf import draft_ops as private
from tfnb._tf import late_weights
from tfnb._tf.eager_layers import CellLayers
from tfnb.base.contexts import interrupt_safe_context
from tfnb.base.guard import Guard
from tfnb.base.text import listing
from tfnb.build import buffer, rewiring, shapes, to_snapshot
from tfnb.build.cell import Cell
from tfnb.build.collections import VisibleCollections, misread_collections
from tfnb.build.draft import Draft
from tfnb.build.ledger import UNDO_DEPTH, Change, Ledger
from tfnb.build.names import LAYER
from tfnb.core import cones
from tfnb.core.call_gradients import self_contained
from tfnb.core.cell_runs import CellRuns
from tfnb.core.engine import Engine
from tfnb.core.lookup import Lookup
from tfnb.core.requests import Feeds, locate, locate_tensor
from tfnb.core.running import Runner
from tfnb.core.variables import Variables
from tfnb.errors import GraphError, StaleWarning, warn
from tfnb.graph.calls import is_stand_in
from tfnb.graph.cone import Cone
from tfnb.graph.inside import Inside, inside
from tfnb.graph.record import Port, Query, Record, downstream
from tfnb.graph.snapshot import Snapshot, State
from tfnb.runtime.config import Settings
from tfnb.runtime.flush import Flush
from tfnb.runtime.runtime import Runtime

Result = TypeVar("Result")


class Core(Engine):
    """Features use its methods, `lookup`, `variables`, and the functions of this package. The
    draft, the ledger, the runtime, the runner and the lock are for this package alone.
    """

    def __init__(self, settings: Settings, notify: Callable[[str], None]) -> None:
        self.settings = settings
        self.guard = Guard()
        self.variables = Variables(self)
        self.ledger = Ledger(self._retired, self._dropped, self.variables.swap, self._take_bodies)
        self.draft = Draft(self.ledger, self.guard, self.variables)
        self.draft.self_contained = partial(self_contained, self.draft)
        self.runtime = Runtime(
            settings,
            self.draft.library,
            self.guard,
            self._node_name,
            self.draft,
            self.variables.eager,
        )
        self.runner = Runner(self.draft, self.runtime)
        self.lookup = Lookup(self)
        self.run = self.runner.run
        self.run_log = self.runner.log
        self.notify = notify
        runs = CellRuns(self, self.variables)
        self.cell, self.scratch, self.changing = runs.cell, runs.scratch, runs.changing
        self.unused_name, self.close_forgotten_cell = runs.unused_name, runs.close_forgotten
        self.failed = runs.failed
        self.saved_layers: list[CellLayers] = []  # of an opened file, until their cells have run
        self.saved_draws: list[Any] = []  # so for the states of NumPy's generator
        self.draws_to_save = lambda: self.saved_draws
        self.layers_to_save = lambda: self.saved_layers  # a notebook adds its plain cells'
        self._snapshot: tuple[tuple[int, int], Snapshot] | None = None
        _cores.add(self)

    @property
    def graph(self) -> tf.Graph:
        return self.draft.graph

    @property
    def cells(self) -> dict[str, Cell]:
        """Today's cells, each after those that it uses."""
        return dict(self.ledger.cells)

    @property
    def stale(self) -> list[str]:
        with self.lock:
            return list(self.ledger.stale)

    @property
    def version(self) -> int:
        """A number that changes when the graph is edited, but not when it is only flushed."""
        return self.ledger.version

    @property
    def flushes(self) -> list[Flush]:
        return list(self.runtime.flushes)

    @property
    def flushed(self) -> int:
        """How many nodes have been sent to the live graph."""
        return len(self.runtime.sent)

    @property
    def steps(self) -> int:
        """How many runs have changed state."""
        return self.runtime.steps

    def _retired(self, records: list[Record]) -> None:
        self.runtime.store.retire(records)
        self.runner.clear()

    def _dropped(self, records: list[Record]) -> None:
        self.runtime.lineage.keep(records)
        self.draft.drop(records)
        self.runtime.store.forget(records)
        self.runtime.variants.forget(records)

    def _take_bodies(self, calls: Iterable[Record]) -> list[Record]:
        return self.draft.inlined_calls.take_along(calls)

    def _node_name(self, record: Record) -> str:
        return self.ledger.merged_with(record)[0].name if record.active else record.name

    def remove(self, names: Iterable[str]) -> None:
        def remove() -> None:
            gone = [name for name in names if name in self.ledger.cells]
            gone += [name for name in self.ledger.cells if late_weights.maker_of(name) in gone]
            if gone:
                title = f"the deletion of {listing(map(repr, gone))}"
                for name in reversed([n for n in self.ledger.cells if n in gone]):
                    self.draft.layer_history.add(self.ledger.cells[name])
                empty = not any(self.ledger.cells[name].lines for name in gone)
                self.ledger.commit(Change(title, dict.fromkeys(gone)), undoable=not empty)

        self._change("delete a cell", "removal", remove)

    def bring_back(self, cell: Cell, order: Sequence[str]) -> None:
        """Take back one removal, if nothing has taken the cell's place since."""

        def bring_back() -> None:
            if self.ledger.can_return(cell):
                title = f"the return of {cell.name!r}"
                self.ledger.commit(Change(title, {cell.name: cell}, order=tuple(order)))
                self._revive([cell])

        self._change("restore a cell", "redo", bring_back)

    def _revive(self, cells: Sequence[Cell]) -> None:
        self.variables.await_values(cells)
        self.variables.inherit_values(
            r.resource for cell in cells for r in cell.lines if r.resource
        )

    def layer_numbers(self) -> dict[str, int]:
        """For each generated layer name, such as "dense", a number above all that cells hold."""
        with self.lock:
            return self.ledger.registry.layer_numbers()

    def reserve_layer_numbers(self, numbers: Iterable[tuple[str, int]]) -> None:
        """Keep cells from taking these, which Keras has given to layers outside them."""
        self.ledger.registry.reserved = {(LAYER + name, number) for name, number in numbers}

    def reorder(self, names: Sequence[str]) -> None:
        """Have these cells count in this order, for collections and for the order within a run."""

        def reorder() -> None:
            version = self.version
            self.ledger.reorder([name for name in names if name in self.ledger.cells])
            if self.version != version and not self.is_building:
                VisibleCollections(self.draft)

        ours = set(names)
        if [name for name in self.ledger.cells if name in ours] != list(names):
            self.guard.atomically(reorder)

    def with_other_collections(self) -> set[str]:
        """The cells that read a collection which the cells before them now fill otherwise."""
        with self.lock:
            return misread_collections(self.ledger.cells.values())

    def report_uses(self, recorder: Any) -> None:
        """Have each run, each setup of a model, and each access to a variable reported; or none."""
        self.runner.before_run = recorder and recorder.before_run
        self.on_access = recorder and recorder.on_access
        self.on_setup = recorder and recorder.on_setup

    @interrupt_safe_context
    def unreported(self) -> Iterator[None]:
        """What tfnb does to variables in here is not the running cell's doing."""
        report, self.on_access = self.on_access, None
        try:
            yield
        finally:
            self.on_access = report

    def stale_in_graph(self) -> set[str]:
        """The stale cells, but for those that `mark_stale` alone makes so."""
        with self.lock:
            cells = self.ledger.cells
            outdated = [name for name in self.ledger.stale if self.ledger.is_outdated(cells[name])]
            return self.ledger.built_on(outdated) if outdated else set()

    def mark_stale(self, names: Iterable[str]) -> None:
        """Mark just these cells as stale for reasons that the graph does not show."""
        version = self.version
        self.guard.atomically(lambda: self.ledger.mark_stale(names))
        if self.version != version:
            self.notify("cell")

    def step(self, *, back: bool) -> str:
        """Undo or redo. Gives the title of the change."""
        action = "undo" if back else "redo"

        def step() -> str:
            step = self.ledger.step(back=back)
            if step is None:
                depth = f" The history holds {UNDO_DEPTH} changes." if back else ""
                raise GraphError(f"There is nothing to {action}.{depth}")
            shapes.follow(self.draft, (r for change in step.changes for r in change.definitions))
            names = {name for change in step.changes for name in change.cells}
            self._revive([cell for name, cell in self.ledger.cells.items() if name in names])
            return step.title

        return self._change(action, action, step)

    @interrupt_safe_context
    def as_one_change(self, title: str) -> Iterator[None]:
        """Make what is changed meanwhile take one place in the history."""
        try:
            self.ledger.join_changes(title)
            yield
        finally:
            self.ledger.join_changes(None)

    def rewire(self, consumer: Any, index: int, tensor: Any) -> None:
        def rewire() -> None:
            record, port = locate(self.draft, consumer)[0], locate_tensor(self.draft, tensor)
            inputs = (
                (record.written or record).inputs if is_stand_in(record.proto) else record.inputs
            )
            old = inputs[index] if index in range(len(inputs)) else None
            if old and self.draft.outputs(old[0])[old[1]].dtype != "resource":
                port = self.lookup.value(port)
            rewiring.rewire(self.draft, record, index, port)

        self._change("rewire", "rewire", rewire)

    def _change(self, action: str, kind: str, work: Callable[[], Result]) -> Result:
        def change() -> Result:
            result = work()
            VisibleCollections(self.draft)
            return result

        version = self.version
        try:
            with self.changing(action):
                return self.guard.atomically(change)
        finally:
            if self.version != version:
                self.notify(kind)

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
            if not record.home.active:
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

    def inside(self) -> Inside:
        return inside(self.snapshot())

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
        self, fetches: Any, feed_dict: Feeds = None, *, inputs: Sequence[Any] | None = None
    ) -> Cone:
        """Give a detached copy of what `fetches` need: with feeds to run, with `inputs` to read."""
        return cones.named_cone(self, fetches, feed_dict, inputs=inputs)[0]

    def merged_cone(self, fetches: Any, feed_dict: Feeds) -> tuple[Cone, dict[str, Record]]:
        """Give the cone as the live graph runs it, and the record of each of its names."""
        cone, names = cones.named_cone(self, fetches, feed_dict, merged=True)
        return cone, {name: record for record, name in names.items()}

    def needs(self, fetches: Any, fed: Sequence[Any] = ()) -> cones.Needs:
        with self.lock:
            return cones.needs(self, fetches, fed)

    def set_shape(self, port: Port, shape: tf.TensorShape) -> None:
        record, index = port

        def refine() -> None:
            private.refine(self.draft.op(record).outputs[index], shape)
            record.note_outputs(self.draft.current_outputs(record))
            self.ledger.version += 1  # pictures and feed checks are cached by it

        self.guard.atomically(refine)
        self.notify("cell")

    def devices_of(self, variables: Sequence[Record]) -> list[str]:
        """Give each variable's device. It stays where it was initialized, whatever ops ask."""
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

    @property
    def can_undo(self) -> bool:
        return self.ledger.can_undo

    @property
    def has_trained_values(self) -> bool:
        self.variables.eager.pull()
        return self.runtime.lineage.has_trained_values

    def close(self) -> None:
        with self.lock:
            self.variables.eager.close()
            self.runtime.close()
            self.runner.clear()


def core_of(source: Any) -> Core | None:
    """The inside of a `tfnb.Session`; None for anything else."""
    core = getattr(source, "_core", None)
    return core if isinstance(core, Core) else None


_cores = weakref.WeakSet[Core]()


def core_holding(tensor: Any) -> Core | None:
    """Give the inside of the session whose cell built this tensor."""
    return next((core for core in _cores if core.graph is tensor.graph), None)
