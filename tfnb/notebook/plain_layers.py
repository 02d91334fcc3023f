"""Keeps the weights of the layers that plain cells put on the graph's, as of a new head.

They pass to the cell's next version, and into a saved session.
"""

from collections.abc import Hashable
from typing import Any

from tfnb._tf import eager_layers, object_kinds
from tfnb._tf.eager_layers import CellLayers, LayerWeights
from tfnb.base.text import listing
from tfnb.notebook.scope import CellEntry, CellRun, NameScope

_VERSIONS_KEPT = 3  # of each cell, for the layers that an edit has taken out or reshaped


class PlainLayers:
    def __init__(self, opened: list[CellLayers]) -> None:
        self._opened = opened  # from a file, until their cells have run
        self._earlier: dict[Hashable, list[CellLayers]] = {}  # the latest first

    def to_save(self, scope: NameScope) -> list[CellLayers]:
        found = (_of(entry, entry.run) for entry in scope.entries if entry.run and entry.run.layers)
        return [one for one in (*found, *self._opened) if one.layers]

    def note(self, run: CellRun, entry: CellEntry, scope: NameScope, names: dict[str, Any]) -> None:
        """Find the layers that a run has put on the graph's, and that are no other cell's."""
        changed = (k for k in run.mutated_names if object_kinds.holds_graph_parts(names.get(k)))
        run.held_models = {
            name: names[name] for name in sorted({*run.models, *changed} & names.keys())
        }
        found = [x for value in run.held_models.values() for x in eager_layers.layers_in(value)]
        others = (e.run for e in scope.entries if found and e.run and e is not entry)
        taken = {id(layer) for other in others for layer in other.layers}
        run.layers = list({id(x): x for x in found if id(x) not in taken}.values())

    def carry(self, run: CellRun, entry: CellEntry, *, keeps: bool, drawn_only: bool) -> list[str]:
        """Give a run's layers the weights of the cell's earlier ones. Says which get none.

        `entry` still has the last run. With `drawn_only`, a layer keeps values that no random
        initializer gave it.
        """
        last = entry.run
        if not (run.layers or (last and last.layers)):
            return []
        versions = self._earlier.pop(entry.key, [])
        if last:
            versions.insert(0, _of(entry, last, but=run))
        elif saved := self._take_saved(entry, run):
            versions, keeps, drawn_only = [saved], True, False
        if not keeps or (run.uses.training and not run.is_replay):
            return []
        for name, configs in versions[0].build_configs.items() if versions else ():
            eager_layers.build_from(run.held_models.get(name), configs)
        reused = set(map(id, last.layers if last else ()))
        new = [x for x in run.layers if id(x) not in reused and eager_layers.has_eager_weights(x)]
        had_any, left = any(version.layers for version in versions), []
        for version in versions:
            pairs = _pairs(new, version.layers)
            for layer, earlier in pairs:
                if not drawn_only or eager_layers.is_as_initialized(layer):
                    eager_layers.give(layer, earlier)
            new = [x for x in new if all(x is not layer for layer, _ in pairs)]
            if rest := [x for x in version.layers if all(x is not old for _, old in pairs)]:
                left.append(version._replace(layers=rest))
        self._earlier[entry.key] = left[:_VERSIONS_KEPT]
        names = listing([layer.name for layer in new])
        return [f"Starts afresh, as this plain cell has made it anew: {names}."] * bool(
            new and had_any
        )

    def _take_saved(self, entry: CellEntry, run: CellRun) -> CellLayers | None:
        by_id = (
            i for i, one in enumerate(self._opened) if one.cell_id and one.cell_id == entry.cell_id
        )
        by_text = (i for i, one in enumerate(self._opened) if one.source == run.text)
        index = next(by_id, next(by_text, None))
        return None if index is None else self._opened.pop(index)


def _of(entry: CellEntry, run: CellRun, but: CellRun | None = None) -> CellLayers:
    reused = set(map(id, but.layers if but else ()))
    layers = (x for x in run.layers if id(x) not in reused and eager_layers.has_eager_weights(x))
    configs = {name: eager_layers.build_configs(value) for name, value in run.held_models.items()}
    return CellLayers(entry.cell_id, run.text, configs, list(map(LayerWeights.of, layers)))


def _pairs(new: list[Any], old: list[LayerWeights]) -> list[tuple[Any, LayerWeights]]:
    """Pair like layers in their order. If their number has changed, any could be the new one."""
    groups: dict[Hashable, tuple[list[Any], list[LayerWeights]]] = {}
    for layer in new:
        groups.setdefault(LayerWeights.of(layer).likeness, ([], []))[0].append(layer)
    for earlier in old:
        groups.setdefault(earlier.likeness, ([], []))[1].append(earlier)
    return [pair for a, b in groups.values() if len(a) == len(b) for pair in zip(a, b, strict=True)]
