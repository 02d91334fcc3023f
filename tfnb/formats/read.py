"""Any source to a snapshot for pictures, or to a model for loading. Nothing here runs a graph."""

import os
from collections import Counter
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from tfnb._tf.protobufs import MetaGraphDef, SavedModel
from tfnb.base.text import listing
from tfnb.errors import FileError, GraphError
from tfnb.formats import locate, objects, tracing
from tfnb.formats.model import Model
from tfnb.graph import limits, shapes
from tfnb.graph.snapshot import Snapshot

Tags = str | Iterable[str] | None


def snapshot(
    source: Any, *, tags: Tags = None, inputs: Any = None, training: bool | None = None
) -> Snapshot:
    """The graph as it is written, even with unknown ops, cycles or dangling inputs."""
    found = model(source, tags=tags, any_tags=True, inputs=inputs, training=training)
    return shapes.with_inferred(snapshot_of(found.graph_def, found.label))


def model(
    source: Any,
    *,
    tags: Tags = None,
    any_tags: bool = False,
    inputs: Any = None,
    training: bool | None = None,
) -> Model:
    """Everything that a source says of itself. `any_tags` settles a choice by the first graph."""
    if isinstance(source, Model):
        return source
    if isinstance(source, SavedModel):
        source = _choose(source, tags, any_tags, "The SavedModel")
    if isinstance(source, str | os.PathLike):
        found = _from_file(source, tags, any_tags)
    else:
        found = objects.model_of(source, inputs, training)
    if training and not tracing.is_traceable(source):
        raise GraphError(tracing.no_training(found.label))
    return found


def _from_file(source: Any, tags: Tags, any_tags: bool) -> Model:
    if "://" in str(source):
        raise FileError(f"{source} is an address. Download the model, and give its path.")
    file, parsed = locate.read_graph_file(Path(os.path.expanduser(os.fsdecode(source))))
    if isinstance(parsed, SavedModel):
        meta = _choose(parsed, tags, any_tags, str(file))
        return Model(str(file), meta.graph_def, meta, file, saved_model=True)
    if isinstance(parsed, MetaGraphDef):
        return Model(str(file), parsed.graph_def, parsed, file)
    return Model(str(file), parsed, MetaGraphDef(), file)


def snapshot_of(graph_def: Any, label: str) -> Snapshot:
    """With the outputs that each node declares. Refuses duplicate names."""
    limits.check_nodes(len(graph_def.node), label)
    found = Snapshot.from_graph_def(graph_def, shapes.Declared)
    if len(found) < len(graph_def.node):
        uses = Counter(proto.name for proto in graph_def.node)
        twice = listing(repr(name) for name, number in uses.items() if number > 1)
        raise FileError(f"{label} has duplicate node names: {twice}.")
    return found


def _choose(saved: Any, tags: Tags, any_tags: bool, label: str) -> Any:
    offered = [set(meta.meta_info_def.tags) for meta in saved.meta_graphs]
    if tags is None:
        if len(offered) == 1 or (any_tags and offered and {"serve"} not in offered):
            return saved.meta_graphs[0]
        wanted = {"serve"}
    else:
        wanted = {t.strip() for t in (tags.split(",") if isinstance(tags, str) else tags)} - {""}
    if wanted in offered:
        return saved.meta_graphs[offered.index(wanted)]
    problem = "holds several graphs" if tags is None else f"has no graph tagged {sorted(wanted)}"
    choices = " or ".join(f"tags={sorted(one)}" for one in offered)
    raise FileError(f"{label} {problem}. Give {choices}.")
