"""Pictures of graphs, and of the difference between two."""

import base64
import os
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Set
from dataclasses import replace
from functools import cached_property
from html import escape
from numbers import Real
from pathlib import Path
from typing import Any

from tfnb import render
from tfnb.errors import FileError
from tfnb.formats import atomic, read
from tfnb.graph import functions
from tfnb.graph.diff import compare
from tfnb.graph.snapshot import Snapshot
from tfnb.graph.table import Table, count
from tfnb.render.page import page
from tfnb.view.colours import Marks
from tfnb.view.fold import fold
from tfnb.view.folding import Folding, revealing_few
from tfnb.view.model import View
from tfnb.view.outline import Outline
from tfnb.view.search import neighbourhood

_NOTEBOOK_PAGE = (900, 640)  # the room in a notebook's output on a small screen


class Picture:
    """A static picture of a graph: `.svg`, `.dot` and `.save(path)`. It displays itself."""

    def __init__(
        self,
        outline: Outline,
        folding: Folding | None = None,
        *,
        title: str = "",
        **looks: Any,  # the options of view.fold.fold
    ) -> None:
        self._outline, self._title, self._looks = outline, title, looks
        self._folding = folding or Folding()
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
    def _drawing(self) -> render.Drawing:
        return render.draw(self._view, page=_NOTEBOOK_PAGE)

    def _fold(self, outline: Outline, folding: Folding) -> View:
        if outline is self._outline:
            return fold(outline, folding, **self._looks)
        return fold(outline, folding)  # a function's body: the marks name other nodes

    def _page(self) -> str:
        return page(self._outline, self._folding, self._fold, self._title or "graph")

    def __repr__(self) -> str:
        return f"<Picture of {count(len(self._outline.snapshot), 'node')}>"

    def _repr_html_(self) -> str:
        source = base64.b64encode(self.svg.encode()).decode()
        words = escape(self._title or repr(self)[1:-1])
        width = self._drawing.width
        # A wide picture shrinks only while it stays legible, and then scrolls.
        style = f"max-width:max(100%,{width * 0.75:.0f}px);height:auto;border-radius:6px"
        image = f'<img src="data:image/svg+xml;base64,{source}" alt="{words}" style="{style}">'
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


def snapshot_of(source: Any, *, tags: Any = None) -> Snapshot:
    if isinstance(source, Snapshot):
        return source
    # A tf.data.Dataset has a snapshot() too, which is something else.
    if callable(getattr(source, "snapshot", None)) and not hasattr(source, "element_spec"):
        snapshot: Snapshot = source.snapshot()
        return snapshot
    return read.snapshot(source, tags=tags)


def show(
    source: Any,
    *,
    open: str | Iterable[str] = (),
    scope: str | None = None,
    around: Any = None,
    function: str | None = None,
    colour_by: str = "op",
    tags: Any = None,
) -> Picture:
    """Draw a session, a file, a GraphDef, a `tf.Graph`, a `tf.function` or a Keras model.

    Nothing is run. A large graph is folded until it can be read.

    Args:
        open: scopes to open, or nodes to bring into view.
        scope: draw only this scope, and what it touches.
        around: draw only what lies within two steps of this node or tensor.
        function: draw the body of this function; any unique part of its name will do.
        colour_by: "op", "cell", "device", "state", "colocation" or "none".
        tags: which graph of a SavedModel that holds several.
    """
    snapshot = snapshot_of(source, tags=tags)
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
    return Picture(outline, folding, title=function or title, colour_by=colour_by)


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
) -> Picture:
    """The picture that goes with a result.

    `context` nodes are greyed. `marks` give nodes a category or an amount, and `colour_by` then
    titles the legend. `labels` put a text on tensors. Groups open around the nodes in `reveal`,
    and around the rarest marks while there is room.
    """
    categories = {name: mark for name, mark in (marks or {}).items() if not isinstance(mark, Real)}
    outline = Outline(snapshot, context=context, unlike=categories)
    tally = Counter(categories.values())
    rare = (
        name for name, mark in categories.items() if tally[mark] <= 40 and name in snapshot.nodes
    )
    folding = revealing_few(outline, sorted(rare, key=lambda name: tally[categories[name]]))
    for name in reveal:
        folding = folding.revealing(outline, name)
    looks = {"marks": marks, "colour_by": colour_by, "labels": labels, "dimmed": dimmed}
    # A cell's output outlives the buffer, so it says nothing of it unless asked.
    return Picture(outline, folding, title=title, pending=colour_by == "state", **looks)


class Diff:
    """How two graphs differ: `.added`, `.removed`, `.changed`, `.picture` and `.to_frame()`."""

    def __init__(self, a: Snapshot, b: Snapshot) -> None:
        self._a, self._b = a, b
        self._comparison = found = compare(a, b)
        self.added, self.removed, self.changed = found.added, found.removed, found.changed

    @cached_property
    def picture(self) -> Picture:
        """The second graph, with the removed nodes where they were."""
        marks = {name: row for row in _CHANGES for name in getattr(self, row)}
        nodes = [*self._b, *(self._a.nodes[name] for name in self.removed)]
        both = replace(self._b, functions={**self._a.functions, **self._b.functions})
        both = both.with_nodes(node._replace(state="") if node.state else node for node in nodes)
        return picture(both, marks=marks, colour_by="none", title=str(self._comparison))

    @property
    def svg(self) -> str:
        return self.picture.svg

    @property
    def dot(self) -> str:
        return self.picture.dot

    def save(self, path: str | os.PathLike[str]) -> Path:
        """Write the picture as ``.svg``, ``.png``, ``.dot`` or ``.html``."""
        return self.picture.save(path)

    @cached_property
    def table(self) -> Table:
        reasons = self._comparison.reasons
        rows = (
            (
                name,
                change,
                (self._b.nodes.get(name) or self._a.nodes[name]).op,
                reasons.get(name, ""),
            )
            for change in _CHANGES
            for name in getattr(self, change)
        )
        return Table(str(self._comparison), ("node", "change", "op", "how"), rows)

    def to_frame(self) -> Any:
        """One row for each node that differs, as a pandas DataFrame."""
        return self.table.to_frame()

    def __bool__(self) -> bool:
        return bool(self._comparison)

    def __repr__(self) -> str:
        return f"<Diff: {self._comparison}>"

    def _repr_html_(self) -> str:
        return (self.picture._repr_html_() if self else "") + self.table._repr_html_()


_CHANGES = ("changed", "added", "removed")


def diff(a: Any, b: Any) -> Diff:
    """Compare two sources by node name and content, whatever the order of their nodes.

    A node has changed if its op, inputs, control inputs, device, colocation or attributes have.
    Functions are compared by their bodies. The values of variables are not compared.
    """
    return Diff(snapshot_of(a), snapshot_of(b))
