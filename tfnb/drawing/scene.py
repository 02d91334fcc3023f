"""What a picture is made of."""

from dataclasses import dataclass, field
from typing import NamedTuple

from tfnb.drawing.geometry import Point, Rect

# A paint is one of these tones, which follow the theme (light, dark), or else a fixed colour.
TONES = {
    "paper": ("#ffffff", "#15181d"),
    "card": ("#f3f5f9", "#252a33"),
    "ink": ("#1b2430", "#e9edf3"),
    "muted": ("#5b6676", "#a3adbb"),
    "link": ("#8a4a78", "#dba6cb"),
    "line": ("#7d8899", "#8591a3"),
    "faint": ("#c3cad6", "#49525f"),
}


class Shape(NamedTuple):
    """A rounded rectangle, or a chain of cubic curves."""

    outline: Rect | list[Point]
    fill: str | None = None
    stroke: str | None = None
    radius: float = 0
    weight: float = 1
    opacity: float = 1  # of the fill
    dash: str = ""
    role: str = ""


class Text(NamedTuple):
    text: str
    x: float
    baseline: float
    size: float
    fill: str
    bold: bool = False
    centred: bool = False


class Image(NamedTuple):
    area: Rect
    png: bytes


@dataclass
class Group:
    role: str
    items: list["Shape | Text | Image | Group"] = field(default_factory=list)
    data: dict[str, str] = field(default_factory=dict)
    tooltip: str = ""
    dimmed: bool = False


class Scene(NamedTuple):
    width: float
    height: float
    groups: list[Group]
    scale: float = 1  # at which it is shown


DIMMED_OPACITY = 0.25


def light(paint: str) -> str:
    return TONES[paint][0] if paint in TONES else paint
