"""Which cell a load is. Loading into the same cell again replaces what it held."""

import hashlib
import os
import weakref
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from IPython import get_ipython

from tfnb.formats.edit import free_name
from tfnb.formats.model import Model
from tfnb.workflows.core import Core

# For each session: the notebook cell that made each load, and the execution that last did.
_ORIGINS: weakref.WeakKeyDictionary[Core, dict[str, tuple[str, str]]] = weakref.WeakKeyDictionary()


def default_name(model: Model, prefix: str) -> str:
    if prefix:
        return f"load {prefix.rstrip('/')}"
    if model.file:
        path = (model.file.parent if model.saved_model else model.file).resolve()
        here = Path(os.getcwd()).resolve()
        return f"load {path.relative_to(here) if path.is_relative_to(here) else path}"
    nodes = model.graph_def.node
    ends = [node.name for node in (*nodes[:500], *nodes[-500:])]
    return f"load {model.name or 'graph ' + short_digest(repr(ends))}"


def short_digest(text: str) -> str:
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()[:8]


def choose(
    core: Core, wanted: str, names: Iterable[str], *, another_copy: bool
) -> tuple[str, str | None]:
    """The cell's name, and the cell that it replaces if that has another.

    A notebook cell that runs again replaces an earlier load of its own that has any of `names`.
    Its other loads stay, since it may be about to repeat them.
    """
    cells, here = core.ledger.cells, _notebook_cell()
    earlier = [
        name
        for name, (cell_id, execution) in _ORIGINS.get(core, {}).items()
        if here and name in cells and cell_id == here[0] and execution != here[1]
    ]
    if another_copy:
        own = (name for name in earlier if name.startswith(wanted))
        return next(own, None) or free_name(wanted, cells), None
    if wanted in cells or not earlier:
        return wanted, None
    holders = (record.cell for name in names if (record := core.ledger.by_name.get(name)))
    return wanted, next((holder for holder in holders if holder in earlier), None)


def remember(core: Core, name: str) -> None:
    if here := _notebook_cell():
        _ORIGINS.setdefault(core, {})[name] = here


def _notebook_cell() -> tuple[str, str] | None:
    request: Any = getattr(get_ipython(), "parent_header", None) or {}
    metadata = request.get("metadata", {})
    cell_id = metadata.get("cellId") or metadata.get("colab", {}).get("cell_id")
    return (cell_id, request["header"]["msg_id"]) if cell_id else None
