"""TensorFlow's run errors, retold briefly and with the node's cell and line."""

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any

import tensorflow as tf

from tfnb._tf import messages
from tfnb._tf.draft_ops import unversioned
from tfnb.base.text import listing
from tfnb.errors import FeedError, in_brief
from tfnb.graph.record import Port, Record
from tfnb.runtime.live import LiveGraph

HOW_TO_FEED = "Give a value in feed_dict, or after %fetch as name=value."


def with_node_context(
    error: tf.errors.OpError,
    live: LiveGraph,
    fetches: Sequence[Port] = (),
    cone: Sequence[Record] = (),
) -> tf.errors.OpError:
    """The same class of error, since training loops catch `OutOfRangeError`."""
    if (dead := messages.dead_fetch(error.message)) is not None and dead < len(fetches):
        why = "has no value in this run: it is in a branch that was not taken, or inside a loop."
        return _brief(type(error)(None, None, f"{fetches[dead][0].describe()} {why}"))

    def find(name: str) -> Record | None:
        # Grappler wraps names in its own, and reports an inlined node by its name in the function.
        record = live.record_mentioned(name) or live.caller_of(name, cone)
        is_helper = record and record.cell is None and record.inputs
        return record.inputs[0][0] if record and is_helper else record

    return with_node_context_from(error, find)


def with_node_context_from(
    error: tf.errors.OpError, find: Callable[[str], Any]
) -> tf.errors.OpError:
    """`find` gives the record or node of a name, or None."""
    records = (_nearest(find, name) for name in messages.nodes_blamed(error.message))
    culprit = next(filter(None, records), None)
    message = unversioned(messages.without_markup(error.message))
    if culprit:
        message = f"{culprit.describe()} failed: {message}"
    return _brief(type(error)(None, None, message))


def interruption(report: str) -> KeyboardInterrupt:
    stop: KeyboardInterrupt = _brief(KeyboardInterrupt(f"The run was stopped. {report}"))
    return stop


def _brief(error: Any) -> Any:
    error._render_traceback_ = partial(in_brief, error)
    return error


def _nearest(find: Callable[[str], Any], name: str) -> Any:
    # An inlined or lowered node is named after the call, loop or branch that held it.
    while name and not find(name):
        name = name.rpartition("/")[0]
    return find(name)


def unfed(placeholders: Iterable[Record], needer: str = "This run") -> FeedError:
    described = [
        record.describe() + (f" of type {record.outputs[0]}" if record.outputs else "")
        for record in placeholders
    ]
    return FeedError(f"{needer} needs a feed for {listing(described)}. {HOW_TO_FEED}")
