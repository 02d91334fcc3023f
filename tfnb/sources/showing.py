"""`tfnb.show`."""

import os
from collections.abc import Iterable
from functools import partial
from pathlib import Path
from typing import Any

from tfnb.base.text import listing
from tfnb.errors import GraphError
from tfnb.graph import functions
from tfnb.render import Picture, snapshot_of
from tfnb.view.open_state import Folding
from tfnb.view.outline import Outline
from tfnb.view.search import neighbourhood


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
        inputs: arrays that choose a function's trace, or make one. A page's values come from them.
        training: True draws a Keras model's training graph.
    """
    snapshot = snapshot_of(source, tags=tags, inputs=inputs, training=training)
    if function is not None:
        matches = [name for name in snapshot.functions if function in name]
        if len(matches) > 1 and function not in matches:
            fits = listing(matches, 10)
            raise GraphError(f"function={function!r} fits {fits}. Give more of one.")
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
    run = partial(_run, source, inputs, {"tags": tags, "training": training})
    title, runner = (function, None) if function else (title, run)
    return Picture(outline, folding, title=title, fit=fit, run=runner, colour_by=colour_by)


def _run(*request: Any) -> Any:
    from tfnb.sources import one_run  # a mere picture needs no session

    return one_run.of_source(*request)
