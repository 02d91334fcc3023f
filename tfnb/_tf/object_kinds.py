"""What the state of a TensorFlow or Keras object is, for a notebook that follows changes to it."""

import contextlib
import functools
import inspect
import re
from collections import defaultdict
from collections.abc import Callable, Iterator
from types import CodeType, FunctionType
from typing import Any

import keras
import tensorflow as tf
import wrapt
from google.protobuf.message import Message
from keras.src.backend.common import global_state
from keras.src.ops.node import Node
from tensorflow.core.function.polymorphism import function_cache, type_dispatch
from tensorflow.python.eager.polymorphic_function import polymorphic_function
from tensorflow.python.framework import ops
from tensorflow.python.trackable import base

from tfnb._tf import draft_ops, links
from tfnb._tf.tf2 import graph_proxies, keras_owners
from tfnb._tf.tf2.cell_context import eagerly

_NO_CALLS = object()
_MOST_ITEMS = 2000
# Keras notes in these that an object was called, saved or fitted. No later call depends on them.
_NOTES = re.compile(
    r"_outbound_nodes|_called|_parent_path|_lock|_tracked|_call_signature|_distribut\w+_strategy"
    r"|_self_(?!tracked_trackables)\w+|\w*_modification|_last_wrapped_\w+|_saveable_objects"
    r"|(train|test|predict)_function|history|stop_\w+ing|_eval_epoch_iterator|_jit_compile"
)
is_a_note = functools.cache(_NOTES.fullmatch)
_VALUES = (tf.DType, tf.TensorShape, tf.TypeSpec, Message)
_WITH_ATTRIBUTES = (base.Trackable, function_cache.FunctionCache, type_dispatch.TypeDispatchTable)
_FIXED = (keras.KerasTensor, Node, tf.data.Dataset, tf.types.experimental.ConcreteFunction)


class KerasSettings:
    """Keras's global settings, as the attributes of an object."""

    def read(self) -> dict[str, Any]:
        config = keras.config
        return {
            "floatx": config.floatx(),
            "epsilon": config.epsilon(),
            "image_data_format": config.image_data_format(),
            "dtype_policy": config.dtype_policy().name,
        }

    def write(self, name: str, value: Any) -> None:
        getattr(keras.config, f"set_{name}")(value)


def name_counts() -> dict[str, int]:
    """Keras's own count of the names that it has generated on this thread. It may be changed."""
    counts: dict[str, int] = global_state.get_global_attribute(
        "object_name_uids", defaultdict(int), set_to_default=True
    )
    return counts


@contextlib.contextmanager
def counting_names_anew() -> Iterator[None]:
    """A file's unnamed inner layers then get the same names each time, and use up none."""
    counts = name_counts()
    try:
        global_state.set_global_attribute("object_name_uids", defaultdict(int))
        yield
    finally:
        global_state.set_global_attribute("object_name_uids", counts)


def node_of(thing: Any) -> tuple[Any, str] | None:
    """The graph and the unique name of a symbolic tensor, an op, or a variable of a graph."""
    if isinstance(thing, tf.Operation):
        return thing.graph, draft_ops.physical_of(thing)
    if tf.is_symbolic_tensor(thing):
        return thing.graph, f"{draft_ops.physical_of(thing.op)}:{thing.value_index}"
    if isinstance(thing, tf.Variable) and not graph_proxies.is_eager_variable(thing):
        handle = draft_ops.handle_op(thing)
        return handle and (handle.graph, f"{draft_ops.physical_of(handle)} {thing.trainable}")
    return None


def is_part_of_a_model(thing: Any) -> bool:
    kinds = (keras.Layer, keras.KerasTensor, keras.Variable, tf.Variable, tf.Operation)
    return issubclass(type(thing), (*kinds, ops.SymbolicTensor))


def is_built_in_a_graph(thing: Any) -> bool:
    """Whether it is a layer or a model whose weights belong to a graph."""
    if not issubclass(type(thing), keras.Layer):
        return False
    variables = (graph_proxies.tf_variable(variable) for variable in thing.variables)
    return any(v is not None and not graph_proxies.is_eager_variable(v) for v in variables)


def holds_graph_parts(thing: Any) -> bool:
    """Whether it is a graph's model, or a checkpoint, list or dict of its layers or weights."""
    if issubclass(type(thing), tf.train.Checkpoint | tf.train.CheckpointManager):
        held = vars(vars(thing).get("_checkpoint", thing)).values()
        return any(map(is_a_cells_model, held))
    variables = (x for x in items_of(thing) if issubclass(type(x), tf.Variable | keras.Variable))
    in_graph = map(node_of, map(graph_proxies.tf_variable, variables))
    models = (one for one in items_of(thing) if issubclass(type(one), keras.Layer))
    layers = (layer for model in models for layer in model._flatten_layers())
    return any(map(is_a_cells_model, layers)) or any(in_graph)


def items_of(thing: Any) -> list[Any]:
    """Give the values of a list, a tuple or a dict; or else the thing alone."""
    items = thing.values() if type(thing) is dict else thing
    return list(items)[:_MOST_ITEMS] if type(thing) in (dict, list, tuple) else [thing]


def is_eager_weight(weight: Any) -> bool:
    return graph_proxies.is_eager_variable(graph_proxies.tf_variable(weight))


def is_built_optimizer(thing: Any) -> bool:
    """Whether it is an optimizer that a plain cell has tied to one model's weights."""
    return (
        issubclass(type(thing), keras.Optimizer)
        and thing.built
        and is_eager_weight(thing._iterations)
    )


def metrics_in(thing: Any) -> list[Any]:
    """Give the Keras metrics that a value is, or lists."""
    inner = (one for item in items_of(thing) for one in items_of(item))
    return [one for one in inner if issubclass(type(one), keras.Metric)]


def is_a_cells_model(thing: Any) -> bool:
    """Whether it is a layer that a graph cell made or built on, with weights or not yet."""
    is_layer = issubclass(type(thing), keras.Layer)
    return is_layer and (keras_owners.is_made_in_a_cell(thing) or is_built_in_a_graph(thing))


def restart_optimizer(thing: Any, old: Any, new: Any) -> bool:
    """Unbuild an optimizer whose slots are for `old` and do not fit `new`. Gives whether it was."""
    if not is_built_optimizer(thing):
        return False
    before, now = (
        {graph_proxies.tf_variable(w)._unique_id: w.shape for w in model.trainable_weights}
        for model in (old, new)
    )
    if before == now or before.keys().isdisjoint(thing._trainable_variables_indices):
        return False
    fresh = vars(type(thing).from_config(thing.get_config()))
    vars(thing).clear()
    vars(thing).update(fresh)
    return True


def is_function(thing: Any) -> bool:
    return issubclass(type(thing), FunctionType | polymorphic_function.Function)


def forget_traces(thing: Any, is_outdated: Callable[[CodeType], bool]) -> None:
    """Have a `tf.function` traced anew, if its code reads a model that has been made again."""
    if issubclass(type(thing), polymorphic_function.Function) and thing._get_tracing_count():
        code = getattr(inspect.unwrap(thing.python_function), "__code__", None)
        if code and is_outdated(code):
            vars(thing).update(vars(thing._clone(thing.python_function)))


def eager_value(thing: Any) -> Any:
    """The array in an eager variable or tensor."""
    with eagerly():
        return thing.numpy()


def initial_value(variable: Any) -> Any | None:
    """A graph variable's constant initial value, or the value with which an eager one joined."""
    if not graph_proxies.is_eager_variable(variable):
        tensor = getattr(variable, "_initial_value", None)
        return None if tensor is None else tf.get_static_value(tensor)
    return next((link.first for link in links.links_of(vars(variable)["_handle"])), None)


def kind_of(thing: Any) -> str:
    """How to follow an object of these libraries: by "value", "attributes" or "identity".

    "array" and "weights" are an eager tensor and an eager variable, "proxy" stands for its
    `__wrapped__`, and "opaque" is a handle to state that Python cannot see. Empty for any other
    library's object.
    """
    if isinstance(thing, ops.EagerTensor):
        return "array" if thing.dtype.is_numpy_compatible else "opaque"
    if graph_proxies.is_eager_variable(thing):
        return "weights"
    if isinstance(thing, wrapt.ObjectProxy):  # as TensorFlow puts around a dict attribute
        return "proxy"
    if isinstance(thing, _FIXED):
        return "identity"
    if isinstance(thing, (*_WITH_ATTRIBUTES, tf.SparseTensor, tf.RaggedTensor, tf.IndexedSlices)):
        return "attributes"
    package = type(thing).__module__.partition(".")[0]
    if isinstance(thing, _VALUES):
        return "value"
    return {"keras": "attributes", "tf_keras": "attributes", "tensorflow": "identity"}.get(
        package, ""
    )


def is_of_these_libraries(thing: Any) -> bool:
    return isinstance(thing, base.Trackable | keras.Operation | keras.Variable | keras.Metric)


def without_notes(attributes: dict[str, Any]) -> dict[str, Any]:
    """A Keras object's attributes that its later calls depend on."""
    state = {name: value for name, value in attributes.items() if not is_a_note(name)}
    if "_outputs_struct" in state:  # a Functional model's `output` is from no call
        state.pop("_inbound_nodes", None)
    if "_inbound_nodes" in state:  # only the first call counts, as `layer.output`
        state["_inbound_nodes"] = _Calls(state["_inbound_nodes"]) or _NO_CALLS
    return state


class _Calls:
    """A layer's list of calls, which equals itself however it grows."""

    __slots__ = ("nodes",)

    def __init__(self, nodes: list[Any]) -> None:
        self.nodes = nodes

    def __bool__(self) -> bool:
        return bool(self.nodes)


def is_same_note(a: Any, b: Any) -> bool:
    return type(a) is type(b) is _Calls and a.nodes is b.nodes


def is_note(value: Any) -> bool:
    return value is _NO_CALLS or type(value) is _Calls


def as_attribute(value: Any) -> Any:
    """The reverse of `without_notes`, for one value."""
    return [] if value is _NO_CALLS else value.nodes if type(value) is _Calls else value


def changes_trainable(before: dict[str, Any] | None, after: dict[str, Any] | None) -> bool:
    """Whether these states of an object differ in Keras's `trainable` flag."""
    return (before or {}).get("_trainable") is not (after or {}).get("_trainable")
