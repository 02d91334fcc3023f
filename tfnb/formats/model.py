"""A model as it was found, before any check or repair."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any


@dataclass(frozen=True, eq=False)
class Model:
    """A MetaGraphDef's worth of data from any source. Its messages may be shared: never edit them."""

    label: str  # how messages name the source
    graph_def: Any
    meta: Any  # a MetaGraphDef for signatures, collections and the like; ignore its graph_def
    file: Path | None = None
    saved_model: bool = False
    held_values: Callable[[], Mapping[str, Any]] = dict  # of a source in memory, by node name
    setup: tuple[str, ...] = ()  # ops to run once, beside those that `meta` names
