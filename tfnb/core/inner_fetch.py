"""A request for tensors inside calls, loops or branches, as one that the live graph can run.

To fetch ``f/Sin`` inside the call ``f``, the plan runs the body in the call's place. To fetch it
inside a loop, the plan runs a copy of the loop that has a tap on it.
"""

from collections import OrderedDict
from collections.abc import Sequence
from typing import Any, NamedTuple

from tfnb.build import to_snapshot
from tfnb.build.draft import Draft
from tfnb.build.inlined_calls import InlinedCall, redrawn, uncompiled
from tfnb.errors import FeedError, GraphError
from tfnb.graph import effects, instrument, kinds, loops
from tfnb.graph.derived import CallBodyRecord, FlowBodyRecord, RunCopyRecord, original
from tfnb.graph.record import Port, Query, Record, closure
from tfnb.graph.run_overrides import OverriddenQueries, RunOverrides
from tfnb.graph.snapshot import Ref
from tfnb.graph.taps import Taps

_MOST_TAPPINGS = 64


class RunPlan(NamedTuple):
    """What to run for a request, and how to get the values that no fetch gives."""

    query: Query  # without the fetches that are tapped
    tapped: Sequence[Port] = ()  # those fetches
    taps: Taps | None = None  # which gives their values after the run
    notices: Sequence[str] = ()  # how the run differs from the graph as written


class _InstrumentedRecords(NamedTuple):
    """The records that a set of taps adds, which later requests reuse."""

    roots: dict[int, RunCopyRecord]  # each caller with taps, by the key of the one that it replaces
    targets: list[Record]  # to run, so that the taps report
    taps: Taps


class InnerFetchPlanner:
    """Rewrites requests that reach inside calls, loops or branches."""

    def __init__(self, draft: Draft, variants: OverriddenQueries) -> None:
        self._draft = draft
        self._variants = variants
        self._tappings: OrderedDict[Any, _InstrumentedRecords] = OrderedDict()

    def at(self, query: Query) -> RunPlan:
        """Give the plan for a query.

        Each call that is looked into runs once, as its body, for all that need it.
        """
        inlined_calls, fed = self._draft.inlined_calls, [record for record, _ in query.feeds]
        for record in fed:
            if isinstance(record, FlowBodyRecord):
                raise FeedError(
                    f"{record.describe()} is inside a loop or a branch: it cannot be fed."
                )
        for record in query.targets:
            if isinstance(record, FlowBodyRecord):
                raise GraphError(
                    f"{record.describe()} cannot run apart from its loop or branch. For its value, "
                    f"fetch '{inlined_calls.short_name(record)}:0'."
                )
        cone = query.needed()
        tapped = self._in_flow(query, cone)
        if not (tapped or inlined_calls):
            return RunPlan(query)
        nodes: dict[int, Record] = {}
        tensors: dict[tuple[int, int], Port] = {}
        notices: list[str] = []
        taps = None
        if tapped:
            roots, targets, taps = self._tapping(tapped)
            rest = [port for port in query.fetches if port not in tapped]
            query = Query(query.feeds, rest, [*query.targets, *targets])
            nodes, cone = dict(roots), query.needed()
            notices += map(uncompiled, taps.uncompiled)
        inner = [
            r
            for r in (*cone, *fed, *(flow_root(r) for r, _ in tapped))
            if isinstance(r, CallBodyRecord)
        ]
        for opening in inlined_calls.around(inner):
            if not opening.is_open:
                nodes[opening.call.key] = opening.result_node
                if opening.is_compiled:
                    notices.append(uncompiled(opening.call.name))
        for opening in filter(_has_several_results, inlined_calls.around(fed)):
            exits = enumerate(opening.exits())
            tensors.update(((opening.call.key, port), (one, 0)) for port, one in exits)
        changed = self._variants.of(query, RunOverrides(nodes, tensors))
        functions = self._draft.library.functions.get
        needed = map(original, changed.needed())
        copies = (r for r in needed if r.home is not r and not effects.is_pure(r.op))
        seeded = next((r for r in copies if effects.draws_seeded(r.proto, functions)), None)
        notices += [redrawn(inlined_calls.short_name(seeded))] if seeded else []
        return RunPlan(changed, tapped, taps, notices)

    def _in_flow(self, query: Query, cone: Sequence[Record]) -> list[Port]:
        has_loops = any(record.op in kinds.ENTERS for record in cone)
        depths = loops.depths(record for record, _ in query.fetches) if has_loops else {}
        unfed = (port for port in dict.fromkeys(query.fetches) if port not in query.feeds)
        return [
            port
            for port in unfed
            if isinstance(port[0], FlowBodyRecord) or depths.get(port[0], 0) > 0
        ]

    def _tapping(self, ports: Sequence[Port]) -> _InstrumentedRecords:
        key = tuple((record, port, flow_root(record).key) for record, port in ports)
        if key not in self._tappings:
            self._tappings[key] = self._draft.guard.atomically(lambda: self._tap(ports))
            if len(self._tappings) > _MOST_TAPPINGS:
                self._tappings.popitem(last=False)
        return self._tappings[key]

    def _tap(self, ports: Sequence[Port]) -> _InstrumentedRecords:
        draft, roots = self._draft, [flow_root(record) for record, _ in ports]
        names = {record: f"n{number}" for number, record in enumerate(closure(roots))}
        before = to_snapshot.snapshot_named(draft, names, merge=False, outputs=False)
        shaped = (before.nodes[names[r]]._replace(outputs=draft.outputs(r)) for r in roots)
        before = before.with_nodes([*before, *shaped])
        wanted = [
            instrument.TensorPath(names[root], flow_steps(record), port, draft.describe(record))
            for root, (record, port) in zip(roots, ports, strict=True)
        ]
        after, targets, taps = instrument.instrumented(before, wanted, Taps())
        for name in after.functions.keys() - before.functions.keys():
            draft.library.functions[name] = after.functions[name]
        records = {name: record for record, name in names.items()}
        new = [node for node in after if before.nodes.get(node.name) is not node]
        made = {}
        for node in new:
            like = records.get(node.name)
            name = like.name if like else f"{roots[0].name}/{node.name}"
            made[node.name] = RunCopyRecord(name, node.proto, like or roots[0])
            made[node.name].outputs = node.outputs

        def source(ref: Ref) -> Record:
            """Give the record that a new node takes an input from.

            An edge from a caller that is replaced moves with all its others, for each run.
            """
            return records.get(ref.node) or made[ref.node]

        for node in new:
            made[node.name].inputs = tuple((source(ref), ref.port) for ref in node.inputs)
            made[node.name].controls = tuple(source(Ref(name)) for name in node.controls)
        replaced = {records[name].key: copy for name, copy in made.items() if name in records}
        return _InstrumentedRecords(replaced, [source(Ref(name)) for name in targets], taps)


def _has_several_results(opening: InlinedCall) -> bool:
    return len(opening.result_node.inputs) > 1


def flow_root(record: Record) -> Record:
    return flow_root(record.origin) if isinstance(record, FlowBodyRecord) else record


def flow_steps(record: Record) -> tuple[tuple[str, str], ...]:
    return (
        (*flow_steps(record.origin), (record.role, record.own))
        if isinstance(record, FlowBodyRecord)
        else ()
    )


def loops_around(record: Record) -> int:
    """How many axes of iterations a fetch of it has."""
    root = flow_root(record)
    return loops.depths([root])[root] + sum(
        role in ("cond", "body") for role, _ in flow_steps(record)
    )
