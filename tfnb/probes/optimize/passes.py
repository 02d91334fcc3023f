"""Grappler, one pass at a time, each working on the result of the one before."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import tensorflow as tf

from tfnb._tf.grappler import grappler_pass, import_verbatim
from tfnb._tf.inference import infer_outputs
from tfnb.base.text import did_you_mean
from tfnb.errors import GraphError, NotFoundError
from tfnb.graph import edit
from tfnb.graph.cone import Cone
from tfnb.graph.diff import compare
from tfnb.graph.digests import array_digest
from tfnb.graph.order import postorder
from tfnb.graph.protos import copied
from tfnb.graph.snapshot import Node, Output, Snapshot
from tfnb.probes.placement.place import devices_in, partition
from tfnb.probes.runtime_names import owner
from tfnb.runtime.scratch import needed_part

# In the order in which a session applies them.
DEFAULT_PASSES = {
    "pruning": "removes nodes that do nothing",
    "function": "inlines function calls",
    "common_subgraph_elimination": "merges equal nodes",
    "constfold": "computes what depends only on constants",
    "shape": "simplifies arithmetic on shapes",
    "arithmetic": "rewrites expressions into cheaper ones",
    "layout": "chooses the order of image dimensions",
    "remap": "fuses chains of ops into one kernel",
    "loop": "removes dead branches and needless loop state",
    "dependency": "removes needless control edges and identities",
    "memory": "lowers peak memory",
}
PASSES = DEFAULT_PASSES | {
    "debug_stripper": "removes assertions and numeric checks",
    "pin_to_host": "moves small ops to the CPU",
    "auto_mixed_precision": "computes in float16 on a GPU",
}


@dataclass(frozen=True, eq=False)
class Rewrite:
    name: str
    before: Snapshot
    after: Snapshot
    fates: dict[str, str]  # node to "folded", "fused", "removed", "added" or "changed"


def checked_passes(passes: Iterable[str] | str | None) -> list[str]:
    if passes is None:
        return list(DEFAULT_PASSES)
    names = [passes] if isinstance(passes, str) else list(passes)
    for name in names:
        if name not in PASSES:
            hint = did_you_mean(str(name), PASSES, most=1, cutoff=0.5)
            raise NotFoundError(
                f"Grappler has no pass {name!r}.{hint} The passes are {', '.join(PASSES)}."
            )
    return names


def optimize(
    cone: Cone, config: Any, target: str, passes: list[str]
) -> tuple[Snapshot, list[Rewrite]]:
    """The placed graph that Grappler starts from, and what each pass makes of it."""
    source = needed_part(cone)
    lenient = copied(config)
    lenient.allow_soft_placement = True
    graphs, available = partition(cone, lenient, target=target)
    devices = devices_in(graphs, source)  # Grappler follows the placer, and fuses only placed ops
    placed = source.with_nodes(
        node._replace(device=devices.get(node.name, ""), colocated=()) for node in source
    )
    graph_def = import_verbatim(placed.to_graph_def()).as_graph_def()  # with default attributes
    keep = [*(ref.node for ref in cone.fetches), *cone.targets]
    start = before = _annotated(graph_def, source)
    rewrites = []
    for name in passes:
        try:
            graph_def = grappler_pass(graph_def, name, keep, available)
        except tf.errors.OpError as error:
            raise GraphError(f"Grappler's pass {name!r} failed: {error.message}") from None
        after = _annotated(graph_def, source)
        rewrites.append(Rewrite(name, before, after, fates(before, after)))
        before = after
    return start, rewrites


def fates(before: Snapshot, after: Snapshot) -> dict[str, str]:
    gone = [name for name in before.nodes if name not in after.nodes]
    found = dict.fromkeys(gone, "removed")
    for node in after:
        old = before.nodes.get(node.name)
        if old is None:
            found[node.name] = "added"
        elif old.op != node.op and node.op == "Const":
            found[node.name] = "folded"
        elif old.op != node.op and "fused" in node.op.lower():
            found[node.name] = "fused"
        elif old.proto != node.proto and _meaning(old) != _meaning(node):
            found[node.name] = "changed"

    def absorbed(name: str) -> list[str]:
        return [source for source in before.nodes[name].sources if found.get(source) == "removed"]

    for fate in ("folded", "fused"):  # the nodes that went into such a node share its fate
        heads = [name for name in found if found[name] == fate]
        found.update(dict.fromkeys(postorder(heads, absorbed), fate))
    return found


def changes(before: Snapshot, after: Snapshot, names: Iterable[str]) -> dict[str, str]:
    """For each of these nodes, how its op, inputs, device and attributes differ."""

    def alone(snapshot: Snapshot, name: str) -> Snapshot:
        node = snapshot.nodes[name]
        notes = dict.fromkeys(key for key in node.attrs if key.startswith("_"))  # Grappler's own
        return snapshot.with_nodes([edit.with_attrs(node, **notes)])

    return {
        name: compare(alone(before, name), alone(after, name)).reasons.get(name)
        or "an attribute is written in another way"
        for name in names
    }


def _meaning(node: Node) -> tuple[Any, ...]:
    attrs = {key: value for key, value in node.attrs.items() if not key.startswith("_")}
    if node.op == "Const":  # Grappler stores equal values in other ways
        value = tf.make_ndarray(attrs["value"].tensor)
        attrs["value"] = value.shape, array_digest(value)
    return node.op, node.inputs, set(node.controls), node.device, attrs


def _annotated(graph_def: Any, source: Snapshot) -> Snapshot:
    """With shapes, and with the cell and line of the node that each node came from."""
    try:
        shapes: Mapping[str, Any] = infer_outputs(graph_def)
    except (ValueError, tf.errors.OpError):  # Grappler's output need not be fit for an import
        shapes = {}
    snapshot = Snapshot.from_graph_def(graph_def)

    def annotate(node: Node) -> Node:
        origin = source.nodes.get(owner(node.name, source.nodes) or "", node)
        outputs = tuple(Output(*pair) for pair in shapes[node.name]) if shapes else None
        return node._replace(cell=origin.cell, line=origin.line, outputs=outputs)

    return snapshot.with_nodes(map(annotate, snapshot))
