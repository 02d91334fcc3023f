"""A scene as PNG, through Graphviz's own rasteriser.

Shapes go in as the graph's background. Texts go in as pinned nodes, since a text in the
background crashes Graphviz 14.
"""

from collections.abc import Iterator

import graphviz

from tfnb.drawing import engine
from tfnb.drawing.dot import literal
from tfnb.drawing.geometry import Point, Rect, rounded
from tfnb.drawing.scene import DIMMED_OPACITY, Group, Scene, Shape, Text, light
from tfnb.view import text

_SCALE = 2
_MOST_PIXELS = 60e6
_LONGEST_SIDE = 32_000  # Cairo's limit
_CHUNK = 2000  # DOT limits the length of one quoted string, but joins any number


def png(scene: Scene) -> bytes:
    width, height = scene.width, scene.height
    scale = min(_SCALE, (_MOST_PIXELS / width / height) ** 0.5, _LONGEST_SIDE / max(width, height))
    graph = graphviz.Digraph(
        graph_attr={"pad": "0", "dpi": f"{72 * scale:.1f}", "notranslate": "true"},
        node_attr={"shape": "plain"},
    )
    graph.node(
        "page",
        "",
        pos=f"{width / 2},{height / 2}",
        shape="none",
        width=str(width / 72),
        height=str(height / 72),
    )
    operations, written = [], set()
    for item, opacity in _flatten(Group("", list(scene.groups)), 1):
        if isinstance(item, Shape):
            operations.append(_xdot(item, height, opacity))
        elif (item, opacity) not in written:  # edges that share a trunk share its label
            written.add((item, opacity))
            graph.node(str(len(written)), literal(item.text), **_pinned(item, height, opacity))
    drawing = " ".join(filter(None, operations))
    chunks = (f'"{drawing[i : i + _CHUNK]}"' for i in range(0, len(drawing), _CHUNK))
    if drawing:
        graph.body.append(f"_background={'+'.join(chunks)}\n")
    return engine.run(graph.source, program="nop2", output="png")


def _flatten(group: Group, opacity: float) -> Iterator[tuple[Shape | Text, float]]:
    for item in group.items:
        if isinstance(item, Group):
            yield from _flatten(item, DIMMED_OPACITY if item.dimmed else opacity)
        else:
            yield item, opacity


def _pinned(item: Text, height: float, opacity: float) -> dict[str, str]:
    x = item.x + (0 if item.centred else text.width(item.text, item.size, bold=item.bold) / 2)
    return {
        "pos": f"{x:.1f},{height - item.baseline + item.size * 0.34:.1f}",
        "fontname": "Liberation Sans,Arial,Helvetica" + " Bold" * item.bold,
        "fontsize": str(item.size),
        "fontcolor": _colour(item.fill, opacity),
    }


def _xdot(shape: Shape, height: float, opacity: float) -> str:
    """The shape in Graphviz's drawing language."""
    if not (shape.fill or shape.stroke):
        return ""
    points = _outline(shape.outline, shape.radius)
    settings = (
        ("S", "dashed" if shape.dash else "solid"),
        ("S", f"setlinewidth({shape.weight:.1f})"),
        ("c", _colour(shape.stroke, opacity)),
        ("C", _colour(shape.fill, opacity * shape.opacity)),
    )
    pen = " ".join(f"{code} {len(value)} -{value}" for code, value in settings)
    path = " ".join(f"{point.real:.1f} {height - point.imag:.1f}" for point in points)
    return f"{pen} {'b' if shape.fill else 'B'} {len(points)} {path}"


def _outline(outline: Rect | list[Point], radius: float) -> list[Point]:
    if not isinstance(outline, Rect):
        return outline
    left, top, right, bottom = outline.x, outline.y, outline.right, outline.bottom
    start = complex((left + right) / 2, top)
    corners = [complex(*xy) for xy in ((right, top), (right, bottom), (left, bottom), (left, top))]
    return [start, *rounded([start, *corners, start], radius or 0.1)]


def _colour(paint: str | None, opacity: float) -> str:
    return f"{light(paint)}{round(opacity * 255):02x}" if paint else "#ffffff00"
