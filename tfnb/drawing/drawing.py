"""A view, laid out and painted."""

from functools import cached_property

from tfnb.drawing.geometry import Layout, Rect
from tfnb.drawing.layout import lay_out
from tfnb.drawing.paint import MARGIN, paint
from tfnb.drawing.png import png
from tfnb.drawing.svg import svg
from tfnb.view.model import View

PAGE = (1120, 720)


class Drawing:
    """`places` gives each box and frame as (x, y, width, height), in the units of the SVG."""

    def __init__(self, view: View, layout: Layout, *, legend: bool) -> None:
        self.view = view
        self.scene = paint(view, layout, legend=legend)
        self.width, self.height = self.scene.width, self.scene.height
        self.places = {key: _union(rects) for key, rects in layout.frames.items()} | layout.boxes

    @cached_property
    def svg(self) -> str:
        return svg(self.scene)

    @cached_property
    def dot(self) -> str:
        from tfnb.drawing.dot import dot

        return dot(self.view)

    def png(self) -> bytes:
        return png(self.scene)


def draw(view: View, *, legend: bool = True, page: tuple[float, float] = PAGE) -> Drawing:
    """Draw `view`. One that is taller than `page` (width, height) is broken into columns."""
    layout = Layout()
    layout.add(lay_out(view, *page), complex(MARGIN, MARGIN))
    return Drawing(view, layout, legend=legend)


def _union(rects: list[Rect]) -> Rect:
    x, y = min(rect.x for rect in rects), min(rect.y for rect in rects)
    return Rect(x, y, max(r.right for r in rects) - x, max(r.bottom for r in rects) - y)
