"""The index behind every view of one snapshot: a tree of parts, grown as it is opened."""

import re
from collections import defaultdict
from collections.abc import Hashable, Mapping, Sequence, Set
from contextlib import suppress
from functools import cached_property
from typing import Any

import numpy as np

from tfnb.base.gc import paused_collector
from tfnb.base.text import did_you_mean
from tfnb.errors import NotFoundError
from tfnb.graph.snapshot import Ref, Snapshot
from tfnb.view import grouping, nesting
from tfnb.view.arrays import Ints, Neighbours, Wiring, ints, scramble, sum_by
from tfnb.view.filing import Filing
from tfnb.view.levels import Part, Siblings, distinct_edges

SMALL = 30  # a graph of this many boxes is drawn whole

_CAPTURE = "/ReadVariableOp/resource"


class Outline:
    """Build one for a snapshot and keep it: each level is worked out once, when first opened.

    `context` names the nodes to draw greyed. Copies whose nodes differ in `unlike` (a name to
    any label) are not drawn as one.
    """

    def __init__(
        self,
        snapshot: Snapshot,
        *,
        context: Set[str] = frozenset(),
        unlike: Mapping[str, Hashable] | None = None,
    ) -> None:
        self.snapshot = snapshot
        with paused_collector():
            self.wiring = wiring = Wiring(snapshot, context)
            self.is_variable = nesting.variables(wiring)
            self.container = nesting.containers(wiring, self.is_variable)
            self.filing = Filing(wiring, self.is_variable, self.container)
        self.sizes = np.bincount(self.container, minlength=len(wiring))
        self.root = Part("", "scope", "", np.flatnonzero(self.sizes).tolist())
        self.is_small = len(self.root.heads) <= SMALL
        self.memo: dict[Any, Any] = {}  # for what other modules derive from this snapshot
        self._unlike = unlike or {}
        self._children: dict[tuple[str, int], list[Part]] = {}
        self._homes: dict[str, tuple[Part, Part, int]] = {}  # a part, its parent, that one's copy
        self._paths = list(wiring.names)
        for number in np.flatnonzero(self.is_variable).tolist():
            if self._paths[number].endswith(_CAPTURE):  # two scopes that hold nothing else
                self._paths[number] = self._paths[number].removesuffix(_CAPTURE) + "…resource"

    def children(self, part: Part, copy: int = 0) -> list[Part]:
        """What shows when `part` is open. For a repeat, that is one of its copies."""
        key = (part.id, copy)
        if key not in self._children:
            with paused_collector():
                items = self._items(part, copy)
                if len(items) > grouping.TIDY and not (self.is_small and part.kind != "node"):
                    items = grouping.thin(self._level(items), self._op_of, inside=part)
            self._children[key] = items
            for item in items:
                while item.id in self._homes:  # a group named like one that holds it
                    item.id += "+0"
                self._homes[item.id] = item, part, copy
        return self._children[key]

    def can_open(self, part: Part) -> bool:
        """Groups open, and so does a variable, to show its initializer and reads."""
        if part.kind != "node":
            return True
        head = part.heads[0]
        return part.id.startswith("n:") and bool(self.is_variable[head] and self.sizes[head] > 1)

    def guests(self, head: int) -> list[int]:
        """The other nodes in a node's box."""
        if self.sizes[head] < 2:
            return []
        return [number for number in self._members(head) if number != head]

    def resolve(self, thing: Any) -> str:
        """The node meant by a name, a merged name, a tensor or a variable."""
        text = str(thing if isinstance(thing, str) else getattr(thing, "path", None) or thing.name)
        for name in (text, Ref.parse(text).node):
            if name in self.wiring.number:
                return name
        for node in self.wiring.nodes:
            if name in node.merged:
                return node.name
        raise NotFoundError(f"The graph has no node or scope {text!r}.{self._suggest(name)}")

    def has_scope(self, scope: str) -> bool:
        prefix = scope.rstrip("/") + "/"
        return any(name.startswith(prefix) for name in self.wiring.names)

    def _suggest(self, wrong: str) -> str:
        depth = wrong.count("/") + 1
        names = {"/".join(name.split("/")[:depth]) for name in self.wiring.names[:20_000]}
        return did_you_mean(wrong, names)

    def path_to(self, name: str) -> list[Part]:
        """The parts that hold a node, outermost first; the last is the node's box."""
        return [part for part, _ in self.descent(name)]

    def descent(self, name: str) -> list[tuple[Part, int]]:
        """`path_to`, with the copy that holds the node beside each repeat."""
        if name not in self.wiring.number:
            raise NotFoundError(f"The graph has no node {name!r}.{self._suggest(name)}")
        head = int(self.container[self.wiring.number[name]])
        path: list[tuple[Part, int]] = []
        part, copy = self.root, 0
        while part.kind != "node":
            part = next(child for child in self.children(part, copy) if head in child.heads)
            holds = (any(head in item.heads for item in items) for items in part.copies)
            copy = next((index for index, found in enumerate(holds) if found), 0)
            path.append((part, copy))
        return path

    def ancestry(self, part_id: str) -> list[tuple[Part, int]]:
        """The `descent` to a group, or nothing if this graph has no such group."""
        if part_id and part_id not in self._homes:  # an id from an earlier snapshot: look for it
            kind, _, name = re.sub(r"^g:.*?:(?=[ns]:)|(\+\d+)+$", "", part_id).partition(":")
            with suppress(NotFoundError):
                self.scope_descent(name) if kind == "s" else self.descent(name)
        path, copy = [], 0
        while part_id in self._homes:
            part, parent, parent_copy = self._homes[part_id]
            path.append((part, copy))
            part_id, copy = parent.id, parent_copy
        return path[::-1] if path and self.can_open(path[0][0]) else []

    def scope_path(self, scope: str) -> list[Part]:
        """The parts that hold all of a name scope, outermost first."""
        return [part for part, _ in self.scope_descent(scope)]

    def scope_descent(self, scope: str) -> list[tuple[Part, int]]:
        prefix = scope.rstrip("/") + "/"
        inside = [name for name in self.wiring.names if name.startswith(prefix)]
        if not inside:
            raise NotFoundError(f"The graph has no scope {scope!r}.{self._suggest(scope)}")
        numbers = self.wiring.numbers(inside)
        own = numbers[self.container[numbers] == numbers]
        heads = set((own if len(own) else self.container[numbers[:1]]).tolist())
        path = self.descent(self.wiring.names[min(heads)])
        for depth, (part, _) in enumerate(path):
            if part.prefix.startswith(prefix):
                return path[: depth + 1]
        return [step for step in path if heads.issubset(step[0].heads)]

    @cached_property
    def _members(self) -> Neighbours:
        return Neighbours(len(self.container), self.container, np.arange(len(self.container)))

    def _items(self, part: Part, copy: int) -> list[Part]:
        if part.kind == "scope":
            return self._split(part.prefix, part.heads)
        if part.kind == "node":
            names = self.wiring.names
            prefix = names[part.heads[0]].rpartition("/")[0] + "/"
            return [
                Part("m:" + names[number], "node", names[number].removeprefix(prefix), (number,))
                for number in self._members(part.heads[0])
            ]
        return list(part.copies[copy] if part.copies else part.items)

    def _split(self, prefix: str, heads: Sequence[int]) -> list[Part]:
        """The nodes and scopes directly under `prefix`. A scope takes in the node of its name."""
        paths, names, start = self._paths, self.wiring.names, len(prefix)
        branches: dict[str, list[int]] = defaultdict(list)
        inside: str | tuple[()] = ()
        for head in heads:
            path = paths[head]
            if not path.startswith(inside):  # most nodes follow one of the same scope
                word = path[start:].partition("/")[0]
                inside, members = f"{prefix}{word}/", branches[word]
            members.append(head)
        parts = []
        for word, members in branches.items():
            if word and self._is_scope(prefix + word, members):
                path = self._deepest(prefix + word, members)
                parts.append(Part("s:" + path, "scope", path[start:], members, path + "/"))
                continue
            for head in members:
                label = paths[head][start:] or paths[head].rstrip("/").rpartition("/")[2]
                parts.append(Part("n:" + names[head], "node", label, (head,)))
        return parts

    def _is_scope(self, path: str, members: list[int]) -> bool:
        if len(members) == 1:  # worth a frame only in a small picture
            only = members[0]
            nested = self.is_small and path.count("/") < 3 and self._paths[only] != path
            return nested and not self.wiring.is_context[only]
        # The slots named under a variable sit beside it.
        named = self.wiring.number.get(path)
        if named is None:
            return True
        # So do the Switch and Enter nodes that v1 control flow names under their consumer.
        ops = (self.wiring.nodes[i].op for i in members if i != named)
        return not self.is_variable[named] and not all(op in ("Switch", "Enter") for op in ops)

    def _deepest(self, path: str, members: list[int]) -> str:
        """Join scopes that hold nothing but one scope: ``a/b/c``."""
        paths = self._paths
        first, last = paths[members[0]], paths[members[-1]]
        while (end := first.find("/", len(path) + 1)) > 0:
            deeper = first[: end + 1]
            if not last.startswith(deeper) or not all(paths[i].startswith(deeper) for i in members):
                break
            path = first[:end]
        return path

    def _op_of(self, part: Part) -> str:
        return self.wiring.nodes[part.heads[0]].op if part.kind == "node" else ""

    @cached_property
    def _content(self) -> Ints:
        """For each node, a hash of all that must agree for two boxes to be drawn as one."""
        wiring, unlike = self.wiring, self._unlike
        own = scramble(wiring.agreement("op", "state", "device"))
        if not unlike:
            return own
        labels = np.zeros(len(wiring), np.int64)
        labels[wiring.numbers(unlike)] = [hash(unlike[n]) for n in unlike if n in wiring.number]
        return own + sum_by(len(wiring), self.container, labels)

    def _level(self, parts: list[Part]) -> Siblings:
        wiring = self.wiring
        heads = ints([head for part in parts for head in part.heads])
        sizes = ints([len(part.heads) for part in parts])
        owners = np.repeat(np.arange(len(parts)), sizes)
        ranks = np.arange(len(heads)) - np.repeat(np.cumsum(sizes) - sizes, sizes)
        owner, rank = np.full(len(wiring), -1), np.zeros(len(wiring), np.int64)
        owner[heads], rank[heads] = owners, ranks
        if not parts[0].id.startswith("m:"):
            owner, rank = owner[self.container], rank[self.container]
        among = (owner[wiring.source] >= 0) & (owner[wiring.target] >= 0)
        source, target = wiring.source[among], wiring.target[among]
        within = (owner[source] == owner[target]) & (rank[source] != rank[target])
        inner_edges = scramble((rank[source[within]] << 32) + rank[target[within]])
        content = sum_by(len(parts), owners, scramble(self._content[heads] + ranks))
        content += sum_by(len(parts), owner[source[within]], inner_edges)
        edges = distinct_edges(owner[source], owner[target])
        return Siblings(parts, *edges, content, self._ties(owner, content))

    def _ties(self, owner: Ints, content: Ints) -> Ints:
        """What holds one variable's update together when the variable lies in another scope."""
        variable, user = self.container[self.wiring.source], owner[self.wiring.target]
        outside = self.is_variable[variable] & (owner[variable] < 0) & (user >= 0)
        users: dict[int, set[int]] = defaultdict(set)
        for each, part in zip(variable[outside].tolist(), user[outside].tolist(), strict=True):
            users[each].add(part)
        groups = (sorted(g) for g in users.values() if len({content[i] for i in g}) == len(g))
        return ints([(group[0], other) for group in groups for other in group[1:]]).reshape(-1, 2).T
