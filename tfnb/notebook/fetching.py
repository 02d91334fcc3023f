"""What the words of a ``%fetch`` line mean."""

import re
from typing import Any

import keras
import tensorflow as tf

from tfnb.errors import Error, NotFoundError
from tfnb.session import Session
from tfnb.view.tensors.value import Value

_NODE_NAME = re.compile(r"[\w.][\w./>-]*(:\d+)?")
_FEED = re.compile(r"\s+([\w./:>\[\]-]*[\w\]])\s*=(?!=)")
_MOST_COMPLETIONS = 200
_OF_A_GRAPH = (
    *(tf.Operation, tf.Variable, tf.SparseTensor, tf.RaggedTensor, tf.IndexedSlices),
    *(keras.Layer, keras.Variable, keras.Optimizer, keras.KerasTensor, keras.Metric),
)


def fetch(session: Session, namespace: dict[str, Any], line: str) -> Value:
    core = session._core

    def is_known(text: str) -> bool:
        """A Python name comes before the short name of an inner node."""
        return bool(core.lookup.named(text) or (text not in namespace and core.lookup.inner(text)))

    def is_node(text: str) -> bool:
        return bool(_NODE_NAME.fullmatch(text) and (":" in text or is_known(text)))

    def meaning(text: str) -> Any:
        """A notebook variable, else a node's name, else an expression."""
        if _belongs_to_a_graph(namespace.get(text)):
            return namespace[text]
        if is_node(text):
            return text
        try:
            return eval(text, namespace)
        except (NameError, SyntaxError) as error:
            if _NODE_NAME.fullmatch(text):
                return text  # the lookup will suggest near names
            raise NotFoundError(f"{text!r} is neither a node nor an expression: {error}.") from None

    tensor, *feeds = _split_feeds(line)
    if not tensor:
        raise Error("Say what to fetch: %fetch tensor [placeholder=value ...]")
    feed_dict = {}
    for key, text in zip(map(meaning, feeds[::2]), feeds[1::2], strict=True):
        try:
            feed_dict[key.ref() if isinstance(key, tf.Variable) else key] = eval(text, namespace)
        except (NameError, SyntaxError) as error:
            raise NotFoundError(f"The feed {text!r} cannot be evaluated: {error}.") from None
    if tensor.isidentifier() or is_node(tensor):
        return session.fetch(meaning(tensor), feed_dict)
    with core.scratch():
        return Value(tensor, session.fetch(meaning(tensor), feed_dict).value)


def _belongs_to_a_graph(value: Any, depth: int = 0) -> bool:
    if isinstance(value, list | tuple | dict) and value and depth < 2:
        first = next(iter(value.values() if isinstance(value, dict) else value))
        return _belongs_to_a_graph(first, depth + 1)
    return isinstance(value, _OF_A_GRAPH) or bool(tf.is_symbolic_tensor(value))


def completions(session: Session, line: str, symbol: str) -> list[str]:
    """IPython replaces only `symbol`, which stops at a slash."""
    typed = re.split(r"[\s=\"']", line)[-1]
    names = [name for name in session._core.lookup.names() if name.startswith(typed)]
    return [name[len(typed) - len(symbol) :] for name in names[:_MOST_COMPLETIONS]]


def _split_feeds(line: str) -> list[str]:
    """The tensor, then each feed's name and value. ``f(a, axis=0)`` stays whole."""
    parts: list[str] = []
    start = 0
    for found in _FEED.finditer(line):
        before = line[start : found.start()]
        if sum(map(before.count, "([{")) == sum(map(before.count, ")]}")):
            parts += (before.strip().rstrip(","), found[1])
            start = found.end()
    return [*parts, line[start:].strip()]
