"""One self-contained HTML page, in which each group and function opens as a sheet of its own."""

import base64
import gzip
import json
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, replace
from html import escape
from importlib.resources import files
from string import Template

from tfnb.drawing import svg
from tfnb.drawing.drawing import draw
from tfnb.errors import warn
from tfnb.graph import functions
from tfnb.view import text
from tfnb.view.model import View
from tfnb.view.open_state import Folding
from tfnb.view.outline import Outline

_MOST_SHEETS = 2500
_FEWEST_SHEETS = 200
_EFFORT = 1e8  # sheets times nodes: each sheet takes a few passes over the whole graph

Folder = Callable[[Outline, Folding], View]


@dataclass
class _Sheet:
    title: str
    parent: int | None
    function: str  # whose body it shows; empty for the graph itself
    folding: Folding


def page(outline: Outline, folding: Folding, fold: Folder, title: str) -> str:
    """The view that `folding` gives, and what opens from it, nearest first."""
    limit = max(_FEWEST_SHEETS, min(_MOST_SHEETS, int(_EFFORT / (len(outline.wiring) + 1))))
    outlines = {"": outline}
    pending = deque([_Sheet(title, None, "", folding)])
    numbers = {("", folding.root): 0}
    sheets: list[dict[str, object]] = []
    left_out = 0
    while pending:
        sheet = pending.popleft()
        if sheet.function not in outlines:
            outlines[sheet.function] = Outline(functions.body(outline.snapshot, sheet.function))
        view = fold(outlines[sheet.function], sheet.folding)
        links = {}
        for key, target in _targets(view, sheet, len(sheets)).items():
            place = (target.function, target.folding.root)
            if place not in numbers and len(numbers) < limit:
                numbers[place] = len(numbers)
                pending.append(target)
            left_out += place not in numbers
            links[key] = numbers.get(place, -1)
        picture = svg.svg(draw(view).scene, style="")
        sheets.append(
            {"title": sheet.title, "parent": sheet.parent, "svg": picture, "links": links}
        )
    if left_out:
        message = (
            f"The page opens the {limit:,} groups nearest the top and no deeper ones. "
            "To share a deeper part, save a picture of that scope."
        )
        warn(message)
    return _html(title, sheets)


def _targets(view: View, sheet: _Sheet, number: int) -> dict[str, _Sheet]:
    """The sheets that open from this one, by the id of a box or the name of a function."""
    found = {}
    for box in view.boxes.values():
        if box.kind != "node" and not box.open:
            folding = replace(Folding(root=box.id), copies=sheet.folding.copies)
            found[text.printable(box.id)] = _Sheet(box.title, number, sheet.function, folding)
        for name in box.calls:
            found["f:" + text.printable(name)] = _Sheet(f"ƒ {name}", number, name, Folding())
    return found


def _html(title: str, sheets: list[dict[str, object]]) -> str:
    static = files("tfnb.drawing") / "static"
    return Template((static / "page.html").read_text("utf-8")).substitute(
        title=escape(text.printable(title)),
        style=svg.STYLE,
        first=sheets[0]["svg"],
        sheets=base64.b64encode(gzip.compress(json.dumps(sheets).encode(), 6, mtime=0)).decode(),
        script=(static / "page.js").read_text("utf-8"),
    )
