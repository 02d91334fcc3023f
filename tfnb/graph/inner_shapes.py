"""The shapes of the tensors in function bodies, which only a SavedModel records."""

from collections.abc import Mapping
from typing import Any

import tensorflow as tf

from tfnb._tf import inference
from tfnb._tf.capi import op_def
from tfnb.graph import edit, kinds, order
from tfnb.graph.protos import attr, shape_of, tensor_type
from tfnb.graph.sites import Site
from tfnb.graph.snapshot import Node, Output, Ref, Snapshot

_MOST_INFERRED = 50_000
_LARGE_CONSTANT = 1024  # elements; shape functions read only small ones


def with_inner_shapes(flat: Snapshot, sites: Mapping[str, Site]) -> Snapshot:
    """The snapshot, with TensorFlow's inference for the inner nodes that declare no shapes."""
    nodes = flat.nodes
    lacking = {
        name
        for name, site in sites.items()
        if name in nodes and nodes[name].outputs and not site.is_top_level
        if "_output_shapes" not in site.node.attrs and site.node.op != "_Arg"
    }
    if not lacking or len(lacking) > _MOST_INFERRED:
        return flat

    def sources(name: str) -> list[str]:
        return [ref.node for ref in nodes[name].inputs if name in lacking and ref.node in nodes]

    graph_def = tf.compat.v1.GraphDef()
    graph_def.versions.producer = flat.producer
    stands: dict[Ref, str] = {}  # what stands for each tensor in that graph
    try:
        for number, name in enumerate(order.postorder(sorted(lacking), sources)):
            _add(graph_def, f"n{number}", nodes[name], name in lacking, stands)
        inferred = inference.infer_outputs(graph_def)
    except (tf.errors.OpError, ValueError, TypeError, KeyError, IndexError):
        return flat  # a damaged file is still drawn

    def outputs(name: str) -> tuple[Output, ...]:
        refs = (
            Ref.parse(stands[Ref(name, port)]) for port in range(len(nodes[name].outputs or ()))
        )
        return tuple(Output(*inferred[ref.node][ref.port]) for ref in refs)

    return edit.updated(flat, (nodes[name]._replace(outputs=outputs(name)) for name in lacking))


def _add(graph_def: Any, name: str, node: Node, infer: bool, stands: dict[Ref, str]) -> None:
    outputs = list(node.outputs or ())
    if node.op == "Const":
        infer = (tensor_type(attr(node, "value").tensor).size or 0) <= _LARGE_CONSTANT
        outputs = [tensor_type(attr(node, "value").tensor)]
    elif infer and node.op in kinds.CALLS and len(node.inputs) == len(outputs):
        stands.update((Ref(node.name, port), stands[ref]) for port, ref in enumerate(node.inputs))
        return
    elif kinds.calls_functions(node.op) or op_def(node.op) is None or node.op.startswith("_"):
        shapes = attr(node, "output_shapes").list.shape
        if infer and len(shapes) == len(outputs):
            pairs = zip(outputs, shapes, strict=True)
            outputs = [Output(output.dtype, shape_of(shape)) for output, shape in pairs]
        infer = False
    if infer or node.op == "VarHandleOp":
        proto = graph_def.node.add()
        node._replace(name=name, inputs=(), controls=(), colocated=(), device="").write_to(proto)
        proto.input.extend(stands[ref] for ref in node.inputs)
        stands.update((Ref(node.name, port), f"{name}:{port}") for port in range(len(outputs)))
        return
    for port, output in enumerate(outputs):
        stands[Ref(node.name, port)] = own = f"{name}_{port}"
        dtype, shape = tf.as_dtype(output.dtype), tf.TensorShape(output.shape)
        edit.add_node(graph_def.node, own, "Placeholder", dtype=dtype, shape=shape)
