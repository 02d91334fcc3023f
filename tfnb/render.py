"""The static picture that `tfnb.show` gives, and that goes with every result."""

import os
from collections.abc import Callable, Iterable, Mapping, Set
from functools import cached_property, partial
from numbers import Real
from pathlib import Path
from typing import Any

from tfnb import drawing
from tfnb.base import atomic, html
from tfnb.base.text import count
from tfnb.core.core import core_of
from tfnb.drawing import svg
from tfnb.drawing.fitting import NOTEBOOK_PAGE, fitted
from tfnb.drawing.page import page
from tfnb.errors import FileError
from tfnb.formats import read
from tfnb.graph import functions
from tfnb.graph.snapshot import Snapshot
from tfnb.view.colours import Marks
from tfnb.view.fold import fold
from tfnb.view.model import View
from tfnb.view.open_state import Folding, revealing_rare
from tfnb.view.outline import Outline
from tfnb.view.search import neighbourhood


class Picture:
    """A static picture of a graph: `.svg`, `.dot` and `.save(path)`. It displays itself."""

    def __init__(
        self,
        outline: Outline,
        folding: Folding | None = None,
        *,
        title: str = "",
        fit: bool = False,  # whether to close groups, and then shrink, until it fits a screen
        **looks: Any,  # the options of view.fold.fold
    ) -> None:
        self._outline, self._title, self._looks = outline, title, looks
        self._folding, self._fit = folding or Folding(), fit
        self._view = self._fold(outline, self._folding)

    @property
    def svg(self) -> str:
        """The picture as an SVG document."""
        return self._drawing.svg

    @property
    def dot(self) -> str:
        """The same boxes and edges in Graphviz's language."""
        return self._drawing.dot

    def save(self, path: str | os.PathLike[str]) -> Path:
        """Write a ``.svg``, ``.png``, ``.dot`` or ``.html`` file. In the last, scopes open."""
        return atomic.write(path, _WRITERS[format_of(path)](self))

    @cached_property
    def _drawing(self) -> drawing.Drawing:
        if self._fit:
            return fitted(self._view, self._outline, self._folding, partial(fold, **self._looks))
        return drawing.draw(self._view, page=NOTEBOOK_PAGE)

    def _fold(self, outline: Outline, folding: Folding) -> View:
        if outline is self._outline:
            return fold(outline, folding, **self._looks)
        return fold(outline, folding)  # a function's body: the marks name other nodes

    def _page(self) -> str:
        return page(self._outline, self._folding, self._fold, self._title or "graph")

    def __repr__(self) -> str:
        return f"<Picture of {count(len(self._outline.snapshot), 'node')}>"

    def _repr_html_(self) -> str:
        # A wide picture shrinks only while it stays legible, and then scrolls.
        scene = self._drawing.scene
        style = f"max-width:max(100%,{scene.width * min(scene.scale, 0.75):.0f}px)"
        image = html.image(
            svg.svg(scene, svg.STYLE_IN_IMAGE), self._title or repr(self)[1:-1], style
        )
        return f'<div style="overflow-x:auto">{image}</div>'


_WRITERS: dict[str, Callable[[Picture], str | bytes]] = {
    ".svg": lambda picture: picture.svg,
    ".png": lambda picture: picture._drawing.png(),
    ".dot": lambda picture: picture.dot,
    ".html": Picture._page,
}


def format_of(path: str | os.PathLike[str]) -> str:
    suffix = Path(path).suffix.lower()
    suffix = {".htm": ".html", ".gv": ".dot"}.get(suffix, suffix)
    if suffix not in _WRITERS:
        choices = ", ".join(_WRITERS)
        raise FileError(f"Cannot tell which format to write to {path}. End it in one of {choices}.")
    return suffix


def picture(
    snapshot: Snapshot,
    *,
    context: Set[str] = frozenset(),
    marks: Marks | None = None,
    colour_by: str = "op",
    labels: Mapping[Any, str] | None = None,
    dimmed: Set[str] = frozenset(),
    reveal: Iterable[str] = (),
    title: str = "",
    fit: bool = False,
) -> Picture:
    """The picture that goes with a result.

    `context` nodes are greyed. `marks` give nodes a category or an amount, and `colour_by` then
    titles the legend. `labels` put a text on tensors. Groups open around the nodes in `reveal`,
    and around the rarest marks while there is room.
    """
    categories = {name: mark for name, mark in (marks or {}).items() if not isinstance(mark, Real)}
    outline = Outline(snapshot, context=context, unlike=categories)
    folding = revealing_rare(outline, categories)
    for name in reveal:
        folding = folding.revealing(outline, name)
    looks = {"marks": marks, "colour_by": colour_by, "labels": labels, "dimmed": dimmed}
    # A cell's output outlives the buffer, so it says nothing of it unless asked.
    return Picture(outline, folding, title=title, fit=fit, pending=colour_by == "state", **looks)


def snapshot_of(source: Any, **options: Any) -> Snapshot:
    """The options are those of `read.snapshot`."""
    if core := core_of(source):
        return core.snapshot()
    return source if isinstance(source, Snapshot) else read.snapshot(source, **options)


def show(
    source: Any,
    *,
    open: str | Iterable[str] = (),
    scope: str | None = None,
    around: Any = None,
    function: str | None = None,
    colour_by: str = "op",
    tags: Any = None,
    inputs: Any = None,
    training: bool | None = None,
) -> Picture:
    """Draw a session, a file, a graph, a function, a `tf.Module`, a Keras model or a dataset.

    Nothing is run. A large graph is folded until it can be read.

    Args:
        open: scopes to open, or nodes to bring into view.
        scope: draw only this scope, and what it touches.
        around: draw only what lies within two steps of this node or tensor.
        function: draw the body of this function; any unique part of its name will do.
        colour_by: "op", "cell", "device", "state", "colocation" or "none".
        tags: which graph of a SavedModel that holds several.
        inputs: arrays that choose a function's trace, or make one.
        training: True draws a Keras model's training graph.
    """
    snapshot = snapshot_of(source, tags=tags, inputs=inputs, training=training)
    if function is not None:
        matches = [name for name in snapshot.functions if function in name]
        snapshot = functions.body(snapshot, matches[0] if len(matches) == 1 else function)
    outline = Outline(snapshot)
    if around is not None:
        outline = neighbourhood(outline, outline.resolve(around), steps=2)
    folding = Folding()
    if scope:
        path = outline.scope_descent(scope)
        folding = folding.revealing_scope(outline, scope).inside(path[-1][0].id if path else "")
    for name in [open] if isinstance(open, str) or hasattr(open, "name") else open:
        if isinstance(name, str) and outline.has_scope(name):
            folding = folding.revealing_scope(outline, name)
        else:
            folding = folding.revealing(outline, outline.resolve(name))
    title = Path(source).name if isinstance(source, str | os.PathLike) else ""
    fit = folding == Folding()
    return Picture(outline, folding, title=function or title, fit=fit, colour_by=colour_by)
