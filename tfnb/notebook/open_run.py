"""Puts the notebook's names and objects as the cells above one left them, and records its run."""

import os
import re
import sys
from collections.abc import Callable, Iterable
from enum import Enum
from typing import Any

from tfnb.graph.order import postorder
from tfnb.notebook import file_stamps
from tfnb.notebook.draws import Draws, State
from tfnb.notebook.file_refs import is_file
from tfnb.notebook.mutations import Mutation
from tfnb.notebook.name_refs import (
    DYNAMIC,
    ENVIRONMENT,
    KERAS_SETTINGS,
    RANDOM_STATE,
    TF_SEED,
    CellNames,
    globals_of,
)
from tfnb.notebook.namespace import Namespace
from tfnb.notebook.object_states import (
    MISSING,
    MOST_BYTES,
    MOST_SUSPECT_BYTES,
    ObjectKind,
    ObjectReader,
    ObjectState,
    RandomState,
    TensorFlowRandomState,
    content_digest,
)
from tfnb.notebook.possible_changes import seeded_by_calls
from tfnb.notebook.scope import CellEntry, CellRun, NameDef, NameRef, NameScope, is_import
from tfnb.notebook.user_code import is_users_function
from tfnb.session import Session

_OF_THE_SHELL = re.compile(r"_+|_i+|_i?\d+|_[iod]h|In|Out|get_ipython|exit|quit|__\w+__")
_GLOBAL_STATES: dict[str, Callable[[], Any]] = {
    RANDOM_STATE: RandomState,
    TF_SEED: TensorFlowRandomState,
    ENVIRONMENT: lambda: dict(os.environ),
}


class Rewind(Enum):
    """How much is put back for a cell."""

    NOTHING = 0
    GRAPH_NAMES = 1  # the names that graph cells define
    ALL = 2  # every name, and every change in place


class OpenRun:
    """A cell while it runs. Making one rewinds the namespace, and `finish` or `cancel` ends it."""

    def __init__(
        self,
        namespace: Namespace,
        scope: NameScope,
        entry: CellEntry,
        text: str,
        names: CellNames,
        rewind: Rewind,
    ) -> None:
        self.run = CellRun(text, next(namespace.clock), has_failed=True)  # until it has ended
        self.overruled: set[str] = set()  # the names put back that a plain cell had bound since
        self.replaced: dict[str, Any] = {}  # the names that were put back, as they were
        self._namespace, self._scope, self._entry, self._names = namespace, scope, entry, names
        self._rewind = rewind
        self._above = scope.mutations_above(entry)
        self._objects = self._reader()
        self._found: dict[str, NameDef] = {}
        self._reached: dict[str, dict[int, ObjectState]] = {}
        self._before = namespace.names
        self._is_dynamic = False
        self._draws = Draws(None)
        self._files: file_stamps.Stamps = {}  # those that other cells name, as this one began

    def _reader(self) -> ObjectReader:
        """A large array is worth reading where the cell would otherwise count as changing it."""
        names, values = self._names, self._namespace.names
        given = (some for f, some in names.arguments.items() if not is_tfnb(values.get(f)))
        self._suspects = names.stores.union(names.receivers, *given)
        is_suspect = any(hasattr(type(values.get(k)), "__array__") for k in self._suspects)
        return ObjectReader(MOST_SUSPECT_BYTES if is_suspect else MOST_BYTES)

    @property
    def forks(self) -> bool:
        """Whether it rebinds a graph cell's name on which a later cell has built already."""
        scope, entry = self._scope, self._entry
        for name in self._names.refs & self._names.certain:
            if (found := scope.find(name, entry)) and found.entry.builds:
                between = (
                    e for e in scope.entries if found.entry.position < e.position < entry.position
                )
                if any(e.builds and e.run and name in e.run.refs for e in between):
                    return True
        return False

    def start(self, random_state: State | None) -> None:
        """`random_state` is that of an earlier run, whose unseeded draws this one repeats."""
        self._draws = Draws(random_state)
        names, namespace = self._names, self._namespace
        wanted = {KERAS_SETTINGS, *names.refs, *names.optional, *names.defs - names.certain}
        while self._look_up(sorted(wanted)):
            self._objects = self._reader()
        for name, read in self.run.reaches.items():
            self.run.reaches[name] = set(postorder(read, lambda k: self.run.reaches.get(k, ())))
        self.run.earlier_mutations = frozenset(m for m in self._above if not m.undone)
        for name, definition in self._found.items():
            self.run.refs[name] = self._ref(name, definition)
        self._before = dict(namespace.names)
        named = {path for entry in self._scope.entries if entry.run for path in entry.run.files}
        self._files = {path: file_stamps.stamp(path) for path in named}

    def _look_up(self, waiting: list[str]) -> bool:
        """Read each name's value. Gives whether objects were put back, and must be read again."""
        namespace = self._namespace
        self._found, self._reached, self._is_dynamic = {}, {}, False
        for name in waiting:
            if name in DYNAMIC and not self._is_dynamic:
                self._is_dynamic = True
                found = ((k, self._scope.find(k, self._entry)) for k in self._scope.definers)
                waiting += (k for k, one in found if one and one.is_above)
            if name in self._found or _OF_THE_SHELL.fullmatch(name):
                continue
            if (definition := self._put_back(name)) is None:
                continue
            self._found[name] = definition
            value = namespace.names.get(name, definition.value if name == KERAS_SETTINGS else None)
            self._reached[name] = self._objects.reach(value)
            for state in self._reached[name].values():
                if is_users_function(state.thing) and state.thing.__globals__ is namespace.names:
                    read = set(globals_of(state.thing.__code__))
                    self.run.reaches.setdefault(name, set()).update(read)
                    waiting += read
        if self._rewind is not Rewind.ALL:
            return False
        return sum(mutation.undo(self._objects.states) for mutation in self._to_undo()[::-1]) > 0

    def _to_undo(self) -> list[Mutation]:
        """Those of this cell and later ones, and any that a cell moved above has made on top."""
        found, edited = [], set[int]()
        for mutation in self._namespace.mutations:
            own = (mutation.edits.keys() - mutation.undone) & self._objects.states.keys()
            is_on_top = any(mutation.replaces_items(key) for key in own & edited)
            if mutation not in self._above or is_on_top:
                found.append(mutation)
                edited |= own
        return found

    def _put_back(self, name: str) -> NameDef | None:
        names = self._namespace.names
        found = self._scope.find(name, self._entry)
        if found is None:
            if name in names and name not in self._namespace.once_defined:
                self._namespace.from_outside.add(name)
            return self._namespace.outside(name)
        definition, current = found.definition, names.get(name, MISSING)
        is_wanted = self._rewind is Rewind.ALL or (
            self._rewind is Rewind.GRAPH_NAMES
            and current is not MISSING
            and (found.entry.builds or self._is_of_a_graph_cell(name))
        )
        is_other = current is not definition.value and not definition.is_dropped
        if found.is_above and is_wanted and is_other:
            self.replaced.setdefault(name, current)
            names[name] = definition.value
            plain = (e.run for e in self._scope.definers[name] if e.run and not e.builds)
            if not found.entry.builds and any(run.defs[name].value is current for run in plain):
                self.overruled.add(name)
        return definition

    def _ref(self, name: str, definition: NameDef) -> NameRef:
        namespace, reached = self._namespace, self._reached[name]
        value = namespace.names.get(name, MISSING if name != KERAS_SETTINGS else definition.value)
        is_optional = name not in self._names.refs or is_import(value)
        if value is not definition.value or definition.is_dropped:
            version = None if value is MISSING else content_digest(value, reached)
            return NameRef(version or object(), frozenset(), None, is_optional)
        definition.take_in(reached, namespace.mutations)
        in_effect = frozenset(
            m
            for m in definition.mutations
            if m.is_in_effect(reached) or (m in self._above and not m.undone)
        )
        return NameRef(definition.version, in_effect, None, is_optional)

    def finish(self, *, has_failed: bool = False, observe: bool = True) -> CellRun:
        """Record what the cell did, and put back the names that it did not bind."""
        run, names, now = self.run, self._names, self._namespace.names
        run.has_failed = has_failed
        run.random_state = self._draws.finish()
        bound = set() if has_failed else names.certain
        self._bind_global_states()
        now.update(dict.fromkeys(filter(is_file, names.defs), run.time))  # any write is a change
        changed = {k for k, v in list(now.items()) if self._before.get(k, MISSING) is not v}
        earlier = self._entry.run.defs if self._entry.run else {}
        passed_on = set() if has_failed else names.defs & self._before.keys()
        for name in (*bound, *(changed | passed_on if observe else ())):
            if name in now and not _OF_THE_SHELL.fullmatch(name):
                is_same = name in earlier and earlier[name].value is now[name]
                run.defs[name] = earlier[name] if is_same else NameDef(now[name])
        if has_failed:  # the names that it did not get to are as its last run left them
            run.defs = earlier | run.defs
        if observe:
            self._note_mutation()
            self._note_held()
            self._note_files()
        for name in (names.defs & changed) - names.refs - names.optional:
            run.refs.pop(name, None)  # it was looked up in case the cell passed it on
        if self._entry.cell_id:
            self._namespace.once_defined.update(run.defs)
        self._restore(name for name in self.replaced if name not in changed | bound)
        return run

    def _bind_global_states(self) -> None:
        now = self._namespace.names
        for name in _GLOBAL_STATES.keys() & (
            self._names.defs | seeded_by_calls(self.run.text, now)
        ):
            # Later cells' draws from the earlier stream must not be applied again to the new one.
            for mutation in self._namespace.mutations:
                if (key := id(now.get(name))) in mutation.undone:
                    mutation.undone.remove(key)
                    del mutation.edits[key]
            now[name] = _GLOBAL_STATES[name]()

    def keep_changes(self, but: Iterable[str]) -> None:
        """Never undo what the finished run changed in place, but for the values of these names."""
        if mutation := self.run.mutation:
            others = set[int]().union(*(self._reached.get(name, ()) for name in but))
            self._make_final(mutation.edits.keys() - others)
            mutation.edits = {key: edit for key, edit in mutation.edits.items() if key in others}
            mutation.has_edited = bool(mutation.edits)

    def forget_changes(self, names: set[str]) -> None:
        """Count the finished run as having left the values of these names alone."""
        run, mutation = self.run, self.run.mutation
        if mutation and names:
            run.mutated_names -= names
            kept = set[int]().union(*(self._reached[name] for name in run.mutated_names))
            self._make_final(mutation.edits.keys() - kept)
            mutation.keep_only(kept)
            run.mutation = mutation if mutation.touched else None

    def _make_final(self, keys: set[int]) -> None:
        """These edits will never be undone, and so neither can earlier ones to a list they replace.

        To build a Sequential with no `Input`, `fit` replaces the list that `add` has filled.
        """
        assert self.run.mutation
        for key in keys:
            before, after = (state.attributes or {} for state in self.run.mutation.edits[key])
            lists = {
                id(v) for k, v in before.items() if isinstance(v, list) and after.get(k) is not v
            }
            for earlier in self._namespace.mutations if lists else ():
                if earlier is not self.run.mutation and not lists.isdisjoint(earlier.edits):
                    earlier.give_up_undo()
                    earlier.lasting.add(key)

    def cancel(self, *, names_too: bool) -> None:
        """Take back what a failed graph cell did to objects, and perhaps to names."""
        self._draws.finish()
        mutation = Mutation(self._entry.key)
        mutation.observe(self._objects)
        mutation.undo()
        if mutation.lasting:
            self._namespace.add(mutation, self._scope)
        now = self._namespace.names
        if names_too:
            built = (name for name in self._scope.definers if name in self._before)
            now.update({k: self._before[k] for k in built if self._is_of_a_graph_cell(k)})
        self._restore(self.replaced)

    def _is_of_a_graph_cell(self, name: str) -> bool:
        runs = (entry.run for entry in self._scope.definers[name] if entry.builds and entry.run)
        return any(run.defs[name].value is self._before.get(name, MISSING) for run in runs)

    def _restore(self, names: Iterable[str]) -> None:
        for name in names:
            if self.replaced[name] is MISSING:
                self._namespace.names.pop(name, None)
            else:
                self._namespace.names[name] = self.replaced[name]

    def _note_files(self) -> None:
        modules, text = self._namespace.modules, self.run.text
        modules.update()
        data = (k for k, found in self._found.items() if not found.holds_a_model)
        reached = [s for name in data for s in self._reached[name].values()]
        values = (self._before.get(name) for name in self._found)
        self.run.files = file_stamps.named_files(text, values, reached)
        every = (state for some in self._reached.values() for state in some.values())
        self.run.files |= modules.used_by(text, every)

    def accept_own_writes(self) -> None:
        """Keep the files that this run wrote from making a cell stale at every Run All.

        They do so only for the cells below it.
        """
        written = set(file_stamps.changed(self._files)) - self._namespace.modules.stamps().keys()
        for entry in self._scope.entries if written else ():
            if entry.run and not self._scope.is_above(self._entry, entry):
                for path in written & entry.run.files.keys():
                    if entry.run.files[path] == self._files[path]:
                        entry.run.files[path] = file_stamps.stamp(path)

    def _note_mutation(self) -> None:
        mutation, names = Mutation(self._entry.key), self._names
        mutation.observe(self._objects)
        for name, reached in self._reached.items():
            own = next(iter(reached.values()), None)
            if own is None or is_import(own.thing):
                continue
            if name in self._suspects:
                mutation.suspect(reached.values())
            else:  # reading an iterator uses it up
                mutation.suspect(s for s in reached.values() if hasattr(type(s.thing), "__next__"))
            # An assignment of the value that was there already still overrides a later edit above.
            if name in names.stores or (
                name in names.receivers and own.kind is ObjectKind.CONTAINER
            ):
                mutation.touched.add(id(own.thing))
            if not reached.keys().isdisjoint(mutation.touched):
                self.run.mutated_names.add(name)
        if mutation.touched:
            self.run.mutation = mutation
            self._namespace.add(mutation, self._scope)

    def _note_held(self) -> None:
        """A cell that changed or kept part of a value needs that very object, not an equal one."""
        run, kept = self.run, None
        for name, reached in self._reached.items():
            definition = self._found[name]
            if definition.version is definition.identity:
                continue
            mutable = {key for key, state in reached.items() if state.is_mutable}
            if mutable and kept is None:
                kept = ObjectReader(0).reach([made.value for made in run.defs.values()])
            if name in run.mutated_names or not mutable.isdisjoint(kept or ()):
                is_it = self._before.get(name) is definition.value
                identity = definition.identity if is_it else object()
                run.refs[name] = run.refs[name]._replace(identity=identity)


def is_tfnb(value: Any) -> bool:
    """Whether it is tfnb or a session, whose calls change none of their arguments."""
    return type(value) is Session or value is sys.modules["tfnb"]
