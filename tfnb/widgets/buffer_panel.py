"""The node buffer: what waits, what was sent, and the graph cell by cell."""

from collections import defaultdict

from tfnb.base.text import count
from tfnb.graph.snapshot import Node
from tfnb.runtime.flush import Flush
from tfnb.widgets.panel import Panel, State, action, name_list, row_list
from tfnb.widgets.sources import LiveSource

_FLUSHES = 20


class BufferPanel(Panel):
    def state(self) -> State:
        shared, source = self.exploration, self.exploration.source
        if not isinstance(source, LiveSource):
            return {"hint": "Only a session has a node buffer.\nThis graph is open read-only."}
        session, cells = source.session, source.cells
        buffer, stale = session.buffer, set(session.stale)
        waiting, by_cell = set(buffer.names), defaultdict(list)
        for node in shared.latest:
            if node.state != "retired":
                by_cell[node.cell].append(node)
        position = cells.index(shared.replayed) if shared.replayed else len(cells) - 1
        return {
            "summary": f"{count(len(waiting), 'node')} pending"
            if waiting
            else "Nothing is pending",
            "flushable": bool(waiting or buffer.initializers),
            "cells": [_cell(name, by_cell[name], waiting, name in stale) for name in cells],
            "initializers": name_list(buffer.initializers),
            "flushes": [_flush(flush) for flush in reversed(session.flushes[-_FLUSHES:])],
            "replay": {
                "position": position,
                "last": len(cells) - 1,
                "text": f"Up to cell {shared.replayed!r}" if shared.replayed else "All cells",
            },
        }

    @action
    def flush(self) -> None:
        if isinstance(source := self.exploration.source, LiveSource):
            source.session.flush()

    @action
    def replay(self, position: int) -> None:
        earlier = self.exploration.source.cells[:-1]
        self.exploration.replay(earlier[position] if 0 <= position < len(earlier) else None)


def _cell(name: str, nodes: list[Node], waiting: set[str], is_stale: bool) -> State:
    pending = [node.name for node in nodes if node.name in waiting]
    merged = [[twin, node.name] for node in nodes for twin in node.merged]
    figures = {"pending": len(pending), "live": len(nodes) - len(pending), "merged": len(merged)}
    words = [f"{number:,} {word}" for word, number in figures.items() if number]
    return {
        "name": name,
        "state": "stale" if is_stale else "buffered" if pending else "live",
        "summary": " · ".join(["stale"] * is_stale + words),
        "pending": name_list(pending),
        "merged": row_list(merged, len(merged)),
    }


def _flush(flush: Flush) -> State:
    return {
        "title": f"Flush {flush._number}",
        "summary": f"{count(len(flush.added), 'node')} · {len(flush.input_map):,} mapped",
        "added": name_list(flush.added),
        "map": row_list(map(list, flush.input_map.items()), len(flush.input_map)),
    }
