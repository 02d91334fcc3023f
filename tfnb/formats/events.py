"""Event files: the logs that TensorBoard opens."""

import time
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import tensorflow as tf
from google.protobuf.message import DecodeError

from tfnb._tf import sources
from tfnb._tf.protobufs import Event, GraphDef, MetaGraphDef, RunMetadata
from tfnb.base import atomic
from tfnb.errors import FileError
from tfnb.graph import limits


class NoGraphError(FileError):
    """An event file is sound, but no graph was logged in it."""


def is_log(path: Path) -> bool:
    """Whether the file starts with a whole record."""
    try:
        return next(sources.records(str(path)), None) is not None
    except tf.errors.OpError:
        return False


def last_graph(path: Path) -> Any:
    """The last GraphDef or MetaGraphDef logged. A log still being written may end midway."""
    found, damaged = None, False
    try:
        for record in sources.records(str(path)):
            found = _graph_in(Event.FromString(record)) or found
    except (tf.errors.OpError, DecodeError):
        damaged = True
    if found is not None:
        return found
    if damaged:
        raise FileError(f"{path} is a truncated or damaged event file, or holds other records.")
    raise NoGraphError(
        f"{path} is an event file with no graph of ops in it. Log one with tf.summary.graph."
    )


def write(folder: Path, *, graph_def: Any, summaries: Iterable[bytes], step: int) -> Path:
    """Add one event file to a log folder."""
    now = time.time()
    limits.check_bytes(sum(node.ByteSize() for node in graph_def.node), "The graph")
    logged = [
        Event(wall_time=now, file_version="brain.Event:2"),
        Event(wall_time=now, graph_def=graph_def.SerializeToString()),
    ]
    for summary in summaries:
        logged.append(Event(wall_time=now, step=step))
        logged[-1].summary.ParseFromString(summary)
    # TensorBoard reads a run's files in the order of their names.
    path = folder / f"events.out.tfevents.{now:.6f}.tfnb"
    with atomic.named_file(path) as draft:
        try:
            with tf.io.TFRecordWriter(str(draft)) as writer:
                for event in logged:
                    writer.write(event.SerializeToString())
        except tf.errors.OpError as error:
            raise FileError(f"Cannot write {path}: {error.message}") from error
    return path


def _graph_in(event: Any) -> Any:
    if event.graph_def:
        graph_def = GraphDef.FromString(event.graph_def)
        return graph_def if graph_def.node else None
    if event.meta_graph_def:
        meta = MetaGraphDef.FromString(event.meta_graph_def)
        return meta if meta.graph_def.node else None
    for value in event.summary.value:  # as tf.summary.trace_export writes it
        if value.metadata.plugin_data.plugin_name.startswith("graph_run_metadata"):
            traced = RunMetadata.FromString(b"".join(value.tensor.string_val)).function_graphs
            graphs = [one.pre_optimization_graph for one in traced]
            largest = max(graphs[::-1], key=_size, default=GraphDef())  # eager ops are there too
            return largest if largest.node else None
    return None


def _size(graph_def: Any) -> int:
    return sum(not node.op.startswith("_") for node in graph_def.node)
