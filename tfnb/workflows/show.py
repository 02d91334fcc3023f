"""`tfnb.show`."""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from tfnb.formats import read
from tfnb.graph import functions
from tfnb.graph.snapshot import Snapshot
from tfnb.view.folding import Folding
from tfnb.view.outline import Outline
from tfnb.view.search import neighbourhood
from tfnb.workflows.core import core_of
from tfnb.workflows.pictures import Picture


def snapshot_of(source: Any, *, tags: Any = None) -> Snapshot:
    if core := core_of(source):
        return core.snapshot()
    return source if isinstance(source, Snapshot) else read.snapshot(source, tags=tags)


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
