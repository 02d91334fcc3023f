"""What TensorFlow's gradient of one op does, learnt by building it in a graph of its own."""

import functools
from collections.abc import Mapping
from typing import Any, NamedTuple

import tensorflow as tf

from tfnb._tf.differentiating import gradient_function
from tfnb.graph import effects, kinds
from tfnb.graph.order import postorder
from tfnb.graph.protos import array_of
from tfnb.graph.snapshot import Node, Output, Ref, Snapshot

NO_GRADIENT = "has no gradient defined"
_SMALL_CONSTANT = 16  # elements: axes and exponents, on which a gradient's form depends


class Replay(NamedTuple):
    made: list[Any]  # the gradient's ops
    forward: Mapping[Any, Ref]  # for the op's inputs and outputs, what they stand for
    passes: tuple[bool, ...]  # for each input, whether its gradient follows from the outputs'


def replay(node: Node, snapshot: Snapshot) -> Replay | None:
    """None where the gradient cannot be built out of context."""
    with tf.Graph().as_default() as graph:
        try:
            inputs = [_stand_in(ref, snapshot) for ref in node.inputs]
            attrs = {key: value for key, value in node.attrs.items() if not key.startswith("_")}
            op = graph.create_op(node.op, inputs, attrs=attrs)
            seeds = [tf.compat.v1.placeholder(out.dtype, out.shape) for out in op.outputs]
            before = len(graph.get_operations())
            results = gradient_function(node.op)(op, *seeds)  # type: ignore[misc]
        except Exception:  # gradient functions raise all kinds
            return None

    def follows(result: Any) -> bool:
        values = result.values if isinstance(result, tf.IndexedSlices) else result
        if not tf.is_symbolic_tensor(values):
            return False
        behind = postorder([values.op], lambda o: () if takes_shape(o.type) else _producers(o))
        return any(seed.op in behind for seed in seeds)

    results = list(results) if isinstance(results, list | tuple) else [results]
    forward = dict(zip(inputs, node.inputs, strict=True))
    forward |= {output: Ref(node.name, port) for port, output in enumerate(op.outputs)}
    forward = {tensor.ref(): ref for tensor, ref in forward.items()}
    return Replay(graph.get_operations()[before:], forward, tuple(map(follows, results)))


def _producers(op: Any) -> list[Any]:
    return [tensor.op for tensor in op.inputs]


def _stand_in(ref: Ref, snapshot: Snapshot) -> Any:
    source, output = snapshot.nodes[ref.node], snapshot.output(ref) or Output("?", None)
    if source.op == "Const":
        value = array_of(source.attrs["value"].tensor, _SMALL_CONSTANT)
        if value is not None:
            return tf.constant(value, output.dtype)
    return tf.compat.v1.placeholder(output.dtype, output.shape)


def takes_shape(op: str) -> bool:
    """Whether the op uses only its input's shape."""
    return op in ("Shape", "ShapeN", "Size", "Rank", "ZerosLike", "OnesLike", "VariableShape") or (
        op in ("TensorListLength", "TensorListElementShape", "BroadcastArgs")
    )


@functools.cache
def is_differentiable(dtype: str) -> bool:
    return dtype in (*kinds.OPAQUE_DTYPES, "?") or dtype.startswith(("float", "bfloat", "complex"))


class Rules:
    def __init__(self, snapshot: Snapshot) -> None:
        self._snapshot = snapshot
        self._passes: dict[Any, tuple[bool, ...]] = {}

    def why_cut(self, source: Ref, result: Ref) -> str:
        """Why no gradient goes from a node's output back to this input. Empty if one does."""
        node, output = self._snapshot.nodes[result.node], self._snapshot.output(result)
        if takes_shape(node.op):
            return "uses only the shape of its input"
        if output and not is_differentiable(output.dtype):
            verb = "casts to" if node.op == "Cast" else "gives"
            return f"{verb} {output.dtype}, which has no gradient"
        if node.op in ("StopGradient", "PreventGradient"):
            return "stops the gradient"
        if effects.of_op(node.op)[:2] == (effects.State.VARIABLE, True):
            return "writes to a variable, and no gradient passes through that"
        if "_gradient_op_type" in node.attrs or kinds.calls_functions(node.op):
            return ""  # only the real gradient can tell
        try:
            if gradient_function(node.op) is None:
                is_python = node.op in kinds.PY_FUNCS
                return "runs Python, out of TensorFlow's sight" if is_python else _NOT_ONE
        except LookupError:
            return NO_GRADIENT
        passes = self._passing(node)
        positions = [index for index, ref in enumerate(node.inputs) if ref == source]
        if len(passes) != len(node.inputs) or any(passes[index] for index in positions):
            return ""
        return f"has no gradient for its input {positions[0]}" if any(passes) else _NOT_ONE

    def _passing(self, node: Node) -> tuple[bool, ...]:
        if node.op in kinds.V1_CONTROL_FLOW or not effects.is_pure(node.op):
            return ()  # its gradient needs its surroundings
        key = node.op, len(node.inputs)
        if not self._passes.get(key):
            found = replay(node, self._snapshot)
            self._passes[key] = found.passes if found else ()
        return self._passes[key]


_NOT_ONE = "has no slope that TensorFlow can follow"
