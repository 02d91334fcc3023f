"""One look at a tensor: its value, or what is in the way. State changes only with consent."""

import time
import warnings
from collections.abc import Sequence
from dataclasses import dataclass, field

import tensorflow as tf

from tfnb.core.cones import Needs
from tfnb.errors import Error, Notice
from tfnb.probes.peek import peek
from tfnb.view.tensors.value import Value
from tfnb.widgets.feed_form import Entry, FeedForm, feed_dict
from tfnb.widgets.sources import LiveSource

_ON_COPY = "Computed on a copy, so that no seed or statistic has moved."


@dataclass(eq=False)
class Look:
    name: str
    needs: Needs = Needs()
    value: Value | None = None
    entries: dict[str, Entry] = field(default_factory=dict)  # the feeds that were used
    notices: list[str] = field(default_factory=list)
    error: str = ""
    seconds: float = 0.0


def look(source: LiveSource, name: str, form: FeedForm, *, allowed: Sequence[str] = ()) -> Look:
    """Fetch `name` if its feeds are settled, and no node but those `allowed` changes state."""
    seen, started = Look(name), time.perf_counter()
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", Notice)
        try:
            _fetch(seen, source, form, allowed)
        except (Error, tf.errors.OpError, MemoryError, KeyboardInterrupt) as error:
            seen.error = explain(error)
    seen.notices += dict.fromkeys(str(w.message) for w in caught if isinstance(w.message, Notice))
    seen.seconds = time.perf_counter() - started
    return seen


def _fetch(seen: Look, source: LiveSource, form: FeedForm, allowed: Sequence[str]) -> None:
    needs = seen.needs = source.needs(seen.name)
    last = source.core.run_log.feeding(needs.feeds)
    if needs.no_value:
        seen.notices.append(needs.no_value)
    elif (entries := form.settled(needs.feeds, last)) is not None:
        seen.entries = entries
        feeds = feed_dict(entries, needs.feeds, last)
        if set(needs.effects) <= set(allowed):
            value = peek(source.core, seen.name, feeds, needs)
            seen.value = Value(seen.name, value)
            seen.notices += [_ON_COPY] * needs.on_copy


def explain(error: BaseException) -> str:
    if isinstance(error, Error):
        return str(error)
    text = error.message if isinstance(error, tf.errors.OpError) else str(error)
    return f"{type(error).__name__}: {text[:3000]}".removesuffix(": ")
