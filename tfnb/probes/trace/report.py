"""`Session.trace`."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import tensorflow as tf

from tfnb._tf.draft_ops import unversioned
from tfnb.base import atomic
from tfnb.base.html import block, folded, image, paragraphs
from tfnb.base.table import Table
from tfnb.base.text import bytes_text, count
from tfnb.core.cones import as_it_runs
from tfnb.core.core import Core
from tfnb.core.requests import Feeds
from tfnb.errors import FileError
from tfnb.graph.snapshot import Ref, Snapshot
from tfnb.probes.charts import time_text, timeline
from tfnb.probes.runtime_names import owner, short_device
from tfnb.probes.trace.events import Event, chrome_trace, events_of
from tfnb.probes.trace.values import ValueCapture
from tfnb.results.result import Result
from tfnb.view.overlay import Overlay, Step
from tfnb.view.tensors.value import in_words

_COLUMNS = ("order", "node", "op", "device", "start_us", "time_us", "runs", "bytes", "value")


def trace(core: Core, fetches: Any, feed_dict: Feeds, timeout: float | None) -> "Trace":
    cone, records = as_it_runs(core, fetches, feed_dict)
    plan = ValueCapture(cone)
    extras = [_tensor(core, records[ref.node], ref.port) for ref in plan.fetches]
    # A cluster reports only at the full level, which locally starts a profiler that is not needed.
    level = "FULL_TRACE" if core.settings.target else "SOFTWARE_TRACE"
    options = tf.compat.v1.RunOptions(trace_level=level)
    metadata = tf.compat.v1.RunMetadata()
    result, fetched = core.run(
        (fetches, extras), feed_dict, timeout=timeout, options=options, run_metadata=metadata
    )
    shown, whole = core.runtime_names(records), core.snapshot()
    core.notify("flush")

    def logical(name: str) -> str:
        outer = owner(name, shown)
        return unversioned(name.replace(outer, shown[outer], 1) if outer else name)

    events = events_of(metadata.step_stats, plan.snapshot.nodes, logical)
    values, dead = plan.complete(fetched)
    ran = {event.node for event in events}
    fed = {ref.node for ref in cone.fed}
    skipped = {name: "pruned" for name in whole.nodes if name not in plan.snapshot.nodes}
    for name in plan.snapshot.nodes:
        if name not in ran and name not in fed:
            skipped[name] = "dead" if name in dead else "optimized away"
    extra_nodes = (node for node in plan.snapshot if node.name not in whole.nodes)
    return Trace(result, whole.with_nodes([*whole, *extra_nodes]), events, values, skipped)


def _tensor(core: Core, record: Any, port: int) -> Any:
    if record.cell is None:  # tfnb's own read of a variable, for which its handle stands
        record, port = record.inputs[0]
    return core.lookup.op(record).outputs[port]


@dataclass
class _Total:
    """All the executions of one node, those of its body included."""

    first: Event
    time: float = 0
    runs: int = 0
    memory: int = 0
    outputs: dict[int, str] = field(default_factory=dict)


class Trace(Result):
    """One run.

    Attributes:
        result: what `Session.run` would have returned.
        order: the names of the nodes that ran, in the order in which they started.
        times: node name to microseconds, summed over a loop's turns and a function's body.
        devices: node name to device.
        values: tensor name to a one-line summary of its value.
        skipped: node name to "pruned", "dead" or "optimized away".
        events: every execution of a kernel, with transfers and the ops inside loops.
    """

    _legend = "time (µs)"

    def __init__(
        self,
        result: Any,
        snapshot: Snapshot,
        events: list[Event],
        values: Mapping[Ref, Any],
        skipped: dict[str, str],
    ) -> None:
        self.result, self.events, self.skipped = result, events, skipped
        self._snapshot = snapshot
        self._totals: dict[str, _Total] = {}
        for event in (event for event in events if not event.is_transfer):
            name = event.node or event.name  # Grappler adds nodes of its own
            total = self._totals.setdefault(name, _Total(event))
            total.time += event.duration
            total.memory += event.memory
            if event.name == name:
                total.runs += 1
                total.outputs = {port: str(output) for port, output in event.outputs}
        self.order = list(self._totals)
        self.times = {name: total.time for name, total in self._totals.items()}
        self.devices = {name: total.first.device for name, total in self._totals.items()}
        shapes = {
            str(Ref(name, port)): text
            for name, total in self._totals.items()
            for port, text in total.outputs.items()
        }
        words = {str(ref): in_words(value) for ref, value in values.items()}
        self.values = shapes | {tensor: text.summary for tensor, text in words.items()}
        self._labels = {tensor: text.label for tensor, text in words.items()}
        self._by_node: dict[str, list[str]] = {}
        for tensor in sorted(self.values, key=Ref.parse):
            self._by_node.setdefault(Ref.parse(tensor).node, []).append(tensor)

    @cached_property
    def table(self) -> Table:
        """A row for each node that ran, in order."""
        nodes = self._snapshot.nodes
        rows = (
            (
                position,
                name,
                total.first.op if total.first.name == name else nodes[name].op,
                short_device(total.first.device),
                round(total.first.start, 1),
                round(total.time, 1),
                total.runs or 1,
                total.memory,
                "; ".join(self.values[tensor] for tensor in self._by_node.get(name, ())[:3]),
            )
            for position, (name, total) in enumerate(self._totals.items(), 1)
        )
        return Table(f"{count(len(self.order), 'node')} ran", _COLUMNS, rows)

    @cached_property
    def _timeline(self) -> str:
        """An SVG document with a band for each device."""
        return timeline(self.events)

    def save(self, path: str | os.PathLike[str]) -> Path:
        """Write a Chrome trace (``.json``), which Perfetto opens, or the timeline (``.svg``)."""
        suffix = Path(path).suffix.lower()
        if suffix not in (".json", ".svg"):
            raise FileError(f"End {path} in .json for a Chrome trace, or in .svg for the timeline.")
        return atomic.write(path, self._timeline if suffix == ".svg" else chrome_trace(self.events))

    def _overlay(self) -> Overlay:
        """The graph coloured by time, with a step for each node that ran."""
        nodes = self._snapshot.nodes
        notes = {name: {"did not run": why} for name, why in self.skipped.items()}
        for row in self.table:
            notes[row["node"]] = {
                "order": f"{row['order']:,} of {len(self.order):,}",
                "real device": row["device"],
                "time": time_text(row["time_us"]),
                "memory": bytes_text(row["bytes"]),
                **({"executions": f"{row['runs']:,}"} if row["runs"] > 1 else {}),
            }
        for name, tensors in self._by_node.items():
            notes.setdefault(name, {}).update((tensor, self.values[tensor]) for tensor in tensors)
        marks = {name: time for name, time in self.times.items() if name in nodes}
        dimmed = frozenset(self.skipped)
        steps = _Steps(self, list(marks))
        title = f"{self._title}, time in µs"
        return Overlay(title, self._snapshot, marks, self._labels, dimmed, notes, steps=steps)

    @property
    def _title(self) -> str:
        devices = count(len(set(self.devices.values())), "device")
        return f"{count(len(self.order), 'node')} on {devices}"

    def __repr__(self) -> str:
        return "<Trace of one run>"  # which nodes Grappler leaves may vary with the processor

    def _repr_html_(self) -> str:
        span = max((event.start + event.duration for event in self.events), default=0)
        title = f"Ran {self._title} in {time_text(span)}. Dimmed nodes did not run."
        return block(
            paragraphs([title]),
            image(self._timeline, "Timeline of the run"),
            self.picture._repr_html_(),
            folded(
                "Order, times and values", self.table._repr_html_(), is_open=len(self.order) < 16
            ),
        )


class _Steps(Sequence[Step]):
    """The run as it stood after each node. Lazy, since a step costs by the size of the graph."""

    def __init__(self, trace: Trace, order: list[str]) -> None:
        self._trace, self._order = trace, order

    def __len__(self) -> int:
        return len(self._order)

    def __getitem__(self, position: Any) -> Any:
        trace, name = self._trace, self._order[position]
        done = self._order[: position % len(self) + 1]
        waiting = set(self._order[len(done) :])
        for node in trace._snapshot:  # a value that was optimized away follows its inputs
            if node.name in trace.skipped and not waiting.isdisjoint(node.sources):
                waiting.add(node.name)
        labels = {t: text for t, text in trace._labels.items() if Ref.parse(t).node not in waiting}
        value = "; ".join(trace.values[tensor] for tensor in trace._by_node.get(name, ())[:3])
        marks = {**dict.fromkeys(done, "done"), name: "running"}
        return Step(f"{name} = {value}" if value else name, name, None, marks, labels)
