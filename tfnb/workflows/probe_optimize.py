"""`Session.optimize`."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

from tfnb.errors import NotFoundError
from tfnb.graph.snapshot import Snapshot
from tfnb.graph.table import Table, count, listing
from tfnb.probes import optimize as grappler
from tfnb.view.overlay import Overlay, Step
from tfnb.workflows.core import Core
from tfnb.workflows.probe_cones import as_it_runs, on_target
from tfnb.workflows.probe_results import Result, folded, html, paragraphs

_FATES = ("folded", "fused", "removed", "added", "changed")


def optimize(core: Core, fetches: Any, passes: Sequence[str] | None) -> "Optimization":
    names = grappler.checked_passes(passes)
    cone, _ = as_it_runs(core, fetches, None)
    start, rewrites = on_target(core, partial(grappler.optimize, cone, passes=names))
    return Optimization(start, [Pass(rewrite) for rewrite in rewrites])


class Pass(Result):
    """What one pass did. `.folded`, `.fused`, `.removed`, `.added` and `.changed` are node names.

    `.removed` is every node that is gone, those that went into a folded or fused one included.
    `.before` and `.after` are graphs that `tfnb.show` and `tfnb.diff` take.
    """

    def __init__(self, rewrite: grappler.Rewrite) -> None:
        self.name, self.before, self.after = rewrite.name, rewrite.before, rewrite.after
        self._fates = fates = rewrite.fates
        self.folded, self.fused, self.added, self.changed = (
            [name for name in fates if fates[name] == fate]
            for fate in ("folded", "fused", "added", "changed")
        )
        self.removed = [name for name in fates if name not in self.after.nodes]

    @cached_property
    def table(self) -> Table:
        def op(snapshot: Snapshot, name: str) -> str:
            node = snapshot.nodes.get(name)
            if node and "fused_ops" in node.attrs:
                parts = b" + ".join(node.attrs["fused_ops"].list.s).decode()
                return f"{node.op} ({parts})"
            return node.op if node else ""

        names = sorted(self._fates, key=lambda name: _FATES.index(self._fates[name]))
        rows = ((n, self._fates[n], op(self.before, n), op(self.after, n)) for n in names)
        return Table(count(len(names), "node"), ("node", "change", "op before", "op after"), rows)

    def overlay(self) -> Overlay:
        """The graph after the pass, with the nodes that are gone dimmed where they were."""
        library = {**self.before.functions, **self.after.functions}
        nodes = {**self.before.nodes, **self.after.nodes}
        for name in self._fates.keys() & self.before.nodes.keys() & self.after.nodes.keys():
            if self._fates[name] in ("folded", "fused"):  # keep it joined to what went into it
                nodes[name] = nodes[name]._replace(inputs=self.before.nodes[name].inputs)
        notes = {row.pop("node"): {k: v for k, v in row.items() if v} for row in self.table}
        both = replace(self.after, nodes=nodes, functions=library)
        absorbed = frozenset(name for name in self.removed if self._fates[name] != "removed")
        return Overlay(self._title, both, self._fates, dimmed=absorbed, notes=notes)

    @property
    def _title(self) -> str:
        tally = Counter(self._fates.values())
        changes = ", ".join(f"{tally[fate]:,} {fate}" for fate in _FATES if tally[fate])
        return f"{self.name}: {changes or 'no change'}"

    def __repr__(self) -> str:
        return f"<Pass {self._title}>"

    def _body(self) -> str:
        purpose = paragraphs([f"This pass {grappler.PASSES[self.name]}."])
        return purpose + self.picture._repr_html_() + self.table._repr_html_()

    def _repr_html_(self) -> str:
        return html(paragraphs([self._title]), self._body())


class Optimization(Result):
    """Grappler's passes in order. Index it by position or name: ``result["constfold"]``.

    `.before` and `.after` are the graphs at either end, which `tfnb.show` and `tfnb.diff` take.
    """

    def __init__(self, start: Snapshot, passes: list[Pass]) -> None:
        self.passes = passes
        self.before, self.after = start, passes[-1].after if passes else start

    def __getitem__(self, key: int | str) -> Pass:
        if not isinstance(key, str):
            return self.passes[key]
        names = [one.name for one in self.passes]
        if key not in names:
            raise NotFoundError(f"No pass {key!r} was run, only {listing(names, 20)}.")
        return self.passes[names.index(key)]

    def __iter__(self) -> Iterator[Pass]:
        return iter(self.passes)

    def __len__(self) -> int:
        return len(self.passes)

    @cached_property
    def table(self) -> Table:
        """For each pass, how many nodes met each fate, and how many are left."""
        tallies = ((one, Counter(one._fates.values())) for one in self.passes)
        rows = ((p.name, *(tally[fate] for fate in _FATES), len(p.after)) for p, tally in tallies)
        return Table(self._title, ("pass", *_FATES, "nodes left"), rows)

    def overlay(self) -> Overlay:
        """The first graph with each node's first fate, and a step for each pass."""
        marks: dict[str, str] = {}
        for one in reversed(self.passes):
            marks.update((n, fate) for n, fate in one._fates.items() if fate in _FATES[:3])
        views = (one.overlay() for one in self.passes)
        steps = [Step(v.title, None, v.snapshot, v.marks, {}, v.dimmed, v.notes) for v in views]
        steps.append(Step(f"The result: {count(len(self.after), 'node')}", None, self.after, {}))
        marks = {name: fate for name, fate in marks.items() if name in self.before.nodes}
        return Overlay(self._title, self.before, marks, steps=steps)

    @property
    def _title(self) -> str:
        passes = f"{len(self)} {'pass' if len(self) == 1 else 'passes'}"
        return f"{count(len(self.before), 'node')} to {len(self.after):,} in {passes}"

    def __repr__(self) -> str:
        return f"<Optimization of {self._title}>"

    def _repr_html_(self) -> str:
        active = [one for one in self.passes if one._fates]
        if len(active) == 1:
            return html(self.table._repr_html_(), active[0]._repr_html_())
        diffs = (folded(one._title, one._body()) for one in active)
        return html(self.picture._repr_html_(), self.table._repr_html_(), *diffs)
