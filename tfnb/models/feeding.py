"""Which of a user's `inputs` goes to which of a model's inputs."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import tensorflow as tf

from tfnb._tf.tf2.graph_proxies import own_proxy
from tfnb.base.text import count, listing
from tfnb.errors import FeedError
from tfnb.formats import arguments
from tfnb.graph.snapshot import Ref, Snapshot


def feeds_by_key(
    inputs: Any, named: Mapping[str, str], label: str, snapshot: Snapshot, *, all_needed: bool
) -> dict[str, Any]:
    """Give the user's inputs by the model's keys.

    `named` maps the model's keys to its tensors, in order. A dict may name other tensors too.
    """
    if hasattr(inputs, "columns") and named.keys() <= set(inputs.columns):
        inputs = {key: inputs[key] for key in named}
    elif hasattr(inputs, "iloc") and inputs.ndim == 1 and named.keys() <= set(inputs.index):
        inputs = {key: np.asarray([inputs[key]]) for key in named}  # one row
    if isinstance(inputs, Mapping):  # a session's feed_dict
        inputs = {k if isinstance(k, str) else name_of_key(k): value for k, value in inputs.items()}
    inputs = arguments.tidy(inputs)
    takes = listing((f"{k} {snapshot.output(Ref.parse(t)) or ''}" for k, t in named.items()), 10)
    if isinstance(inputs, dict):
        keys = {name: key for key, t in named.items() for name in (t, t.removesuffix(":0"))}
        found = {str(k if k in named else keys.get(k, k)): v for k, v in inputs.items()}
        for key in list(found):
            if key not in named and Ref.parse(key).node not in snapshot.nodes:
                if all_needed and named.keys() <= found.keys() and not {"/", ":"} & set(key):
                    del found[key]  # a spare column, such as the label
                    continue
                raise FeedError(f"{label} has no input {key!r}. It takes {takes or 'none'}.")
        missing = [key for key in named if key not in found]
        if missing and all_needed and found.keys() <= named.keys():
            raise FeedError(f"{label} also needs {listing(missing)}. It takes {takes}.")
        return {k if k in named else str(Ref.parse(k)): _array(v) for k, v in found.items()}
    values = tf.nest.flatten(inputs, expand_composites=True)
    if len(values) != len(named):
        raise FeedError(
            f"{label} takes {takes or 'no inputs'}, but inputs has {count(len(values), 'array')}. "
            "Give a tuple in that order, or a dict by name."
        )
    return {key: _array(value) for key, value in zip(named, values, strict=True)}


def name_of_key(key: Any) -> str:
    proxy = own_proxy(key) if hasattr(key, "__dict__") else None
    return str(getattr(key if proxy is None else proxy, "name", key))


def _array(value: Any) -> Any:
    return np.asarray(value, object if isinstance(value, str | bytes) else None)
