"""What TensorFlow can tell of tensors without a run: shapes, handle data and constants."""

from typing import Any

import tensorflow as tf
from tensorflow.python.client import pywrap_tf_session as c_api
from tensorflow.python.framework import ops
from tensorflow.python.ops import handle_data_util

from tfnb._tf.capi import import_fragment
from tfnb._tf.draft_ops import static_outputs

Inferred = tuple[tuple[str, tuple[int | None, ...] | None], ...]


def infer_outputs(graph_def: Any) -> dict[str, Inferred]:
    """Each node's dtypes and shapes, from an import into a scratch graph.

    Raises `tf.errors.OpError` or ValueError where TensorFlow refuses the graph.
    """
    graph = tf.Graph()
    found = {}
    for c_op in import_fragment(graph, graph_def, {}):
        op = ops.Operation._from_c_op(c_op, graph)
        found[op.name] = tuple(static_outputs(op))
    return found


def held_by(handle: Any) -> Inferred:
    """The dtypes and shapes behind a resource or variant tensor."""
    held = handle_data_util.get_resource_handle_data(handle).shape_and_type
    shapes = ((tf.as_dtype(one.dtype).name, tf.TensorShape(one.shape)) for one in held)
    return tuple((name, None if shape.rank is None else tuple(shape)) for name, shape in shapes)


def evaluate_constant(tensor: Any) -> Any:
    """The value, if it follows from constants and static shapes alone; otherwise None."""
    with tensor.graph._c_graph.get() as c_graph:
        return c_api.TF_TryEvaluateConstant_wrapper(c_graph, tensor._as_tf_output())
