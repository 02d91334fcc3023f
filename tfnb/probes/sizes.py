"""The shapes and sizes of tensors, as far as they follow from the shapes of the feeds."""

from typing import Any

import numpy as np
import tensorflow as tf

from tfnb._tf.registry import infer_outputs
from tfnb.graph import kinds
from tfnb.graph.cone import Cone
from tfnb.graph.snapshot import Output, Ref


def outputs_given_feeds(cone: Cone) -> dict[Ref, Output]:
    graph_def = cone.snapshot.to_graph_def()
    fix_feed_shapes(graph_def, cone)
    try:
        inferred = infer_outputs(graph_def)
    except (ValueError, tf.errors.InvalidArgumentError):  # the run will say what does not fit
        inferred = infer_outputs(cone.snapshot.to_graph_def())
    found = {}
    for name, outputs in inferred.items():
        for port, (dtype, shape) in enumerate(outputs):
            ref = Ref(name, port)
            built = cone.snapshot.output(ref)  # an import forgets the shapes that a call returns
            found[ref] = built if built and shape is None else Output(dtype, shape)
    return found


def fix_feed_shapes(graph_def: Any, cone: Cone) -> None:
    for node in graph_def.node:
        if node.op == "Placeholder" and Ref(node.name) in cone.feeds:
            shape = tf.TensorShape(np.shape(cone.feeds[Ref(node.name)]))
            node.attr["shape"].shape.CopyFrom(shape.as_proto())


def size_in_bytes(output: Output) -> int | None:
    """None where only a run can tell."""
    if output.size is None or output.dtype in (*kinds.OPAQUE_DTYPES, "string"):
        return None
    return int(output.size * tf.as_dtype(output.dtype).size)


def array_bytes(array: np.ndarray) -> int:
    return sum(map(len, array.flat)) if array.dtype == object else array.nbytes


def bytes_text(size: int | None) -> str:
    if size is None:
        return "?"
    power = min(3, max(0, size.bit_length() - 1) // 10)
    return f"{size / 1024**power:,.{1 if power else 0}f} {('B', 'KiB', 'MiB', 'GiB')[power]}"
