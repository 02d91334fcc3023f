"""Nodes grouped by requested device, and by colocation."""

from collections import defaultdict

from tfnb.graph.order import postorder
from tfnb.graph.snapshot import Snapshot


def by_device(snapshot: Snapshot) -> dict[str, list[str]]:
    """Node names for each requested device. Those that request none come last, under ``""``."""
    found: dict[str, list[str]] = defaultdict(list)
    for node in snapshot:
        found[node.device].append(node.name)
    return dict(sorted(found.items(), key=lambda item: (not item[0], item[0])))


def colocation_groups(snapshot: Snapshot) -> list[list[str]]:
    """Sets of nodes that ask to share a device, each led by a node that the others name."""
    tied: dict[str, list[str]] = defaultdict(list)
    for node in snapshot:
        for other in node.colocated:
            if other != node.name:
                tied[other].append(node.name)
                tied[node.name].append(other)
    seen: set[str] = set()
    groups = []
    for leader in tied:
        if leader not in seen:
            members = postorder([leader], tied.__getitem__)
            seen.update(members)
            groups.append([n for n in [leader, *sorted(members[:-1])] if n in snapshot.nodes])
    return [group for group in groups if len(group) > 1]
