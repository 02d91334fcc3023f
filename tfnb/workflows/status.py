"""A session's cells as a table."""

from collections import Counter

from tfnb.graph.table import Table, count, listing
from tfnb.workflows.core import Core


def status(core: Core) -> Table:
    with core.lock:
        ledger, sent = core.ledger, core.runtime.sent
        nodes = [record for record in ledger.records() if ledger.twins(record)[0] is record]
        sizes = Counter(record.cell for record in nodes)
        waiting = Counter(record.cell for record in nodes if record.key not in sent)
        stale = ledger.stale
        rows = [
            (name, sizes[name], waiting[name], "stale" if name in stale else "current")
            for name in ledger.cells
        ]
    title = f"{count(len(rows), 'cell')}, {count(len(nodes), 'node')}, {waiting.total():,} buffered"
    title += f"; stale: {listing(stale)}" if stale else ""
    return Table(title, ("cell", "nodes", "buffered", "state"), rows)
