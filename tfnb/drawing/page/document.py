"""Packing sheets, nodes, tables and values into the page."""

import base64
import gzip
import json
from collections.abc import Callable, Mapping, Sequence
from html import escape
from importlib.resources import files
from string import Template
from typing import Any, NamedTuple

from tfnb.base import frontend
from tfnb.base.table import Table, cell_text, is_number, numeric_columns
from tfnb.base.text import count
from tfnb.drawing import svg
from tfnb.drawing.page import stencils, values
from tfnb.drawing.page.index import Index
from tfnb.drawing.page.sheets import Sheets
from tfnb.errors import warn
from tfnb.view.text import printable


class Findings(NamedTuple):
    """What a result says beyond its marks."""

    tables: Sequence[Table] = ()
    notes: Mapping[str, Mapping[str, str]] = {}  # node to inspector rows
    focus: str | None = None


def page(
    sheets: Sheets, findings: Findings, run: values.Runner | None, stage: Callable[[str], None]
) -> str:
    made = []
    for sheet in sheets:
        made.append(sheet)
        stage(f"folding {count(len(made), 'group')}")
    if any(sheet.unopened for sheet in made):
        warn(
            f"The page opens the {sheets.limit:,} groups nearest the top. Search finds every node, "
            "but shows a deeper one as its closed group. To draw it, save a picture of that scope."
        )
    index = Index(findings.notes)
    for function, outline in sheets.outlines.items():
        index.add(function, outline, made)
    listed: list[dict[str, Any]] = [
        {
            "title": sheet.title,
            "parent": sheet.parent,
            "prefix": sheet.function and sheet.function + "/",
            "ids": [printable(box_id) for box_id in sheet.view.boxes],
            "copies": {box.id: [box.copy, box.copies] for box in sheet.own if box.copies},
            "links": {printable(key): target for key, target in sheet.links.items()},
            "legend": {"title": sheet.view.legend.title, "entries": sheet.view.legend.entries},
        }
        for sheet in made
    ]
    drawn: list[dict[str, Any]] = []
    for first, *others in stencils.alike([sheet.view for sheet in made]):
        stage(f"drawing group {first + 1:,} of {len(made):,}")
        for at in (first, *others):
            listed[at]["stencil"] = len(drawn)
        for at in others:
            listed[at] |= stencils.words(made[at].view)
        drawn.append(stencils.stencil([made[at].view for at in (first, *others)]))
    stage("running" if run else "packing")
    data = {
        "sheets": listed,
        "stencils": drawn,
        "nodes": index.nodes,
        "kinds": index.kinds,
        "groups": index.groups,
        "tables": [_table(table) for table in findings.tables],
        "focus": findings.focus,
        "run": run and values.packed(sheets.outlines[""], (node[0] for node in index.nodes), run),
    }
    return _html(made[0].title, drawn[0]["svg"], data)


def _table(table: Table) -> dict[str, Any]:
    """Each row as its texts, and the numbers to sort it by."""

    def rank(cell: Any) -> float | None:
        return max(min(1e308, float(cell)), -1e308) if is_number(cell) else None

    rows = [[[*map(cell_text, row)], [*map(rank, row)]] for row in table.rows]
    return {
        "title": table.title,
        "columns": table.columns,
        "numeric": numeric_columns(table),
        "rows": rows,
    }


def _html(title: str, first: str, data: Mapping[str, Any]) -> str:
    own = files(__package__)
    text = json.dumps(data, separators=(",", ":"), check_circular=False)
    return Template((own / "page.html").read_text("utf-8")).substitute(
        title=escape(printable(title)),
        style=frontend.style() + svg.STYLE + (own / "page.css").read_text("utf-8"),
        first=first,
        data=base64.b64encode(gzip.compress(text.encode(), 4, mtime=0)).decode(),
        explorer=frontend.script(),
        script=frontend.joined(own),
    )
