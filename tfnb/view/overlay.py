"""What a result paints on a graph in the explorer. Plain data, so that any layer can make one."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from tfnb.base.table import Table
from tfnb.graph.snapshot import Snapshot


@dataclass(frozen=True, eq=False)
class Step:
    """One position of an overlay's stepper. A field left None keeps the overlay's own."""

    title: str
    focus: str | None = None  # the node to reveal and select
    snapshot: Snapshot | None = None
    marks: Mapping[str, str | float] | None = None
    edge_labels: Mapping[str, str] | None = None
    dimmed: frozenset[str] | None = None
    notes: Mapping[str, Mapping[str, str]] | None = None


@dataclass(frozen=True, eq=False)
class Overlay:
    """A graph with findings on it. A result offers one through its ``_overlay()`` method."""

    title: str
    snapshot: Snapshot
    marks: Mapping[str, str | float] = field(default_factory=dict)  # node to category or number
    edge_labels: Mapping[str, str] = field(default_factory=dict)  # "node:0" to a short text
    dimmed: frozenset[str] = frozenset()
    notes: Mapping[str, Mapping[str, str]] = field(default_factory=dict)  # node to inspector rows
    focus: str | None = None
    steps: Sequence[Step] = ()  # only indexed and measured, so a long one may be lazy
    # Listed in the inspector. A first cell that names a node, tensor or layer selects it.
    tables: Sequence[Table] = ()
    colourings: Mapping[str, Mapping[str, str | float]] = field(default_factory=dict)  # other marks
    # For "node:0", its arrays by title, such as two models' values and their difference.
    values: Callable[[str], Mapping[str, Any]] | None = None
    result: object = None  # whose findings these are

    def at(self, position: int | None) -> "Overlay":
        """This overlay as it stands at one step; None is before the stepper is used."""
        if position is None:
            return self
        changes = {k: v for k, v in vars(self.steps[position]).items() if v is not None}
        return Overlay(**{**vars(self), "focus": None, **changes})
