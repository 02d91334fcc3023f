"""Which of the cells that the graph depends on would come out otherwise in a Run All."""

from collections.abc import Container, Hashable, Iterable, Iterator

from tfnb._tf import object_kinds
from tfnb.graph.order import postorder
from tfnb.notebook import file_stamps
from tfnb.notebook.dependencies import Dependencies
from tfnb.notebook.mutations import Mutation
from tfnb.notebook.name_refs import GLOBAL_STATES
from tfnb.notebook.namespace import Namespace
from tfnb.notebook.object_states import ObjectReader
from tfnb.notebook.scope import CellEntry, NameDef, NameRef, NameScope
from tfnb.notebook.trained_values import Repeats, TrainedValues


class Staleness:
    """How a notebook's cells stand.

    `outdated` holds the cells that the session itself shows to be stale: graph cells by their
    names, and plain cells by their keys.
    """

    def __init__(
        self, namespace: Namespace, scope: NameScope, outdated: Container[Hashable]
    ) -> None:
        self._namespace, self._scope = namespace, scope
        self._dependencies = dependencies = Dependencies(namespace, scope)
        self.needed = [
            entry
            for entry in scope.entries
            if entry in dependencies.sources and not dependencies.is_idle(entry)
        ]
        self.needed_keys = {entry.key for entry in self.needed}
        self.omitted = {entry.key: indices for entry, indices in dependencies.omitted.items()}
        self.edited = set(filter(dependencies.is_edited, self.needed))  # or never run
        self.undefined: dict[Hashable, list[str]] = {}  # names that a Run All would not find
        self.stale = {
            entry
            for entry in self.needed
            if self._is_outdated(entry)
            or any(key in outdated for key in (entry.key, *entry.blocks))
        }
        self.trained = trained = TrainedValues(namespace, scope, dependencies)
        self.stale.update(filter(trained.is_behind, self.needed))
        restarted = (entry for entry in self.needed if entry.key in outdated)
        self.overwriting = set(filter(trained.would_save_untrained, restarted))
        # The cells whose own text or data has changed, so that the values which they set are new.
        self.new_values = {
            entry.key
            for entry in self.needed
            if entry in self.edited or (entry in self.stale and self.has_new_data(entry))
        }
        while self._spread():
            pass

    @property
    def due(self) -> list[CellEntry]:
        """The cells that a refresh runs, from top to bottom."""
        return [entry for entry in self.needed if entry in self.stale or entry in self.edited]

    @property
    def blocked(self) -> list[CellEntry]:
        """The cells that a refresh leaves to the user.

        They would have to train, overwrite a trained model's file, or make new layers outside the
        graph for lack of %%graph.
        """
        names = self._namespace.names.keys()
        trains = {
            entry
            for entry in self._dependencies.blocked
            if entry in self.stale
            or (entry.run and not all(one.names.certain <= names for one in entry.run.skipped))
        }
        trains |= self.overwriting
        sources = self._dependencies.sources.values()
        return [
            entry
            for entry in self.needed
            if entry in trains or (entry.is_headless and any(entry in some for some in sources))
        ]

    @property
    def runnable(self) -> list[CellEntry]:
        """The cells that are due, but for those that are blocked or wait for a blocked one."""
        readers = self.readers() if self.blocked else {}
        waiting = set(postorder(self.blocked, lambda entry: readers.get(entry, ())))
        return [entry for entry in self.due if entry not in waiting]

    def readers(self) -> dict[CellEntry, list[CellEntry]]:
        """For each cell that the graph depends on, those that read what it defines or changes."""
        found: dict[CellEntry, list[CellEntry]] = {entry: [] for entry in self.needed}
        for entry in self.needed:
            for source in self._dependencies.sources[entry]:
                found.get(source, []).append(entry)
        return found

    def _with_sources(self, entries: Iterable[CellEntry]) -> set[CellEntry]:
        """Give these cells and all that they depend on."""
        sources = self._dependencies.sources
        return set(postorder(entries, lambda other: sources.get(other, ())))

    def would_mix(self, entry: CellEntry, names: Iterable[str]) -> list[CellEntry]:
        """The stale cells to run first, if these names are from two versions of a model.

        After the first cell of a chain has run again, its `inputs` does not lead to the last `x`.
        """
        found = (
            self._scope.find(k, entry)
            for k in names
            if self._dependencies.is_a_graphs_model(k, entry)
        )
        makers = {f.entry: f.entry.run.time for f in found if f and f.is_above and f.entry.run}
        above = self._with_sources
        behind = [maker for maker in makers if maker in self.stale]
        wanted = above(behind)
        ran = {old: old.run.time for old in wanted & self.stale if old.run}
        if not any(makers.get(e, -1) > time for old, time in ran.items() for e in above([old])):
            return []
        return [other for other in self.due if other in wanted]

    def left_behind(self, key: Hashable) -> list[CellEntry]:
        """The other plain cells that derived values from names that this one has changed."""
        found = []
        for entry in self._scope.entries:
            run = entry.run
            if not (run and entry.cell_id) or entry.key in self.needed_keys or run.uses.training:
                continue
            makers = ((k, ref, self._scope.find(k, entry)) for k, ref in run.refs.items())
            own = (
                (k, ref)
                for k, ref, maker in makers
                if maker and maker.entry.key == key and not maker.definition.holds_a_model
            )
            if run.defs and any(self._has_changed(k, ref, entry) for k, ref in own):
                found.append(entry)
        return found

    def names_read(self) -> set[str]:
        return set[str]().union(*self._dependencies.refs.values())

    def _is_outdated(self, entry: CellEntry) -> bool:
        run = entry.run
        if run is None or not run.can_rerun:
            return False
        refs = [(k, ref) for k, ref in run.refs.items() if k in self._dependencies.refs[entry]]
        if undefined := [name for name, ref in refs if self._is_lost(name, ref, entry)]:
            self.undefined[entry.key] = sorted(undefined)
        if undefined or run.has_failed or (run.mutation and run.mutation.undone):
            return True
        if self._has_new_surroundings(entry):
            return True
        old = {name for one in run.skipped for name in one.names.defs}  # such as fit's history
        if any(self._is_altered(made) for name, made in run.defs.items() if name not in old):
            return True
        if run.reads_trainable:
            now, then = self._scope.mutations_above(entry), run.earlier_mutations
            if any(mutation.sets_trainable for mutation in now ^ then):
                return True
        return any(self._has_changed(name, ref, entry) for name, ref in refs)

    def _has_new_surroundings(self, entry: CellEntry) -> bool:
        """Whether a file has changed, or a cell above now sets a global state that it reads."""
        assert entry.run
        unset = (GLOBAL_STATES & self._dependencies.refs[entry]) - entry.run.refs.keys()
        found = (self._scope.find(name, entry) for name in unset)
        is_set = any(
            f and f.is_above and f.entry.run and f.entry.run.time > entry.run.time for f in found
        )
        return is_set or bool(file_stamps.changed(entry.run.files))

    def _is_altered(self, made: NameDef) -> bool:
        """Whether a model is still as a cell that has since been deleted or edited left it."""
        orphans = made.mutations - self._scope.owners.keys() if made.holds_a_model else ()
        altered = {key for m in orphans for key in m.edits.keys() - m.undone if key in made.parts}
        held = ObjectReader(0).reach(made.value).keys() if altered else ()
        for key in altered.difference(held):  # such as an optimizer that it had once
            del made.parts[key]
        return not altered.isdisjoint(held)

    def has_new_data(self, entry: CellEntry) -> bool:
        """Whether a file, a value or weights that the cell read have changed."""
        files = entry.run.files if entry.run else {}
        changed = set(file_stamps.changed(files)) - self._namespace.modules.stamps().keys()
        known = self._scope.by_key.get(entry.key, entry)
        return bool(changed or self._changed_data(entry)) or self.trained.is_behind(known)

    def repeats(self, entry: CellEntry, old: str, new: str) -> Repeats:
        """Compare a run of the cell's `new` text with its last one."""
        return self.trained.repeats(entry, old, new, self._changed_data(entry))

    def _changed_data(self, entry: CellEntry) -> set[str]:
        refs = entry.run.refs.items() if entry.run else ()
        data = ((k, ref) for k, ref in refs if not self._dependencies.is_a_graphs_model(k, entry))
        return {name for name, ref in data if self._has_changed(name, ref, entry)}

    def _is_lost(self, name: str, ref: NameRef, entry: CellEntry) -> bool:
        found = self._scope.find(name, entry)
        if ref.is_optional or (found and found.is_above):
            return False
        if found:
            return entry.is_visible and found.entry.is_visible and not entry.redefined_at
        return name in self._namespace.once_defined and name not in self._namespace.from_outside

    def _has_changed(self, name: str, ref: NameRef, entry: CellEntry) -> bool:
        assert entry.run
        scope = self._scope
        found = scope.find(name, entry)
        definition = found.definition if found else self._namespace.outside(name)
        if definition is None or (not (found and found.is_above) and name in entry.run.defs):
            return False  # it finds nothing, or its own value
        if ref.is_optional and found and not found.is_above and entry.is_visible:
            return False
        if ref.version != self._namespace.version_of(definition):
            return True
        if ref.identity not in (None, definition.identity):
            return True
        above = {m for m in definition.mutations if scope.is_above(scope.owners.get(m), entry)}
        # A change that cannot be undone counts only if the value can be made anew.
        is_remade = bool(found and found.entry.run and found.entry.run.can_rerun)
        foreign = (m for m in ref.mutations - above if is_remade or not m.lasting)
        return bool(above - entry.run.earlier_mutations) or any(foreign)

    def _spread(self) -> bool:
        """Add the cells below stale ones, and those that must make a value again. Gives if any."""
        before = len(self.stale)
        for entry in self.needed:
            can_rerun = entry.run is not None and entry.run.can_rerun
            if can_rerun and not self.stale.isdisjoint(self._dependencies.sources[entry]):
                self.stale.add(entry)
            if entry in self.stale or entry in self.edited:
                self.stale.update(self._makers_to_rerun(entry))
        return len(self.stale) > before

    def _makers_to_rerun(self, entry: CellEntry) -> Iterator[CellEntry]:
        """The cells whose values cannot be put back as this one should find them."""
        scope = self._scope

        def is_in_the_way(mutation: Mutation, parts: Container[int]) -> bool:
            owner = scope.owners.get(mutation)
            # A plain cell that fitted an eager model would fit it further.
            is_own_fit = owner is entry and not entry.builds
            is_own_fit &= not (entry.run and entry.run.uses.training)  # which a refresh stops
            changed = mutation.lasting | mutation.weights if is_own_fit else mutation.lasting
            return not scope.is_above(owner, entry) and any(key in parts for key in changed)

        for name in self._dependencies.refs[entry]:
            found = scope.find(name, entry)
            if not (found and found.is_above and found.entry.run and found.entry.run.can_rerun):
                continue
            made = found.definition
            compiles = entry.run and entry.run.uses.setup and not found.entry.builds
            is_used_up = compiles and object_kinds.is_built_optimizer(made.value)
            if (
                is_used_up
                or made.is_dropped
                or any(is_in_the_way(m, made.parts) for m in made.mutations)
            ):
                yield found.entry
