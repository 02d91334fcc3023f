"""Laying out one connected piece of a view with dot, which is given sizes and never any text."""

import json
from collections import defaultdict
from collections.abc import Sequence

from tfnb.graph.order import postorder
from tfnb.render import cards, engine
from tfnb.render.geometry import Layout, Point, Rect, Route
from tfnb.view.model import Box, Edge

_ABREAST = 5  # more loose ends than this in a row are staggered


def lay_out(boxes: Sequence[Box], edges: Sequence[Edge]) -> Layout:
    """`boxes` come with each frame before its content."""
    if len(boxes) == 1:
        width, height = cards.size(boxes[0])
        return Layout(width, height, {boxes[0].id: Rect(0, 0, width, height)})
    placed = json.loads(engine.positions(_source(boxes, edges)))
    _, _, width, height = map(float, placed["bb"].split(","))

    def point(text: str) -> Point:
        x, y = text.split(",")[-2:]
        return complex(float(x), height - float(y))

    def around(centre: Point, across: float, down: float) -> Rect:
        return Rect(centre.real - across / 2, centre.imag - down / 2, across, down)

    layout = Layout(width, height)
    for item in placed["objects"]:
        box = boxes[int(item["name"].removeprefix("cluster"))]
        if box.open:
            left, low, right, high = map(float, item["bb"].split(","))
            layout.frames[box.id] = [Rect(left, height - high, right - left, high - low)]
        else:
            layout.boxes[box.id] = around(point(item["pos"]), *cards.size(box))
    for item in placed.get("edges", ()):
        if "id" in item and item["id"]:
            edge = edges[int(item["id"])]
            words = item["pos"].replace(";", " ").split()
            tip = point(next(word for word in words if word[0] in "se"))
            points = [point(word) for word in words if word[0] not in "se"]
            label = around(point(item["lp"]), *_label_size(edge)) if edge.label else None
            layout.routes[edge.id] = Route(points[:: -1 if words[0][0] == "s" else 1], tip, label)
    return layout


def _source(boxes: Sequence[Box], edges: Sequence[Edge]) -> str:
    number = {box.id: index for index, box in enumerate(boxes)}
    effort = "" if len(edges) < 120 else "nslimit=4 mclimit=0.5"
    lines = [
        f"digraph{{graph[nodesep=0.25 ranksep=0.26 labeljust=l {effort}]",
        'node[shape=box fixedsize=true label=""] edge[arrowsize=0.6]',
    ]
    nesting: list[str] = []
    for index, box in enumerate(boxes):
        while nesting and nesting[-1] != box.parent:
            lines.append("}")
            nesting.pop()
        if box.open:
            room = _blank(cards.header_width(box), cards.HEADER_HEIGHT - 12)
            lines.append(f"subgraph cluster{index}{{margin=11 label={room}")
            nesting.append(box.id)
        else:
            width, height = cards.size(box)
            lines.append(f"{index}[width={width / 72:.4f} height={height / 72:.4f}]")
    lines.append("}" * len(nesting))
    lengths, parent = _staggered(edges), {box.id: box.parent for box in boxes}
    backward = _backward(boxes, edges)
    for index, edge in enumerate(edges):
        ends, attributes = [number[edge.source], number[edge.target]], f"id={index}"
        if edge in backward:
            ends, attributes = ends[::-1], attributes + " dir=back"
        elif not edge.control:
            attributes += f" weight={4 if parent[edge.source] == parent[edge.target] else 2}"
        if edge.label:
            attributes += f" label={_blank(*_label_size(edge))}"
        lines.append(f"{ends[0]}->{ends[1]}[{attributes} minlen={lengths.get(edge, 1)}]")
    lines += [f"{number[a]}->{number[b]}[style=invis]" for a, b in _stacked(boxes, edges)]
    return "\n".join([*lines, "}"])


def _blank(width: float, height: float) -> str:
    size = f'FIXEDSIZE="TRUE" WIDTH="{width:.0f}" HEIGHT="{height:.0f}"'
    return f'<<TABLE BORDER="0" CELLPADDING="0" CELLSPACING="0" {size}><TR><TD></TD></TR></TABLE>>'


def _label_size(edge: Edge) -> tuple[float, float]:
    return round(cards.label(edge).width + 7), cards.LABEL_SIZE + 1


def _backward(boxes: Sequence[Box], edges: Sequence[Edge]) -> set[Edge]:
    """The edges that close loops. Left to itself, dot may turn a loop's main path upside down."""
    onward: dict[str, list[str]] = defaultdict(list)
    for edge in edges:
        if not edge.carried:
            onward[edge.source].append(edge.target)
    fed = {target for targets in onward.values() for target in targets}
    starts = sorted((box.id for box in boxes), key=fed.__contains__)
    finish = {key: index for index, key in enumerate(postorder(starts, onward.__getitem__))}
    return {edge for edge in edges if finish[edge.source] < finish[edge.target]}


def _staggered(edges: Sequence[Edge]) -> dict[Edge, int]:
    """Lengths that spread a wide fan of loose ends over several rows."""
    degree: dict[str, int] = defaultdict(int)
    for edge in edges:
        degree[edge.source] += 1
        degree[edge.target] += 1
    fans: dict[tuple[str, bool], list[Edge]] = defaultdict(list)
    for edge in edges:
        if degree[edge.source] == 1:
            fans[edge.target, True].append(edge)
        elif degree[edge.target] == 1:
            fans[edge.source, False].append(edge)
    return {
        edge: 1 + index % -(-len(fan) // _ABREAST)
        for fan in fans.values()
        for index, edge in enumerate(fan)
    }


def _stacked(boxes: Sequence[Box], edges: Sequence[Edge]) -> list[tuple[str, str]]:
    """Unseen edges that arrange a frame's unconnected boxes as a grid, not as one long row."""
    connected = {end for edge in edges for end in (edge.source, edge.target)}
    loose: dict[str | None, list[str]] = defaultdict(list)
    for box in boxes:
        if not box.open and box.id not in connected:
            loose[box.parent].append(box.id)
    pairs: list[tuple[str, str]] = []
    for keys in loose.values():
        pairs += zip(keys, keys[max(1, round((len(keys) / 2) ** 0.5)) :], strict=False)
    return pairs
