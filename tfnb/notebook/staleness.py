"""Which cells would come out otherwise in a Run All, and which of them the graph depends on."""

from collections.abc import Container, Hashable, Iterable, Iterator

from tfnb.graph.order import postorder
from tfnb.notebook.mutations import Mutation
from tfnb.notebook.name_refs import KERAS_SETTINGS, CellNames, names_in
from tfnb.notebook.namespace import Namespace
from tfnb.notebook.open_run import is_tfnb
from tfnb.notebook.scope import CellEntry, FoundDef, NameDef, NameRef, NameScope


class Staleness:
    """How a notebook's cells stand. `stale_in_graph` names the cells built on retired nodes."""

    def __init__(
        self, namespace: Namespace, scope: NameScope, stale_in_graph: Container[str]
    ) -> None:
        self.undefined: dict[Hashable, list[str]] = {}  # names that a Run All would not find
        self.stale: set[CellEntry] = set()
        self._namespace, self._scope = namespace, scope
        self._pending = [entry for entry in scope.entries if entry.pending is not None]
        self._mutators: dict[str, list[CellEntry]] = {}
        for entry in scope.entries:
            for name in entry.run.mutated_names if entry.run else ():
                self._mutators.setdefault(name, []).append(entry)
        self._sources: dict[CellEntry, set[CellEntry]] = {}
        self.needed = set(postorder(self._roots(), self._sources_of))  # by the graph
        self.needed_keys = {entry.key for entry in self.needed}
        needed = [entry for entry in scope.entries if entry in self.needed]
        for entry in needed:
            own = (entry.name, *entry.blocks)
            if any(name in stale_in_graph for name in own) or self._is_outdated(entry):
                self.stale.add(entry)
        while self._spread(needed):
            pass

    @property
    def due(self) -> list[CellEntry]:
        """The cells that a refresh runs, from top to bottom."""
        needed = (entry for entry in self._scope.entries if entry in self.needed)
        return [entry for entry in needed if entry in self.stale or entry.pending is not None]

    def readers(self) -> dict[CellEntry, list[CellEntry]]:
        """For each cell that the graph depends on, those that read what it defines or changes."""
        found: dict[CellEntry, list[CellEntry]] = {entry: [] for entry in self.needed}
        for entry in self.needed:
            for source in self._sources_of(entry):
                found[source].append(entry)
        return found

    # What the graph depends on.

    def _roots(self) -> Iterator[CellEntry]:
        """The cells that build, and those that change in place what such cells made."""
        scope = self._scope
        builders = [entry for entry in scope.entries if entry.builds]
        yield from builders
        for entry in scope.entries:
            run = entry.run
            changed = (
                set(run.mutated_names)
                if run and run.mutation and run.mutation.has_edited
                else set()
            )
            if entry.pending is not None and builders and entry.position < builders[-1].position:
                changed |= names_in(entry.pending).stores
            found = (scope.find(name, entry) for name in changed)
            if any(
                f and f.is_above and f.entry.builds and self._is_object(f.definition) for f in found
            ):
                yield entry

    def _is_object(self, definition: NameDef) -> bool:
        """Whether it is more than plain data, as a layer is."""
        return self._namespace.version_of(definition) is definition.identity

    def _refs(self, entry: CellEntry) -> set[str]:
        refs = set(entry.run.refs) if entry.run else set()
        if entry.pending is not None:
            names = names_in(entry.pending)
            refs |= {KERAS_SETTINGS, *names.refs, *names.optional}
        return refs

    def _sources_of(self, entry: CellEntry) -> set[CellEntry]:
        """The cells above that define or change what this one reads."""
        if entry in self._sources:
            return self._sources[entry]
        scope, found, waiting = self._scope, set[CellEntry | None](), list(self._refs(entry))
        seen = set(waiting)
        for name in waiting:
            maker, definition = self._find(name, entry)
            start = maker.entry.position if maker and maker.is_above else (-1, 0)
            pending = [e for e in self._pending if self._may_change(e, name, definition)]
            binders = (e for e in pending if name in names_in(e.pending or "").certain)
            start = max([start, *(e.position for e in binders if scope.is_above(e, entry))])
            between = (*self._mutators.get(name, ()), *pending)
            found.update(e for e in between if e.position >= start and scope.is_above(e, entry))
            if maker and (maker.entry.position >= start or not maker.is_above):
                found.add(maker.entry)
            ref = entry.run.refs.get(name) if entry.run else None
            mutations = {
                *(definition.mutations if definition else ()),
                *(ref.mutations if ref else ()),
            }
            mutators = (scope.by_key.get(mutation.cell) for mutation in mutations)
            found.update(other for other in mutators if scope.is_above(other, entry))
            # What a function reads shows once it has run. Until then, its cell's text tells.
            for other in (*pending, *([maker.entry] if maker and ref is None else ())):
                text = other.pending or (other.run.text if other.run else "")
                new = names_in(text).bodies.get(name, set()) - seen
                seen |= new
                waiting += new
        self._sources[entry] = {other for other in found if other and other is not entry}
        return self._sources[entry]

    def _find(self, name: str, entry: CellEntry) -> tuple[FoundDef | None, NameDef | None]:
        found = self._scope.find(name, entry)
        return found, found.definition if found else self._namespace.outside(name)

    def _may_change(self, entry: CellEntry, name: str, definition: NameDef | None) -> bool:
        """Whether a text that has not run yet may bind the name, or change its value."""
        names: CellNames = names_in(entry.pending or "")
        if name in names.defs or name in names.stores:
            return True
        if definition is None or not definition.can_change:
            return False
        callees = (callee for callee, given in names.arguments.items() if name in given)
        known = self._namespace.names
        return name in names.receivers or any(not is_tfnb(known.get(c)) for c in callees)

    # What is stale.

    def _is_outdated(self, entry: CellEntry) -> bool:
        run = entry.run
        if run is None or not run.can_rerun:
            return False
        if undefined := [name for name, ref in run.refs.items() if self._is_lost(name, ref, entry)]:
            self.undefined[entry.key] = sorted(undefined)
        if undefined or run.has_failed or (run.mutation and run.mutation.undone):
            return True
        if run.reads_trainable:
            now, then = self._scope.mutations_above(entry), run.earlier_mutations
            if any(mutation.sets_trainable for mutation in now ^ then):
                return True
        return any(self._has_changed(name, ref, entry) for name, ref in run.refs.items())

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
        found, definition = self._find(name, entry)
        if not (found and found.is_above) and name in entry.run.defs:
            return False  # it finds its own value
        if definition is None:
            return False
        if ref.is_optional and found and not found.is_above and entry.is_visible:
            return False
        if ref.version != self._namespace.version_of(definition):
            return True
        if ref.identity not in (None, definition.identity):
            return True
        above = {m for m in definition.mutations if scope.is_above(scope.owners.get(m), entry)}
        missed = above - entry.run.earlier_mutations
        return bool(missed or self._any_matters(ref.mutations - above, found))

    def _any_matters(self, mutations: Iterable[Mutation], found: FoundDef | None) -> bool:
        """Whether these changes matter: a Run All would have made the value anew without them."""
        is_remade = found is not None and found.entry.run is not None and found.entry.run.can_rerun
        return any(is_remade or not m.lasting for m in mutations)

    def _spread(self, needed: list[CellEntry]) -> bool:
        """Add the cells below stale ones, and those that must make a value again. Gives if any."""
        before = len(self.stale)
        for entry in needed:
            can_rerun = entry.run is not None and entry.run.can_rerun
            if can_rerun and not self.stale.isdisjoint(self._sources_of(entry)):
                self.stale.add(entry)
            if entry in self.stale or entry.pending is not None:
                self.stale.update(self._makers_to_rerun(entry))
        return len(self.stale) > before

    def _makers_to_rerun(self, entry: CellEntry) -> Iterator[CellEntry]:
        """The cells whose values cannot be put back as this one should find them."""
        scope = self._scope
        for name in self._refs(entry):
            found = scope.find(name, entry)
            if not (found and found.is_above and found.entry.run and found.entry.run.can_rerun):
                continue
            definition = found.definition
            spoilers = (
                m for m in definition.mutations if not m.lasting.isdisjoint(definition.parts)
            )
            if definition.is_dropped or any(
                not scope.is_above(scope.owners.get(m), entry) for m in spoilers
            ):
                yield found.entry
