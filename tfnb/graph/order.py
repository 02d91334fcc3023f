"""Walks over any graph, given as a function from an item to its neighbours. None recurses."""

from collections.abc import Callable, Hashable, Iterable
from typing import TypeVar

from tfnb.graph.snapshot import Snapshot

Item = TypeVar("Item", bound=Hashable)


def postorder(roots: Iterable[Item], sources: Callable[[Item], Iterable[Item]]) -> list[Item]:
    """Everything reachable from `roots`, each item after its sources (a cycle is cut where met)."""
    seen: set[Item] = set()
    order: list[Item] = []
    for root in roots:
        if root in seen:
            continue
        seen.add(root)
        stack = [(root, iter(sources(root)))]
        while stack:
            item, rest = stack[-1]
            for source in rest:
                if source not in seen:
                    seen.add(source)
                    stack.append((source, iter(sources(source))))
                    break
            else:
                order.append(item)
                stack.pop()
    return order


def components(items: Iterable[Item], links: Iterable[tuple[Item, Item]]) -> list[list[Item]]:
    """The connected pieces that hold `items`, each ending with the first of them that it holds."""
    beside: dict[Item, list[Item]] = {}
    for one, other in links:
        beside.setdefault(one, []).append(other)
        beside.setdefault(other, []).append(one)
    seen: set[Item] = set()
    pieces = []
    for item in items:
        if item not in seen:
            pieces.append(postorder([item], lambda member: beside.get(member, ())))
            seen.update(pieces[-1])
    return pieces


def ancestors(snapshot: Snapshot, names: Iterable[str]) -> list[str]:
    """The named nodes and all that they need, in topological order."""
    nodes = snapshot.nodes
    return postorder(names, lambda name: [s for s in nodes[name].sources if s in nodes])


def descendants(snapshot: Snapshot, names: Iterable[str]) -> list[str]:
    """The named nodes and all that need them, in topological order."""
    return postorder(names, lambda name: snapshot.consumers.get(name, ()))[::-1]


def topological(snapshot: Snapshot) -> list[str]:
    """Every node after its inputs, ignoring the back edges of v1 loops."""
    nodes = snapshot.nodes

    def forward_sources(name: str) -> list[str]:
        known = (nodes[source] for source in nodes[name].sources if source in nodes)
        return [node.name for node in known if not node.op.endswith("NextIteration")]

    return postorder(nodes, forward_sources)
