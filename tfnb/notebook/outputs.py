"""Each graph cell's output, kept true as the graph changes under it."""

from collections.abc import Callable, Hashable
from typing import Any

from IPython.display import display

from tfnb.results.cell_report import CellReport


class Outputs:
    def __init__(self, can_update: bool) -> None:
        self._can_update = can_update
        self._shown: dict[Hashable, tuple[Any, CellReport]] = {}

    def show(self, key: Hashable, report: CellReport) -> None:
        if self._can_update:
            self._shown[key] = display(report, display_id=True), report
        else:
            display(report)

    def replace(self, key: Hashable, report: CellReport) -> None:
        """After a refresh, which runs a cell away from its output."""
        if key in self._shown:
            handle = self._shown[key][0]
            self._shown[key] = handle, report
            handle.update(report)

    def forget(self, key: Hashable) -> None:
        self._shown.pop(key, None)

    def update(self, standing: Callable[[Hashable, CellReport], str], stale: list[str]) -> None:
        for key, (handle, report) in self._shown.items():
            if report._follow(standing(key, report), stale):
                handle.update(report)
