"""What a cell did, as a line of text and a picture."""

from collections.abc import Iterable
from functools import cached_property
from typing import TYPE_CHECKING, Any

from tfnb.base import html
from tfnb.base.text import count, listing
from tfnb.build.publishing import Outcome
from tfnb.core import accounts

if TYPE_CHECKING:
    from tfnb.core.core import Core


class CellReport:
    """What one run of a cell did. It is filled in when the cell ends.

    `added`, `changed` and `retired` hold node names; `restarted`, the variables that start afresh.
    """

    def __init__(self, name: str | None) -> None:
        self.name = name
        self.added: list[str] = []
        self.changed: list[str] = []
        self.retired: list[str] = []
        self.restarted: list[str] = []
        self._merged = 0
        self._notes: list[str] = []
        self._made: tuple[Core, Outcome] | None = None

    def _fill(self, core: "Core", outcome: Outcome) -> None:
        self.added, lost, back, stale = accounts.aftermath(core, outcome)
        self._made = core, outcome
        self.name = outcome.cell.name
        self.changed = [record.name for record in outcome.changed]
        self.retired = [record.name for record in outcome.retired]
        self.restarted = [record.name for record in outcome.restarted]
        self._merged = len(outcome.added) - len(self.added)
        if self.restarted:
            self._notes.append(
                f"Starts afresh, as its definition changed: "
                f"{listing(self.restarted)}. Undo brings the old value back."
            )
        if outcome.overwritten:
            names = [record.name for record in outcome.overwritten]
            self.restarted += names
            self._notes.append(
                f"Replaced by the values that this cell sets: {listing(names)}. "
                "Undo brings the old values back."
            )
        if back:
            self._notes.append(f"Has its earlier, trained value again: {listing(back)}.")
        if lost:
            self._notes.append(f"Retired with its value: {listing(lost)}. Undo brings it back.")
        if self.name in stale:
            self._notes.append("This cell is stale: it uses tensors of a retired or stale cell.")
        elif stale and (self.changed or self.retired or outcome.preset):
            self._notes.append(f"Stale now: {listing(stale)}. Re-run them, or %tfnb refresh.")
        self._notes += (*outcome.notices, *outcome.warnings)

    def _summary(self) -> str:
        size = len(self._made[1].cell.lines) if self._made else 0
        counts = {
            "merged": self._merged,
            "changed": len(self.changed),
            "retired": len(self.retired),
        }
        parts = [f"{count(len(self.added), 'node')} added"] if self.added else []
        parts += (f"{number:,} {word}" for word, number in counts.items() if number)
        if self._made and self._made[1].preset:
            parts.append(f"{count(len(self._made[1].preset), 'variable')} set")
        return f"Cell {self.name}: {', '.join(parts) or ('unchanged' if size else 'no nodes')}"

    def __repr__(self) -> str:
        return "\n".join([self._summary(), *self._notes])

    @cached_property
    def picture(self) -> Any:
        """The cell's nodes, with the earlier ones that it uses greyed."""
        from tfnb.render import picture

        if self._made is None:
            return None
        snapshot, context, marks = accounts.drawn(*self._made)
        return picture(snapshot, context=context, marks=marks or None) if len(snapshot) else None

    def _html(self, summary: str, notices: Iterable[str] = ()) -> str:
        notes = (html.line(note, bold=True) for note in (*notices, *self._notes))
        drawing = self.picture._repr_html_() if self.picture else ""
        return drawing + html.block(html.line(summary), *notes)

    def _repr_html_(self) -> str:
        return self._html(self._summary())
