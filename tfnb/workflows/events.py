"""`Session.write_events`: the graph and its summaries, for TensorBoard."""

from pathlib import Path
from typing import Any

import tensorflow as tf

from tfnb.errors import GraphError
from tfnb.formats import events
from tfnb.formats.atomic import StrPath
from tfnb.graph.table import count
from tfnb.workflows.core import Core
from tfnb.workflows.requests import as_list
from tfnb.workflows.written import Written


def write_events(core: Core, logdir: StrPath, summaries: Any, feed_dict: Any, step: int) -> Written:
    folder = Path(logdir).expanduser()
    if summaries is None:
        collected = core.draft.graph.get_collection(tf.compat.v1.GraphKeys.SUMMARIES)
        fed = list(feed_dict or ())
        # With no feeds at all, the call is for the graph, and for what it can tell unfed.
        quiet = (s for s in collected if not ((n := core.needs(s, fed)).placeholders or n.effects))
        summaries = collected if fed else list(quiet)
    listed = as_list(summaries)
    pending = [core.for_display(one)[0] for one in listed if not isinstance(one, bytes)]
    values = [one for one in listed if isinstance(one, bytes)]
    values += core.run(pending, feed_dict) if pending else []
    if not all(isinstance(value, bytes) for value in values):
        raise GraphError("summaries must be tf.compat.v1.summary tensors, or their values.")
    events.write(folder, graph_def=core.graph_def(), summaries=values, step=step)
    return Written(folder, f"the graph and {count(len(values), 'summary', 'summaries')}")
