"""The one place that runs Graphviz."""

import threading
from functools import lru_cache

import pygraphviz

_LOCK = threading.Lock()  # Graphviz keeps global state, and widgets may draw from another thread


def run(source: str, *, program: str, output: str) -> bytes:
    with _LOCK:
        graph = pygraphviz.AGraph(string=source)
        try:
            return bytes(graph.draw(format=output, prog=program))
        finally:
            graph.close()


@lru_cache(maxsize=1024)
def positions(source: str) -> str:
    return run(source, program="dot", output="plain").decode()
