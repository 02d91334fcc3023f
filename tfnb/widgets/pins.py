"""A tensor that is fetched after each cell, with its history."""

from collections import deque
from collections.abc import Mapping

from tfnb.view.tensors.stats import statistics
from tfnb.view.tensors.text import brief, plain
from tfnb.widgets.feed_form import Entry, FeedForm
from tfnb.widgets.fetching import Look
from tfnb.widgets.panel import State

HISTORY = 200  # points


class Pin:
    def __init__(self, name: str, feeds: Mapping[str, Entry]) -> None:
        self.name = name
        self.form = FeedForm(feeds)  # its own, so that its history is of one set of feeds
        self._points: deque[State] = deque(maxlen=HISTORY)
        self._latest = self._problem = ""

    def record(self, seen: Look) -> None:
        if seen.value is None or seen.value.value is None:
            self._latest = ""
            self._problem = seen.error or seen.needs.no_value or "It needs a feed: click it."
            if seen.needs.effects:
                self._problem = "Not refreshed: fetching it would change state."
            return
        array = plain(seen.value.value)
        stats = statistics(array)
        self._problem = " ".join(seen.notices)
        self._latest = brief(array, most=1)
        text = ", ".join(" ".join(row) for row in stats.rows())
        if array.size > 1 and stats.mean is not None:
            self._latest = f"mean {stats.mean:.4g}"
        if stats.nans or stats.infinities or stats.mean is None:
            self._latest = self._latest if array.size == 1 else text
            self._points.append({"text": text, "mean": None})
            return
        point = {"mean": stats.mean, "low": float(stats.minimum), "high": float(stats.maximum)}
        self._points.append(point | {"text": self._latest if array.size == 1 else text})

    def state(self) -> State:
        points = list(self._points)
        return {
            "name": self.name,
            "latest": self._latest,
            "points": points,
            "problem": self._problem,
        }
