"""Saves the layers that plain cells have put on the graph's, and finds them after an open."""

from collections.abc import Iterator

from tfnb._tf import eager_layers, object_kinds
from tfnb._tf.eager_layers import SavedLayers
from tfnb.base.text import listing
from tfnb.notebook.scope import CellEntry, CellRun, NameScope


def collect(scope: NameScope, waiting: list[SavedLayers]) -> list[SavedLayers]:
    """Give what a save must hold: today's layers, and those of an open that no cell has made."""
    found, seen = [], set[int]()
    for entry in scope.entries:
        for name, made in entry.run.defs.items() if entry.run else ():
            if not (entry.run and object_kinds.holds_graph_parts(made.value)):
                continue
            layers = eager_layers.outside_the_graph(made.value)
            if seen.issuperset(map(id, layers)):
                continue
            seen.update(map(id, layers))
            waiting = [one for one in waiting if not (one.name == name and _is_of(one, entry))]
            saved = SavedLayers(
                name,
                entry.cell_id,
                entry.run.text,
                eager_layers.build_configs(made.value),
                [(layer.name, type(layer).__name__) for layer in layers],
                [[weight.numpy() for weight in eager_layers.own_weights(x)] for x in layers],
            )
            found.append(saved)
    return found + waiting


def give_back(scope: NameScope, run: CellRun, waiting: list[SavedLayers]) -> Iterator[str]:
    """After a run, give their weights to the layers that exist again. Says which get none."""
    for saved in list(waiting):
        makers = [e for e in scope.definers.get(saved.name, ()) if _is_of(saved, e)]
        maker = min(makers, key=lambda entry: entry.cell_id != saved.cell_id, default=None)
        if not (maker and maker.run):
            continue
        model = maker.run.defs[saved.name].value
        if maker.run is run:
            eager_layers.build_from(model, saved.build_configs)
        layers = eager_layers.outside_the_graph(model)
        shapes = ([array.shape for array in arrays] for arrays in saved.weights)
        kinds = [(kind, own) for (_, kind), own in zip(saved.layers, shapes, strict=True)]
        is_trained = bool(run.uses.training) and not run.is_replay
        if eager_layers.kinds(layers) != kinds:
            if maker.run is run and saved.name in run.models and layers:
                names = listing([layer.name for layer in layers])
                yield f"Starts afresh, as it does not fit the weights that were saved: {names}."
            continue
        waiting[:] = [one for one in waiting if one is not saved]
        for layer, values in () if is_trained else zip(layers, saved.weights, strict=True):
            eager_layers.set_own_weights(layer, values)


def _is_of(saved: SavedLayers, entry: CellEntry) -> bool:
    has_its_id = saved.cell_id is not None and saved.cell_id == entry.cell_id
    return has_its_id or (entry.run is not None and entry.run.text == saved.source)
