"""The places where TensorFlow takes in a tensor or a variable, and so must be given its proxy."""

import functools
from inspect import isfunction
from typing import Any

import keras
import tensorflow as tf
from tensorflow.python.eager.polymorphic_function import concrete_function, polymorphic_function
from tensorflow.python.framework import auto_control_deps, ops
from tensorflow.python.framework.auto_control_deps_utils import RESOURCE_READ_OPS
from tensorflow.python.ops import array_ops, gradients_util
from tensorflow.python.training import checkpoint_utils

from tfnb._tf.draft_ops import REWRITTEN_BY_GRADIENTS, physical_of
from tfnb._tf.patches import patched
from tfnb._tf.tf2 import graph_proxies
from tfnb._tf.tf2.cell_context import CellContext, eagerly, in_cells, in_subclasses

_DATASET_METHODS = [
    name for name, found in vars(tf.data.Dataset).items() if name[0] != "_" and isfunction(found)
]


def with_proxies(building: CellContext, original: Any, /, *args: Any, **kwargs: Any) -> Any:
    args, kwargs = graph_proxies.all_in_graph(building, (args, kwargs))
    return original(*args, **kwargs)


def _eager_as_tensor(
    building: CellContext, original: Any, tensor: Any, *args: Any, **kw: Any
) -> Any:
    proxy = graph_proxies.in_graph(building, tensor) if building.is_default else tensor
    return original(tensor, *args, **kw) if proxy is tensor else proxy.__tf_tensor__(*args, **kw)


def _keras_as_tensor(
    building: CellContext, original: Any, tensor: Any, *args: Any, **kw: Any
) -> Any:
    return tf.convert_to_tensor(graph_proxies.in_graph(building, tensor), *args, **kw)


def _list_dtype(building: CellContext, original: Any, items: Any) -> Any:
    return original(_keras_proxies(building, items))


def _list_packed(building: CellContext, original: Any, items: Any, *args: Any) -> Any:
    return original(_keras_proxies(building, items), *args)


def _keras_proxies(building: CellContext, items: Any) -> list[Any]:
    return [
        graph_proxies.in_graph(building, i) if isinstance(i, keras.KerasTensor) else i
        for i in items
    ]


def _handle(building: CellContext, original: Any, variable: Any) -> Any:
    if graph_proxies.is_eager_variable(variable) and graph_proxies.in_draft_or_its_branches():
        variable = graph_proxies.variable_in_graph(building, variable)
    return original(variable)


def _pipeline(building: CellContext, original: Any, dataset: Any) -> Any:
    return graph_proxies.in_graph(building, original(dataset))


def _transformation(building: CellContext, method: Any, dataset: Any, /, *a: Any, **k: Any) -> Any:
    """Transform a dataset, eagerly if it is an eager one.

    A dataset from a plain cell stays eager, for `adapt`, `fit` and `s.train` to read.
    """
    if not isinstance(vars(dataset).get("_variant_tensor_attr"), ops.EagerTensor):
        return method(*a, **k)
    with eagerly():
        return method(*a, **k)


def _controls(building: CellContext, original: Any, graph: Any, inputs: Any) -> Any:
    return original(graph, inputs if inputs is None else _keras_proxies(building, inputs))


def _numpy(building: CellContext, original: Any, variable: Any) -> Any:
    proxy = graph_proxies.existing_proxy(building.graph, variable)
    if not (graph_proxies.is_eager_variable(variable) and building.is_default):
        return original(variable)
    if proxy is not variable:
        return proxy.numpy()
    with eagerly():
        return original(variable)


def _function_call(building: CellContext, original: Any, /, *args: Any, **kwargs: Any) -> Any:
    def real(thing: Any) -> Any:
        return (
            graph_proxies.in_graph(building, thing)
            if isinstance(thing, keras.KerasTensor)
            else thing
        )

    if any(isinstance(leaf, keras.KerasTensor) for leaf in keras.tree.flatten((args, kwargs))):
        args, kwargs = keras.tree.map_structure(real, (args, kwargs))
    return original(*args, **kwargs)


def _gradients(building: CellContext, original: Any, ys: Any, /, *args: Any, **kwargs: Any) -> Any:
    given = graph_proxies.all_in_graph(building, (ys, args, kwargs))
    ys, args, kwargs = building.graph._owner.before_gradient(given)
    return building.updates.differentiate(ys, lambda: original(ys, *args, **kwargs))


def _tape_gradients(
    building: CellContext, original: Any, tape: Any, target: Any, sources: Any, *a: Any, **k: Any
) -> Any:
    """Give a tape's gradients, also for tensors inside calls.

    A tape has not seen the inside of a call, so the graph answers for the tensors there, and for
    what is built on them.
    """
    flat = tf.nest.flatten(sources)
    inner = [source for source in flat if building.graph._owner.is_inner(source)]
    if _is_built_on_an_inner_tensor(building, target):
        inner = flat
    if not inner:
        return _recorded_gradients(building, original, tape, target, sources, *a, **k)
    options = dict(zip(("output_gradients", "unconnected_gradients"), a, strict=False)) | k
    given = options.pop("output_gradients", None)
    ys, weights = tf.nest.flatten(target), None if given is None else tf.nest.flatten(given)
    found = dict(zip(map(id, inner), tf.gradients(ys, inner, weights, **options), strict=True))
    if rest := [source for source in flat if id(source) not in found]:
        recorded = _recorded_gradients(building, original, tape, target, rest, *a, **k)
        found.update(zip(map(id, rest), recorded, strict=True))
    return tf.nest.pack_sequence_as(sources, [found[id(source)] for source in flat])


def _is_built_on_an_inner_tensor(building: CellContext, target: Any) -> bool:
    owner = building.graph._owner
    targets = tf.nest.flatten(graph_proxies.all_in_graph(building, target), expand_composites=True)
    pending, seen = list(filter(tf.is_symbolic_tensor, targets)), set()
    while pending and owner.has_inner_tensors:
        if owner.is_inner(tensor := pending.pop()):
            return True
        if tensor.op not in seen:
            seen.add(tensor.op)
            arguments = owner.arguments_of_opened(tensor.op)
            pending += tensor.op.inputs if arguments is None else arguments
    return False


def _call_gradient(
    building: CellContext, original: Any, functions: Any, op: Any, *given: Any
) -> Any:
    """Give the gradient of a call that a tape recorded, and that has been opened since."""
    arguments = building.graph._owner.arguments_of_opened(op)
    if arguments is None:
        return original(functions, op, *given)
    pairs = [(y, one) for y, one in zip(op.outputs, given, strict=False) if one is not None]
    distinct = list(dict.fromkeys(arguments))
    slopes = tf.gradients(
        [y for y, _ in pairs], distinct, [g for _, g in pairs], stop_gradients=distinct
    )
    by_argument = dict(zip(distinct, slopes, strict=True))
    return [by_argument.pop(argument, None) for argument in arguments]


def _recorded_gradients(
    building: CellContext, original: Any, tape: Any, target: Any, *a: Any, **k: Any
) -> Any:
    target = graph_proxies.all_in_graph(building, target)
    for tensor in tf.nest.flatten(target, expand_composites=True):
        if tf.is_symbolic_tensor(tensor):
            building.graph._owner.differentiated(tensor.op)  # a tape does not tell of each op
    with patched([_TAPE_LOOKUP]):
        return _gradients(building, functools.partial(original, tape), target, *a, **k)


def _lookup_for_tape(building: CellContext, original: Any, registry: Any, op_type: str) -> Any:
    """Give a tape the gradient function that replays an earlier rewrite.

    A tape calls a gradient function with a mock op, which would skip the draft's replay.
    """
    function = original(registry, op_type)
    rewrites = registry is ops._gradient_registry and op_type in REWRITTEN_BY_GRADIENTS
    if not (rewrites and building.is_default):
        return function

    def gradient(mock: Any, *incoming: Any) -> Any:
        op = mock.outputs[0].op
        replaying = building.graph._owner.wrap_gradient(op, function)
        if isinstance(mock, tf.Operation) or replaying is function:
            return function(mock, *incoming)
        return replaying(op, *incoming)[: len(mock.inputs)]

    return gradient


_TAPE_LOOKUP = in_cells(type(ops._gradient_registry), "lookup", _lookup_for_tape)


def _v1_gradients(building: CellContext, original: Any, /, *args: Any, **kwargs: Any) -> Any:
    def own(variable: Any) -> Any:
        inner = graph_proxies.tf_variable(variable)
        return graph_proxies.variable_in_graph(building, inner) if tf.is_tensor(inner) else variable

    def call(optimizer: Any, loss: Any, var_list: Any = None, *rest: Any, **options: Any) -> Any:
        if var_list is not None and building.is_default:
            var_list = list(map(own, tf.nest.flatten(var_list)))
        return original(
            optimizer, graph_proxies.in_graph(building, loss), var_list, *rest, **options
        )

    return call(*args, **kwargs)


def _warm_start(building: CellContext, original: Any, variable: Any, *args: Any, **kw: Any) -> None:
    """Give a variable its value from a checkpoint.

    `init_from_checkpoint` swaps an initializer, which an earlier cell's variable is past.
    """
    original(variable, *args, **kw)
    if building.graph._owner.record_of.get(physical_of(variable.op)):
        building.assigns.add(variable, variable._initial_value)


def _body_result(building: CellContext, original: Any, manager: Any, tensor: Any) -> Any:
    """Mark a body's result, so that it waits for the body's effects.

    Only a body that has effects needs the further nodes that make its results wait for them.
    """
    graph = tf.compat.v1.get_default_graph()
    if getattr(graph, "is_control_flow_graph", False) and not any(
        auto_control_deps.op_is_stateful(op) and op.type not in RESOURCE_READ_OPS
        for op in graph.get_operations()
    ):
        return tensor
    return original(manager, tensor)


def _restore(building: CellContext, original: Any, /, *args: Any, **kwargs: Any) -> Any:
    """Restore a checkpoint eagerly.

    In a graph, a checkpoint only builds ops. Eagerly, it sets the variables through tfnb.
    """
    if building.as_tf1 or not building.at_top:
        return original(*args, **kwargs)
    with eagerly():
        return original(*args, **kwargs)


GROUPS = {
    "tensors from outside the graph": [
        in_cells(ops._EagerTensorBase, "__tf_tensor__", _eager_as_tensor),
        in_cells(keras.KerasTensor, "__tf_tensor__", _keras_as_tensor),
    ],
    # Beside a Keras variable, these take a KerasTensor for a plain number.
    "arithmetic": [
        in_cells(module, name, with_proxies)
        for module in (tf, tf.math)
        for name in ("multiply", "divide", "pow")
    ],
    "lists of tensors": [
        in_cells(array_ops, "_get_dtype_from_nested_lists", _list_dtype),
        in_cells(array_ops, "_autopacking_helper", _list_packed),
    ],
    "variables": [
        in_cells(graph_proxies.Variable, "handle", _handle),
        in_cells(graph_proxies.Variable, "numpy", _numpy),
    ],
    "datasets": [
        in_cells(tf.data.Dataset, "_variant_tensor", _pipeline),
        in_subclasses(tf.data.Dataset, dict.fromkeys(_DATASET_METHODS, _transformation)),
    ],
    "control dependencies": [
        in_cells(tf.Graph, "control_dependencies", _controls),
        in_cells(auto_control_deps.AutomaticControlDependencies, "mark_as_return", _body_result),
    ],
    "calls of a tf.function": [
        in_cells(polymorphic_function.Function, "__call__", _function_call),
        in_cells(concrete_function.ConcreteFunction, "__call__", _function_call),
        in_cells(concrete_function.ConcreteFunction, "_call_flat", with_proxies),
    ],
    "gradients": [
        in_cells(gradients_util, "_GradientsHelper", _gradients),
        in_cells(
            concrete_function._DelayedRewriteGradientFunctions,
            "_rewrite_forward_and_call_backward",
            _call_gradient,
        ),
        in_cells(tf.GradientTape, "gradient", _tape_gradients),
        *(
            in_cells(tf.GradientTape, name, with_proxies)
            for name in ("watch", "jacobian", "batch_jacobian")
        ),
        in_cells(tf.compat.v1.train.Optimizer, "compute_gradients", _v1_gradients),
    ],
    "checkpoints": [
        in_cells(checkpoint_utils, "_set_checkpoint_initializer", _warm_start),
        *(in_cells(tf.train.Checkpoint, name, _restore) for name in ("read", "restore")),
    ],
}
