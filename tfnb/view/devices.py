"""Nodes grouped by requested device, and by colocation."""

from collections import defaultdict

from tfnb.graph.order import components
from tfnb.graph.snapshot import Snapshot


def by_device(snapshot: Snapshot) -> dict[str, list[str]]:
    """Node names for each requested device. Those that request none come last, under ``""``."""
    found: dict[str, list[str]] = defaultdict(list)
    for node in snapshot:
        found[node.device].append(node.name)
    return dict(sorted(found.items(), key=lambda item: (not item[0], item[0])))


def colocation_groups(snapshot: Snapshot) -> list[list[str]]:
    """Sets of nodes that ask to share a device, each led by a node that the others name."""
    links = [(other, node.name) for node in snapshot for other in node.colocated]
    groups = (
        [name for name in (leader, *sorted(rest)) if name in snapshot.nodes]
        for *rest, leader in components((other for other, name in links if other != name), links)
    )
    return [group for group in groups if len(group) > 1]
