"""Writing a SavedModel that `tf.saved_model.load`, the v1 loader and TensorFlow Serving read."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import tensorflow as tf

from tfnb._tf import messages
from tfnb._tf.protobufs import SavedModel, SaverDef, VariableDef
from tfnb.base import atomic
from tfnb.base.text import free_name
from tfnb.errors import FileError
from tfnb.exporting.frozen import Composite, Served, output_of, portable
from tfnb.formats import locate
from tfnb.formats import meta_graph as meta_graph
from tfnb.graph import edit, kinds, limits
from tfnb.graph.protos import attr
from tfnb.graph.snapshot import Node, Ref, Snapshot
from tfnb.runtime.scratch import plain_session

_OWN_FILES = {"variables", "assets", "assets.extra", "fingerprint.pb", "keras_metadata.pb"}
_OWN_FILES |= {"saved_model.pb", "saved_model.pbtxt", "debug"}


def write(path: Path, served: Served, config: Any) -> int:
    """Returns the number of nodes written. `config` is for the session that writes the weights."""
    _check_replaceable(path)
    saved = SavedModel(saved_model_schema_version=1)
    meta = saved.meta_graphs.add()
    meta.meta_info_def.tags.append("serve")
    meta.meta_info_def.tensorflow_version = tf.__version__
    snapshot = _with_tables(portable(served.snapshot), served, meta)
    snapshot = _with_saver(snapshot, served, meta)
    limits.check_bytes(sum(node.proto.ByteSize() for node in snapshot), "The graph")
    meta.graph_def.CopyFrom(snapshot.to_graph_def())
    signature = meta.signature_def["serving_default"]
    signature.method_name = tf.saved_model.PREDICT_METHOD_NAME
    for infos, refs in ((signature.inputs, served.inputs), (signature.outputs, served.outputs)):
        for key, ref in refs.items():
            output = output_of(served.snapshot, ref)
            infos[key].name = str(ref)
            infos[key].dtype = tf.as_dtype(output.dtype).as_datatype_enum
            infos[key].tensor_shape.CopyFrom(tf.TensorShape(output.shape).as_proto())
    for (role, key), composite in served.composites.items():
        _join(getattr(signature, role), key, composite)
    with atomic.directory(path) as folder:
        (folder / "variables").mkdir()
        (folder / "saved_model.pb").write_bytes(saved.SerializeToString(deterministic=True))
        variables = {node.name: served.values[node.name] for node in _variables(snapshot)}
        if variables:
            _write_checkpoint(folder / "variables" / "variables", variables, snapshot, path, config)
    return len(snapshot)


def _join(infos: Any, key: str, composite: Composite) -> None:
    """Put one entry in the place of those of a composite tensor's parts."""
    names = {old: infos[part].name for part, old in composite.parts.items()}
    for part in composite.parts:
        del infos[part]
    info = infos[key]
    info.CopyFrom(composite.info)
    for part in info.composite_tensor.components:
        part.name = names[part.name]
    for field, old in info.coo_sparse.ListFields():
        setattr(info.coo_sparse, field.name, names[old])


def _check_replaceable(path: Path) -> None:
    """The whole folder is replaced, so it may hold nothing but an earlier SavedModel."""
    if not path.is_dir():
        return
    names = sorted(entry.name for entry in path.iterdir() if entry.name != ".DS_Store")
    foreign = [n for n in names if n not in _OWN_FILES] if locate.saved_model_in(path) else names
    if foreign:
        raise FileError(
            f"Cannot export to {path}: it holds other files, such as {foreign[0]!r}, that would be "
            "lost. Give a new folder."
        )


def _variables(snapshot: Snapshot) -> list[Node]:
    return [node for node in snapshot if node.op in kinds.VARIABLES]


def _with_tables(snapshot: Snapshot, served: Served, meta: Any) -> Snapshot:
    if not served.tables:
        return snapshot
    fillers = [
        edit.table_filler(snapshot.nodes[name], *entries, snapshot.nodes)
        for name, entries in served.tables.items()
    ]
    name = free_name("init_all_tables", snapshot.nodes)
    init = edit.new_node(name, "NoOp", controls=[nodes[-1].name for nodes in fillers])
    meta.collection_def["saved_model_main_op"].node_list.value.append(name)
    return edit.updated(snapshot, [*(node for nodes in fillers for node in nodes), init])


def _with_saver(snapshot: Snapshot, served: Served, meta: Any) -> Snapshot:
    variables = _variables(snapshot)
    if not variables:
        return snapshot
    scope = free_name("save", {name.partition("/")[0] for name in snapshot.nodes})
    names = [node.name for node in variables]
    types = {"list": {"type": [attr(node, "dtype").type for node in variables]}}
    added = [
        edit.constant(f"{scope}/Const", "model", tf.string),
        edit.constant(f"{scope}/tensor_names", names, tf.string),
        edit.constant(f"{scope}/shape_and_slices", [""] * len(names), tf.string),
    ]
    files = [Ref(node.name) for node in added]
    added.append(edit.new_node(f"{scope}/RestoreV2", "RestoreV2", files, dtypes=types))
    reads, assigns = [], []
    for port, node in enumerate(variables):
        read = edit.read_node(f"{scope}/read_{port}", node.name, node)
        op, attrs = edit.write_op(node)
        inputs = [Ref(node.name), Ref(f"{scope}/RestoreV2", port)]
        assign = edit.new_node(f"{scope}/assign_{port}", op, inputs, **attrs)
        reads.append(read)
        assigns.append(assign)
        described = VariableDef(
            variable_name=f"{node.name}:0",
            snapshot_name=f"{read.name}:0",
            initializer_name=assign.name,
            is_resource=node.op == "VarHandleOp",
            trainable=node.name in served.trainable,
        )
        for key in (meta_graph.GLOBAL, meta_graph.TRAINABLE)[: 1 + described.trainable]:
            meta.collection_def[key].bytes_list.value.append(described.SerializeToString())
    save = edit.new_node(
        f"{scope}/SaveV2", "SaveV2", [*files, *(Ref(n.name) for n in reads)], dtypes=types
    )
    done = edit.new_node(
        f"{scope}/control_dependency", "Identity", files[:1], [save.name], T=tf.string
    )
    restore = edit.new_node(f"{scope}/restore_all", "NoOp", controls=[n.name for n in assigns])
    meta.saver_def.CopyFrom(
        SaverDef(
            filename_tensor_name=str(files[0]),
            save_tensor_name=f"{done.name}:0",
            restore_op_name=restore.name,
            version=SaverDef.V2,
        )
    )
    return edit.updated(snapshot, [*added, *reads, *assigns, save, done, restore])


def _write_checkpoint(
    prefix: Path, values: Mapping[str, Any], snapshot: Snapshot, path: Path, config: Any
) -> None:
    with tf.Graph().as_default() as graph:
        types = [attr(snapshot.nodes[name], "dtype").type for name in values]
        fed = [tf.compat.v1.placeholder(tf.as_dtype(number).base_dtype) for number in types]
        save = tf.raw_ops.SaveV2(
            prefix=str(prefix),
            tensor_names=list(values),
            shape_and_slices=[""] * len(fed),
            tensors=fed,
        )
    try:
        with plain_session(graph, config) as session:
            session.run(save, dict(zip(fed, values.values(), strict=True)))
    except tf.errors.OpError as error:
        reason = messages.without_markup(messages.cause_in_run(error))
        raise FileError(f"Cannot write {path}: {reason}") from error
