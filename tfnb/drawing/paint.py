"""How boxes, frames, edges and the legend look."""

from math import log2

from tfnb.drawing import cards
from tfnb.drawing.cards import Line
from tfnb.drawing.geometry import Layout, Point, Rect, Route, straight
from tfnb.drawing.scene import Group, Image, Scene, Shape, Text
from tfnb.view import text
from tfnb.view.colours import ORANGE, Legend
from tfnb.view.model import Box, Edge, View

MARGIN = 12

_RADII = {"input": 18, "output": 18, "variable": 2, "constant": 2}
_DASHES = {"buffered": "5 3", "retired": "1.5 3"}
_SHEETS = {"series": 2, "repeat": 2}  # drawn behind a box that stands for many alike


def paint(view: View, layout: Layout, *, legend: bool) -> Scene:
    """`layout` must already be `MARGIN` away from the corner."""
    frames = [box for box in view.boxes.values() if box.open]
    routed = [(edge, layout.routes[edge.id]) for edge in view.edges if edge.id in layout.routes]
    groups = [_frame(box, layout.frames[box.id], layout.titles[box.id]) for box in frames]
    # Edges share trunks, and the last one drawn shows: so the dimmed go first.
    groups += [_edge(*each) for each in sorted(routed, key=lambda each: not each[0].dimmed)]
    groups += [_box(box, layout.boxes[box.id]) for box in view.boxes.values() if not box.open]
    width, height = layout.width + MARGIN, layout.height + MARGIN
    if not view.boxes:
        groups.append(Group("note", [Text("no nodes", MARGIN, 24, 12, "muted")]))
        width, height = 80, 40
    if legend:
        key, right, height = _legend(view, max(width, 540), height)
        groups.append(key)
        width = max(width, right + MARGIN)
    return Scene(round(width), round(height), groups)


def _data(box: Box) -> dict[str, str]:
    data = {"id": box.id, "kind": box.kind, "node": box.node, "state": box.state}
    data["tensor"] = box.tensor
    data |= {"openable": "true" * box.openable, "calls": box.calls[0] if box.calls else ""}
    return {name: value for name, value in data.items() if value}


def _frame(box: Box, pieces: list[Rect], titles: list[float | None]) -> Group:
    group = Group("frame", data=_data(box))
    title, note = cards.header(box)
    for rect, indent in zip(pieces, titles, strict=True):
        if box.kind == "repeat":
            group.items.append(Shape(rect.moved(4 + 4j), "paper", "faint", 10))
            group.items.append(Shape(rect, "paper", None, 10))
        dash = "" if box.kind in ("scope", "repeat") else "6 3"
        group.items.append(Shape(rect, "line", "faint", 10, 1, 0.06, dash, "shape"))
        bar = Rect(rect.x, rect.y, rect.width, cards.HEADER_HEIGHT)
        header = Group("header", [Shape(bar, role="hit")], tooltip=box.tooltip)
        if indent is not None:
            x = rect.x + indent
            header.items += _sign(complex(x + 14, rect.y + 13.5), plus=False)
            header.items.append(_text(title, x + 24, rect.y + 18))
            if note.text:
                header.items.append(_text(note, x + 32 + cards.text_width(box), rect.y + 18))
        group.items.append(header)
    return group


def _box(box: Box, rect: Rect) -> Group:
    group = Group("box", data=_data(box), tooltip=box.tooltip, dimmed=box.dimmed)
    is_group = box.kind != "node"
    radius = min(8 if is_group else _RADII.get(box.role, 6), rect.height / 2)
    faded = box.context or (box.state == "retired" and not box.struck)
    stroke = box.colour or ("faint" if faded else "line")
    for sheet in range(_SHEETS.get(box.kind, 0), 0, -1):
        behind = rect.moved(complex(1, 1) * sheet * cards.STACK / 1.5)
        group.items.append(Shape(behind, "paper", stroke, radius, 0.8))
    if box.state == "stale":
        halo = Rect(rect.x - 3, rect.y - 3, rect.width + 6, rect.height + 6)
        group.items.append(Shape(halo, ORANGE, ORANGE, radius + 3, 1.5, 0.25, "3 2"))
    group.items.append(
        Shape(rect, "card" if is_group and not box.colour else "paper", None, radius)
    )
    tint = 0.06 if faded else 0.15
    dash = _DASHES.get("retired" if box.struck or box.role == "missing" else box.state, "")
    weight = 1 if faded else 1.3
    group.items.append(Shape(rect, box.colour, stroke, radius, weight, tint, dash, "shape"))
    if box.role == "variable":
        group.items.append(Shape(Rect(rect.x, rect.y, 4, rect.height), stroke, None, 1.5))
    if is_group:
        group.items += _sign(complex(rect.right - 11, rect.y + 13), plus=True)
    if box.tied:
        group.items.append(Shape(Rect(rect.right - 3, rect.bottom - 15, 6, 6), "paper", "link", 3))
    group.items += _mix(box, rect)
    group.items += _lines(box, rect)
    return group


def _lines(box: Box, rect: Rect) -> list[Shape | Text | Image | Group]:
    items: list[Shape | Text | Image | Group] = []
    middle, y, ruled = rect.x + rect.width / 2, rect.y + 5, False
    for index, line in enumerate(cards.lines(box)):
        if line.row and not ruled:
            items.append(
                _rule(complex(rect.x + 8, y + 2), rect.width - 16, box.colour or "faint", 0.4)
            )
            y, ruled = y + 4, True
        baseline = y + line.size - 0.5
        words = _text(line, middle + (6 if line.colour else 0), baseline, centred=True)
        if line.row and (line.row.node or line.row.calls):
            area = Shape(Rect(rect.x, y, rect.width, line.height), role="hit")
            name = line.row.node or line.row.calls or ""
            row = Group("row", [area, words], {"node" if line.row.node else "calls": name}, name)
            if line.colour:
                dot = Rect(middle - line.width / 2, baseline - 8, 8, 8)
                row.items.append(Shape(dot, line.colour, None, 4))
            items.append(row)
        else:
            items.append(words)
        if (box.struck or box.state == "retired") and not index:
            items.append(
                _rule(complex(middle - line.width / 2, baseline - 4), line.width, "ink", 1)
            )
        y += line.height
    return items


def _mix(box: Box, rect: Rect) -> list[Shape]:
    """A bar of the colours inside, in which even one node in thousands shows."""
    room = rect.width - 20
    widths = [max(4.0, share * room) for _, share in box.mix]
    scale = min(1, room / sum(widths)) if widths else 1
    x, y, bar = rect.x + 10, rect.bottom - (8 if box.kind != "node" else 4.5), []
    for (colour, _), width in zip(box.mix, widths, strict=True):
        bar.append(Shape(Rect(x, y, width * scale - 1, 3), colour, None, 1.5))
        x += width * scale
    return bar


def _edge(edge: Edge, route: Route) -> Group:
    data = {"id": edge.id, "source": edge.source, "target": edge.target}
    if edge.tensor:
        data["tensor"] = str(edge.tensor)
    group = Group("edge", data=data, tooltip=edge.tooltip, dimmed=edge.dimmed)
    weight = 1 if edge.control else min(1.2 + 0.22 * log2(edge.count), 2.6)
    dash = "4 3" if edge.control else ""
    group.items.append(Shape(route.points, weight=12, role="hit"))
    line, weight = edge.alarm or "line", max(weight, 2.2 * bool(edge.alarm))
    group.items.append(Shape(route.points, None, line, weight=weight, dash=dash, role="shape"))
    group.items.append(_arrow(route.points[-1], route.tip, 2.4 + weight * 0.7))
    if route.label:
        chip = route.label
        group.items.append(Shape(chip, "paper", "faint", cards.CHIP_HEIGHT / 2, 0.7, role="chip"))
        if edge.alarm:
            ring = Shape(chip, edge.alarm, edge.alarm, cards.CHIP_HEIGHT / 2, 1.5, 0.25)
            group.items.append(ring._replace(role="alarm"))
        x = chip.x + (chip.width - cards.thumbnails_width(edge)) / 2
        for png, width, height in edge.thumbnails:
            group.items.append(Image(Rect(x, chip.y + 4, width, height), png))
            x += width + 2
        middle, baseline = chip.x + chip.width / 2, chip.bottom - 3.8
        group.items.append(_text(cards.label(edge), middle, baseline, centred=True))
    return group


def _arrow(base: Point, tip: Point, half_width: float) -> Shape:
    along = (tip - base) / (abs(tip - base) or 1)
    left, right = (base - along + side * along * half_width for side in (1j, -1j))
    points = [tip, *straight(tip, left), *straight(left, right), *straight(right, tip)]
    return Shape(points, "line", role="arrow")


def _legend(view: View, width: float, top: float) -> tuple[Group, float, float]:
    """The legend, how far right it reaches, and the new height of the picture."""
    entries = _legend_entries(view.legend, list(view.boxes.values()))
    group = Group("legend")
    x, y, right = float(MARGIN), top + 14, 0.0
    for label, swatch in entries:
        words = text.shorten(label, 48)
        needed = text.width(words, 11) + 15 * bool(swatch)
        if x > MARGIN and x + needed > width:
            x, y = MARGIN, y + 17
        if swatch:
            group.items.append(swatch._replace(outline=Rect(x, y - 9, 10, 10)))
        group.items.append(Text(words, x + 15 * bool(swatch), y, 11, "muted", bold=not swatch))
        right, x = max(right, x + needed), x + needed + 14
    return group, right, y + MARGIN - 2 if entries else top


def _legend_entries(legend: Legend, boxes: list[Box]) -> list[tuple[str, Shape | None]]:
    entries: list[tuple[str, Shape | None]] = []
    if legend.title and legend.entries:
        entries.append((legend.title, None))
    for label, colour in legend.entries:
        entries.append((label, Shape([], colour, colour, 2.5, 1.2, 0.55, _DASHES.get(label, ""))))
    if any(box.state == "buffered" for box in boxes) and "buffered" not in dict(legend.entries):
        entries.append(("buffered", Shape([], None, "line", 2.5, 1.2, 1, "3 2")))
    return entries


def _sign(centre: Point, *, plus: bool) -> list[Shape | Text | Image | Group]:
    arms = (3.5, 3.5j) if plus else (3.5,)
    lines = ([centre - arm, *straight(centre - arm, centre + arm)] for arm in arms)
    return [Shape(line, None, "muted", weight=1.3) for line in lines]


def _rule(start: Point, length: float, paint: str, weight: float) -> Shape:
    return Shape([start, *straight(start, start + length)], None, paint, weight=weight)


def _text(line: Line, x: float, baseline: float, *, centred: bool = False) -> Text:
    return Text(line.text, x, baseline, line.size, line.tone, line.bold, centred)
