"""A cone of a session as a file that needs no tfnb: a frozen GraphDef or a SavedModel."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf
from google.protobuf import text_format

from tfnb._tf.custom_gradients import CAPTURES, LIBRARY, PARTS
from tfnb._tf.loaded import GRADIENTS
from tfnb.base import atomic
from tfnb.base.text import free_name
from tfnb.errors import GraphError
from tfnb.exporting.flatten import without_calls, without_idle_updates
from tfnb.exporting.freeze import freeze
from tfnb.exporting.plain_names import unscoped
from tfnb.graph import edit, kinds, limits, rewrite
from tfnb.graph.shapes import declared
from tfnb.graph.snapshot import Output, Ref, Snapshot


@dataclass(frozen=True, eq=False)
class Served:
    """What to export. Each input is a placeholder, and there are no others."""

    snapshot: Snapshot
    inputs: Mapping[str, Ref]
    outputs: Mapping[str, Ref]
    values: Mapping[str, Any]
    tables: Mapping[str, tuple[Any, Any]]
    trainable: frozenset[str] = frozenset()
    composites: Mapping[tuple[str, str], "Composite"] = field(default_factory=dict)  # by role, key


class Composite(NamedTuple):
    """A sparse or ragged tensor. Its parts are inputs or outputs like any other."""

    info: Any  # its TensorInfo, with the session's names
    parts: Mapping[str, str]  # each part's key, and its name in `info`


def portable(snapshot: Snapshot) -> Snapshot:
    """The snapshot without what means something only in this process or on this machine."""
    if ops := sorted(edit.op_types(snapshot) & kinds.PY_FUNCS):
        where = next((node.describe() for node in snapshot if node.op in ops), f"A {ops[0]} op")
        raise GraphError(f"{where} calls Python, which no file can hold. Rewrite it with ops.")

    unmarked = {"_gradient_op_type": None}
    snapshot = edit.with_attrs_everywhere(snapshot, GRADIENTS.__contains__, lambda _: unmarked)
    snapshot = edit.with_attrs_everywhere(
        snapshot, "IdentityN".__eq__, lambda proto: rewrite.disowning(proto, foreign=True)
    )
    snapshot = unscoped(rewrite.without_devices(snapshot, None, []))
    return edit.updated(snapshot, (n._replace(colocated=()) for n in snapshot if n.colocated))


def frozen(served: Served) -> Snapshot:
    """Plain ops and constants. Tables are still to be filled."""
    limits.check_bytes(sum(np.asarray(v).nbytes for v in served.values.values()), "A frozen graph")
    flat = without_calls(portable(served.snapshot))
    flat = without_idle_updates(flat, [*served.outputs.values(), *served.inputs.values()])
    bare = dict.fromkeys(("_gradient_op_type", LIBRARY, CAPTURES, PARTS))
    return freeze(
        edit.with_attrs_everywhere(flat, "IdentityN".__eq__, lambda _: bare), served.values
    )


def write_frozen(path: Path, served: Served, *, text: bool) -> int:
    """Returns the number of nodes written."""
    snapshot = _with_filled_tables(frozen(served), served.tables)
    snapshot = _with_keys_as_names(snapshot, served)
    sizes = (node.proto.ByteSize() + 2 * len(node.name) for node in snapshot)
    limits.check_bytes(sum(sizes), "A frozen graph")
    graph_def = snapshot.to_graph_def()
    data = (
        text_format.MessageToString(graph_def)
        if text
        else graph_def.SerializeToString(deterministic=True)
    )
    atomic.write(path, data)
    return len(snapshot)


def _with_filled_tables(snapshot: Snapshot, tables: Mapping[str, tuple[Any, Any]]) -> Snapshot:
    """A GraphDef has no init op, so each table's users wait for it to be filled."""
    for name, entries in tables.items():
        table = snapshot.nodes[name]
        if table.op == "MutableHashTableV2" and not _is_changed(snapshot):
            table = edit.with_attrs(table, op="HashTableV2")  # filling it again costs nothing
        if table.op in kinds.STATIC_TABLES or not _is_changed(snapshot):
            filler = edit.table_filler(table, *entries, snapshot.nodes)
            users = (snapshot.nodes[user] for user in snapshot.consumers.get(name, ()))
            waiting = [user._replace(controls=(*user.controls, filler[-1].name)) for user in users]
            snapshot = edit.updated(snapshot, [table, *filler, *waiting])
        else:
            raise GraphError(
                f"Cannot freeze the table {table.describe()}: the outputs change a table. "
                "Export a SavedModel (a path with no suffix)."
            )
    return snapshot


def _is_changed(snapshot: Snapshot) -> bool:
    return any(
        op.startswith(("LookupTableInsert", "LookupTableRemove")) for op in edit.op_types(snapshot)
    )


def _with_keys_as_names(snapshot: Snapshot, served: Served) -> Snapshot:
    """A GraphDef has no signature, so each key becomes a node, beside the tensor's own name."""
    wanted = {key: ref for side in (served.outputs, served.inputs) for key, ref in side.items()}
    if invalid := [
        key
        for key in wanted
        if rewrite.valid_name(key) != key and key not in snapshot.nodes and str(wanted[key]) != key
    ]:
        raise GraphError(f"The key {invalid[0]!r} cannot name a node. Use letters, digits and _.")
    if twice := [key for key, ref in served.outputs.items() if wanted[key] != ref]:
        raise GraphError(f"In a frozen graph, {twice[0]!r} cannot name an input and an output.")
    keys = {key: ref for key, ref in wanted.items() if Ref.parse(key) != ref}
    moved: dict[str, str] = {}
    for key in (key for key in keys if key in snapshot.nodes):
        moved[key] = free_name(key, snapshot.nodes, wanted, set(moved.values()))
    dtypes = {key: _dtype(served.snapshot, ref) for key, ref in keys.items()}
    snapshot = rewrite.rename(snapshot, moved)
    added = []
    for key, ref in keys.items():
        own = Ref(moved.get(ref.node, ref.node), ref.port)
        if key in served.inputs:
            added.append(snapshot.nodes[own.node]._replace(name=key))
            added.append(edit.new_node(own.node, "Identity", [Ref(key)], T=dtypes[key]))
        else:
            added.append(edit.new_node(key, "Identity", [own], T=dtypes[key]))
    return edit.updated(snapshot, added)


def _dtype(snapshot: Snapshot, ref: Ref) -> Any:
    return tf.as_dtype(output_of(snapshot, ref).dtype)


def output_of(snapshot: Snapshot, ref: Ref) -> Output:
    return (
        snapshot.output(ref)
        or declared(snapshot.nodes[ref.node].proto, snapshot.functions)[ref.port]
    )
