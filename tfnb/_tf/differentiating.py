"""Gradient functions, and a gradient that leaves its forward ops as they are."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

from tensorflow.python.framework import ops
from tensorflow.python.ops import handle_data_util

from tfnb._tf import draft_ops, loaded
from tfnb._tf.callbacks import custom_gradient


def gradient_function(name: str) -> Callable[..., Any] | None:
    """None for an op that is declared not differentiable. Raises LookupError if nothing is."""
    function: Callable[..., Any] | None = ops.gradient_registry.lookup(name)
    return function


@contextmanager
def sparing(forward: Iterable[Any]) -> Iterator[dict[Any, Any]]:
    """A gradient rewrites a call, loop or branch. Meanwhile it gets a double of each to rewrite.

    Gives the double of each op, once the gradient has been built.
    """
    doubles: dict[Any, Any] = {}
    own = {
        op: op._own_gradient
        for op in forward
        if op.type in draft_ops.REWRITTEN_BY_GRADIENTS and not draft_ops.is_in_v1_flow(op)
    }
    try:
        for op, function in own.items():
            op._gradient_function = partial(_of_a_double, function, doubles)
        yield doubles
    finally:
        for op, function in own.items():
            op._gradient_function = function


def _of_a_double(own: Any, doubles: dict[Any, Any], op: Any, *incoming: Any) -> Any:
    attrs = dict(draft_ops.raw_node_def(op).attr)
    with op.graph.control_dependencies(op.control_inputs):
        double = doubles[op] = op.graph.create_op(op.type, [*op.inputs], name="double", attrs=attrs)
    for made, original in zip(double.outputs, op.outputs, strict=True):
        made.set_shape(original.shape)
        handle_data_util.copy_handle_data(original, made)
    # A loop or branch then goes by its FunctionDefs, as a loaded one does.
    named = attrs["_gradient_op_type"].s.decode() if "_gradient_op_type" in attrs else None
    function = own or custom_gradient(named or loaded.GRADIENTS[op.type])
    return function(double, *incoming)
