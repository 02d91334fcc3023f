"""What TensorFlow knows of ops: their definitions, their documentation and their shapes."""

from functools import cache
from typing import Any

import tensorflow as tf
from tensorflow.python.client import pywrap_tf_session as c_api
from tensorflow.python.framework import c_api_util, op_def_registry, ops

Inferred = tuple[tuple[str, tuple[int | None, ...] | None], ...]


def op_def(op: str) -> Any:
    """The registered OpDef, or None."""
    return op_def_registry.get(op)


def api_def(op: str) -> Any:
    """The ApiDef of a registered op: names and endpoints, and text where the build kept it."""
    return _api_defs().get_api_def(op)


@cache
def _api_defs() -> Any:
    return c_api_util.ApiDefMap()


def infer_outputs(graph_def: Any) -> dict[str, Inferred]:
    """Each node's dtypes and shapes, from an import into a scratch graph.

    Raises `tf.errors.OpError` or ValueError where TensorFlow refuses the graph.
    """
    graph = tf.Graph()
    options = c_api_util.ScopedTFImportGraphDefOptions()
    c_api.TF_ImportGraphDefOptionsSetValidateColocationConstraints(options.options, False)
    with graph._c_graph.get() as c_graph, c_api_util.tf_buffer(graph_def.SerializeToString()) as b:
        c_api.TF_DeleteImportGraphDefResults(
            c_api.TF_GraphImportGraphDefWithResults(c_graph, b, options.options)
        )
    found = {}
    for c_op in graph.new_operations():
        op = ops.Operation._from_c_op(c_op, graph)
        found[op.name] = tuple((t.dtype.base_dtype.name, _dims(*t._shape)) for t in op.outputs)
    return found


def _dims(sizes: list[int], unknown_rank: bool) -> tuple[int | None, ...] | None:
    return None if unknown_rank else tuple(None if n is None or n < 0 else n for n in sizes)
