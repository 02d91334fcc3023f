"""The form that asks for feeds. It remembers what was chosen for each placeholder."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from tfnb.base import ipython
from tfnb.core.run_log import RunLog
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


class Fed(NamedTuple):
    arrays: dict[str, Any]
    text: str  # "x = batch, keep = last feed"


class FeedForm:
    def __init__(self) -> None:
        self.entries: dict[str, Entry] = {}

    def submit(self, entries: Mapping[str, Mapping[str, str]]) -> None:
        self.entries.update({name: Entry(**entry) for name, entry in entries.items()})

    def feeds(self, log: RunLog, wanted: Wanted) -> Fed | None:
        """A value for each feed, or None if some must be asked for."""
        last = log.feeding(wanted)
        entries = self._settled(wanted, last)
        if entries is None:
            return None
        used = {name for name, entry in entries.items() if entry.source == "last"}
        is_earlier = any(log.feeding([name])[name] is not last[name] for name in used)
        return _fed(entries, wanted, last, "an earlier run's" if is_earlier else "last feed")

    def some_feeds(self, log: RunLog, wanted: Wanted) -> Fed:
        """Those that go together: the reader's own batch, or else that of the latest run."""
        runs = (run.feeds for run in log.latest())
        last = next((feeds for feeds in runs if not feeds.keys().isdisjoint(wanted)), {})
        own = {n: e for n, e in self.entries.items() if n in wanted and e.source != "last"}
        if any(wanted[name].shape != () for name in own):
            last = {n: array for n, array in last.items() if n in wanted and wanted[n].shape == ()}
        entries = {name: Entry("last") for name in wanted if name in last} | own
        return _fed(entries, wanted, last, "last feed")

    def _settled(self, wanted: Wanted, last: Mapping[str, Any]) -> dict[str, Entry] | None:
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

    def rows(self, log: RunLog, wanted: Wanted) -> list[State]:
        last = log.feeding(wanted)
        entries = self._settled(wanted, last) or {}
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


def _fed(entries: Mapping[str, Entry], wanted: Wanted, last: Mapping[str, Any], run: str) -> Fed:
    arrays, words = {}, []
    for name, entry in entries.items():
        try:
            arrays[name] = _value(entry, wanted[name], last.get(name))
        except FeedError as error:
            raise FeedError(f"Feed {name}: {error}") from None
        told = {"last": run, "typed": " ".join(entry.text.split())[:24]}.get(entry.source)
        words.append(f"{name.removesuffix(':0')} = {told or entry.source.removeprefix(_VARIABLE)}")
    return Fed(arrays, ", ".join(words))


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
    return tensor_feeds.batched(ipython.namespace()[variable], output)
