"""The one error that lists every node which cannot be translated."""

from collections.abc import Callable
from typing import Any, NamedTuple

from tfnb.base.table import Table
from tfnb.base.text import count
from tfnb.errors import Error
from tfnb.graph.snapshot import Node, Snapshot


class Refusal(NamedTuple):
    node: Node
    reason: str


class TranslationError(Error):
    """Some nodes cannot be translated. Choose inputs and outputs around them, or add a rule.

    `nodes` holds their names, and `to_frame` their ops, cells, lines and reasons.
    """

    def __init__(self, refusals: list[Refusal], graph: Snapshot) -> None:
        self._graph = graph
        self.nodes = [refusal.node.name for refusal in refusals]
        self._table = Table(
            f"{count(len(refusals), 'node')} cannot be translated to OpenVINO",
            ["node", "op", "cell", "line", "reason"],
            [(node.name, node.op, node.cell, node.line, reason) for node, reason in refusals],
        )
        self._draw: Callable[[], Any] | None = None  # set by the layer that can draw
        self._is_drawn = False
        lines = "".join(f"\n  {node.describe()}: {reason}" for node, reason in refusals)
        super().__init__(
            f"{self._table.title}:{lines}\n"
            "Choose inputs= and outputs= around them, or add a rule with tfnb.translate.rule."
        )

    def to_frame(self) -> Any:
        """The refused nodes as a pandas DataFrame."""
        return self._table.to_frame()

    def _repr_html_(self) -> str:
        return self._table._repr_html_() + (self._draw()._repr_html_() if self._draw else "")

    def _render_traceback_(self) -> list[str]:
        # IPython calls this as it reports the error: the one chance to show the graph beside it.
        if self._draw and not self._is_drawn:  # it may ask more than once
            from IPython.display import display

            self._is_drawn = True
            display(self._draw())
        return super()._render_traceback_()
