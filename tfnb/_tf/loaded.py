"""Python's side of nodes that came from a file: variables, v1 contexts and call gradients."""

from collections.abc import Callable, Iterable
from contextvars import ContextVar
from typing import Any

import tensorflow as tf
from tensorflow.core.framework.variable_pb2 import VariableDef
from tensorflow.core.function.polymorphism import function_type
from tensorflow.python.eager.polymorphic_function import concrete_function
from tensorflow.python.framework import function_def_to_graph, ops
from tensorflow.python.ops import (  # noqa: F401  (they register gradients)
    cond_v2,
    control_flow_ops,
    control_flow_util,
    control_flow_util_v2,
    handle_data_util,
    ref_variable,
    resource_variable_ops,
    while_v2,
)

from tfnb._tf.patches import Patch, patched

# Ops whose usual gradient fails once loaded, and the _gradient_op_type that serves instead.
GRADIENTS = {
    **dict.fromkeys(("PartitionedCall", "StatefulPartitionedCall"), "LoadedCall"),
    **{prefix + op: "LoadedFlow" for op in ("While", "If", "Case") for prefix in ("", "Stateless")},
    **{
        f"TensorArray{verb}V3": "LoadedTensorArray"
        for verb in ("Read", "Write", "Gather", "Scatter", "Concat", "Split")
    },
}


def use_loaded_gradient(proto: Any) -> None:
    """For a call, a loop or a branch that no Python code has built in this graph."""
    if GRADIENTS.get(proto.op) in ("LoadedCall", "LoadedFlow"):
        proto.attr["_gradient_op_type"].s = GRADIENTS[proto.op].encode()


def variable(graph: Any, name: str, read: str, initializer: str | None, trainable: bool) -> Any:
    """A tf.Variable around existing nodes. With no initializer, initializing it does nothing."""
    is_resource = graph.get_operation_by_name(name).type == "VarHandleOp"
    first = graph.get_operation_by_name(initializer).inputs[1].name if initializer else f"{read}:0"
    described = VariableDef(
        variable_name=f"{name}:0",
        snapshot_name=f"{read}:0",
        initializer_name=initializer or read,
        initial_value_name=first,
        is_resource=is_resource,
        trainable=trainable,
    )
    with graph.as_default():
        if is_resource:
            return resource_variable_ops.ResourceVariable(variable_def=described)
        return ref_variable.RefVariable(variable_def=described)


def adopt_contexts(graph: Any, contexts: Iterable[Any]) -> list[tuple[str, Any]]:
    """Tell ops which v1 cond or loop they are in. Gives each context with its collection's key."""
    adopted = []
    for described in contexts:
        kind = described.WhichOneof("ctxt")
        pivot = graph.get_tensor_by_name(getattr(described, kind).pivot_name)
        context = pivot.op._control_flow_context  # an unchanged re-load finds it there
        if context is None:
            with graph.as_default():
                context = control_flow_ops.from_control_flow_context_def(described)
        adopted.append((kind.replace("ctxt", "context"), context))
    return adopted


def pivots(context: Any) -> list[Any]:
    """An op of the context, and of each one inside it."""
    found = [context]
    for outer in found:
        found += outer._nested_contexts
    return [one.pivot.op for one in found]


class _Swap:
    """Replaces a function of TensorFlow's during an op's own gradient, for that thread alone."""

    def __init__(self, module: Any, name: str, replacement: Callable[..., Any]) -> None:
        """`replacement` is given the usual function, then the arguments."""
        self._active = active = ContextVar(name, default=False)

        def replace(usual: Callable[..., Any]) -> Callable[..., Any]:
            def either(*args: Any, **kwargs: Any) -> Any:
                if active.get():
                    return replacement(usual, *args, **kwargs)
                return usual(*args, **kwargs)

            return either

        self._patch = Patch(module, name, replace)

    def gradient(self, op: Any, *gradients: Any) -> Any:
        token = self._active.set(True)
        try:
            with patched([self._patch]):
                return ops.gradient_registry.lookup(op.type)(op, *gradients)
        finally:
            self._active.reset(token)


def _v2_only_in_functions(usual: Callable[..., Any], graph: Any) -> bool:
    """TensorFlow's answer when `ENABLE_CONTROL_FLOW_V2`, which all threads share, is off."""
    return bool(graph.building_function) and not hasattr(graph, "_captured")


def _numbered_body(usual: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    body = usual(*args, **kwargs)
    body.name = f"{body.name}_{ops.uid()}"
    return body


_V1_FLOW = _Swap(control_flow_util, "EnableControlFlowV2", _v2_only_in_functions)
_FRESH_NAMES = _Swap(control_flow_util_v2, "get_func_graph", _numbered_body)


@tf.RegisterGradient("LoadedTensorArray")
def _tensor_array_gradient(op: Any, *gradients: Any) -> Any:
    """The op's own gradient, which works only while v2 control flow is off."""
    return _V1_FLOW.gradient(op, *gradients)


@tf.RegisterGradient("LoadedFlow")
def _flow_gradient(op: Any, *gradients: Any) -> Any:
    """The op's own gradient, with fresh names for the functions that it rewrites.

    Those names are process-wide, and a file's own may be differentiated again in another way.
    """
    return _FRESH_NAMES.gradient(op, *gradients)


def as_concrete(body: Any) -> Any:
    """The function of a graph that was made from a FunctionDef, with flat arguments and results."""
    signature = function_type.from_structured_signature(
        (tuple(tf.TensorSpec(t.shape, t.dtype) for t in body.inputs), {}),
        [tf.TensorSpec(t.shape, t.dtype) for t in body.outputs],
        body.function_captures.capture_types,
    )
    return concrete_function.ConcreteFunction.from_func_graph(body, signature, attrs={})


def _handle_behind(tensor: Any) -> Any:
    """A function that was differentiated before returns the handles that its loops pass on."""
    while tensor.op.type in ("While", "StatelessWhile", "Identity"):
        tensor = tensor.op.inputs[tensor.value_index]
    return tensor


@tf.RegisterGradient("LoadedCall")
def _call_gradient(op: Any, *gradients: Any) -> Any:
    """Differentiate a call as tf.function does, from its FunctionDef alone."""
    outer, name = op.graph, op.get_attr("f").name
    while (called := outer._get_function(name)) is None:
        outer = outer.outer_graph
    definition = type(called.cached_definition)()
    definition.CopyFrom(called.cached_definition)
    for argument, tensor in zip(definition.signature.input_arg, op.inputs, strict=True):
        if tensor.dtype == tf.resource and not argument.handle_data:
            for held in handle_data_util.get_resource_handle_data(tensor).shape_and_type:
                argument.handle_data.add(dtype=held.dtype, shape=held.shape)
    with op.graph.as_default():
        body = function_def_to_graph.function_def_to_graph(
            definition, input_shapes=[tensor.shape for tensor in op.inputs]
        )
        for tensor in body.outputs:
            if tensor.dtype == tf.resource:
                handle_data_util.copy_handle_data(_handle_behind(tensor), tensor)
        concrete = as_concrete(body)
    return concrete._delayed_rewrite_functions._rewrite_forward_and_call_backward(op, *gradients)
