"""A scene as PNG: Graphviz's own rasteriser paints it, as the background of an empty graph."""

from collections.abc import Iterator

from tfnb.render import engine, text
from tfnb.render.geometry import Point, Rect, rounded
from tfnb.render.scene import DIMMED_OPACITY, Group, Scene, Shape, Text, light

_SCALE = 2
_MOST_PIXELS = 60e6
_LONGEST_SIDE = 32_000  # Cairo's limit


def png(scene: Scene) -> bytes:
    width, height = scene.width, scene.height
    scale = min(_SCALE, (_MOST_PIXELS / width / height) ** 0.5, _LONGEST_SIDE / max(width, height))
    operations = " ".join(op for group in scene.groups for op in _operations(group, height, 1))
    # DOT limits the length of one quoted string, but joins any number.
    chunks = (operations[i : i + 2000].replace('"', '\\"') for i in range(0, len(operations), 2000))
    background = "+".join(f'"{chunk}"' for chunk in chunks) or '""'
    source = (
        f'digraph{{graph[pad=0 dpi={72 * scale:.1f} _background={background}] page[label="" '
        f"shape=box style=invis fixedsize=true width={width / 72} height={height / 72}]}}"
    )
    return engine.run(source, program="dot", output="png")


def _operations(item: Shape | Text | Group, height: float, opacity: float) -> Iterator[str]:
    """The item in xdot, Graphviz's drawing language."""
    if isinstance(item, Group):
        for inner in item.items:
            yield from _operations(inner, height, DIMMED_OPACITY if item.dimmed else opacity)
    elif isinstance(item, Text):
        words = item.text.replace("\\", "\u2216")  # a backslash could end the quoted string
        width = text.width(words, item.size, bold=item.bold)
        yield f"F {item.size} {_string('Helvetica-Bold' if item.bold else 'Helvetica')}"
        yield f"c {_colour(item.fill, opacity)}"
        place = f"{item.x:.1f} {height - item.baseline:.1f} {0 if item.centred else -1}"
        yield f"T {place} {width:.1f} {_string(words)}"
    elif item.fill or item.stroke:
        points = _outline(item.outline, item.radius)
        yield f"S {_string('dashed' if item.dash else 'solid')}"
        yield f"S {_string(f'setlinewidth({item.weight:.1f})')}"
        yield f"c {_colour(item.stroke, opacity)} C {_colour(item.fill, opacity * item.opacity)}"
        path = " ".join(f"{point.real:.1f} {height - point.imag:.1f}" for point in points)
        yield f"{'b' if item.fill else 'B'} {len(points)} {path}"


def _outline(outline: Rect | list[Point], radius: float) -> list[Point]:
    if not isinstance(outline, Rect):
        return outline
    left, top, right, bottom = outline.x, outline.y, outline.right, outline.bottom
    start = complex((left + right) / 2, top)
    corners = [complex(*xy) for xy in ((right, top), (right, bottom), (left, bottom), (left, top))]
    return [start, *rounded([start, *corners, start], radius or 0.1)]


def _colour(paint: str | None, opacity: float) -> str:
    return _string(f"{light(paint)}{round(opacity * 255):02x}" if paint else "#ffffff00")


def _string(words: str) -> str:
    return f"{len(words.encode())} -{words}"
