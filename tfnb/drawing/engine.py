"""The one place that runs Graphviz."""

import threading
from functools import lru_cache

import pygraphviz

_LOCK = threading.Lock()  # Graphviz keeps global state, and widgets may draw from another thread


@lru_cache(maxsize=1024)
def positions(source: str) -> str:
    with _LOCK:
        graph = pygraphviz.AGraph(string=source)
        try:
            return bytes(graph.draw(format="plain", prog="dot")).decode()
        finally:
            graph.close()
