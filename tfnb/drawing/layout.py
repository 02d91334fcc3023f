"""Laying out a view from the inside out: a frame's content first, then the frame as one block.

So opening a group leaves the arrangement around it much as it was.
"""

from collections import defaultdict
from collections.abc import Hashable, Mapping, Sequence
from itertools import chain

from tfnb.drawing import cards, columns
from tfnb.drawing.geometry import Layout, Rect, Route, first_gap, straight
from tfnb.drawing.level import ARROW, Block, Level
from tfnb.drawing.wires import Span, Wire, spans_by_frame
from tfnb.graph.order import components
from tfnb.view.model import Box, View

_GAP = 16
_APART = 28
_PADDING = 12
_WORTH_RETRYING = 100  # edges

Origins = Mapping[Hashable, float]


def lay_out(view: View, width: float, height: float) -> Layout:
    """A layout that aims at a page of this size."""
    spans = spans_by_frame(view)
    wires = [s.wire for found in spans.values() for s in found if s.upper and s.lower]
    pieces = _nest(view, spans, width, {})
    # A frame is first laid out blind to its surroundings, so its wires may enter in a bad order.
    for guess in (_as_created, _as_placed) if len(view.edges) < _WORTH_RETRYING else ():
        if _crossings(pieces) and any(span.upper is None for span in chain(*spans.values())):
            retried = _nest(view, spans, width, guess(view, wires, pieces))
            pieces = min(pieces, retried, key=_crossings)
    routes = _routes(pieces)
    for wire in wires:
        _point(routes[wire.edge.id], upward=wire.is_reversed)
    layouts = [piece.layout for piece in pieces]
    side = min(200, max((layout.width + _APART for layout in layouts[1:]), default=0))
    return _pack([columns.wrap(layout, width - side, height) for layout in layouts], width * 1.1)


def _nest(
    view: View, spans: Mapping[str | None, list[Span]], width: float, origins: Origins
) -> list[Block]:
    inside: dict[str | None, dict[str, Block]] = defaultdict(dict)
    for box in reversed(view.boxes.values()):
        if box.open:
            pieces = _pieces(view, inside[box.id], spans[box.id], width * 0.75, origins)
            block = _framed(box, pieces, width * 0.85)
        else:
            size = cards.size(box)
            block = Block(Layout(*size, {box.id: Rect(0, 0, *size)}))
        inside[box.parent] = {box.id: block, **inside[box.parent]}
    return _pieces(view, inside[None], spans[None], width * 0.9, origins)


def _as_created(view: View, wires: list[Wire], pieces: list[Block]) -> Origins:
    position = {key: index for index, key in enumerate(view.boxes)}
    return {wire.trunk: position[wire.upper] for wire in wires}


def _as_placed(view: View, wires: list[Wire], pieces: list[Block]) -> Origins:
    routes = _routes(pieces)
    return {wire.trunk: routes[wire.edge.id].points[0].real for wire in wires}


def _crossings(pieces: list[Block]) -> int:
    return sum(piece.crossings for piece in pieces)


def _routes(pieces: list[Block]) -> dict[str, Route]:
    return {key: route for piece in pieces for key, route in piece.layout.routes.items()}


def _point(route: Route, *, upward: bool) -> None:
    if upward:
        route.points.reverse()
    route.tip = route.points[-1] + ARROW * (-1j if upward else 1j)


def _pieces(
    view: View, blocks: Mapping[str, Block], spans: Sequence[Span], widest: float, origins: Origins
) -> list[Block]:
    """Siblings laid out in connected pieces: first all that reach outside, then the largest."""
    ranked = []
    for members in map(set, components((None, *blocks), ((s.upper, s.lower) for s in spans))):
        if own := {key: block for key, block in blocks.items() if key in members}:
            among = [span for span in spans if span.upper in members]
            piece = Level(own, among, widest, origins).block()
            aside = all(view.boxes[key].aside for key in own)
            size = (-len(piece.layout.routes), -len(piece.layout.boxes))
            ranked.append(((None not in members, aside, size), piece))
    return [piece for _, piece in sorted(ranked, key=lambda each: each[0])]


def _framed(frame: Box, pieces: list[Block], width: float) -> Block:
    main = pieces[0]
    content = _pack([piece.layout for piece in pieces], width, beneath=not main.feet)
    needed = cards.header_width(frame)
    lanes = sorted(x + _PADDING for x in main.heads.values())
    # The title takes the first gap between wires that can hold it; failing that, makes one.
    outer = max(content.width + 2 * _PADDING, needed)
    title = first_gap(lanes, outer, needed)
    indent = _PADDING if lanes else (outer - content.width) / 2
    if title is None and lanes[0] + 40 >= outer - lanes[-1]:
        title, indent = 0, _PADDING + needed - lanes[0]
    elif title is None:
        title, outer = lanes[-1], lanes[-1] + needed
    top = cards.HEADER_HEIGHT + (0 if main.heads and len(pieces) == 1 else 4)
    layout = Layout()
    layout.add(content, complex(indent, top))
    layout.width = max(layout.width + _PADDING, outer)
    solid = [*layout.boxes.values(), *(rects[0] for rects in layout.frames.values())]
    layout.height = max(layout.height + 6, max(rect.bottom for rect in solid) + _PADDING + 2)
    layout.frames = {frame.id: [Rect(0, 0, layout.width, layout.height)], **layout.frames}
    layout.titles[frame.id], layout.title_widths[frame.id] = [title], needed
    for key, route in layout.routes.items():
        if key.endswith(" upper"):
            route.points += straight(
                route.points[-1], complex(route.points[-1].real, layout.height)
            )
    heads = {trunk: x + indent for trunk, x in main.heads.items()}
    return Block(
        layout,
        heads,
        {trunk: x + indent for trunk, x in main.feet.items()},
        True,
        _crossings(pieces),
    )


def _pack(pieces: list[Layout], width: float, *, beneath: bool = True) -> Layout:
    """The first piece at the top left, and the others beside it or in rows beneath."""
    layout, rest = Layout(), list(pieces)
    if rest and (rest[0].routes or rest[0].frames):
        layout.add(rest.pop(0), 0)
        _fill_side(layout, rest, width if beneath else float("inf"))
    area = sum((piece.width + _GAP) * (piece.height + _GAP) for piece in rest)
    _fill_rows(layout, rest, max(layout.width, min(width, max(480, (2.2 * area) ** 0.5))))
    return layout


def _fill_side(layout: Layout, rest: list[Layout], width: float) -> None:
    """Move pieces from `rest` into columns at the right, while they fit."""
    area = sum((piece.width + _GAP) * (piece.height + _GAP) for piece in rest)
    height = max(layout.height, area**0.5)
    x, y = layout.width + _APART, 0.0
    while rest:
        piece = rest[0]
        if y and y + piece.height > height:
            x, y = layout.width + _GAP, 0.0
        if x + piece.width > width:
            return
        layout.add(rest.pop(0), complex(x, y))
        y += piece.height + _GAP


def _fill_rows(layout: Layout, rest: list[Layout], width: float) -> None:
    x, y = 0.0, layout.height + _APART * bool(layout.height)
    for piece in rest:
        if x and x + piece.width > width:
            x, y = 0.0, layout.height + _GAP
        layout.add(piece, complex(x, y))
        x += piece.width + _GAP
