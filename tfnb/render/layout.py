"""Laying out a view: each connected piece by itself, the main one first and the rest beside it."""

from collections import defaultdict

from tfnb.graph.order import postorder
from tfnb.render import columns, ranks
from tfnb.render.geometry import Layout
from tfnb.view.model import Box, Edge, View

_GAP = 18
_APART = 34


def lay_out(view: View, width: float, height: float) -> Layout:
    """A layout that aims at a page of this size."""
    pieces = [(boxes, ranks.lay_out(boxes, edges)) for boxes, edges in _pieces(view)]
    pieces.sort(key=lambda piece: (piece[0][0].aside, -len(piece[0])))
    layout = Layout()
    rest = [piece for _, piece in pieces]
    if rest and len(pieces[0][0]) > 1:
        side = max((piece.width + _APART for piece in rest[1:]), default=0)
        layout.add(columns.wrap(rest.pop(0), width - min(side, 200), height), 0)
    rest = [columns.wrap(piece, width, height) for piece in rest]
    _fill_side(layout, rest, width)
    area = sum((piece.width + _GAP) * (piece.height + _GAP) for piece in rest)
    _fill_rows(layout, rest, max(layout.width, min(width, max(640, (2 * area) ** 0.5))))
    return layout


def _pieces(view: View) -> list[tuple[list[Box], list[Edge]]]:
    drawn = [edge for edge in view.edges if not edge.aside]
    ties = [(edge.source, edge.target) for edge in drawn]
    ties += [(box.id, box.parent) for box in view.boxes.values() if box.parent]
    tied: dict[str, list[str]] = defaultdict(list)
    for one, other in ties:
        tied[one].append(other)
        tied[other].append(one)
    leader: dict[str, str] = {}
    pieces: dict[str, tuple[list[Box], list[Edge]]] = defaultdict(lambda: ([], []))
    for box in view.boxes.values():
        if box.id not in leader:
            leader.update(dict.fromkeys(postorder([box.id], tied.__getitem__), box.id))
        pieces[leader[box.id]][0].append(box)
    for edge in drawn:
        pieces[leader[edge.source]][1].append(edge)
    return list(pieces.values())


def _fill_side(layout: Layout, rest: list[Layout], width: float) -> None:
    """Move pieces from `rest` into columns at the right, while they fit."""
    height = layout.height
    x, y = layout.width + _APART, 0.0
    while rest and height:
        piece = rest[0]
        if y and y + piece.height > max(height, 220):
            x, y = layout.width + _GAP, 0.0
        if x + piece.width > max(width, layout.width * 1.16 if x > width else 0):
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
