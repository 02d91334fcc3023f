"""Which values a traced run can safely fetch, and how the others are worked out afterwards."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import tensorflow as tf

from tfnb.graph import effects, kinds
from tfnb.graph.cone import Cone
from tfnb.graph.edit import add_node
from tfnb.graph.loops import outermost_loops
from tfnb.graph.order import postorder, topological
from tfnb.graph.shapes import outputs_given_feeds, size_in_bytes
from tfnb.graph.snapshot import Node, Output, Ref, Snapshot
from tfnb.runtime.scratch import Scratch, needed_part

MOST_BYTES = 256 * 2**20  # held at once, of tensors whose size is known beforehand
_MOST_REPLAYS = 200
# These may return the very buffer that they were given.
_ALIASING = {"Identity", "IdentityN", "RefIdentity", "Reshape", "Squeeze", "ExpandDims", "Cast"}
_ALIASING |= {"StopGradient", "Slice", "StridedSlice", "Split", "Unpack", "Transpose", "Tile"}
_ALIASING |= {"AddN", "Sum", "Mean", "BroadcastTo", "EnsureShape", *kinds.SWITCHES, *kinds.MERGES}

Condition = tuple[Ref, int]  # a predicate, and the side of its Switch


class ValueCapture:
    """`fetches` are the extra tensors to ask of the run; `complete` takes what came back."""

    def __init__(self, cone: Cone) -> None:
        self._cone = cone
        self.snapshot = needed_part(cone)
        self._order = [self.snapshot.nodes[name] for name in topological(self.snapshot)]
        self._loops = outermost_loops(self.snapshot)
        self._outputs = outputs_given_feeds(cone)
        self._conditional = self._find_conditional()
        self._overwritten = _overwritten(self.snapshot)
        skipped = self._conditional | self._overwritten | self._loops.keys()
        sizes = {
            ref: size_in_bytes(output) or 0
            for ref, output in self._outputs.items()
            if ref.node in self.snapshot.nodes
            and ref.node not in skipped
            and ref not in cone.fed
            and output.dtype not in kinds.OPAQUE_DTYPES
            and self.snapshot.nodes[ref.node].op not in kinds.PLACEHOLDERS
        }
        totals = np.cumsum(sorted(sizes.values()))
        self.fetches = sorted(sizes, key=sizes.__getitem__)[: int(np.sum(totals <= MOST_BYTES))]

    def complete(self, fetched: list[Any]) -> tuple[dict[Ref, Any], set[str]]:
        """Every value that is known, and the nodes that are known to have been dead."""
        values = {**dict(zip(self.fetches, fetched, strict=True)), **self._cone.feeds}
        dead: set[Ref | str] = set()  # nodes, and the untaken sides of Switches
        replays = 0
        for node in self._order:
            is_read = node.op == "Identity" and not node.controls
            variable = node.inputs[0].node if is_read else node.name
            if variable in self._overwritten and variable in self._cone.values:
                values[Ref(node.name)] = self._cone.values[variable]  # as the run found it
            if node.name not in self._conditional:
                continue
            alive = [r for r in node.inputs if r not in dead and r.node not in dead]
            if node.op in kinds.MERGES and node.name not in self._loops:
                is_dead = not alive
            else:
                is_dead = len(alive) < len(node.inputs) or not dead.isdisjoint(node.controls)
            if is_dead and node.op != "ControlTrigger":
                dead.add(node.name)
            elif node.name in self._loops:
                continue
            elif node.op in kinds.SWITCHES and node.inputs[1] in values:
                side = int(values[node.inputs[1]])
                dead.add(Ref(node.name, 1 - side))
                if node.inputs[0] in values:
                    values[Ref(node.name, side)] = values[node.inputs[0]]
            elif node.op in (*kinds.MERGES, "Identity") and len(alive) == 1 and alive[0] in values:
                values[Ref(node.name)] = values[alive[0]]
            elif replays < _MOST_REPLAYS and _is_replayable(node, values):
                replays += 1
                values.update(_replay(node, values, self._outputs))
        return values, {name for name in dead if isinstance(name, str)}

    def _find_conditional(self) -> set[str]:
        """The nodes that a v1 conditional may leave dead. Fetching one would fail the run."""
        needs: dict[str, frozenset[Condition]] = {}

        def of(ref: Ref) -> frozenset[Condition]:
            source = self.snapshot.nodes[ref.node]
            conditions = needs.get(ref.node, frozenset())
            if source.op in kinds.SWITCHES and ref.node not in self._loops:
                return conditions | {(source.inputs[1], ref.port)}
            return conditions

        for node in self._order:
            sets = [*map(of, node.inputs), *(needs.get(name, ()) for name in node.controls)]
            needs[node.name] = frozenset().union(*sets)
            if node.op in kinds.MERGES and len(sets) == 2:
                differing = set(sets[0]) ^ set(sets[1])
                if len(differing) == 2 and len({predicate for predicate, _ in differing}) == 1:
                    needs[node.name] -= differing  # one side or the other is alive
        return {node.name for node in self._order if needs[node.name] or node.op in kinds.SWITCHES}


def _overwritten(snapshot: Snapshot) -> set[str]:
    """Nodes whose output may be the buffer of a ref variable that the run goes on to write."""

    def takes_reference(node: Node) -> bool:
        return bool(kinds.ref_inputs(node.op))

    def aliases(name: str) -> list[str]:
        users = (snapshot.nodes[user] for user in snapshot.consumers.get(name, ()))
        return [user.name for user in users if user.op in _ALIASING or takes_reference(user)]

    written = [
        node.name
        for node in snapshot
        if node.op in kinds.REF_VARIABLES
        and any(takes_reference(snapshot.nodes[user]) for user in aliases(node.name))
    ]
    return set(postorder(written, aliases))


def _is_replayable(node: Node, values: Mapping[Ref, Any]) -> bool:
    plain = effects.is_mergeable(node.op) and not kinds.calls_functions(node.op)
    return plain and all(ref in values for ref in node.inputs)


def _replay(node: Node, values: Mapping[Ref, Any], outputs: Mapping[Ref, Output]) -> dict[Ref, Any]:
    """The outputs of a pure op in a taken branch, computed again from the inputs that it had."""
    graph_def = tf.compat.v1.GraphDef()
    names = [f"input_{index}" for index in range(len(node.inputs))]
    for name, ref in zip(names, node.inputs, strict=True):
        add_node(graph_def.node, name, "Placeholder", dtype=tf.as_dtype(outputs[ref].dtype))
    alone = node._replace(name="op", inputs=tuple(map(Ref, names)), controls=(), device="")
    alone._replace(colocated=()).write_to(graph_def.node.add())
    config = tf.compat.v1.ConfigProto(device_count={"GPU": 0})
    config.session_inter_op_thread_pool.add(num_threads=1)
    feeds = {f"{name}:0": values[ref] for name, ref in zip(names, node.inputs, strict=True)}
    with Scratch(graph_def, config) as scratch:
        results = enumerate(scratch.graph.get_operation_by_name("op").outputs)
        wanted = {
            Ref(node.name, port): t
            for port, t in results
            if t.dtype.name not in kinds.OPAQUE_DTYPES
        }
        return dict(scratch.run(wanted, feeds))
