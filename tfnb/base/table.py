"""The table that every tabular result is, or holds."""

from collections.abc import Iterable, Iterator, Sequence
from html import escape
from numbers import Integral, Real
from typing import Any

from tfnb.base import html

_SHOWN_ROWS = 40
_UNBROKEN = 32  # characters


class Table:
    """Rows with named columns. `to_frame` gives all of them; the display shows the first few."""

    def __init__(self, title: str, columns: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
        self.title = title
        self.columns = tuple(columns)
        self.rows = [tuple(row) for row in rows]

    def to_frame(self) -> Any:
        """The rows as a pandas DataFrame."""
        import pandas as pd

        return pd.DataFrame(self.rows, columns=list(self.columns))

    def __len__(self) -> int:
        return len(self.rows)

    def __iter__(self) -> Iterator[dict[str, Any]]:
        return (dict(zip(self.columns, row, strict=True)) for row in self.rows)

    def __repr__(self) -> str:
        return f"<{self.title}>"

    def _repr_html_(self) -> str:
        return self._html(_SHOWN_ROWS)

    def _html(self, most: int) -> str:
        def line(tag: str, cells: Iterable[Any]) -> str:
            texts = (_wrapping("" if cell is None else str(cell)) for cell in cells)
            opening = f'<{tag} style="text-align:left">'
            return "<tr>" + "".join(f"{opening}{text}</{tag}>" for text in texts) + "</tr>"

        parts = [html.line(self.title)]
        if self.rows:
            body = "".join(line("td", row) for row in self.rows[:most])
            head = line("th", self.columns)
            table = f"<table><thead>{head}</thead><tbody>{body}</tbody></table>"
            parts.append(f'<div style="max-height:24em;overflow:auto">{table}</div>')
        if len(self) > most:
            parts.append(f"<div>… and {len(self) - most:,} more: see .to_frame()</div>")
        return html.block(*parts)


def is_number(cell: Any) -> bool:
    return isinstance(cell, Real) and not isinstance(cell, bool)


def numeric_columns(table: Table) -> list[bool]:
    columns = zip(*table.rows, strict=True)
    return [all(cell is None or is_number(cell) for cell in column) for column in columns]


def cell_text(cell: Any) -> str:
    """As the explorer and a saved page show it."""
    if not is_number(cell):
        return "" if cell is None else str(cell)[:300]
    return f"{cell:,.0f}" if isinstance(cell, Integral) or 1e3 <= cell < 1e15 else f"{cell:.4g}"


def _wrapping(text: str) -> str:
    """A long name may break after a scope, or it would push the other columns out of sight."""
    return escape(text).replace("/", "/<wbr>") if len(text) > _UNBROKEN else escape(text)
