"""Models that are Python objects: graphs, sessions, functions and Keras models."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from tfnb._tf import sources
from tfnb._tf.protobufs import GraphDef, MetaGraphDef
from tfnb._tf.tf2 import legacy_keras
from tfnb._tf.tf2.building import eagerly
from tfnb._tf.tf2.keras_weights import require_tensorflow_backend
from tfnb._tf.tf2.twins import node_name, tf_variable
from tfnb.base.text import free_name
from tfnb.errors import GraphError
from tfnb.formats.meta_graph import TRAINABLE
from tfnb.formats.model import Model, Weights
from tfnb.graph import calls, edit
from tfnb.graph.library import callees
from tfnb.graph.protos import copied
from tfnb.graph.snapshot import colocation_of, set_colocation


def model_of(source: Any) -> Model:
    for matches, convert in _KINDS:
        if matches(source):
            return convert(source)
    raise GraphError(
        f"Cannot read a graph from a {type(source).__name__}. Give a path, a session, a GraphDef, "
        "a tf.Graph, a tf.function, a concrete function or a Keras model."
    )


def _from_graph(graph: Any) -> Model:
    meta = MetaGraphDef()
    for key in graph.get_all_collection_keys():
        for item in graph.get_collection(key) if isinstance(key, str) else ():
            if isinstance(item, tf.Tensor | tf.Operation):
                meta.collection_def[key].node_list.value.append(item.name)
            elif isinstance(item, tf.Variable) or key in ("cond_context", "while_context"):
                with graph.as_default():
                    proto = item.to_proto()
                meta.collection_def[key].bytes_list.value.append(proto.SerializeToString())
    return Model("The tf.Graph", graph.as_graph_def(add_shapes=True), meta)


def _from_session(session: Any) -> Model:
    def values() -> Weights:
        found = {}
        keys = tf.compat.v1.GraphKeys
        for key in (keys.GLOBAL_VARIABLES, keys.LOCAL_VARIABLES):
            for variable in session.graph.get_collection(key):
                try:
                    found[variable.op.name] = session.run(variable)
                except (tf.errors.FailedPreconditionError, tf.errors.NotFoundError):
                    continue  # not initialized yet, so its initializer will run
        return Weights(found, {})

    plain = _from_graph(session.graph)
    return Model("The session", plain.graph_def, plain.meta, held=values)


def _from_keras(model: Any) -> Model:
    if isinstance(model, keras.Layer):
        require_tensorflow_backend()
    if getattr(model, "inputs", None):
        inputs = model.inputs[0] if isinstance(model, keras.Sequential) else model.input
        specs = keras.tree.map_structure(
            lambda t: tf.TensorSpec(t.shape, t.dtype, name=_plain(t.name)), inputs
        )
    else:
        built = (model.get_build_config() or {}).get("input_shape")
        if not built:
            raise GraphError(
                f"The Keras model {model.name!r} has no known inputs. Start it with keras.Input, "
                "or pass tf.function(model).get_concrete_function(tf.TensorSpec(...))."
            )
        specs = keras.tree.map_shape_structure(
            lambda shape: tf.TensorSpec([None, *shape[1:]], model.input_dtype, name="input"), built
        )
    traced = tf.function(lambda inputs: model(inputs, training=False), autograph=False)
    frozen = {id(tf_variable(variable)) for variable in model.non_trainable_variables}
    with eagerly():
        concrete = _traced(lambda: traced.get_concrete_function(specs), repr(model.name))
    found = _from_concrete(concrete, f"The Keras model {model.name!r}", frozen)
    return replace(found, name=model.name)


def _from_function(function: Any) -> Model:
    name = getattr(function, "__name__", "function")
    with eagerly():
        made = [] if function.input_signature is not None else sources.traces(function)
        if len(made) > 1:
            raise GraphError(
                f"The tf.function {name!r} has been traced {len(made)} ways. "
                "Pass the one you mean: f.get_concrete_function(...)."
            )
        concrete = made[0] if made else _traced(function.get_concrete_function, repr(name))
    return _from_concrete(concrete, f"The function {name!r}")


def _traced(trace: Callable[[], Any], name: str) -> Any:
    try:
        return trace()
    except (TypeError, ValueError) as error:
        raise GraphError(
            f"Cannot trace {name}: {error}\n"
            "Pass a concrete function: f.get_concrete_function(tf.TensorSpec(...))."
        ) from error


@eagerly()
def _from_concrete(
    concrete: Any, label: str = "The function", frozen: frozenset[int] | set[int] = frozenset()
) -> Model:
    """The function's graph, with a variable, table or constant in place of each capture."""
    graph_def = concrete.graph.as_graph_def(add_shapes=True)
    nodes = {node.name: node for node in graph_def.node}
    by_handle = {id(variable.handle): variable for variable in concrete.variables}
    outside = concrete.captured_inputs
    split = len(concrete.inputs) - len(outside)
    variables, tables, renamed, uncopied = {}, {}, {}, []
    for tensor, inside in zip(outside, concrete.inputs[split:], strict=True):
        node = nodes[inside.op.name]
        if (variable := by_handle.get(id(tensor))) is not None:
            name = free_name(_plain(variable.name), nodes)
            renamed[node.name], nodes[name], variables[name] = name, node, variable
            node.name = name
            _make_variable(node, variable)
        elif types := _table_types(inside, graph_def):
            tables[node.name] = tensor, *types
            _make_table(node, *types)
        elif tensor.dtype not in (tf.resource, tf.variant) and hasattr(tensor, "numpy"):
            node.op = "Const"
            node.attr.pop("shape", None)
            node.attr["value"].tensor.CopyFrom(tf.make_tensor_proto(tensor.numpy(), tensor.dtype))
        else:
            uncopied.append(node.name)
    for node in graph_def.node:
        node.input[:] = [renamed.get(text, text) for text in node.input]
        set_colocation(node, [renamed.get(name, name) for name in colocation_of(node)])
    _keep_side_effects(concrete, nodes)

    meta = MetaGraphDef()
    meta.collection_def[TRAINABLE].node_list.value.extend(
        name for name, v in variables.items() if v.trainable and id(v) not in frozen
    )
    _write_signature(meta.signature_def["serving_default"], concrete, concrete.inputs[:split])

    @eagerly()
    def values() -> Weights:
        if not all(hasattr(variable.handle, "numpy") for variable in variables.values()):
            raise GraphError(
                f"{label} has variables that were made in a graph, not eagerly, so it holds no "
                "weights. If a cell made it, call it in a cell instead of loading it."
            )
        if uncopied:
            raise GraphError(
                f"{label} captures {uncopied[0]!r}, an iterator, a queue or another graph's "
                "tensor, which cannot be copied. Make it an argument of the function."
            )
        arrays = {name: _array(variable) for name, variable in variables.items()}
        return Weights(arrays, {name: _entries(*table) for name, table in tables.items()})

    return Model(label, graph_def, meta, held=values, originals=variables)


def _make_variable(node: Any, variable: Any) -> None:
    edit.become(
        node, "VarHandleOp", dtype=variable.dtype, shape=variable.shape, shared_name=node.name
    )


def _table_types(handle: Any, graph_def: Any) -> tuple[Any, Any] | None:
    """The key and value dtypes, if a captured handle is looked up in, here or in a call."""
    if handle.dtype != tf.resource:
        return None
    functions = {f.signature.name: f for f in graph_def.library.function}
    pending = [(graph_def.node, handle.op.name)]
    for nodes, name in pending:
        for node in (node for node in nodes if name in node.input):
            if node.op in ("LookupTableFindV2", "LookupTableInsertV2"):
                return tf.as_dtype(node.attr["Tin"].type), tf.as_dtype(node.attr["Tout"].type)
            position = calls.argument_index(node.op, list(node.input).index(name))
            for called in (functions[name] for name in callees(node, functions)):
                pending.append((called.node_def, called.signature.input_arg[position].name))
    return None


def _make_table(node: Any, key_type: Any, value_type: Any) -> None:
    types = {"key_dtype": key_type, "value_dtype": value_type}
    edit.become(node, "MutableHashTableV2", shared_name=node.name, **types)


def _entries(handle: Any, key_type: Any, value_type: Any) -> tuple[Any, Any]:
    keys, values = tf.raw_ops.LookupTableExportV2(
        table_handle=handle, Tkeys=key_type, Tvalues=value_type
    )
    if keys.shape.rank != 1 or values.shape.rank != 1:
        raise GraphError(
            "The function uses a dense or vector-valued table, which cannot be copied from "
            "memory. Save it with tf.saved_model.save, and load that."
        )
    return keys.numpy(), values.numpy()


def _array(variable: Any) -> Any:
    return np.asarray(variable.numpy(), variable.dtype.as_numpy_dtype)


def _keep_side_effects(concrete: Any, nodes: dict[str, Any]) -> None:
    """A call runs its assignments and assertions; make fetching an output do the same."""
    for tensor in concrete.outputs:
        node = nodes[tensor.op.name]
        effects = [f"^{op.name}" for op in concrete.graph.control_outputs if op is not tensor.op]
        if node.op == "Identity" and "^NoOp" not in node.input:
            node.input.extend(effect for effect in effects if effect not in node.input)


def _write_signature(signature: Any, concrete: Any, inputs: list[Any]) -> None:
    structured = concrete.structured_outputs
    leaves = [leaf for leaf in tf.nest.flatten(structured, True) if leaf is not None]
    flat = isinstance(structured, dict) and len(structured) == len(leaves)
    keys = sorted(structured) if flat else [f"output_{i}" for i in range(len(leaves))]
    for key, tensor in zip(keys, concrete.outputs, strict=False):  # a gradient may have added more
        signature.outputs[str(key)].name = tensor.name
    for tensor in inputs:
        signature.inputs[tensor.op.name].name = tensor.name


def _plain(name: str) -> str:
    return node_name(name.removesuffix(":0"))


def _is_keras(source: Any) -> bool:
    return isinstance(source, keras.Layer) or legacy_keras.is_layer(source)


def _is(kind: Any) -> Callable[[Any], bool]:
    return lambda source: isinstance(source, kind)


_KINDS: list[tuple[Callable[[Any], bool], Callable[[Any], Model]]] = [
    (_is(GraphDef), lambda graph_def: Model("The GraphDef", copied(graph_def), MetaGraphDef())),
    (_is(MetaGraphDef), lambda meta: Model("The MetaGraph", copied(meta.graph_def), meta)),
    (_is(tf.Graph), _from_graph),
    (_is(tf.compat.v1.Session), _from_session),
    (_is(tf.types.experimental.ConcreteFunction), _from_concrete),
    (_is_keras, _from_keras),
    (lambda source: hasattr(source, "get_concrete_function"), _from_function),
    (  # what tf.saved_model.load gives
        lambda source: "serving_default" in getattr(source, "signatures", ()),
        lambda loaded: _from_concrete(loaded.signatures["serving_default"]),
    ),
]
