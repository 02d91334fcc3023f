"""The form that asks for feeds. It remembers what was chosen for each placeholder."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from tfnb.errors import FeedError
from tfnb.graph.snapshot import Output
from tfnb.view import tensor_feeds
from tfnb.view.tensor_text import brief
from tfnb.widgets import shell
from tfnb.widgets.panel import LISTED, State

_VARIABLE = "variable:"
_MADE = {"typed": "Typed values", "zeros": "Zeros", "random": "Random values"}


class Entry(NamedTuple):
    source: str  # "last", "variable:NAME", or one of _MADE
    text: str = ""
    shape: str = ""


class FeedForm:
    def __init__(self) -> None:
        self.entries: dict[str, Entry] = {}

    def submit(self, entries: Mapping[str, Mapping[str, str]]) -> None:
        self.entries.update({name: Entry(**entry) for name, entry in entries.items()})

    def answers(self, wanted: Mapping[str, Output], last: Mapping[str, Any]) -> bool:
        """Whether every feed is settled, so that nothing need be asked."""
        return all(self._entry(name, last) for name in wanted)

    def _entry(self, name: str, last: Mapping[str, Any]) -> Entry | None:
        entry = self.entries.get(name, Entry("last"))
        return None if entry.source == "last" and name not in last else entry

    def feed_dict(self, wanted: Mapping[str, Output], last: Mapping[str, Any]) -> dict[str, Any]:
        feeds = {}
        for name, output in wanted.items():
            try:
                feeds[name] = _value(self._entry(name, last), output, last.get(name))
            except FeedError as error:
                raise FeedError(f"Feed {name}: {error}") from None
        return feeds

    def summary(self, wanted: Mapping[str, Output]) -> str:
        """``x = batch, keep = last feed``."""
        words = []
        for name in wanted:
            source, text, _ = self.entries.get(name, Entry("last"))
            told = {"last": "last feed", "typed": " ".join(text.split())[:24]}.get(source, source)
            words.append(f"{name.removesuffix(':0')} = {told.removeprefix(_VARIABLE)}")
        return "Fed " + ", ".join(words) if words else ""

    def rows(self, wanted: Mapping[str, Output], last: Mapping[str, Any]) -> list[State]:
        return [self._row(name, output, last) for name, output in wanted.items()]

    def _row(self, name: str, output: Output, last: Mapping[str, Any]) -> State:
        variables = tensor_feeds.candidates(shell.namespace(), output)
        sources = {"last": f"Last feed: {brief(last[name])}"} if name in last else {}
        for variable, holds in list(variables.items())[-LISTED:]:
            sources[_VARIABLE + variable] = f"{variable}: {holds}"
        sources |= _MADE
        entry = self._entry(name, last)
        if entry is None or entry.source not in sources:
            entry = Entry("typed" if output.shape == () or output.dtype == "string" else "random")
        smallest = ", ".join(map(str, tensor_feeds.smallest_shape(output)))
        return {
            "name": name,
            "wanted": str(output),
            "open": output.shape is None or None in output.shape,
            "sources": [list(pair) for pair in sources.items()],
            **entry._replace(shape=entry.shape or smallest)._asdict(),
        }


def _value(entry: Entry | None, output: Output, last: Any) -> Any:
    if entry is None:
        raise FeedError("it has no last feed. Choose another.")
    if entry.source == "last":
        return last
    if entry.source == "typed":
        return tensor_feeds.parse(entry.text, output)
    if entry.source in _MADE:
        is_open = output.shape is None or None in output.shape
        return tensor_feeds.generate(entry.source, output, entry.shape if is_open else "")
    variable = entry.source.removeprefix(_VARIABLE)
    if not tensor_feeds.candidates({variable: shell.namespace().get(variable)}, output):
        raise FeedError(f"the notebook no longer has a variable {variable!r} that fits {output}.")
    value = shell.namespace()[variable]
    return value if isinstance(value, list | tuple | bytes | str) else np.asarray(value)
