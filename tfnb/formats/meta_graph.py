"""What a MetaGraph says besides its graph: assets, init ops, variables, collections, signatures."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

import tensorflow as tf
from google.protobuf.message import DecodeError

from tfnb._tf.protobufs import AssetFileDef, TypeSpecProto, VariableDef
from tfnb.formats.model import Model
from tfnb.graph import edit, kinds, order
from tfnb.graph.protos import attr
from tfnb.graph.snapshot import Ref, Snapshot

TRAINABLE, GLOBAL, LOCAL = "trainable_variables", "variables", "local_variables"
INIT_SIGNATURE = "__saved_model_init_op"
_INIT_COLLECTIONS = ("saved_model_main_op", "legacy_init_op")
_ASSET_COLLECTIONS = ("saved_model_assets", "asset_filepaths")
_VARIABLE_COLLECTIONS = (
    *(GLOBAL, TRAINABLE, LOCAL, "model_variables", "moving_average_variables"),
    *("metric_variables", "trainable_resource_variables", "global_step"),
)
_COMPOSITES = {
    TypeSpecProto.SPARSE_TENSOR_SPEC: "sparse",
    TypeSpecProto.RAGGED_TENSOR_SPEC: "ragged",
}
_APPLIES = ("Apply", "ResourceApply", "SparseApply", "ResourceSparseApply")


def collection(meta: Any, key: str, kind: str = "node_list") -> list[Any]:
    return list(getattr(meta.collection_def[key], kind).value) if key in meta.collection_def else []


def parsed(kind: Any, blobs: Iterable[bytes]) -> Iterator[Any]:
    for blob in blobs:
        try:
            yield kind.FromString(blob)
        except DecodeError:
            continue  # a collection is advice: the nodes load without it


def with_assets(snapshot: Snapshot, model: Model, notices: list[str]) -> Snapshot:
    """Make each tensor that names an asset a constant with the file's full path."""
    if model.file is None or not model.saved_model:
        return snapshot
    packed = collection(model.meta, "saved_model_assets", "any_list")
    constants = []
    for asset in model.meta.asset_file_def or parsed(AssetFileDef, (one.value for one in packed)):
        name = Ref.parse(asset.tensor_info.name).node
        if name in snapshot.nodes:
            path = model.file.absolute().parent / "assets" / asset.filename
            constants.append(edit.constant(name, str(path), tf.string))
            if not path.exists():
                notices.append(f"The model's asset {path} is missing.")
    return edit.updated(snapshot, constants)


def setup_ops(snapshot: Snapshot, model: Model) -> list[str]:
    """The ops to run once after the weights are in place, with groups taken apart."""
    meta, nodes = model.meta, snapshot.nodes
    named = [name for key in _INIT_COLLECTIONS for name in collection(meta, key)][:1]
    if INIT_SIGNATURE in meta.signature_def:
        named = [info.name for info in meta.signature_def[INIT_SIGNATURE].outputs.values()]
    roots = [name for text in named if (name := Ref.parse(text).node) in nodes]

    def members(name: str) -> list[str]:
        return [n for n in nodes[name].controls if n in nodes] if nodes[name].op == "NoOp" else []

    return [name for name in order.postorder(roots, members) if nodes[name].op != "NoOp"]


def companions(snapshot: Snapshot, setup: Iterable[str]) -> dict[str, list[str]]:
    """For each variable or table, the nodes that give it its first value."""
    nodes = snapshot.nodes
    found: dict[str, list[str]] = {}
    for name in setup:
        for needed in order.ancestors(snapshot, [name]):
            if kinds.holds_state(nodes[needed].op):
                found.setdefault(needed, []).append(name)
    for target, initializer in initializers(snapshot).items():
        found.setdefault(target, []).append(initializer)
    return found


def initializers(snapshot: Snapshot) -> dict[str, str]:
    """For each variable and fixed table that has one, the node that gives it its first value."""
    nodes = snapshot.nodes
    setters = kinds.ASSIGNS | kinds.TABLE_INITIALIZERS
    pairs = [
        (target, node)
        for node in nodes.values()
        if node.op in setters and node.inputs and (target := nodes.get(node.inputs[0].node))
    ]
    found: dict[str, str] = {}
    for target, node in pairs:
        if target.op in kinds.STATIC_TABLES or node.name == f"{target.name}/Assign":
            found.setdefault(target.name, node.name)
    others = [(t, n) for t, n in pairs if t.op in kinds.VARIABLES and t.name not in found]
    if others:  # any assignment will do whose value needs no feed, file or state
        open_ended = kinds.PLACEHOLDERS | kinds.RESTORES
        roots = [n.name for n in snapshot if n.op in open_ended or kinds.holds_state(n.op)]
        tainted = set(
            order.descendants(snapshot, [*roots, *snapshot.consumers.keys() - nodes.keys()])
        )
        for target, node in others:
            if not any(ref.node in tainted for ref in node.inputs[1:]):
                found.setdefault(target.name, node.name)
    return found


def variable_collections(
    snapshot: Snapshot, meta: Any, objects: Mapping[str, int]
) -> dict[str, list[str]]:
    """Collection key to variable node names. With nothing recorded, the nodes tell."""
    variables = {n.name: n for n in snapshot.nodes.values() if n.op in kinds.VARIABLES}
    if not variables:
        return {}
    found = {}
    for key in _VARIABLE_COLLECTIONS:
        described = parsed(VariableDef, collection(meta, key, "bytes_list"))
        texts = [*collection(meta, key), *(one.variable_name for one in described)]
        found[key] = [name for text in texts if (name := Ref.parse(text).node) in variables]
    if saved := meta.object_graph_def.nodes:
        trainable = {number for number, one in enumerate(saved) if one.variable.trainable}
        known = [name for name in variables if objects.get(name) in trainable]
        found[TRAINABLE] = known if objects else _seem_trainable(snapshot, variables)
    elif not any(key in meta.collection_def for key in _VARIABLE_COLLECTIONS):
        found[TRAINABLE] = _seem_trainable(snapshot, variables)
    local = set(found[LOCAL])
    found[GLOBAL] = [name for name in variables if name not in local]
    return {key: names for key, names in found.items() if names}


def _seem_trainable(snapshot: Snapshot, variables: dict[str, Any]) -> list[str]:
    """Those that an optimizer in the graph updates; failing that, floats that are no statistic."""
    updated = {n.inputs[0].node for n in snapshot if n.op.startswith(_APPLIES) and n.inputs}
    if updated & set(variables):
        return [name for name in variables if name in updated]
    floats = {
        tf.as_dtype(name).as_datatype_enum for name in ("half", "bfloat16", "float32", "double")
    }
    return [
        name
        for name, node in variables.items()
        if attr(node, "dtype").type in floats and "moving_" not in name.rpartition("/")[2]
    ]


def plain_collections(meta: Any) -> dict[str, list[str]]:
    """The collections of tensors and operations, such as summaries, losses and update_ops."""
    special = {*_VARIABLE_COLLECTIONS, *_INIT_COLLECTIONS, *_ASSET_COLLECTIONS}
    return {key: collection(meta, key) for key in sorted(meta.collection_def) if key not in special}


def signatures(meta: Any, rename: Callable[[str], str | None]) -> dict[str, Any]:
    """Each signature's inputs and outputs: a tensor's name, or a composite's kind and names.

    Tensors that `rename` leaves out are dropped, and so is a signature that loses every output.
    """

    def entry(info: Any) -> Any:
        kind, names = "", [info.name]
        if info.HasField("coo_sparse"):
            parts = info.coo_sparse
            kind = "sparse"
            names = [parts.indices_tensor_name, parts.values_tensor_name]
            names.append(parts.dense_shape_tensor_name)
        elif info.HasField("composite_tensor"):
            spec = info.composite_tensor.type_spec
            kind = _COMPOSITES.get(spec.type_spec_class, "parts")
            names = [part.name for part in info.composite_tensor.components]
        renamed = [rename(name) for name in names]
        return None if None in renamed else [kind, *renamed] if kind else renamed[0]

    def entries(infos: Any) -> dict[str, Any]:
        return {key: found for key in sorted(infos) if (found := entry(infos[key]))}

    return {
        key: {"inputs": entries(signature.inputs), "outputs": outputs}
        for key, signature in sorted(meta.signature_def.items())
        if ((outputs := entries(signature.outputs)) or not signature.outputs)
        and not key.startswith("__saved_model_")
    }
