"""The form that asks for feeds. It remembers what was chosen for each placeholder."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from tfnb.base import ipython
from tfnb.errors import FeedError
from tfnb.graph.snapshot import Output
from tfnb.view.tensors import feeds as tensor_feeds
from tfnb.view.tensors.text import brief
from tfnb.widgets.panel import LISTED, State

_VARIABLE = "variable:"
_MADE = {"typed": "Typed values", "zeros": "Zeros", "random": "Random values"}
_HINTS = {"string": 'some text, or ["one", "two"]', "bool": "true, or [true, false]"}

Wanted = Mapping[str, Output]


class Entry(NamedTuple):
    source: str  # "last", "variable:NAME", or one of _MADE
    text: str = ""
    shape: str = ""


class FeedForm:
    def __init__(self, entries: Mapping[str, Entry] | None = None) -> None:
        self.entries = dict(entries or {})

    def submit(self, entries: Mapping[str, Mapping[str, str]]) -> None:
        self.entries.update({name: Entry(**entry) for name, entry in entries.items()})

    def settled(self, wanted: Wanted, last: Mapping[str, Any]) -> dict[str, Entry] | None:
        """An entry for each feed, or None if some must be asked for."""
        chosen = {name: self._entry(name, last) for name in wanted}
        # The labels of the last run go with the images of the last run, not with others.
        batched = (name for name, output in wanted.items() if output.shape != ())
        if set(wanted) <= set(last) and any(name not in self.entries for name in batched):
            return dict.fromkeys(wanted, Entry("last"))
        found = {name: entry for name, entry in chosen.items() if entry}
        return found if len(found) == len(wanted) else None

    def _entry(self, name: str, last: Mapping[str, Any]) -> Entry | None:
        entry = self.entries.get(name, Entry("last"))
        return None if entry.source == "last" and name not in last else entry

    def rows(self, wanted: Wanted, last: Mapping[str, Any]) -> list[State]:
        entries = self.settled(wanted, last) or {}
        return [
            self._row(name, output, entries.get(name) or self._entry(name, last), last)
            for name, output in wanted.items()
        ]

    def _row(
        self, name: str, output: Output, entry: Entry | None, last: Mapping[str, Any]
    ) -> State:
        variables = tensor_feeds.candidates(ipython.namespace(), output)
        sources = {"last": f"Last feed: {brief(last[name])}"} if name in last else {}
        for variable, holds in list(variables.items())[-LISTED:]:
            sources[_VARIABLE + variable] = f"{variable}: {holds}"
        sources |= _MADE
        if entry is None or entry.source not in sources:
            entry = Entry("typed" if output.shape == () or output.dtype == "string" else "random")
        smallest = ", ".join(map(str, tensor_feeds.smallest_shape(output)))
        return {
            "name": name,
            "wanted": str(output),
            "hint": _HINTS.get(output.dtype, "1 2 3, or [[1, 2], [3, 4]]"),
            "open": output.shape is None or None in output.shape,
            "sources": [list(pair) for pair in sources.items()],
            **entry._replace(shape=entry.shape or smallest)._asdict(),
        }


def feed_dict(entries: Mapping[str, Entry], wanted: Wanted, last: Mapping[str, Any]) -> Any:
    feeds = {}
    for name, entry in entries.items():
        try:
            feeds[name] = _value(entry, wanted[name], last.get(name))
        except FeedError as error:
            raise FeedError(f"Feed {name}: {error}") from None
    return feeds


def summary(entries: Mapping[str, Entry]) -> str:
    """``x = batch, keep = last feed``."""
    words = []
    for name, (source, text, _) in entries.items():
        told = {"last": "last feed", "typed": " ".join(text.split())[:24]}.get(source, source)
        words.append(f"{name.removesuffix(':0')} = {told.removeprefix(_VARIABLE)}")
    return "Feeds: " + ", ".join(words) if words else ""


def _value(entry: Entry, output: Output, last: Any) -> Any:
    if entry.source == "last":
        return last
    if entry.source == "typed":
        return tensor_feeds.parse(entry.text, output)
    if entry.source in _MADE:
        is_open = output.shape is None or None in output.shape
        return tensor_feeds.generate(entry.source, output, entry.shape if is_open else "")
    variable = entry.source.removeprefix(_VARIABLE)
    if not tensor_feeds.candidates({variable: ipython.namespace().get(variable)}, output):
        raise FeedError(f"the notebook no longer has a variable {variable!r} that fits {output}.")
    value = ipython.namespace()[variable]
    return value if isinstance(value, list | tuple | bytes | str) else np.asarray(value)
