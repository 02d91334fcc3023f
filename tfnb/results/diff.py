"""`tfnb.diff`."""

import os
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

from tfnb.base.table import Table
from tfnb.drawing.page.document import Findings
from tfnb.graph.diff import compare
from tfnb.graph.snapshot import Snapshot
from tfnb.render import Picture, picture, snapshot_of

_CHANGES = ("changed", "added", "removed")


class Diff:
    """How two graphs differ: `.added`, `.removed`, `.changed`, `.picture` and `.to_frame()`."""

    def __init__(self, a: Snapshot, b: Snapshot) -> None:
        self._a, self._b = a, b
        self._comparison = found = compare(a, b)
        self.added, self.removed, self.changed = found.added, found.removed, found.changed

    @cached_property
    def picture(self) -> Picture:
        """The second graph, with the removed nodes where they were."""
        marks = {name: row for row in _CHANGES for name in getattr(self, row)}
        nodes = [*self._b, *(self._a.nodes[name] for name in self.removed)]
        both = replace(self._b, functions={**self._a.functions, **self._b.functions})
        both = both.with_nodes(node._replace(state="") if node.state else node for node in nodes)
        title, findings = str(self._comparison), Findings([self.table])
        return picture(both, marks=marks, colour_by="none", title=title, findings=findings)

    @property
    def svg(self) -> str:
        return self.picture.svg

    @property
    def dot(self) -> str:
        return self.picture.dot

    def save(self, path: str | os.PathLike[str]) -> Path:
        """Write the picture as ``.svg``, ``.png``, ``.dot`` or ``.html``."""
        return self.picture.save(path)

    @cached_property
    def table(self) -> Table:
        reasons = self._comparison.reasons
        rows = (
            (
                name,
                change,
                (self._b.nodes.get(name) or self._a.nodes[name]).op,
                reasons.get(name, ""),
            )
            for change in _CHANGES
            for name in getattr(self, change)
        )
        return Table(str(self._comparison), ("node", "change", "op", "how"), rows)

    def to_frame(self) -> Any:
        """One row for each node that differs, as a pandas DataFrame."""
        return self.table.to_frame()

    def __bool__(self) -> bool:
        return bool(self._comparison)

    def __repr__(self) -> str:
        return f"<Diff: {self._comparison}>"

    def _repr_html_(self) -> str:
        return (self.picture._repr_html_() if self else "") + self.table._repr_html_()


def diff(a: Any, b: Any) -> Diff:
    """Compare two sources by node name and content, whatever the order of their nodes.

    A node has changed if its op, inputs, control inputs, device, colocation or attributes have.
    Functions are compared by their bodies. The values of variables are not compared.
    """
    return Diff(snapshot_of(a), snapshot_of(b))
