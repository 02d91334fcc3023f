"""Fetching one tensor for a reader who is only looking."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import tensorflow as tf

from tfnb.core.core import Core
from tfnb.core.requests import locate_node
from tfnb.errors import GraphError
from tfnb.graph import kinds
from tfnb.graph.cone import Cone
from tfnb.graph.snapshot import Output
from tfnb.probes.safe_copy import harmless_copy
from tfnb.runtime.scratch import named_feeds, replica

TIMEOUT = 30.0  # seconds; a click must not hold the kernel for ever

_COPIED = kinds.VARIABLES | kinds.STATIC_TABLES


class Obstacles(NamedTuple):
    """What stands between a tensor and its value."""

    feeds: Mapping[str, Output] = {}
    effects: Sequence[str] = ()  # the nodes that would change state, described
    no_value: str = ""  # why it has none
    on_copy: bool = False  # it moves a seed or a statistic, which only a copy leaves as it is


def obstacles(core: Core, name: str) -> Obstacles:
    with core.lock:
        needs = core.needs(name)
        cone = core.runner.request(name, ()).query.needed()
        seeded = [r.describe() for r in cone if core.draft.library.draws_seeded(r.proto)]
    moved = [*seeded, *needs.updates]
    effects = needs.effects
    if effects or any(kinds.holds_state(r.op) and r.op not in _COPIED for r in cone):
        effects = list(dict.fromkeys([*effects, *moved]))
    return Obstacles(needs.placeholders, effects, needs.no_value or "", bool(moved and not effects))


def peek(core: Core, name: str, feeds: Mapping[str, Any], found: Obstacles) -> Any:
    """The value of `name`. These feeds do not become the session's last feeds."""
    if found.on_copy:
        return run_on_copy(core, core.cone(name, feeds), TIMEOUT)
    with _keeping(core.last_feeds):
        return core.run(name, feeds, timeout=TIMEOUT)


def full_name(core: Core, thing: Any) -> str:
    """``"node:0"`` for a tensor, a variable or a node's bare name; ``"node"`` for an operation."""
    with core.lock:
        record, port = locate_node(core.draft, thing)
        return f"{record.name}:{port or 0}" if core.draft.outputs(record) else record.name


def run_on_copy(core: Core, cone: Cone, seconds: float) -> Any:
    """The cone's one fetch, computed without changing any state of the session."""
    options = tf.compat.v1.RunOptions(timeout_in_ms=int(seconds * 1000))
    fetch = str(cone.fetches[0]) if cone.fetches else cone.targets[0]
    with replica(cone, harmless_copy(cone), core.settings.proto()) as copy:
        try:
            return copy.run(fetch, named_feeds(cone), options=options)
        except tf.errors.InvalidArgumentError as error:
            if "does not have value" not in error.message:
                raise
            raise GraphError(f"{fetch!r} is in a branch that was not taken.") from None


@contextmanager
def _keeping(mapping: dict[str, Any]) -> Iterator[None]:
    before = dict(mapping)
    try:
        yield
    finally:
        mapping.clear()
        mapping.update(before)
