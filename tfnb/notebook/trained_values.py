"""How cells depend on trained values, which a refresh keeps and a Run All makes anew."""

import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import keras

from tfnb.graph.order import postorder
from tfnb.notebook.dependencies import Dependencies
from tfnb.notebook.file_refs import is_file
from tfnb.notebook.name_refs import RANDOM_STATE, TF_SEED, names_in
from tfnb.notebook.namespace import Namespace
from tfnb.notebook.scope import CellEntry, FoundDef, NameScope
from tfnb.notebook.statements import Statement, statements_in, unaffected

_TRAINS = re.compile(r"\.(fit|train_on_batch|apply_gradients)\(")
_UNSEEDED = re.compile(r"\b(default_rng|RandomState)\(\)")
_SAVES = re.compile(r"\b(save_weights|ModelCheckpoint)\(|callbacks=")
_LOADS = re.compile(r"\b(load_weights|load_model|restore)\(")


class Repeats(NamedTuple):
    """What a new run of a cell does only because training has moved on, or by chance."""

    is_derived: bool  # the cell's data comes from the weights, or from a checkpoint
    is_trained_since: bool  # by a cell that is not above it
    loads: set[str]  # the statements that load weights, unless a change has reached one of them
    unchanged: set[str]  # the statements that none has reached, but for their receivers
    only_training_changed: bool  # and neither its text nor its other data
    varying: list[Statement]  # the unchanged ones, if they may give other numbers each time

    @property
    def may_vary(self) -> bool:
        """Whether the cell may give other values, though nothing in it has changed."""
        return self.is_derived or bool(self.varying)


class TrainedValues:
    """Relates a notebook's cells to the training above and below them."""

    def __init__(self, namespace: Namespace, scope: NameScope, dependencies: Dependencies) -> None:
        self._times, self._scope, self._dependencies = namespace.trainings, scope, dependencies

    def _last_training(self, entry: CellEntry, *, above: bool) -> int:
        scope = self._scope
        times = self._times.items()
        found = (t for key, t in times if scope.is_above(scope.by_key.get(key), entry) == above)
        return max(found, default=-1)

    def _with_sources(self, entry: CellEntry) -> list[CellEntry]:
        """Give all the cells above it, if it is not known yet which it depends on."""
        scope, sources = self._scope, self._dependencies.sources
        if (known := scope.by_key.get(entry.key)) in sources:
            return list(postorder([known], lambda other: sources.get(other, ())))
        return [other for other in scope.entries if scope.is_above(other, entry)]

    def _counting(self, entry: CellEntry) -> Iterator[Statement]:
        omitted = self._dependencies.omitted.get(entry, ())
        return (one for i, one in enumerate(statements_in(entry.text)) if i not in omitted)

    def _reads_values(self, entry: CellEntry) -> bool:
        if (run := entry.run) is None:
            return False
        uses = run.uses
        found = (uses.running | uses.reading) - uses.training - uses.setup
        if uses.variables <= uses.writes.keys():  # to set a variable counts as reading it
            found -= uses.writing
        if not found:
            return run.reads_values and not uses.training
        return any(one.source in found for one in self._counting(entry))

    def _is_derived(self, entry: CellEntry) -> bool:
        cells = self._with_sources(entry)
        return any(self._reads_values(one) or _LOADS.search(one.text) for one in cells)

    def _is_no_news(self, found: FoundDef) -> bool:
        """Whether a changed value comes from training, or is what a checkpoint is loaded into."""
        is_filled = issubclass(type(found.definition.value), keras.Optimizer | keras.Metric)
        return is_filled or self._is_derived(found.entry)

    def is_behind(self, entry: CellEntry) -> bool:
        """Whether it computed from the weights before a cell above it trained again."""
        if not (entry.run and entry.run.can_rerun and self._reads_values(entry)):
            return False
        return self._last_training(entry, above=True) > entry.run.time

    def would_save_untrained(self, entry: CellEntry) -> bool:
        """Whether it saves a model that was trained above, but not since it was made again."""
        read = entry.run.uses.reading if entry.run else ()
        files = (one.names.defs for one in self._counting(entry) if one.source in read)
        if not any(is_file(name) for names in files for name in names):
            return False
        runs = (e.run for e in self._scope.entries if e.run and e.position <= entry.position)
        built = (e.run.time for e in self._with_sources(entry) if e.builds and e.run)
        is_old = self._last_training(entry, above=True) < max(built, default=-1)
        return is_old and any(run.uses.training for run in runs)

    def repeats(self, entry: CellEntry, old: str, new: str, changed: set[str]) -> Repeats:
        """Compare two runs of a cell. `changed` has the refs whose values differ between them."""
        makers = ((name, self._scope.find(name, entry)) for name in changed)
        others = {k for k, found in makers if not (found and self._is_no_news(found))}
        reaches = entry.run.reaches if entry.run else {}
        loads = {one.source for one in statements_in(new) if _LOADS.search(one.source)}
        same = {one.source for one in unaffected(old, new, others, reaches, but_receivers=True)}
        is_derived = bool(loads) or self._is_derived(entry)
        since = entry.run is None or self._last_training(entry, above=False) > entry.run.time
        sources = [e for e in self._with_sources(entry) if e.key != entry.key]
        varies = self._may_vary(entry, new) or any(self._may_vary(e, e.text) for e in sources)
        return Repeats(
            is_derived,
            since,
            loads if loads <= same else set(),
            same,
            is_derived and old == new and not others,
            unaffected(old, new, changed, reaches) if varies else [],
        )

    def _may_vary(self, entry: CellEntry, text: str) -> bool:
        """Whether a cell gives other numbers each time: it draws with no seed, or fits eagerly."""
        run, scope = entry.run, self._scope
        streams = {RANDOM_STATE} if entry.builds else {RANDOM_STATE, TF_SEED}
        streams &= names_in(text).optional.union(run.refs if run else ())
        for other in (e for e in scope.entries if streams and scope.is_above(e, entry)):
            streams = streams.difference(other.run.defs if other.run else names_in(other.text).defs)
        is_eager = not (entry.builds or (run and (run.uses.training or run.omitted)))
        is_fitted = is_eager and _TRAINS.search(text)
        return bool(streams - names_in(text).defs or _UNSEEDED.search(text) or is_fitted)

    def loads_of_own_checkpoints(self, entry: CellEntry, text: str) -> set[str]:
        """Give the `load_weights` statements that follow a save, with no `compile` in between."""
        scope, found, is_saved = self._scope, set[str](), False
        above: Iterable[str] = (e.text for e in scope.entries if scope.is_above(e, entry))
        cells = (*above, text) if "load_weights" in text else ()
        for source in (one.source for cell in cells for one in statements_in(cell)):
            is_saved &= source.startswith(("def ", "class ")) or ".compile(" not in source
            is_saved |= bool(_SAVES.search(source))
            found |= {source} if is_saved and ".load_weights(" in source else set()
        return found
