"""Flushes and runs."""

import time
from collections import deque
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from functools import partial
from typing import Any

import tensorflow as tf

from tfnb._tf import logs, messages
from tfnb.base.guard import Guard, afterwards, atomic
from tfnb.base.text import count, listing
from tfnb.errors import warn
from tfnb.graph import effects, kinds
from tfnb.graph.derived import original
from tfnb.graph.library import Library
from tfnb.graph.record import Port, Query, Record, Resource
from tfnb.graph.run_overrides import OverriddenQueries, RunOverrides
from tfnb.runtime import failures, program_order, small_runs
from tfnb.runtime.config import Settings
from tfnb.runtime.flush import Flush
from tfnb.runtime.initializers import Initializers, unfed_placeholders
from tfnb.runtime.lineage import Lineage
from tfnb.runtime.live import Call, LiveGraph
from tfnb.runtime.store import Sharing, Store
from tfnb.runtime.watchdog import RunWatch

_FLUSHES_KEPT = 50
_SECONDS_FOR_OTHERS = 2.0
_CUT_OFF = (
    "This run was cut off when a run of another thread was stopped. It may be partly applied."
)
_SECONDS_TO_PREPARE_A_NODE = 2.5e-6


@dataclass(slots=True)
class Prepared:
    """A run that is ready to repeat, for as long as `live` is open and `credit` lasts."""

    call: Call
    live: LiveGraph
    cone: Sequence[Record]
    may_block: bool
    timeout: float | None = None
    fetches: Sequence[Port] = ()
    assigns: Sequence[Resource] = ()  # those that the run itself initializes
    credit: float | None = None  # seconds that a run apart may cost before it is worth moving in
    changes_state: bool = False
    resources: frozenset[Resource] = frozenset()  # that it may change
    trains: bool = False  # it changes more than a layer's or a metric's own state


class Runtime:
    def __init__(
        self,
        settings: Settings,
        library: Library,
        guard: Guard,
        name_of: Callable[[Record], str],
        program: program_order.CodeOrder,
        sharing: Sharing,
    ) -> None:
        self.settings = settings
        self.sent: set[int] = set()
        self.flushes: deque[Flush] = deque(maxlen=_FLUSHES_KEPT)
        self.steps = 0  # how many runs have changed state
        self.initializers = Initializers(self._run_initializers, library.functions.get)
        self.store = Store(settings, library, self.initializers, self.send, guard, sharing)
        self.variants = OverriddenQueries()
        self._library = library
        self._program = program
        self.guard = guard
        self.lineage = Lineage(self.store)
        self._name_of = name_of
        self._small_runs = small_runs.SmallRuns(settings, library, self.store)
        self._running: set[object] = set()
        self._timeout: float | None = None  # of the run that is being prepared

    @property
    def live(self) -> LiveGraph:
        return self.store.live

    def _compact_if_due(self, wanted: Iterable[Record]) -> None:
        if self._running:
            return
        self.store.compact_if_due()
        if self.live.has_misplaced(wanted):
            self.store.start_anew("Variables were moved to the CPU, for an op with no GPU kernel.")

    def send(self, records: Iterable[Record]) -> Flush:
        """Import the records, and what they need, into the live graph."""
        missing = self.live.missing(records)
        return self._send(missing) if missing else Flush([], self._name_of)

    @atomic
    def _send(self, missing: Sequence[Record]) -> Flush:
        if redrawn := [r.name for r in missing if original(r) in self.live.drawn]:
            message = (
                f"The seeded {listing(redrawn)} had to be rebuilt, for a gradient, a rewire, a "
                "feed or a step before it. It goes on with fresh numbers, which are not those of "
                "its first stream."
            )
            afterwards(partial(warn, message))
        self.live.extend(missing)
        new = [r for r in missing if r.key not in self.sent and r.cell is not None and r.home is r]
        self.sent.update(record.key for record in new)
        flush = Flush(new, self._name_of)
        if new:
            flush._number = self.flushes[-1]._number + 1 if self.flushes else 1
            self.flushes.append(flush)
        return flush

    def flush(self, records: Iterable[Record]) -> Flush:
        self._compact_if_due(records := list(records))
        flush = self.send(records)
        self.initializers.problems.clear()
        flush.initialized = [resource.handle.name for resource in self.give_values()]
        for problem in dict.fromkeys(self.initializers.problems.values()):
            warn(str(problem))
        return flush

    def give_values(
        self,
        required: Sequence[Resource] = (),
        feeds: Mapping[Port, Any] | None = None,
        but: Sequence[Resource] = (),
    ) -> list[Resource]:
        """Run pending initializers, and raise if one of the `required` cannot run."""
        skipped = set(but)
        wanted = [resource for resource in self.initializers.pending() if resource not in skipped]
        ran = self.initializers.run(wanted, required, feeds or {})
        for resource in required:
            if self.initializers.is_pending(resource):
                raise self.initializers.problems[resource]
        return ran

    def _run_initializers(self, targets: Sequence[Record], feeds: Mapping[Port, Any]) -> None:
        query = Query(list(feeds), (), targets)
        self.send(query.named())
        prepared = self._prepare_live(query, query.needed(), self._timeout, None)
        self.execute(prepared, list(feeds.values()))

    def _with_own_streams(self, query: Query) -> Query:
        """Keep a seeded op and its copy, which waits for a step, from giving the same numbers."""
        needed = query.needed()
        # A further control edge makes it a copy too, and so gives it another seed.
        waits = {r.key: r.sources()[:1] for r in needed if r in self.live.lent}
        query = self.variants.of(query, RunOverrides(waits=waits))
        self.send(query.named())
        functions = self._library.functions.get
        copied = (original(r) for r in needed if original(r) is not r)
        seeded = {r for r in copied if effects.draws_seeded(r.proto, functions)}
        self.live.lent |= seeded - self.live.drawn
        return query

    def prepare(
        self,
        query: Query,
        arrays: Sequence[Any],
        *,
        timeout: float | None = None,
        options: Any = None,
        apart: bool = True,
    ) -> Prepared:
        """Send what the run needs, and give its variables their values. Call under the lock."""
        cone = query.needed()
        if missing := unfed_placeholders(cone):
            raise failures.unfed(missing)
        self._compact_if_due(query.named())
        self.store.sharing.pull()
        self.send(query.named())
        pending = [
            r.resource for r in cone if r.resource and self.initializers.is_pending(r.resource)
        ]
        assigns = _assigned(cone, pending)
        self._timeout = timeout
        try:
            required = list(dict.fromkeys(r for r in pending if r not in assigns))
            self.give_values(required, dict(zip(query.feeds, arrays, strict=True)), list(assigns))
        finally:
            self._timeout = None
        call, edges = None, self.order_within(query, cone)
        if apart and options is None and not edges:
            call = self._small_runs.callable(
                query, cone, self._options(timeout), self.initializers.done
            )
        if call:
            credit = max(len(self.live), small_runs.LARGE_GRAPH_NODES) * _SECONDS_TO_PREPARE_A_NODE
            prepared = Prepared(call, self.live, cone, False, timeout, credit=credit)
        else:
            waits = {record.key: others for record, others in edges.items()}
            ordered = self.variants.of(query, RunOverrides(waits=waits))
            ordered = self._with_own_streams(ordered) if edges or self.live.lent else ordered
            prepared = self._prepare_live(ordered, cone, timeout, options)
        prepared.assigns = list(assigns)
        self.store.note_streams(cone)
        functions, initializers = self._library.functions.get, {r.initializer for r in assigns}
        acting = [r for r in cone if not effects.is_pure(r.op) and r not in initializers]
        if any(effects.changes_state(record.proto, functions) for record in acting):
            prepared.resources = frozenset(record.resource for record in cone if record.resource)
            self.store.trained.update(prepared.resources)
            prepared.changes_state = True
            prepared.trains = not all(effects.is_layer_update(r.proto, functions) for r in acting)
        return prepared

    def order_within(self, query: Query, cone: Sequence[Record]) -> program_order.Edges:
        return program_order.missing_edges(query, cone, self._library.functions.get, self._program)

    def _options(self, timeout: float | None = None, given: Any = None) -> Any:
        options = tf.compat.v1.RunOptions(inter_op_thread_pool=self.settings.run_pool)
        if given is not None:
            options.MergeFrom(given)
        if timeout is not None:
            options.timeout_in_ms = max(1, round(timeout * 1000))
        return options

    def _prepare_live(
        self, query: Query, cone: Sequence[Record], timeout: float | None, options: Any
    ) -> Prepared:
        resources = [record.resource for record in cone if record.resource]
        ops = {record.op for record in cone}
        may_be_dead = bool(query.fetches) and not ops.isdisjoint(kinds.SWITCHES)
        try:
            if any("Iterator" in op or kinds.calls_functions(op) for op in ops):
                self.store.restore_all()  # they can reach state through handles that they hold
            self.store.restore(resources)
            if self.settings.target:
                self.store.rehearse_rescue(resources)
            options = self._options(timeout, options)
            call = self.live.callable(query, options, may_be_dead=may_be_dead)
        except tf.errors.OpError as error:
            raise failures.with_node_context(error, self.live) from None
        self.store.note_use(resources)
        may_block = bool(self.settings.target) or any(map(kinds.may_block, ops))
        return Prepared(call, self.live, cone, may_block, timeout, query.fetches)

    def execute(
        self, prepared: Prepared, arrays: Sequence[Any], **metadata: Any
    ) -> list[Any] | None:
        """Run. Gives None, having run nothing, if `prepared` has lapsed."""
        run = object()
        try:
            with self.guard.lock:  # waits out a compaction or a rescue
                if prepared.live.closed:
                    return None
                self._running.add(run)
                self.store.before_run()
            if prepared.may_block:
                results = self._watched(prepared, arrays, metadata)
            elif prepared.credit is None:
                results = prepared.call(*arrays, **metadata)
            else:
                start = time.perf_counter()
                results = prepared.call(*arrays)
                prepared.credit -= time.perf_counter() - start
            if prepared.live.abandoned:  # it ended after its state had been copied out
                raise tf.errors.CancelledError(None, None, _CUT_OFF)
        except tf.errors.OpError as error:
            raise failures.with_node_context(
                error, prepared.live, prepared.fetches, prepared.cone
            ) from None
        except (RuntimeError, SystemError) as error:
            if messages.hides_interrupt(error):
                raise KeyboardInterrupt from None
            raise
        finally:
            self._running.discard(run)
            self.store.after_run()
            if prepared.changes_state:
                self.store.sharing.outdate(prepared.resources)
        self.steps += prepared.changes_state
        if prepared.assigns:
            self.initializers.done.update(prepared.assigns)
            prepared.assigns = ()
        return results

    def _watched(self, prepared: Prepared, arrays: Sequence[Any], metadata: Any) -> list[Any]:
        reports: list[str] = []
        # TensorFlow's own timeout cannot stop a loop that runs in the calling thread.
        backstop = prepared.timeout and self.settings.caller_thread and prepared.timeout + 0.25
        has_lock = self.guard.is_held

        def rescue() -> None:
            work = partial(self._rescue, prepared.cone)
            reports.append(work() if has_lock else self.guard.if_free(work, _SECONDS_FOR_OTHERS))

        watch = RunWatch(rescue, backstop or None)
        try:
            with logs.quiet_cancelling() if prepared.timeout else nullcontext(), watch:
                return prepared.call(*arrays, **metadata)
        except BaseException as error:
            if watch.expired and reports:
                message = f"The run did not end within {prepared.timeout} s. {reports[0]}"
                raise tf.errors.DeadlineExceededError(None, None, message) from None
            if not (watch.interrupted.is_set() or isinstance(error, KeyboardInterrupt)):
                raise
        if self.settings.target and not reports:  # the wait has ended, but the run goes on
            rescue()
        raise failures.interruption(reports[0] if reports else "No state was lost.")

    def _rescue(self, cone: Sequence[Record]) -> str:
        """No new run can start meanwhile. Those of other threads get a while to finish."""
        deadline = time.monotonic() + _SECONDS_FOR_OTHERS
        while len(self._running) > 1 and time.monotonic() < deadline:
            time.sleep(0.005)
        others = len(self._running) - 1
        with logs.quiet_cancelling():
            report = self.store.rescue(cone)
        if others > 0:
            report += f" {count(others, 'run')} of other threads had to be cut off too."
        return report

    def close(self) -> None:
        self.store.close()
        self._small_runs.clear()


def _assigned(cone: Sequence[Record], pending: Sequence[Resource]) -> set[Resource]:
    """The pending resources whose own initializers are in the cone, or that it only overwrites."""
    if not pending:
        return set()
    members = set(cone)
    found = {resource for resource in pending if resource.initializer in members}
    for resource in set(pending) - found:
        users = [user for user in resource.handle.consumers if user in members]
        if users and all(
            user.op in kinds.ASSIGNS and user.inputs[0][0] is resource.handle for user in users
        ):
            found.add(resource)
    return found
