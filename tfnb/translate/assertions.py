"""TensorFlow's assertions, reduced to conditions that each call can check."""

from collections.abc import Collection, Sequence

import tensorflow as tf

from tfnb.graph import edit, order
from tfnb.graph.protos import attr
from tfnb.graph.snapshot import Node, Ref, Snapshot


def bare_assertions(graph: Snapshot) -> Snapshot:
    """Each takes only its condition. `tf.Assert` builds a branch, to spare the message's cost."""
    changed = []
    for node in graph:
        if node.op == "Assert":
            changed.append(_assertion(node.name, node.inputs[0], node, graph, node.inputs[1:]))
        elif condition := _guarded(node, graph):
            check = _assertion(f"{node.name}/Assert", condition, node, graph, ())
            passed = edit.new_node(node.name, "Identity", [condition], [check.name], T=tf.bool)
            changed += [check, passed._replace(cell=node.cell, line=node.line)]
    return edit.updated(graph, changed)


def _guarded(node: Node, graph: Snapshot) -> Ref | None:
    scope, _, last = node.name.rpartition("/")
    if node.op in ("If", "StatelessIf") and last.startswith("AssertGuard"):
        return node.inputs[0]
    pivot = graph.nodes.get(f"{scope}/pred_id")
    if node.op == "Merge" and pivot and scope.rpartition("/")[2].startswith("AssertGuard"):
        return pivot.inputs[0]
    return None


def _assertion(name: str, condition: Ref, like: Node, graph: Snapshot, data: Sequence[Ref]) -> Node:
    tensors = (attr(graph.nodes[ref.node], "value").tensor for ref in data)
    text = next((text for tensor in tensors for text in tensor.string_val if text), b"")
    made = edit.new_node(name, "Assert", [condition], like.controls, message=text and b": " + text)
    return made._replace(cell=like.cell, line=like.line)


def in_the_way(graph: Snapshot, refused: Collection[str]) -> list[Node]:
    """The assertions whose conditions need a refused node."""
    after = order.descendants(graph, [name for name in refused if name in graph.nodes])
    return [node for name in after if (node := graph.nodes[name]).op == "Assert"]


def without(graph: Snapshot, assertions: Collection[Node]) -> Snapshot:
    """What only passed a condition on goes too."""
    names = {node.name for node in assertions}
    passing = {name.removesuffix("/Assert") for name in names} & graph.nodes.keys()
    guards = (name for name in passing if graph.nodes[name].op == "Identity")
    return edit.updated(
        graph,
        [
            *(edit.new_node(n, "NoOp") for n in names),
            *(edit.constant(n, True, tf.bool) for n in guards),
        ],
    )
