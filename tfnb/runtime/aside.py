"""Run a small read-only cone apart from a large graph.

TensorFlow copies the whole graph to prepare any new run. A pure cone gives the same answer in a
small session of its own, with the variables' values fed to it.
"""

from collections.abc import Callable, Sequence
from typing import Any

from tfnb.graph import kinds
from tfnb.graph.library import Library
from tfnb.graph.record import Port, Record
from tfnb.runtime import state
from tfnb.runtime.config import Settings
from tfnb.runtime.live import LiveGraph

LARGE_GRAPH_NODES = 3000
_SMALL_CONE_NODES = 300
_MOST_VARIABLE_BYTES = 32 * 2**20


def variable_reads(cone: Sequence[Record]) -> dict[Port, Record] | None:
    """Each read of a variable, with its handle; None if the cone does more with state."""
    if len(cone) > _SMALL_CONE_NODES:
        return None
    reads: dict[Port, Record] = {}
    for record in cone:
        if record.op in kinds.REF_VARIABLES:
            reads[record, 0] = record
        elif record.op == "ReadVariableOp" and record.inputs[0][0].op == "VarHandleOp":
            reads[record, 0] = record.inputs[0][0]
        elif not (record.op in ("VarHandleOp", *kinds.PLACEHOLDERS) or _is_plain(record)):
            return None
        if record.controls:
            return None
    handles = set(reads.values())
    fits = sum(map(state.size_of, handles)) <= _MOST_VARIABLE_BYTES
    return reads if fits and all(map(state.is_plain_variable, handles)) else None


def _is_plain(record: Record) -> bool:
    reads_handle = any(source.op == "VarHandleOp" for source, _ in record.inputs)
    return kinds.is_mergeable(record.op) and not (reads_handle or kinds.calls_functions(record.op))


class Aside:
    def __init__(self, settings: Settings, library: Library) -> None:
        self._new_graph = lambda: LiveGraph(settings, library)
        self._graph = self._new_graph()

    def clear(self) -> None:
        self._graph = self._new_graph()

    def callable(
        self,
        feeds: Sequence[Port],
        fetches: Sequence[Port],
        targets: Sequence[Record],
        options: Any,
        reads: Sequence[Port],
        current_values: Callable[[], list[Any]],
    ) -> Callable[..., list[Any]] | None:
        """A callable like the live graph's. `current_values` gives the arrays for `reads`."""
        if len(self._graph) > _SMALL_CONE_NODES:
            self.clear()
        graph = self._graph
        missing = graph.missing([*(record for record, _ in (*feeds, *fetches)), *targets])
        if len(missing) > 2 * _SMALL_CONE_NODES:  # much hangs behind a fed tensor
            return None
        graph.extend(missing)
        call = graph.callable([*feeds, *reads], fetches, targets, options)
        return lambda *arrays: list(call(*arrays, *current_values()))
