"""Any source to a snapshot for pictures, or to a model for loading. Nothing here runs a graph."""

import os
from collections import Counter
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from tensorflow.core.protobuf.meta_graph_pb2 import MetaGraphDef
from tensorflow.core.protobuf.saved_model_pb2 import SavedModel

from tfnb.errors import FileError
from tfnb.formats import limits, locate, memory, outputs
from tfnb.formats.model import Model
from tfnb.graph.collector import paused_collector
from tfnb.graph.snapshot import Node, Ref, Snapshot, colocation_of
from tfnb.graph.table import listing

Tags = str | Iterable[str] | None


def snapshot(source: Any, *, tags: Tags = None) -> Snapshot:
    """The graph as it is written, even with unknown ops, cycles or dangling inputs."""
    found = model(source, tags=tags, any_tags=True)
    return outputs.with_inferred(snapshot_of(found.graph_def, found.label))


def model(source: Any, *, tags: Tags = None, any_tags: bool = False) -> Model:
    """Everything that a source says of itself. `any_tags` settles a choice by the first graph."""
    if isinstance(source, SavedModel):
        source = _choose(source, tags, any_tags, "The SavedModel")
    if not isinstance(source, str | os.PathLike):
        return memory.model_of(source)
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
    """As `Snapshot.from_graph_def`, but faster, with declared outputs, and refusing duplicates."""
    limits.check_nodes(len(graph_def.node), label)
    library = graph_def.library
    functions = {function.signature.name: function for function in library.function}
    nodes: dict[str, Node] = {}
    new, declared = tuple.__new__, outputs.Declared  # this loop is most of the time taken
    with paused_collector():
        for proto in graph_def.node:
            inputs, controls = [], []
            for text in proto.input[:]:
                if text[:1] == "^":
                    controls.append(text[1:])
                else:
                    inputs.append(Ref.parse(text) if ":" in text else new(Ref, (text, 0)))
            name = proto.name
            colocated = colocation_of(proto) if "_class" in proto.attr else ()
            nodes[name] = new(Node, (
                name, proto.op, tuple(inputs), tuple(controls), proto.device, proto, colocated,
                declared(proto, functions), *_LATER_FIELDS,
            ))  # fmt: skip
    if len(nodes) < len(graph_def.node):
        uses = Counter(proto.name for proto in graph_def.node)
        twice = listing(repr(name) for name, number in uses.items() if number > 1)
        raise FileError(f"{label} has duplicate node names: {twice}.")
    gradients = {pair.function_name: pair.gradient_func for pair in library.gradient}
    return Snapshot(nodes, functions, graph_def.versions.producer, gradients)


_LATER_FIELDS = tuple(Node._field_defaults[name] for name in Node._fields[8:])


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
