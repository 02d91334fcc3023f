"""Breaking a tall layout into columns, as text is, so that a long chain is never a sliver."""

from bisect import bisect_right
from itertools import pairwise
from math import ceil

from tfnb.drawing import cards
from tfnb.drawing.geometry import Layout, Point, Rect, Route, first_gap, rounded

_MOST_CUT_EDGES = 4
_LANE = 7  # between edges that run side by side to the next column
_GUTTER = 22


def wrap(layout: Layout, width: float, height: float) -> Layout:
    """`layout` in the columns that best fill a page of this size, and never overflow its width."""
    if layout.height <= height * 1.15:
        return layout
    gaps = _gaps(layout, _MOST_CUT_EDGES if layout.height > 2 * height else 2)
    best = layout
    for count in range(2, min(ceil(layout.height / height) + 1, 9) + 1):
        cuts = _cuts(gaps, layout.height, count)
        if cuts:
            wrapped = _Columns(layout, cuts).layout()
            if wrapped.width <= width * 1.08 and wrapped.height < best.height * 0.85:
                best = wrapped
        if best.height <= height * 1.05:
            break
    return best


def _gaps(layout: Layout, most: int) -> dict[float, int]:
    """The heights at which a cut meets no box or label, and what each would sever."""
    frames = [pieces[0] for pieces in layout.frames.values()]
    solid = [(rect.y - 9, rect.bottom + 7) for rect in layout.boxes.values()]
    solid += [(r.label.y - 12, r.label.bottom + 1) for r in layout.routes.values() if r.label]
    solid += [(rect.y - 2, rect.y + cards.HEADER_HEIGHT + 30) for rect in frames]
    solid += [(rect.bottom - 14, rect.bottom + 1) for rect in frames]
    spans = [sorted((r.points[0].imag, r.tip.imag)) for r in layout.routes.values()]
    gaps = {}
    for y in {end + 0.5 for _, end in solid}:
        severed = sum(top < y < bottom for top, bottom in spans)
        if severed <= most and not any(top < y < bottom for top, bottom in solid):
            gaps[y] = severed + 2 * sum(rect.y < y < rect.bottom for rect in frames)
    return gaps


def _cuts(gaps: dict[float, int], height: float, count: int) -> list[float]:
    step, cuts = height / count, []
    for ideal in (step * k for k in range(1, count)):
        near = [(abs(y - ideal) + 45 * cost, y) for y, cost in gaps.items()]
        near = [(cost, y) for cost, y in near if abs(y - ideal) < step * 0.45]
        if near:
            cuts.append(min(near)[1])
    return cuts


class _Columns:
    def __init__(self, source: Layout, cuts: list[float]) -> None:
        self._source, self._cuts = source, cuts
        self._limits = [0, *cuts, source.height]
        self._curves = {key: self._split(route.points) for key, route in source.routes.items()}
        self._lanes: list[list[float]] = [[] for _ in cuts]  # where edges cross each cut
        for curves in self._curves.values():
            for (before, curve), (after, _) in pairwise(curves):
                if before != after:
                    self._lanes[min(before, after)].append(curve[3].real)
        self._margin = 14 + _LANE * max(map(len, self._lanes))
        self._shifts: list[Point] = []
        self._rights: list[float] = []
        x = 0.0
        for column, (left, right) in enumerate(self._extents()):
            top = self._margin + cards.HEADER_HEIGHT * self._depth(column) if column else 0
            self._shifts.append(complex(x - left, top - self._limits[column]))
            self._rights.append(x + right - left)
            x = self._rights[-1] + 2 * _GUTTER + _LANE * (len([*self._lanes, []][column]) - 1)

    def layout(self) -> Layout:
        source, shifts = self._source, self._shifts
        bottoms = [end + shift.imag for end, shift in zip(self._limits[1:], shifts, strict=True)]
        layout = Layout(self._rights[-1], max(max(bottoms[:-1]) + self._margin + 8, bottoms[-1]))
        layout.titles = {key: self._titles(key) for key in source.frames}
        layout.boxes = {key: self._moved(rect) for key, rect in source.boxes.items()}
        layout.frames = {key: self._pieces(rects[0]) for key, rects in source.frames.items()}
        layout.routes = {key: self._route(key, route) for key, route in source.routes.items()}
        return layout

    def _column(self, y: float) -> int:
        return bisect_right(self._cuts, y)

    def _moved(self, rect: Rect) -> Rect:
        return rect.moved(self._shifts[self._column(rect.y + rect.height / 2)])

    def _depth(self, column: int, within: Rect | None = None) -> int:
        """How many frames (inside `within`, itself included) run on into this column."""
        frames = (pieces[0] for pieces in self._source.frames.values())
        cut = [rect for rect in frames if rect.y < self._limits[column] < rect.bottom]
        if within:
            return max(self._nesting(cut, rect) - self._nesting(cut, within) + 1
                       for rect in cut if within.x <= rect.x < within.right)  # fmt: skip
        return max((self._nesting(cut, rect) for rect in cut), default=0)

    @staticmethod
    def _nesting(frames: list[Rect], rect: Rect) -> int:
        return sum(other.x <= rect.x and rect.right <= other.right for other in frames)

    def _pieces(self, frame: Rect) -> list[Rect]:
        pieces = []
        for column in range(self._column(frame.y), self._column(frame.bottom) + 1):
            top, bottom = self._limits[column : column + 2]
            if top > frame.y:
                top -= cards.HEADER_HEIGHT * self._depth(column, frame)
            else:
                top = frame.y
            if bottom < frame.bottom:
                bottom += 4 + 3 * self._depth(column + 1, frame)
            else:
                bottom = frame.bottom
            pieces.append(Rect(frame.x, top, frame.width, bottom - top).moved(self._shifts[column]))
        return pieces

    def _titles(self, key: str) -> list[float | None]:
        frame, needed = self._source.frames[key][0], self._source.title_widths[key]
        titles = list(self._source.titles[key])
        for cut in range(self._column(frame.y), self._column(frame.bottom)):
            lanes = [x - frame.x for x in self._lanes[cut] if frame.x < x < frame.right]
            titles.append(first_gap(lanes, frame.width, needed))
        return titles

    def _extents(self) -> list[tuple[float, float]]:
        xs: list[list[float]] = [[] for _ in self._limits[1:]]
        labels = [route.label for route in self._source.routes.values() if route.label]
        frames = [pieces[0] for pieces in self._source.frames.values()]
        for rect in [*self._source.boxes.values(), *labels, *frames]:
            for column in range(self._column(rect.y), self._column(rect.bottom) + 1):
                xs[column] += [rect.x, rect.right]
        for curves in self._curves.values():
            for column, curve in curves:
                xs[column] += [point.real for point in curve]
        return [(min(found, default=0), max(found, default=0)) for found in xs]

    def _split(self, points: list[Point]) -> list[tuple[int, list[Point]]]:
        """The curves of a chain, divided at the cuts, each with its column."""
        found = []
        for start in range(0, len(points) - 1, 3):
            curve = points[start : start + 4]
            column, last = self._column(curve[0].imag), self._column(curve[3].imag)
            while column != last:
                step = 1 if last > column else -1
                before, curve = _divide(curve, self._cuts[min(column, column + step)])
                found.append((column, before))
                column += step
            found.append((column, curve))
        return found

    def _route(self, key: str, route: Route) -> Route:
        curves = self._curves[key]
        column, crossing = curves[0][0], 0.0
        points = [route.points[0] + self._shifts[column]]
        for following, curve in curves:
            if following != column:
                corners = self._bridge(min(column, following), crossing)
                points += rounded(corners[:: following - column], 9)
                column = following
            points += [point + self._shifts[column] for point in curve[1:]]
            crossing = curve[3].real
        label = route.label and self._moved(route.label)
        return Route(points, route.tip + self._shifts[column], label)

    def _bridge(self, cut: int, x: float) -> list[Point]:
        """From the foot of one column, up the gutter, to the head of the next."""
        lanes = sorted(self._lanes[cut])
        lane = lanes.index(x)
        outer = len(lanes) - 1 - lane
        foot = complex(x, self._cuts[cut]) + self._shifts[cut]
        head = complex(x, self._cuts[cut]) + self._shifts[cut + 1]
        low = foot.imag + 20 + _LANE * outer
        # The leftmost edge turns widest at the foot and tightest at the head, so none cross.
        high = 2 + _LANE * outer
        gutter = self._rights[cut] + _GUTTER + _LANE * outer
        corners = [(foot.real, low), (gutter, low), (gutter, high), (head.real, high)]
        return [foot, *(complex(*corner) for corner in corners), head]


def _divide(curve: list[Point], y: float) -> tuple[list[Point], list[Point]]:
    """The two halves of a cubic curve that crosses the height `y` (de Casteljau's method)."""
    low, high, rising = 0.0, 1.0, curve[0].imag < curve[3].imag
    for _ in range(24):
        t = (low + high) / 2
        first = [a + (b - a) * t for a, b in pairwise(curve)]
        second = [a + (b - a) * t for a, b in pairwise(first)]
        middle = second[0] + (second[1] - second[0]) * t
        low, high = (t, high) if (middle.imag < y) == rising else (low, t)
    return [curve[0], first[0], second[0], middle], [middle, second[1], first[2], curve[3]]
