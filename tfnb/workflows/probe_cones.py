"""Cones as probes need them: shaped like the live graph, or with all the state of a run."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import tensorflow as tf

from tfnb.build.snapshots import display_names
from tfnb.graph import kinds
from tfnb.graph.cone import Cone
from tfnb.graph.record import Record, closure
from tfnb.graph.snapshot import Node, Ref
from tfnb.runtime import failures, state
from tfnb.runtime.initializers import unfed_placeholders
from tfnb.workflows.cones import named_cone
from tfnb.workflows.core import Core
from tfnb.workflows.requests import Feeds


def as_it_runs(core: Core, fetches: Any, feed_dict: Feeds) -> tuple[Cone, dict[str, Record]]:
    """A cone in which equal nodes are one, as in the live graph; and the record of each name."""
    with core.lock:
        cone, names = named_cone(core, fetches, feed_dict)
        own = [record for record in names if record.cell is not None]
        shared = {**names, **display_names(core.draft, own, merge=True)}
    renamed = {names[record]: name for record, name in shared.items()}

    def new(name: str) -> str:
        return renamed.get(name, name)

    def moved(refs: tuple[Ref, ...]) -> tuple[Ref, ...]:
        return tuple(Ref(new(ref.node), ref.port) for ref in refs)

    nodes: dict[str, Node] = {}
    for node in cone.snapshot:
        name = new(node.name)
        if name not in nodes:
            nodes[name] = node._replace(
                name=name,
                inputs=moved(node.inputs),
                controls=tuple(map(new, node.controls)),
                colocated=tuple(map(new, node.colocated)),
                merged=(),
            )
        if name != node.name:
            nodes[name] = nodes[name]._replace(merged=(*nodes[name].merged, node.name))
    cone = replace(
        cone,
        snapshot=cone.snapshot.with_nodes(nodes.values()),
        fetches=moved(cone.fetches),
        targets=tuple(map(new, cone.targets)),
    )
    return cone, {name: record for record, name in shared.items()}


def with_state(core: Core, fetches: Any, feed_dict: Feeds) -> Cone:
    """A cone whose `values` also hold its mutable tables and the positions of its iterators."""
    with core.lock:
        request = core.runner.request(fetches, list(feed_dict or {}))
        records = request.query.needed()
        if missing := unfed_placeholders(records):
            raise failures.unfed(missing)
        holders = [r for r in records if r.op in state.CARRIERS and r.op not in kinds.STATIC_TABLES]
        holders = [r for r in holders if not state.CARRIERS[r.op].destructive]
        # A position can only be put into an iterator that has been given its dataset.
        makers = {holder: _makers(holder) for holder in holders if "Iterator" in holder.op}
        setup = [found[0] for found in makers.values() if len(found) == 1]
        cone, names = named_cone(core, [fetches, [core.draft.op(r) for r in setup]], feed_dict)
        values = dict(cone.values)
        for holder in holders:
            if holder.op in ("Iterator", "IteratorV2") and len(makers[holder]) != 1:
                continue
            try:
                values[names[holder]] = core.runtime.store.contents(holder)
            except tf.errors.OpError:  # a generator has no position: the probe asks for a feed
                continue
    return replace(
        cone,
        targets=cone.targets[: len(request.targets)],
        values=values,
        table_initializers=(*cone.table_initializers, *(names[record] for record in setup)),
    )


def on_target(core: Core, probe: Callable[..., Any]) -> Any:
    """Call a probe that asks the session's own devices, which may be those of a cluster."""
    work = partial(probe, config=core.settings.proto(), target=core.settings.target)
    cluster = core.runtime.live.cluster
    return cluster.call(work) if cluster else work()


def _makers(iterator: Record) -> list[Record]:
    found = [user for user in iterator.consumers if user.op == "MakeIterator" and user.active]
    return [] if unfed_placeholders(closure(found)) else found
