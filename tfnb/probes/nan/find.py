"""The first op that makes a NaN or an infinity, found by one watched run of a copy."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, replace
from itertools import count
from typing import Any, Literal

import numpy as np
import tensorflow as tf

from tfnb.graph import kinds
from tfnb.graph.cone import Cone
from tfnb.graph.loops import outermost_loops
from tfnb.graph.order import topological
from tfnb.graph.snapshot import Snapshot
from tfnb.probes.nan.instrument import Site, Watched
from tfnb.probes.safe_copy import harmless_copy
from tfnb.runtime.scratch import named_feeds, needed_part, replica

Origin = Literal["computed", "update", "feed", "variable", "constant"]


@dataclass(frozen=True, eq=False)
class Finding:
    snapshot: Snapshot
    path: tuple[str, ...]  # a node of `snapshot`, then each node inward through function bodies
    function: str | None
    op: str
    origin: Origin
    inputs: tuple[tuple[str, np.ndarray], ...]
    outputs: tuple[tuple[str, np.ndarray], ...]  # those that are not finite
    execution: int = 1  # which of the op's executions it was
    affected: frozenset[str] = frozenset()  # nodes of `snapshot` that gave non-finite values
    masked: bool = False  # no fetch and no variable shows it
    random: tuple[str, ...] = ()  # ops that drew numbers of their own in the copy

    @property
    def name(self) -> str:
        """``call/inner`` for an op in a function body."""
        name = self.path[0]
        for outer, inner in zip(self.path, self.path[1:], strict=False):
            name += "/" + inner.removeprefix(outer + "/")
        return name


def find_nan(cone: Cone, config: Any) -> Finding | None:
    snapshot = needed_part(cone)
    graph_def = harmless_copy(cone)
    hunt = _Hunt(snapshot)
    with tf.Graph().as_default() as keeper:  # the callback lives as long as this graph
        tf.numpy_function(hunt.see, [], [], stateful=False)
    token = keeper.get_operations()[0].get_attr("token")
    watched = Watched(graph_def, token, only=snapshot.nodes, fed=set(map(str, cone.fed)))
    hunt.sites = watched.sites
    for ref, value in cone.feeds.items():
        hunt.see_given(ref.node, str(ref), value, "feed")
    for name, value in cone.values.items():
        if cone.snapshot.nodes[name].op in kinds.VARIABLES:
            hunt.see_given(name, name, value, "variable")

    ends = [*(ref.node for ref in cone.fetches), *cone.targets]
    waits = [*cone.targets, *(watched.watchers[name] for name in ends if name in watched.watchers)]
    with replica(cone, graph_def, config) as scratch:
        try:
            values, _ = scratch.run([list(map(str, cone.fetches)), waits], named_feeds(cone))
            hunt.escaped |= not all(map(is_finite, values))
        except tf.errors.OpError:  # often a check that the NaN has tripped
            hunt.escaped = True
            if not hunt.best():
                raise
    finding = hunt.best()
    return finding and replace(
        finding,
        affected=frozenset(hunt.affected),
        masked=not hunt.escaped,
        random=tuple(node.name for node in snapshot if node.op in kinds.RANDOM),
    )


def is_finite(value: Any) -> bool:
    array = np.asarray(value)
    is_float = array.dtype.kind in "fc" or array.dtype.name.startswith(("bfloat", "float"))
    return not is_float or bool(np.isfinite(array).all())


class _Hunt:
    """Keeps the earliest finding: by the order of the graph, and within a call or loop by time."""

    def __init__(self, snapshot: Snapshot) -> None:
        self.sites: list[Site] = []
        self.affected: set[str] = set()
        self.escaped = False  # a fetch or a variable is not finite
        self._any_nan = False
        self._snapshot = snapshot
        self._rank = _ranks(snapshot)
        self._clock = count()
        self._executions: Counter[int] = Counter()
        self._best: tuple[tuple[int, int, int], Finding] | None = None

    def see(self, index: Any, *values: Any) -> None:
        site = self.sites[int(index)]
        self._executions[int(index)] += 1
        results = zip(site.outputs, values[len(site.inputs) :], strict=True)
        outputs = [(label, value) for label, value in results if not is_finite(value)]
        if not outputs:
            return
        inputs = list(zip(site.inputs, values, strict=False))
        has_nan = any(np.isnan(value).any() for _, value in outputs)
        self._any_nan |= has_nan
        self.escaped |= site.updates
        if not all(is_finite(value) for _, value in inputs):
            doubt = 2  # it only passes one on
        else:
            # A written infinity is usually meant: a mask, or a bound that does not bind.
            doubt = int(site.op == "Const" and not has_nan)
        origin: Origin = "update" if site.updates else "computed"
        origin = "constant" if site.op == "Const" else origin
        finding = Finding(
            self._snapshot, site.path, site.function, site.op, origin, (*inputs,), (*outputs,)
        )
        self._offer(doubt, replace(finding, execution=self._executions[int(index)]))

    def see_given(self, name: str, label: str, value: Any, origin: Origin) -> None:
        if name in self._snapshot.nodes and not is_finite(value):
            op = self._snapshot.nodes[name].op
            self._offer(
                0, Finding(self._snapshot, (name,), None, op, origin, (), ((label, value),))
            )

    def best(self) -> Finding | None:
        if self._best is None:
            return None
        (doubt, _, _), finding = self._best
        return finding if not doubt or self.escaped or self._any_nan else None

    def _offer(self, doubt: int, finding: Finding) -> None:
        self.affected.add(finding.path[0])
        key = doubt, self._rank[finding.path[0]], next(self._clock)
        if self._best is None or key < self._best[0]:
            # The arrays are views of TensorFlow's buffers, which it will write again.
            inputs = tuple((label, np.array(value)) for label, value in finding.inputs)
            outputs = tuple((label, np.array(value)) for label, value in finding.outputs)
            self._best = key, replace(finding, inputs=inputs, outputs=outputs)


def _ranks(snapshot: Snapshot) -> Mapping[str, int]:
    rank = {name: index for index, name in enumerate(topological(snapshot))}
    loops = outermost_loops(snapshot)
    last = {frame: rank[name] for name, frame in loops.items()}
    return rank | {name: last[frame] for name, frame in loops.items()}
