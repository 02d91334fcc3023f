"""The live graph of the moment, and the state that is carried from one to the next."""

import contextlib
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from typing import Any, Protocol

import tensorflow as tf

from tfnb.base.guard import Guard, afterwards, atomic
from tfnb.base.text import listing
from tfnb.errors import ClusterError, GraphError, warn
from tfnb.graph import effects, kinds
from tfnb.graph.derived import original
from tfnb.graph.library import Library
from tfnb.graph.record import Record, Resource
from tfnb.runtime import state_io
from tfnb.runtime.config import Settings
from tfnb.runtime.initializers import Initializers
from tfnb.runtime.live import LiveGraph

_RESCUE_TIMEOUT_MS = 60_000
_GARBAGE_BYTES = 16 * 2**20
_BYTES_PER_NODE = 2000  # about what TensorFlow spends on a node in its several copies of the graph
_READS_IN_A_ROW = 4
_PATIENCE = 16  # times as much garbage is borne before a compaction may lose any state


class Sharing(Protocol):
    """Whatever else holds the variables' values: see `tfnb.core.eager_sync`."""

    def pull(self) -> None: ...
    def outdate(self, resources: Iterable[Resource] | None) -> None: ...


class Store:
    def __init__(
        self,
        settings: Settings,
        library: Library,
        initializers: Initializers,
        send: Callable[[Iterable[Record]], object],
        guard: Guard,
        sharing: Sharing,
    ) -> None:
        self.guard = guard
        self.sharing = sharing
        self.trained: set[Resource] = set()  # those whose values no initializer would give again
        self.live = LiveGraph(settings, library)
        self.helpers: dict[Any, Record] = {}
        self._settings = settings
        self._library = library
        self._initializers = initializers
        self._send = send
        self._saved: dict[Resource, Any] = {}  # to put into the live graph before it is used
        self._used: set[Resource] = set()  # those that may have state in the live graph
        self._garbage = 0
        self._overwritten: set[Resource] = set()  # saved, though a prepared run may use them
        self._read_ahead: dict[Resource, Any] = {}
        self._reads = 0  # of single variables, since the last run

    def close(self) -> None:
        self.live.close()
        self._saved, self._read_ahead = {}, {}

    def before_run(self) -> None:
        self.sharing.pull()
        if self._overwritten:
            self.restore(self._overwritten)
            self._overwritten = set()

    def after_run(self) -> None:
        if self._reads:
            self._read_ahead, self._reads = {}, 0

    def note_use(self, resources: Iterable[Resource]) -> None:
        self._used.update(resources)

    def note_streams(self, cone: Iterable[Record]) -> None:
        possible = (r for r in cone if r.op in kinds.RANDOM or kinds.calls_functions(r.op))
        self.live.drawn.update(
            original(r)
            for r in possible
            if effects.draws_seeded(r.proto, self._library.functions.get)
        )

    def rehearse_rescue(self, resources: Iterable[Resource]) -> None:
        """Send the nodes that a rescue needs: a cluster takes none while a run is blocked."""
        state_io.read_all(
            state_io.DryRunAccessor(self.live, None, self.helpers), self._used.union(resources)
        )

    def rescue(self, cone: Sequence[Record]) -> str:
        """End a blocked run by closing the live graph, after copying its state out."""
        options = tf.compat.v1.RunOptions(
            inter_op_thread_pool=self._settings.rescue_pool, timeout_in_ms=_RESCUE_TIMEOUT_MS
        )
        access = state_io.StateAccessor(self.live, options, self.helpers)
        used = {r.resource for r in cone if r.resource} & self._used
        self.live.abandoned = True
        try:
            # A blocked iterator holds its own lock, and closing a queue would let the run go on.
            busy = {
                resource
                for resource in used
                if "Iterator" in resource.handle.op or state_io.holds_back(access, resource.handle)
            }
            values, lost = state_io.read_all(access, self._used - busy)
        except (tf.errors.OpError, ClusterError) as error:
            self.live.abandoned = False
            return f"The variables could not be read, so the run was left: {error}"
        names = [resource.handle.name for resource in (*lost, *busy)]
        names += (
            f"any elements that {record.name} had taken"
            for record in cone
            if record.op.startswith(("QueueDequeueMany", "QueueDequeueUpTo"))
        )
        kept = (
            ""
            if any(r.handle.op in kinds.VARIABLES for r in lost)
            else "Variables keep their values. "
        )
        return kept + (self._replace_live(values, lost, names) or "No state was lost.")

    def _replace_live(
        self, values: Mapping[Resource, Any], lost: list[Resource], names: list[str]
    ) -> str:
        names = names + [
            f"the position of the seeded {r.name}" for r in self.live.drawn if r.active
        ]
        old, self.live = self.live, LiveGraph(self._settings, self._library)
        self._saved = {**values, **self._saved}
        self._initializers.done.difference_update(lost)
        self.sharing.outdate(lost)
        self._used, self._garbage = set(), 0
        old.close()
        return f"State lost: {listing(sorted(names), 8)}." if names else ""

    def reconnect(self) -> None:
        """Move to a new session on the cluster, with whatever state the old one can still give."""
        if not self.live.cluster:
            raise GraphError("This session is local: only one with a target can reconnect.")
        self.live.cluster.check()
        values: dict[Resource, Any] = {}
        lost: list[Resource] = []
        for device in {resource.handle.proto.device for resource in self._used}:
            group = [resource for resource in self._used if resource.handle.proto.device == device]
            try:
                found, unreadable = state_io.read_all(self.access(), group)
            except (tf.errors.OpError, ClusterError):
                found, unreadable = {}, group
            values |= found
            lost += unreadable
        names = [resource.handle.name for resource in lost if resource.handle.active]
        if loss := self._replace_live(values, lost, names):
            warn(f"Reconnected. {loss} Initializers will run again for these.")

    def compact_if_due(self) -> None:
        """Start a new live graph once retired nodes outweigh the work of moving."""
        if self._garbage >= _GARBAGE_BYTES:
            self._compact_if_worthwhile()

    @atomic
    def _compact_if_worthwhile(self) -> None:
        cost = len(self.live) * _BYTES_PER_NODE + sum(
            state_io.size_of(r.handle) for r in self._used
        )
        if self._garbage < cost / 2:
            return
        patient = self._garbage < _PATIENCE * max(_GARBAGE_BYTES, cost / 2)
        if patient and any(record.active for record in self.live.drawn):
            return
        self.start_anew("Retired nodes were cleared from memory.", unless_lossy=patient)

    @atomic
    def start_anew(self, why: str, *, unless_lossy: bool = False) -> None:
        """Move all state to a new live graph. `why` leads the notice of any that is lost."""
        queues = {resource for resource in self._used if state_io.is_emptied_by_reading(resource)}
        values, lost = state_io.read_all(self.access(), self._used - queues)
        if unless_lossy and any(resource.handle.active for resource in lost):
            return
        contents, spilt = state_io.read_all(self.access(), queues)
        names = [resource.handle.name for resource in lost + spilt if resource.handle.active]
        if loss := self._replace_live(values | contents, lost + spilt, names):
            afterwards(partial(warn, f"{why} {loss}"))

    def access(self) -> state_io.StateAccessor:
        return state_io.StateAccessor(
            self.live,
            tf.compat.v1.RunOptions(inter_op_thread_pool=self._settings.run_pool),
            self.helpers,
        )

    def restore(self, resources: Iterable[Resource]) -> None:
        if self._saved and (values := {r: self._saved[r] for r in resources if r in self._saved}):
            self._write(values)

    @atomic
    def _write(self, values: Mapping[Resource, Any]) -> None:
        self._send(resource.handle for resource in values)
        state_io.write_all(self.access(), values)
        self._used.update(values)
        for resource in values:
            del self._saved[resource]
            self._read_ahead.pop(resource, None)

    def restore_all(self) -> None:
        with contextlib.suppress(tf.errors.OpError):  # the run that needs such state will tell
            self.restore([resource for resource in self._saved if resource.handle.active])

    @atomic
    def set_values(self, values: Mapping[Resource, Any]) -> None:
        """Give variables or tables their contents, in place of their initializers."""
        self.sharing.pull()
        self.sharing.outdate(values)
        self._saved.update(values)
        self._initializers.done.update(values)
        self._overwritten.update(self._used.intersection(values))

    def unset(self, resources: Iterable[Resource]) -> None:
        """Leave the variables to their initializers again."""
        self.sharing.pull()
        self.sharing.outdate(resources := list(resources))
        for resource in resources:
            self._saved.pop(resource, None)
            self._initializers.done.discard(resource)
            self._initializers.waiting[resource] = None
        self.after_run()

    def renew(self, table: Resource) -> None:
        """Have a static table filled again, which TensorFlow allows only in new storage."""
        self.unset([table])
        self._used.discard(table)
        self.live.drop_storage(table)

    def value(self, resource: Resource) -> Any:
        """One variable's value, or None.

        Preparing a read costs by the whole graph, and `get_weights` asks for one variable after
        another. So a few reads in a row bring in the rest.
        """
        self.sharing.pull()
        if resource in self._saved:
            return self._saved[resource]
        self._reads += 1
        if self._reads == _READS_IN_A_ROW:
            plain = (
                r for r in self._used if r.handle.active and state_io.is_plain_variable(r.handle)
            )
            self._read_ahead = self.values(sorted(plain, key=lambda r: r.handle.key))
        if resource in self._read_ahead:
            return self._read_ahead[resource]
        return self.values([resource]).get(resource)

    def values(self, resources: Iterable[Resource]) -> dict[Resource, Any]:
        """The contents of those variables and tables that have any. Runs no initializer."""
        self.sharing.pull()
        wanted = [
            r for r in resources if r.handle.op in kinds.VARIABLES or r.handle.op in state_io.TABLES
        ]
        used = (r for r in wanted if r in self._used and r not in self._saved)
        in_live = [r for r in used if not self._initializers.is_pending(r)]
        try:
            found = state_io.read_all(self.access(), in_live)[0]
        except tf.errors.OpError as error:
            raise GraphError(f"The variables could not be read: {error.message}") from None
        return found | {r: self._saved[r] for r in wanted if r in self._saved}

    def contents(self, handle: Record) -> Any:
        """A copy of a table's entries or of an iterator's position."""
        self.restore([handle.resource] if handle.resource else [])
        return state_io.CODECS[handle.op].read(self.access(), handle)

    def retire(self, records: Iterable[Record]) -> None:
        for record in records:
            if record.key in self.live.records:
                self._garbage += max(_BYTES_PER_NODE, record.proto.ByteSize())

    def forget(self, records: Iterable[Record]) -> None:
        """Let go of records that are beyond the undo history."""
        for record in records:
            resource = record.resource
            if resource and resource.handle is record:
                self._garbage += state_io.size_of(record) if resource in self._used else 0
                self._used.discard(resource)
                self.trained.discard(resource)
                self._saved.pop(resource, None)
                self._initializers.problems.pop(resource, None)
