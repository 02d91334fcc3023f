"""Old graphs in today's terms. A session has one GraphDef version, and it is the current one."""

from collections.abc import Callable
from dataclasses import replace

import tensorflow as tf

from tfnb._tf.capi import op_def
from tfnb.base.text import free_name, listing
from tfnb.errors import FileError
from tfnb.formats.validate import LOAD_LESS
from tfnb.graph import kinds
from tfnb.graph.edit import constant, new_node, op_types, updated, with_attrs
from tfnb.graph.protos import attr
from tfnb.graph.snapshot import Node, Ref, Snapshot

Rule = Callable[[Node, Snapshot], list[Node]]

_LAST_WITH_AMBIGUOUS_SCALARS = 21


def upgrade(snapshot: Snapshot, label: str, notices: list[str]) -> Snapshot:
    if snapshot.producer <= _LAST_WITH_AMBIGUOUS_SCALARS:
        snapshot = updated(snapshot, _unknown_shapes(snapshot))
    removed = {op for op in op_types(snapshot) if _is_removed(op)}
    if removed:
        old = [node for node in snapshot if node.op in removed and node.op in _RULES]
        snapshot = updated(snapshot, (new for n in old for new in _RULES[n.op](n, snapshot)))
        snapshot = _retyped_handles(snapshot, [n.name for n in old if n.op in _ARRAY_HANDLES])
        if left := sorted(op for op in op_types(snapshot) if _is_removed(op)):
            advice = (f"{op} ({op_def(op).deprecation.explanation})" for op in left)  # type: ignore[union-attr]
            raise FileError(
                f"{label} uses ops that TensorFlow has since removed: {'; '.join(advice)}. "
                f"{LOAD_LESS}"
            )
        notices.append(f"Replaced ops that TensorFlow has removed: {listing(sorted(removed), 9)}.")
    return replace(snapshot, producer=tf.version.GRAPH_DEF_VERSION)


def _is_removed(op: str) -> bool:
    definition = op_def(op)
    return definition is not None and definition.HasField("deprecation")


def _unknown_shapes(snapshot: Snapshot) -> list[Node]:
    """In those versions, a placeholder's shape [] meant "any"."""
    return [
        with_attrs(node, shape=tf.TensorShape(None))
        for node in snapshot.nodes.values()
        if node.op == "Placeholder"
        and not (shape := attr(node, "shape").shape).dim
        and not shape.unknown_rank
    ]


def _renamed(op: str, **attrs: object) -> Rule:
    return lambda node, _: [with_attrs(node, op=op, _output_shapes=None, **attrs)]


def _part(node: Node, snapshot: Snapshot, name: str) -> str:
    return free_name(f"{node.name}/{name}", snapshot.nodes)


def _top_k(node: Node, snapshot: Snapshot) -> list[Node]:
    # The control edge puts the constant in the same loop frame.
    k = constant(_part(node, snapshot, "k"), attr(node, "k").i, tf.int32, node.sources[:1])
    new = with_attrs(node, op="TopKV2", k=None)
    return [k, new._replace(inputs=(*node.inputs, Ref(k.name)))]


def _batch_norm(node: Node, snapshot: Snapshot) -> list[Node]:
    if len(node.inputs) != 5:
        return []
    x, mean, variance, beta, gamma = node.inputs
    dtype = tf.as_dtype(attr(node, "T").type)
    epsilon = attr(node, "variance_epsilon").f
    made = [constant(_part(node, snapshot, "epsilon"), epsilon, dtype, [variance.node])]

    def add(op: str, name: str, *inputs: Ref) -> Ref:
        made.append(new_node(_part(node, snapshot, name), op, inputs, T=dtype))
        return Ref(made[-1].name)

    scale = add("Rsqrt", "rsqrt", add("AddV2", "variance", variance, Ref(made[0].name)))
    if attr(node, "scale_after_normalization").b:
        scale = add("Mul", "scale", scale, gamma)
    scaled = add("Mul", "scaled", add("Sub", "centred", x, mean), scale)
    return [*made, new_node(node.name, "AddV2", (scaled, beta), node.controls, T=dtype)]


def _retyped_handles(snapshot: Snapshot, makers: list[str]) -> Snapshot:
    """A TensorArray's handle was a string, and is now a resource wherever it is passed along."""
    passed_on: dict[str, Node] = {}
    while makers:
        source = makers.pop()
        for name in snapshot.consumers.get(source, ()):
            node = snapshot.nodes[name]
            passes = node.op == "Identity" or node.op in kinds.V1_CONTROL_FLOW
            if passes and node.inputs[:1] and node.inputs[0].node == source:
                if name not in passed_on:
                    makers.append(name)
                passed_on[name] = with_attrs(node, T=tf.resource, _output_shapes=None)
    return updated(snapshot, passed_on.values())


_ARRAY_HANDLES = ("TensorArrayV2", "TensorArrayGradV2")
_WERE_BATCHED = (
    *("MatrixDiag", "MatrixDiagPart", "MatrixSetDiag", "MatrixBandPart", "MatrixInverse"),
    *("MatrixSolve", "MatrixSolveLs", "MatrixTriangularSolve", "MatrixDeterminant", "Svd"),
    *("Cholesky", "CholeskyGrad", "SelfAdjointEigV2"),
    *("FFT", "FFT2D", "FFT3D", "IFFT", "IFFT2D", "IFFT3D"),
)
_RULES: dict[str, Rule] = {
    **{f"Batch{op}": _renamed(op) for op in _WERE_BATCHED},
    **{
        f"TensorArray{verb}V2": _renamed(f"TensorArray{verb}V3")
        for verb in ("", "Grad", "Read", "Write", "Gather", "Scatter", "Split", "Size", "Close")
    },
    "PlaceholderV2": _renamed("Placeholder"),
    "TopK": _top_k,
    "BatchNormWithGlobalNormalization": _batch_norm,
}
