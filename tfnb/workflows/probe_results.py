"""What the results of probes share: a picture, a table, and an overlay for the explorer."""

import base64
from abc import ABC, abstractmethod
from collections.abc import Iterable
from functools import cached_property
from html import escape
from typing import Any

from tfnb.graph.table import Table
from tfnb.view.overlay import Overlay
from tfnb.workflows.show import Picture, picture


class Result(ABC):
    _legend = "none"  # the title of the picture's legend

    @abstractmethod
    def overlay(self) -> Overlay:
        """The findings painted on the graph. ``tfnb.explore(result)`` shows them."""

    @property
    @abstractmethod
    def table(self) -> Table:
        """The findings as rows."""

    @cached_property
    def picture(self) -> Picture:
        """The static picture, which has `.svg` and `.save(path)`."""
        return picture_of(self.overlay(), self._legend)

    def to_frame(self) -> Any:
        """The table as a pandas DataFrame."""
        return self.table.to_frame()


def picture_of(overlay: Overlay, legend: str = "none") -> Picture:
    return picture(
        overlay.snapshot,
        marks=overlay.marks,
        colour_by=legend,
        labels=overlay.edge_labels,
        dimmed=overlay.dimmed,
        reveal=[overlay.focus] if overlay.focus else (),
        title=overlay.title,
    )


def html(*parts: str) -> str:
    # The classes keep MathJax from typesetting a "$" in users' text.
    return f'<div class="tex2jax_ignore mathjax_ignore">{"".join(parts)}</div>'


def paragraphs(lines: Iterable[str]) -> str:
    return "".join(f'<div style="margin:4px 0">{escape(line)}</div>' for line in lines)


def folded(summary: str, body: str, *, is_open: bool = False) -> str:
    heading = f'<summary style="cursor:pointer;margin:4px 0">{escape(summary)}</summary>'
    return f"<details{' open' if is_open else ''}>{heading}{body}</details>"


def image(svg: str, description: str) -> str:
    source = base64.b64encode(svg.encode()).decode()
    style = "display:block;max-width:100%;height:auto;border-radius:6px;margin:4px 0"
    alt = escape(description)
    return f'<img src="data:image/svg+xml;base64,{source}" alt="{alt}" style="{style}">'
