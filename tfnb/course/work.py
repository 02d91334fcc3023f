"""The questions that a check asks of a student's graph. A bad answer raises `Unsolved`."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import tensorflow as tf

from tfnb.core.cones import with_state
from tfnb.graph import order
from tfnb.graph.snapshot import Node
from tfnb.probes.peek import run_on_copy
from tfnb.session import Session

_SECONDS = 5  # after which a loop is taken to be endless
_MOST_SHOWN = 8  # elements of a feed, in a hint


class Unsolved(Exception):
    """Its message is the hint."""


def require(condition: Any, hint: str) -> None:
    if not condition:
        raise Unsolved(hint)


class Work:
    """A student's session, as a check sees it."""

    def __init__(self, session: Session) -> None:
        self.session = session
        self.snapshot = session._core.snapshot()
        self._named = {name: node for node in self.snapshot for name in (node.name, *node.merged)}

    def node(self, name: str) -> Node:
        require(
            name in self._named,
            f'The graph has no node named "{name}". Give the last op name="{name}", or wrap its '
            f'result in tf.identity(..., name="{name}"), and run the cell.',
        )
        node = self._named[name]
        require(
            node.state != "stale",
            f"The cell {node.cell!r} is built on nodes that you have since edited. Run it again, "
            "or run %tfnb refresh.",
        )
        return node

    def needs(self, name: str) -> list[Node]:
        """A node and all that it depends on."""
        names = order.ancestors(self.snapshot, [self.node(name).name])
        return [self.snapshot.nodes[each] for each in names]

    def ops(self, name: str) -> list[str]:
        return [node.op for node in self.needs(name)]

    def value(self, name: str, feeds: Mapping[str, Any]) -> Any:
        """The first output of a node, computed on a copy of the graph."""
        self.node(name)
        core = self.session._core
        cone = with_state(core, f"{name}:0", {f"{key}:0": fed for key, fed in feeds.items()})
        try:
            return run_on_copy(core, cone, _SECONDS)
        except tf.errors.DeadlineExceededError:
            raise Unsolved(f'"{name}" still ran after {_SECONDS} s. Does its loop end?') from None

    def expect(self, name: str, feeds: Mapping[str, Any], wanted: Any, hint: str) -> None:
        found, wanted = np.asarray(self.value(name, feeds)), np.asarray(wanted)
        require(
            found.shape == wanted.shape,
            f'"{name}" has the shape {list(found.shape)}, and should have {list(wanted.shape)}. '
            + hint,
        )
        small = {key: fed for key, fed in feeds.items() if np.size(fed) <= _MOST_SHOWN}
        given = " and ".join(f"{key} = {_text(fed)}" for key, fed in small.items())
        require(
            found.dtype.kind in "iuf" and np.allclose(found, wanted, rtol=1e-4, atol=1e-5),
            f'{f"With {given}, " if given else ""}"{name}" is {_text(found)}, and should be '
            f"{_text(wanted)}. {hint}",
        )


def _text(value: Any) -> str:
    if np.ndim(value):
        return f"[{', '.join(map(_text, value))}]"
    return f"{value:.4g}" if np.asarray(value).dtype.kind in "iuf" else str(value)
