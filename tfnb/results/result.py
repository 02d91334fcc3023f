"""What the results of probes share: a picture, a table, and an overlay for the explorer."""

from abc import ABC, abstractmethod
from dataclasses import replace
from functools import cached_property
from typing import Any

from tfnb.base.table import Table
from tfnb.drawing.page.document import Findings
from tfnb.render import Picture, picture
from tfnb.view.overlay import Overlay


class Result(ABC):
    _legend = "none"  # the title of the picture's legend

    @abstractmethod
    def _overlay(self) -> Overlay:
        """The findings painted on the graph. ``tfnb.explore(result)`` shows them."""

    @property
    @abstractmethod
    def table(self) -> Table:
        """The findings as rows."""

    @cached_property
    def picture(self) -> Picture:
        """The static picture, which has `.svg` and `.save(path)`."""
        overlay = self._overlay()
        return picture_of(replace(overlay, tables=overlay.tables or [self.table]), self._legend)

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
        findings=Findings(overlay.tables, overlay.notes, overlay.focus),
    )
