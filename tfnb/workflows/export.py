"""`Session.export` and `Session.write_events`: taking the graph out for other tools."""

import re
from collections.abc import Iterable, Mapping
from html import escape
from pathlib import Path
from typing import Any

import tensorflow as tf

from tfnb._tf.ops import handle_op
from tfnb.build.snapshots import display_names
from tfnb.errors import FileError, GraphError
from tfnb.formats import events, export, saved_model, surgery
from tfnb.formats.atomic import StrPath
from tfnb.graph import kinds
from tfnb.graph.record import Record, needed
from tfnb.graph.snapshot import Snapshot
from tfnb.graph.table import count, listing
from tfnb.runtime.state import TABLES
from tfnb.workflows.core import Core

_FROZEN = {".pb": "a frozen GraphDef", ".pbtxt": "a frozen text GraphDef"}
_OTHER_FORMATS = (".h5", ".keras", ".onnx", ".tflite", ".meta", ".ckpt", ".txt", ".json", ".tfnb")


class Written:
    """A file or folder that was written. It can be given wherever a path is taken."""

    def __init__(self, path: Path, what: str) -> None:
        self.path = path
        self._what = what

    def __fspath__(self) -> str:
        return str(self.path)

    def __repr__(self) -> str:
        return f"Wrote {self.path.name}: {self._what}"

    def _repr_html_(self) -> str:
        return f'<div class="tex2jax_ignore mathjax_ignore">{escape(repr(self))}</div>'


def export_model(core: Core, path: StrPath, inputs: Any, outputs: Any) -> Written:
    target = Path(path).expanduser()
    suffix = target.suffix.lower()
    if suffix in _OTHER_FORMATS:
        raise FileError(
            f"Cannot export to {target}: the suffix must be .pb or .pbtxt for a frozen graph, "
            "or none for a SavedModel."
        )
    served = _served(core, inputs, outputs)
    if suffix in _FROZEN:
        size = export.write_frozen(target, served, text=suffix == ".pbtxt")
    else:
        size = saved_model.write(target, served)
    what = f"{_FROZEN.get(suffix, 'a SavedModel')} of {count(size, 'node')}"
    return Written(target, f"{what}, with {count(len(served.values), 'variable')}")


def _keyed(core: Core, things: Any, role: str) -> dict[str, Any]:
    """Key to tensor. Tensors given without keys are keyed by their names."""
    if not isinstance(things, Mapping):
        listed = things if isinstance(things, list | tuple) else [things]
        titles = [core.for_display(thing)[1].removesuffix(":0") for thing in listed]
        things = {
            re.sub(r"\W", "_", title): thing for title, thing in zip(titles, listed, strict=True)
        }
    for key, thing in things.items():
        if not isinstance(key, str) or not key:
            raise GraphError(f"The keys of {role} must be names, not {key!r}.")
        if isinstance(thing, list | tuple | dict | tf.SparseTensor | tf.RaggedTensor):
            raise GraphError(f"{role}[{key!r}] must be one dense tensor. Give each part a key.")
    return {key: core.for_display(thing)[0] for key, thing in things.items()}


def _served(core: Core, inputs: Any, outputs: Any) -> export.Served:
    results = _keyed(core, outputs, "outputs")
    if not results:
        raise GraphError("outputs is empty. Give the tensors to export, by key.")
    fetches = list(results.values())
    with core.lock:
        if inputs is None:
            inputs = list(core.needs(fetches).placeholders)
        fed = _keyed(core, inputs, "inputs")
        needs = core.needs(fetches, list(fed.values()))
        if needs.no_value:
            raise GraphError(f"Cannot export: {needs.no_value}")
        cone = core.cone(fetches, inputs=list(fed.values()))
        if cone.targets:
            raise GraphError(
                f"Cannot export {cone.targets[0]!r}: it is an operation with no value."
            )
        request = core.runner.request(fetches, list(fed.values()))
        records = needed(request.fetches, (), [feed.port for feed in request.feeds])
        tables = [record for record in records if record.op in TABLES]
        names = display_names(core.draft, tables, merge=False)
        contents = {names[record]: one for record, one in current_state(core, tables).items()}
    roots = [ref.node for ref in (*cone.fetches, *cone.fed)]
    snapshot = surgery.prune(cone.snapshot, roots, {})
    served = export.Served(
        snapshot,
        dict(zip(fed, cone.fed, strict=True)),
        dict(zip(results, cone.fetches, strict=True)),
        {name: value for name, value in cone.values.items() if name in snapshot.nodes},
        {name: one for name, one in contents.items() if name in snapshot.nodes},
        frozenset(trainable_names(core)),
    )
    _check_complete(snapshot, served)
    return served


def _check_complete(snapshot: Snapshot, served: export.Served) -> None:
    fed = {ref.node for ref in served.inputs.values()}
    if unfed := [n for n in snapshot if n.op in kinds.PLACEHOLDERS and n.name not in fed]:
        raise GraphError(
            f"The outputs also need {listing(n.describe() for n in unfed)}. Add them to inputs."
        )
    for node in snapshot:
        if node.name in fed and node.op not in kinds.PLACEHOLDERS:
            raise GraphError(
                f"{node.describe()} cannot be an input, since the outputs need it to run as well. "
                "Make all of its outputs that are used inputs, or choose an earlier tensor."
            )
        empty_table = node.op in kinds.STATIC_TABLES and node.name not in served.tables
        if empty_table or (node.op in kinds.VARIABLES and node.name not in served.values):
            raise GraphError(f"{node.describe()} has no value to export. Initialize it first.")


def current_state(core: Core, holders: Iterable[Record]) -> dict[Record, Any]:
    """The contents of those variables and tables, after any initializers that are due."""
    by_record = {record: record.resource for record in holders if record.resource}
    if any(map(core.runtime.initializers.is_pending, by_record.values())):
        core.runtime.give_values()
    values = core.runtime.store.values(by_record.values())
    return {
        record: values[resource] for record, resource in by_record.items() if resource in values
    }


def trainable_names(core: Core) -> list[str]:
    variables = core.draft.graph.get_collection(tf.compat.v1.GraphKeys.TRAINABLE_VARIABLES)
    return [op.name for variable in variables if (op := handle_op(variable)) is not None]


def write_events(core: Core, logdir: StrPath, summaries: Any, feed_dict: Any, step: int) -> Written:
    folder = Path(logdir).expanduser()
    if summaries is None:
        collected = core.draft.graph.get_collection(tf.compat.v1.GraphKeys.SUMMARIES)
        fed = list(feed_dict or ())
        # With no feeds at all, the call is for the graph, and for what it can tell unfed.
        quiet = (s for s in collected if not ((n := core.needs(s, fed)).placeholders or n.effects))
        summaries = collected if fed else list(quiet)
    listed = list(summaries) if isinstance(summaries, list | tuple) else [summaries]
    pending = [core.for_display(one)[0] for one in listed if not isinstance(one, bytes)]
    values = [one for one in listed if isinstance(one, bytes)]
    values += core.run(pending, feed_dict) if pending else []
    if not all(isinstance(value, bytes) for value in values):
        raise GraphError("summaries must be tf.compat.v1.summary tensors, or their values.")
    events.write(folder, graph_def=core.graph_def(), summaries=values, step=step)
    noun = "summary" if len(values) == 1 else "summaries"
    return Written(folder, f"the graph and {len(values)} {noun}")
