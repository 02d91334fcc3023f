"""Run a small cone apart from a large graph.

TensorFlow copies the whole graph to prepare any new run. A pure cone gives the same answer in a
small session of its own, with the variables' values fed to it. If the cone ends by overwriting a
variable, the new value is computed apart too, and written by a callable that is made only once.
"""

import copy
from collections.abc import Callable, Sequence
from typing import Any

import tensorflow as tf

from tfnb.graph import kinds
from tfnb.graph.library import Library
from tfnb.graph.record import Port, Record
from tfnb.runtime import state
from tfnb.runtime.config import Settings
from tfnb.runtime.live import LiveGraph

LARGE_GRAPH_NODES = 3000
_SMALL_CONE_NODES = 300
_MOST_VARIABLE_BYTES = 32 * 2**20


def final_assignment(cone: Sequence[Record]) -> list[Record]:
    """The cone's one assignment, then the reads that wait for it; [] unless it ends that way."""
    assigns = [record for record in cone if record.op == "AssignVariableOp"]
    if len(assigns) != 1 or len(cone) > _SMALL_CONE_NODES:
        return []
    assign, attrs = assigns[0], assigns[0].proto.attr
    handle = assign.inputs[0]
    checks_shape = "validate_shape" in attrs and attrs["validate_shape"].b
    if assign.controls or not state.is_plain_variable(handle[0]):
        return []
    if checks_shape and not _surely_fits(assign.inputs[1], handle[0]):
        return []
    ending = [assign] + [
        record
        for record in cone
        if record.op == "ReadVariableOp"
        and (record.inputs, record.controls) == ((handle,), (assign,))
    ]
    others = (record for record in cone if record not in ending)
    return [] if any(source in ending for r in others for source in r.sources()) else ending


def _surely_fits(value: Port, handle: Record) -> bool:
    record, port = value
    declared = tf.TensorShape(handle.proto.attr["shape"].shape)
    shape = record.outputs[port].shape if record.outputs else None
    return bool(declared.is_fully_defined()) and shape == tuple(declared.as_list())


def then_assigning(
    call: Callable[..., list[Any]], write: Callable[[Any], None], places: Sequence[int]
) -> Callable[..., list[Any]]:
    """`call` gives the new value first. `places` picks the caller's fetches from its results."""

    def run(*arrays: Any) -> list[Any]:
        results = call(*arrays)
        write(results[0])
        return [copy.copy(results[place]) for place in places]

    return run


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
