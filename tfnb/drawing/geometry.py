"""Where things lie, in pixels from the top left."""

from dataclasses import dataclass, field
from itertools import pairwise
from typing import NamedTuple

Point = complex  # x + yj, which makes moving and mixing points plain arithmetic


class Rect(NamedTuple):
    x: float
    y: float
    width: float
    height: float

    @property
    def right(self) -> float:
        return self.x + self.width

    @property
    def bottom(self) -> float:
        return self.y + self.height

    def moved(self, by: Point) -> "Rect":
        return Rect(self.x + by.real, self.y + by.imag, self.width, self.height)


@dataclass
class Route:
    """A chain of cubic curves (a point, then three for each), ending at the base of an arrow."""

    points: list[Point]
    tip: Point = 0
    label: Rect | None = None

    def moved(self, by: Point) -> "Route":
        label = self.label and self.label.moved(by)
        return Route([point + by for point in self.points], self.tip + by, label)


@dataclass
class Layout:
    width: float = 0
    height: float = 0
    boxes: dict[str, Rect] = field(default_factory=dict)
    frames: dict[str, list[Rect]] = field(default_factory=dict)  # a piece in each column it spans
    routes: dict[str, Route] = field(default_factory=dict)
    # How far in each piece's title starts; None where wires leave it no room.
    titles: dict[str, list[float | None]] = field(default_factory=dict)

    title_widths: dict[str, float] = field(default_factory=dict)

    def add(self, other: "Layout", at: Point) -> None:
        self.boxes.update({key: rect.moved(at) for key, rect in other.boxes.items()})
        self.frames.update({k: [r.moved(at) for r in rs] for k, rs in other.frames.items()})
        self.routes.update({key: route.moved(at) for key, route in other.routes.items()})
        self.titles.update(other.titles)
        self.title_widths.update(other.title_widths)
        self.width = max(self.width, at.real + other.width)
        self.height = max(self.height, at.imag + other.height)


def first_gap(lanes: list[float], width: float, needed: float) -> float | None:
    """Where the first stretch of this length starts that no lane crosses."""
    gaps = pairwise([0, *sorted(lanes), width])
    return next((start for start, end in gaps if end - start >= needed), None)


def straight(start: Point, end: Point) -> list[Point]:
    """The three points that continue a chain of curves in a straight line."""
    return [start + (end - start) / 3, end - (end - start) / 3, end]


def rounded(corners: list[Point], radius: float) -> list[Point]:
    """The points that continue a chain from the first corner through the others."""
    points, here = [], corners[0]
    for before, corner, after in zip(corners, corners[1:], corners[2:], strict=False):
        ahead = abs(after - corner) / (1 if after == corners[-1] else 2)
        reach = min(radius, abs(corner - here), ahead)
        if reach:
            enter = corner + (before - corner) / abs(before - corner) * reach
            leave = corner + (after - corner) / abs(after - corner) * reach
            points += straight(here, enter)
            points += [enter + (corner - enter) * 0.55, leave + (corner - leave) * 0.55, leave]
            here = leave
    return points + straight(here, corners[-1])
