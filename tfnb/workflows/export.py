"""`Session.export`: part of the graph as a frozen GraphDef or a SavedModel."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import tensorflow as tf

from tfnb.build.snapshots import display_names
from tfnb.errors import FileError, GraphError
from tfnb.formats import export, saved_model, surgery
from tfnb.formats.atomic import StrPath
from tfnb.graph import kinds
from tfnb.graph.snapshot import Snapshot
from tfnb.graph.table import count, listing
from tfnb.runtime.state import TABLES
from tfnb.workflows.core import Core
from tfnb.workflows.requests import as_list
from tfnb.workflows.weights import current_state, trainable_names
from tfnb.workflows.written import Written

_FROZEN = {".pb": "a frozen GraphDef", ".pbtxt": "a frozen text GraphDef"}
_OTHER_FORMATS = (".h5", ".keras", ".onnx", ".tflite", ".meta", ".ckpt", ".txt", ".json", ".tfnb")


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
        listed = as_list(things)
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
        records = core.runner.request(fetches, list(fed.values())).query.needed()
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
