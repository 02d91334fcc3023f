"""What ran, where and when, read from TensorFlow's step statistics."""

import json
import re
from collections.abc import Callable, Collection, Sequence
from typing import Any, NamedTuple

import tensorflow as tf

from tfnb._tf.capi import op_def
from tfnb.graph.snapshot import Output
from tfnb.probes.runtime_names import RECEIVES, SENDS, owner

_PLUMBING = re.compile(r"_(SOURCE|SINK|arg_|retval_|recv_|send_).*")
_KERNEL = re.compile(r"= (\w+)\(")
_ONEDNN = re.compile(r"^_Mkl(Native)?")


class Event(NamedTuple):
    """One execution of one kernel."""

    name: str  # as the runtime has it: an op in a loop body is "while/body/_1/add"
    node: str | None  # the node of the graph that it is, or is part of
    op: str
    device: str
    start: float  # microseconds from the start of the run
    duration: float  # microseconds
    memory: int  # bytes allocated, for outputs and for working space
    outputs: tuple[tuple[int, Output], ...]  # by port
    kernel: str  # the op, or what the runtime put in its place: "_MklMatMul" under oneDNN

    @property
    def is_transfer(self) -> bool:
        return self.op in (*SENDS, *RECEIVES, "RecvTensor")


def events_of(
    step_stats: Any, nodes: Collection[str], logical: Callable[[str], str]
) -> list[Event]:
    """In the order in which they started. `logical` undoes the live graph's naming."""
    records = [
        (device.device, stats)
        for device in step_stats.dev_stats
        for stats in device.node_stats
        if device.device.startswith("/job:") and not _PLUMBING.fullmatch(stats.node_name)
    ]
    first = min((_start(stats) for _, stats in records), default=0)
    events = []
    for device, stats in sorted(records, key=lambda record: _start(record[1])):
        name = logical(stats.node_name)
        match = _KERNEL.search(stats.timeline_label)
        kernel = match[1] if match else stats.node_name
        nanoseconds = stats.op_end_rel_nanos or 1000 * stats.op_end_rel_micros
        event = Event(
            name,
            owner(name, nodes),
            _op_of(kernel),
            device,
            (_start(stats) - first) / 1000,
            nanoseconds / 1000,
            sum(allocator.total_bytes for allocator in stats.memory),
            tuple((output.slot, _output(output.tensor_description)) for output in stats.output),
            kernel,
        )
        events.append(event._replace(node=None) if event.is_transfer else event)
    return events


def lanes(events: Sequence[Event]) -> list[int]:
    """For each event a row of its device, such that no two in a row overlap.

    TensorFlow does not record which thread ran an op.
    """
    ends: dict[str, list[float]] = {}
    rows = []
    for event in events:
        busy = ends.setdefault(event.device, [])
        row = next((row for row, end in enumerate(busy) if end <= event.start), len(busy))
        busy[row : row + 1] = [event.start + event.duration]
        rows.append(row)
    return rows


def chrome_trace(events: Sequence[Event]) -> str:
    """The Trace Event Format, which chrome://tracing and Perfetto open."""
    pids = {device: pid for pid, device in enumerate(sorted({e.device for e in events}))}
    records: list[dict[str, Any]] = [
        {"ph": "M", "name": "process_name", "pid": pid, "args": {"name": device}}
        for device, pid in pids.items()
    ]
    for event, row in zip(events, lanes(events), strict=True):
        shapes = [str(output) for _, output in event.outputs]
        records.append(
            {
                "ph": "X",
                "name": event.name,
                "cat": event.op,
                "pid": pids[event.device],
                "tid": row,
                "ts": event.start,
                "dur": event.duration,
                "args": {"kernel": event.kernel, "bytes": event.memory, "outputs": shapes},
            }
        )
    return json.dumps({"traceEvents": records})


def _op_of(kernel: str) -> str:
    """The op that a oneDNN kernel stands for, so that a trace reads alike on every processor."""
    plain = _ONEDNN.sub("", kernel)
    return next((op for op in (plain, f"_{plain}") if op_def(op)), kernel)


def _start(stats: Any) -> int:
    return int(stats.all_start_nanos or 1000 * stats.all_start_micros)


def _output(description: Any) -> Output:
    dtype = tf.as_dtype(description.dtype).base_dtype.name if description.dtype else "?"
    return Output(dtype, tuple(dim.size for dim in description.shape.dim))
