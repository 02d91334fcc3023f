"""Making a picture fit a screen: by closing groups while that costs little, and then by scale."""

from collections.abc import Callable, Iterator
from dataclasses import replace

from tfnb.drawing.drawing import Drawing, draw
from tfnb.view.model import View
from tfnb.view.open_state import COMFORTABLE, Folding
from tfnb.view.outline import Outline

NOTEBOOK_PAGE = (900, 640)  # the room in a notebook's output on a small screen

_TALLEST = 780
_LEGIBLE = 0.72  # the smallest scale that is better than showing less


def fitted(
    view: View, outline: Outline, folding: Folding, fold: Callable[[Outline, Folding], View]
) -> Drawing:
    """`view`, which `folding` gave, or else the fullest view of `outline` that fits."""
    best = draw(view, page=NOTEBOOK_PAGE)
    tried = [list(view.boxes)]
    for good_enough, tighter, closer in _plainer(outline, folding):
        if best.height * good_enough <= _TALLEST:
            break
        view = fold(tighter, closer)
        if list(view.boxes) not in tried and len(view.boxes) > 1:
            tried.append(list(view.boxes))
            best = min(best, draw(view, page=NOTEBOOK_PAGE), key=lambda drawn: drawn.height)
    best.scene = best.scene._replace(scale=min(1, _TALLEST / best.height))
    return best


def _plainer(outline: Outline, folding: Folding) -> Iterator[tuple[float, Outline, Folding]]:
    """Ever plainer views, each with the scale down to which the one before is preferred."""
    layers_closed = Folding(comfortable=COMFORTABLE - 1)
    yield 0.9, outline, replace(folding, comfortable=layers_closed.comfortable)
    yield 0.9, outline, layers_closed
    yield _LEGIBLE, outline, Folding(comfortable=COMFORTABLE // 2)
    for most in (14, 8):
        yield _LEGIBLE, outline.tightened(most), Folding(comfortable=most)
