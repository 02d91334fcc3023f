"""The shell's names, and the changes in place that cells have made to their values."""

import itertools
from collections.abc import Container, Hashable, Iterable, Iterator
from typing import Any

from tfnb._tf.object_kinds import KerasSettings
from tfnb.notebook.file_stamps import UserModules
from tfnb.notebook.mutations import Mutation
from tfnb.notebook.name_refs import KERAS_SETTINGS, names_in
from tfnb.notebook.object_states import (
    MISSING,
    ObjectReader,
)
from tfnb.notebook.scope import CellRun, NameDef, NameScope

_SMALL_BYTES, _SMALL_OBJECTS = 2**20, 2000
_ORPHANS_KEPT = 100


class Namespace:
    def __init__(self, names: dict[str, Any]) -> None:
        self.names = names
        self.mutations: list[Mutation] = []  # in the order in which they were applied
        self.once_defined: set[str] = set()  # by a cell that may since have been edited or deleted
        self.from_outside: set[str] = set()  # read before any cell had defined them
        self.modules = UserModules()
        self.clock = itertools.count()
        self.trainings: dict[Hashable, int] = {}  # when each cell last trained or set variables
        self._outside = {KERAS_SETTINGS: NameDef(KerasSettings())}

    def outside(self, name: str) -> NameDef | None:
        """The definition of a name that no cell defines."""
        if name != KERAS_SETTINGS:
            known, value = self._outside.pop(name, None), self.names.get(name, MISSING)
            if value is MISSING:
                return None
            self._outside[name] = known if known and known.value is value else NameDef(value)
        return self._outside[name]

    def definitions(self, scope: NameScope) -> Iterator[NameDef]:
        yield from self._outside.values()
        yield from (d for entry in scope.entries if entry.run for d in entry.run.defs.values())

    def version_of(self, definition: NameDef) -> Hashable:
        if definition.version is None and not definition.is_dropped:
            definition.take_in(ObjectReader().reach(definition.value), self.mutations)
        return definition.version

    def point_at_last(self, names: Iterable[str], scope: NameScope) -> None:
        """Give these names the values that a Run All ends with."""
        for name in names:
            if (last := scope.last(name)) and not last.is_dropped:
                self.names[name] = last.value

    def add(self, mutation: Mutation, scope: NameScope) -> None:
        self.mutations.append(mutation)
        for definition in self.definitions(scope):
            if not definition.parts.keys().isdisjoint(mutation.touched):
                definition.mutations.add(mutation)

    def take_back(self, runs: Iterable[CellRun], scope: NameScope) -> None:
        """Undo the mutations of runs that no longer count, and apply those that count again."""
        if gone := [run.mutation for run in runs if run.mutation]:
            objects = set[int]().union(*(mutation.edits for mutation in gone))
            first = min((i for i, m in enumerate(self.mutations) if m in gone), default=None)
            for mutation in reversed(self.mutations[first:]) if first is not None else ():
                mutation.undo(objects)
        for mutation in [m for m in scope.owners if m not in self.mutations]:
            self.add(mutation, scope)
        self.redo(scope)

    def redo(self, scope: NameScope) -> None:
        """Apply again the mutations of today's cells, where they still fit."""
        for mutation in [m for m in scope.owners if m.undone]:
            mutation.redo()
            if not mutation.undone:
                self.mutations = [*(m for m in self.mutations if m is not mutation), mutation]

    def tidy(self, scope: NameScope, due: Container[Hashable]) -> None:
        """Let go of old mutations, and large values that no name, graph cell or refresh needs."""
        needed = {
            found.definition
            for entry in scope.entries
            if entry.builds or entry.key in due
            for name in {*names_in(entry.text).refs, *(entry.run.refs if entry.run else ())}
            if (found := scope.find(name, entry))
        }
        for entry in (entry for entry in scope.entries if entry.run and not entry.builds):
            for name, definition in entry.run.defs.items() if entry.run else ():
                is_shadowed = self.names.get(name, MISSING) is not definition.value
                if is_shadowed and definition not in needed:
                    _drop_if_large(definition)
        for name in [name for name, d in self._outside.items() if name != KERAS_SETTINGS]:
            if self.names.get(name, MISSING) is not self._outside[name].value:
                del self._outside[name]
        holders: dict[Mutation, list[NameDef]] = {}
        for definition in self.definitions(scope):
            definition.mutations -= {m for m in definition.mutations if self._is_void(m, scope)}
            for mutation in definition.mutations if definition.parts else ():
                holders.setdefault(mutation, []).append(definition)
        self.mutations = [mutation for mutation in self.mutations if mutation in holders]
        for m in self.mutations:  # the id of an object that has been freed may be another's next
            m.touched = {
                k for k in m.touched if k in m.edits or any(k in d.parts for d in holders[m])
            }
        orphans = [m for m in self.mutations if m not in scope.owners and m.edits]
        for mutation in orphans[:-_ORPHANS_KEPT]:
            mutation.give_up_undo()

    @staticmethod
    def _is_void(mutation: Mutation, scope: NameScope) -> bool:
        """Whether it is of a run that no longer counts, and has left no trace."""
        is_undone = len(mutation.undone) == len(mutation.edits)
        return mutation not in scope.owners and is_undone and not mutation.lasting


def _drop_if_large(definition: NameDef) -> None:
    if definition.is_small or definition.is_dropped:
        return
    reached = ObjectReader(_SMALL_BYTES, _SMALL_OBJECTS).reach(definition.value)
    definition.is_small = all(state.is_read for state in reached.values())
    if not definition.is_small:
        definition.value, definition.parts, definition.is_dropped = None, {}, True
