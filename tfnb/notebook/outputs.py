"""Each cell's output, kept true as the graph changes under it."""

import itertools
import secrets
from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass
from typing import Any

from IPython.display import display

from tfnb.notebook.front_end import VisibleCell
from tfnb.results.cell_report import CellReport, stale_now


class _StaleNotice:
    """What a plain cell says of the cells that it made stale, for as long as they are."""

    def __init__(self, names: list[str]) -> None:
        self.names = names

    def __repr__(self) -> str:
        return stale_now(self.names) if self.names else ""


@dataclass
class _Shown:
    handle: Any
    content: CellReport | _StaleNotice
    tag: str  # "display/revision", by which a reloaded page says what it shows


class Outputs:
    def __init__(self, can_update: bool) -> None:
        self._can_update = can_update
        self._shown: dict[Hashable, _Shown] = {}
        self._revisions = itertools.count()

    def _tag(self, display_id: str) -> str:
        return f"{display_id}/{next(self._revisions)}"

    def show(self, key: Hashable, content: CellReport | _StaleNotice) -> None:
        if self._can_update:
            tag = self._tag(display_id := secrets.token_hex(8))
            handle = display(content, display_id=display_id, metadata={"tfnb": tag})
            self._shown[key] = _Shown(handle, content, tag)
        else:
            display(content)

    def announce_stale(self, cell_id: str | None, names: list[str]) -> None:
        if cell_id:
            self.show(cell_id, _StaleNotice(names))
        else:
            print(stale_now(names))

    def _send(self, shown: _Shown) -> None:
        shown.tag = self._tag(shown.handle.display_id)
        shown.handle.update(shown.content, metadata={"tfnb": shown.tag})

    def replace(self, key: Hashable, report: CellReport) -> None:
        """After a refresh, which runs a cell away from its output."""
        if shown := self._shown.get(key):
            shown.content = report
            self._send(shown)

    def forget(self, *keys: Hashable) -> None:
        for key in keys:
            self._shown.pop(key, None)

    def forget_all(self) -> None:
        self._shown.clear()

    def update(self, standing: Callable[[Hashable, CellReport], str], stale: list[str]) -> None:
        for key, shown in list(self._shown.items()):
            if isinstance(content := shown.content, CellReport):
                has_changed = content._follow(standing(key, content), stale)
            else:
                names, content.names = content.names, [n for n in content.names if n in stale]
                has_changed = names != content.names
            if has_changed:
                self._send(shown)

    def bundles(self, cells: Iterable[VisibleCell]) -> dict[str, Any]:
        """For each outdated output of the page, by its tag, what it should show.

        A page that has been reloaded takes no updates to the outputs from before.
        """
        by_display = {shown.handle.display_id: shown for shown in self._shown.values()}
        found = {}
        for tag in (tag for cell in cells for tag in cell.outputs):
            if (shown := by_display.get(tag.partition("/")[0])) and shown.tag != tag:
                data = {"text/plain": repr(shown.content)}
                if isinstance(shown.content, CellReport):
                    data["text/html"] = shown.content._repr_html_()
                found[tag] = {"data": data, "metadata": {"tfnb": shown.tag}}
        return found
