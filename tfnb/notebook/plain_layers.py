"""Keeps the weights of the layers that plain cells put on the graph's, as of a new head.

They pass to the cell's next version, to a cell that takes over its code, and into a saved session.
"""

from collections.abc import Hashable, Iterator
from typing import Any

from tfnb._tf import eager_layers
from tfnb._tf.eager_layers import CellLayers, EagerLayer
from tfnb.base.text import listing
from tfnb.notebook.scope import CellEntry, CellRun, NameScope

_VERSIONS_KEPT = 8  # with layers that an edit has taken out or reshaped


class PlainLayers:
    """Has the layers of today's plain cells, and those that no cell makes now."""

    def __init__(self, opened: list[CellLayers]) -> None:
        self._opened = opened  # from a file, until cells have taken them
        self._free: list[CellLayers] = []  # the latest first
        self._held: dict[Hashable, tuple[str | None, CellRun]] = {}  # by cell, with its id
        self._ids: set[str | None] = set()  # of today's cells

    def to_save(self, scope: NameScope) -> list[CellLayers]:
        self._follow(scope)
        found = [_of(cell_id, run) for cell_id, run in self._held.values()]
        return [one for one in (*found, *self._opened) if one.layers]

    def _follow(self, scope: NameScope) -> None:
        """Free the layers of the cells that are gone."""
        held = {e.key: (e.cell_id, e.run) for e in scope.entries if e.run and e.run.layers}
        runs = {id(run) for _, run in held.values()}
        self._free[:0] = (_of(*one) for one in self._held.values() if id(one[1]) not in runs)
        self._held, self._ids = held, {entry.cell_id for entry in scope.entries}

    def before_run(self, entry: CellEntry, scope: NameScope) -> CellLayers | None:
        """Give the cell's layers. Call before its changes are undone, which unbuilds some."""
        self._follow(scope)
        return _of(*self._held[entry.key]) if entry.key in self._held else None

    def note(self, run: CellRun, entry: CellEntry, names: dict[str, Any]) -> None:
        """Find the layers that a run has put on the graph's, and that are no other cell's."""
        held = ((k, names.get(k)) for k in sorted({*run.defs, *run.mutated_names}))
        run.held_models = {k: value for k, value in held if eager_layers.builds_on_the_graph(value)}
        self._held.pop(entry.key, None)
        taken = {id(layer) for _, other in self._held.values() for layer in other.layers}
        run.layers = eager_layers.layers_in(run.held_models, but=taken)
        if run.layers:
            self._held[entry.key] = entry.cell_id, run

    def carry(
        self,
        run: CellRun,
        entry: CellEntry,
        last: CellLayers | None,
        *,
        keeps: bool,
        is_new: bool,
        varies: bool,
    ) -> Iterator[str]:
        """Give a run's new layers the weights of their forerunners. Says which get none.

        `is_new` says that the cell's text or data has changed, and `varies` that it may give other
        values even so. Unless it `keeps` them, the layers are new, as without tfnb.
        """
        old = {id(one.weights[0]) for one in last.layers} if last else set()
        now = {id(w) for layer in run.layers for w in EagerLayer.of(layer).weights}
        gone = [one for one in last.layers if id(one.weights[0]) not in now] if last else []
        if last and keeps:
            self._free.insert(0, last._replace(layers=gone))
        own = [one for one in (*self._free, *self._opened) if keeps and _is_of(one, entry, run)]
        for name, configs in own[0].build_configs.items() if own else ():
            eager_layers.build_from(run.held_models.get(name), configs)
        weighted = filter(eager_layers.has_eager_weights, run.layers)
        new = [x for x in weighted if id(EagerLayer.of(x).weights[0]) not in old]
        for layer in new if run.is_replay or not run.uses.training else ():
            eager_layers.note_first_values(layer)
        is_lost = any(one.layers for one in own)
        if keeps:
            new = self._give(new, entry, run, is_new=is_new, varies=varies)
        elif gone and entry.run:
            earlier = filter(eager_layers.has_eager_weights, entry.run.layers)
            is_lost = any(map(eager_layers.is_trained, earlier))
        if new and is_lost:
            names = listing([layer.name for layer in new])
            yield f"Starts afresh, as this plain cell has made it anew: {names}."

    def carry_to_graph(
        self, run: CellRun, entry: CellEntry, scope: NameScope, layers: list[Any]
    ) -> None:
        """Give the layers of a new graph cell the weights that they had in a plain cell."""
        self._follow(scope)
        if self._free or self._opened:
            self._give([x for x in layers if EagerLayer.of(x).weights], entry, run, is_new=False)

    def _give(
        self, new: list[Any], entry: CellEntry, run: CellRun, *, is_new: bool, varies: bool = False
    ) -> list[Any]:
        """Gives those that found no weights. Only a named layer may come from any cell."""
        gone = (one for one in self._opened if entry.is_visible and one.cell_id not in self._ids)
        own = (one for one in self._opened if _is_of(one, entry, run))
        versions = (*self._free, *own, *gone)
        for version in sorted(versions, key=lambda one: not _is_of(one, entry, run)) if new else ():
            is_own = _is_of(version, entry, run)
            for layer, earlier in _pairs(new, [x for x in version.layers if is_own or x.name]):
                first = EagerLayer.of(layer).first
                if first and earlier.first and (is_new or not varies):
                    is_set_anew = first != earlier.first
                else:
                    is_set_anew = is_new and not eager_layers.is_as_initialized(layer)
                eager_layers.give(layer, earlier, drawn_only=is_set_anew)
                new = [x for x in new if x is not layer]
                version.layers[:] = [x for x in version.layers if x is not earlier]
        self._free = [one for one in self._free if one.layers][:_VERSIONS_KEPT]
        return new

    def values(self) -> list[tuple[Any, EagerLayer]]:
        """Give today's layers that have been trained or set, each with its values."""
        layers = (layer for _, run in self._held.values() for layer in run.layers)
        weighted = filter(eager_layers.has_eager_weights, layers)
        used = (layer for layer in weighted if not eager_layers.is_as_initialized(layer))
        return [(layer, EagerLayer.of(layer).frozen()) for layer in used]


def _of(cell_id: str | None, run: CellRun) -> CellLayers:
    layers = map(EagerLayer.of, filter(eager_layers.has_eager_weights, run.layers))
    configs = {name: eager_layers.build_configs(value) for name, value in run.held_models.items()}
    return CellLayers(cell_id, run.text, configs, list(layers))


def _is_of(version: CellLayers, entry: CellEntry, run: CellRun) -> bool:
    """Whether it is of this cell, or of one whose code this has a share of."""
    has_its_id = version.cell_id is not None and version.cell_id == entry.cell_id
    old, new = version.source.strip(), run.text.strip()
    return has_its_id or new in old or old in new


def _pairs(new: list[Any], old: list[EagerLayer]) -> list[tuple[Any, EagerLayer]]:
    """Pair like layers in their order: first by their models' places and settings, then the rest.

    Where their number has changed, any could be the new one, so none is paired.
    """
    pairs: list[tuple[Any, EagerLayer]] = []
    for known in (2, 1, 0):
        paired = {id(one) for pair in pairs for one in pair}
        groups: dict[Hashable, tuple[list[Any], list[Any]]] = {}
        sides = [(x, EagerLayer.of(x)) for x in new], [(x, x) for x in old]
        for side, found in enumerate(sides):
            for one, weights in (pair for pair in found if id(pair[0]) not in paired):
                key = weights.likeness, *weights.place[:known]
                groups.setdefault(key, ([], []))[side].append(one)
        pairs += (p for a, b in groups.values() if len(a) == len(b) for p in zip(a, b, strict=True))
    return pairs
