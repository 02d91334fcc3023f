"""Which cells the graph depends on."""

import re
from collections.abc import Iterator

import keras

from tfnb.notebook.name_refs import GLOBAL_STATES, KERAS_SETTINGS, names_in
from tfnb.notebook.namespace import Namespace
from tfnb.notebook.open_run import is_tfnb
from tfnb.notebook.possible_changes import sets_values
from tfnb.notebook.scope import CellEntry, NameDef, NameScope
from tfnb.notebook.session_uses import SessionUses
from tfnb.notebook.slicing import Slice, Slicer, new_statements
from tfnb.notebook.statements import statements_in

_SEEDING = re.compile(r"^[\w.]*set_(random_)?seed\(", re.M)
_ASSEMBLES = re.compile(r"\b(Model|Sequential)\(")


class Dependencies:
    """The cells that build, those that define or change what they read, and so on upwards.

    Of a plain cell that uses the graph, as by training it, only the statements count that lead to
    what is read. So ``batch_size = 8`` above a training loop does not make the loop count.
    """

    def __init__(self, namespace: Namespace, scope: NameScope) -> None:
        self.sources: dict[CellEntry, set[CellEntry]] = {}  # of every cell that counts
        self.refs: dict[CellEntry, set[str]] = {}  # those of its statements that count
        self.omitted: dict[CellEntry, frozenset[int]] = {}  # the indices of the others
        self.blocked: set[CellEntry] = set()  # whose training statements define models that count
        self._sliced: set[CellEntry] = set()  # those that use the graph
        self._namespace, self._scope = namespace, scope
        self._unrun = [e for e in scope.entries if _unrun_text(e) or self._may_differ(e)]
        self._slicer = Slicer(namespace, scope, self._unrun)
        self.is_a_graphs_model = self._slicer.is_a_graphs_model
        self._mutators: dict[str, list[CellEntry]] = {}
        for entry in scope.entries:
            for name in entry.run.mutated_names if entry.run else ():
                self._mutators.setdefault(name, []).append(entry)
        self._wanted = dict(self._roots())
        waiting = set(self._wanted)
        while waiting:
            for entry in reversed(scope.entries):
                if entry in waiting:
                    waiting.remove(entry)
                    waiting.update(self._visit(entry))

    def is_idle(self, entry: CellEntry) -> bool:
        """Whether none of its statements count."""
        is_all_omitted = len(self.omitted.get(entry, ())) == len(statements_in(entry.text)) > 0
        return is_all_omitted and entry not in self.blocked and not entry.drops_an_assignment

    def is_edited(self, entry: CellEntry) -> bool:
        """Whether any statement that counts has not run as the notebook now shows it."""
        text, run = _unrun_text(entry), entry.run
        if entry.pending is None and not text:
            return False
        if run is None or entry not in self.omitted or entry.drops_an_assignment:
            return True
        if entry in self._sliced:
            then = self._slice(entry, run.text).omitted
        else:
            then = self._slicer.clearing(run.text, is_whole=True)
        return _kept(text, self.omitted[entry]) != _kept(run.text, then | run.omitted)

    def _may_differ(self, entry: CellEntry) -> bool:
        """Whether plain data that it read has changed, so that a call may now change an object."""
        if entry.builds or not (entry.run and names_in(entry.text).arguments):
            return False
        data = ((k, ref) for k, ref in entry.run.refs.items() if isinstance(ref.version, bytes))
        for name, ref in data:
            found = self._scope.find(name, entry)
            if (
                found
                and not found.entry.builds
                and self._namespace.version_of(found.definition) != ref.version
            ):
                return True
        return False

    def _roots(self) -> Iterator[tuple[CellEntry, set[str]]]:
        """The cells that build, and those that change, set or assemble what such cells made."""
        scope = self._scope
        last = max((entry.position for entry in scope.entries if entry.builds), default=(-1, 0))
        for entry in scope.entries:
            run, changed = entry.run, set[str]()
            if run and run.mutation:
                is_set = bool(run.mutation.weights) and run.uses == SessionUses()  # a learning rate
                changed |= run.mutated_names if run.mutation.has_edited or is_set else set()
            if entry.pending is not None and entry.position < last:
                changed |= names_in(entry.pending).stores
            changed |= (reshaped := set[str]().union(*self._slicer.reshaped(entry).values()))
            wanted = {name for name in changed if self._is_a_graphs_object(name, entry)}
            wanted |= {name for name in reshaped if self._is_part_of_a_graphs_model(name, entry)}
            wanted |= self._plain_layers_set(entry)
            if wanted:  # such as a base from a plain cell, which is a part of that object
                makers = ((name, scope.find(name, entry)) for name in changed)
                wanted |= {k for k, found in makers if found and found.definition.holds_a_model}
            if run and entry.cell_id and not run.has_failed:
                layers = set(map(id, run.layers))
                wanted |= run.models | {k for k, d in run.defs.items() if id(d.value) in layers}
                wanted.update(run.held_models if layers else ())
            elif entry.is_restored and not run:
                for one in statements_in(entry.text):
                    is_ours = any(self.is_a_graphs_model(k, entry) for k in one.names.refs)
                    wanted |= one.names.defs if is_ours and _ASSEMBLES.search(one.source) else set()
            wanted |= self._lost_changes(entry) | entry.saved_models
            if run and entry.cell_id and not entry.builds:
                wanted.update(*(names_in(one.target.path).refs for one in run.assignments))
            # The seed decides the first values of an untrained layer.
            seeds = entry.position < last and _SEEDING.search(entry.pending or "")
            sets_up = run and entry.cell_id and run.uses.setup and not run.has_failed
            setters = map(names_in, self._slicer.edited_setters(entry))
            is_edit = any(self.is_a_graphs_model(k, entry) for one in setters for k in one.refs)
            sets = entry.sets_values or entry.drops_an_assignment or is_edit
            if entry.builds or wanted or sets or seeds or sets_up:
                yield entry, wanted

    def _lost_changes(self, entry: CellEntry) -> set[str]:
        """The names whose values the cell changed in place, and that a refresh has made anew."""
        run, lost = entry.run, set()
        for name in run.mutated_names if run and entry.cell_id and not run.has_failed else ():
            found = self._scope.find(name, entry)
            if not (run and found and found.is_above and found.entry.run):
                continue
            is_remade = found.entry.run.is_replay and found.entry.run.time > run.time
            if is_remade and not found.entry.builds and name in run.refs:
                is_other = run.mutation not in found.definition.mutations
                lost |= {name} if is_other else set()
        return lost

    def _is_a_graphs_object(self, name: str, entry: CellEntry) -> bool:
        """Whether a graph cell above made it, and it is more than plain data, as a layer is."""
        found = self._scope.find(name, entry)
        if not (found and found.is_above and found.entry.run):
            return False
        if not (found.entry.builds or (entry.is_restored and name in found.entry.run.models)):
            return False
        return self._namespace.version_of(found.definition) is found.definition.identity

    def _is_part_of_a_graphs_model(self, name: str, entry: CellEntry) -> bool:
        """Whether it is an eager layer or optimizer that a cell has built on, or compiled with."""
        scope, found = self._scope, self._scope.find(name, entry)
        if not (found and issubclass(type(found.definition.value), keras.Layer | keras.Optimizer)):
            return False
        runs = ((e, e.run) for e in scope.entries if e.run and name in e.run.refs)
        users = (e for e, run in runs if e.builds or run.uses.setup or run.models)
        return any(scope.find(name, user) == found for user in users)

    def _plain_layers_set(self, entry: CellEntry) -> set[str]:
        """The names by which the cell sets weights of plain cells' layers on the graph's."""
        run, scope = entry.run, self._scope
        if (
            not (run and entry.cell_id and sets_values(entry.text))
            or run.uses.training
            or entry.builds
        ):
            return set()
        layers = [id(layer) for e in scope.entries if e.run for layer in e.run.layers]
        setters = (one for one in statements_in(entry.text) if sets_values(one.source))
        makers = ((k, scope.find(k, entry)) for one in setters for k in one.names.receivers)
        return {
            k
            for k, found in makers
            if found and not found.definition.parts.keys().isdisjoint(layers)
        }

    def _visit(self, entry: CellEntry) -> Iterator[CellEntry]:
        """Work out the cell's sources. Gives those of which more is wanted than was known."""
        refs = self.refs[entry] = self._refs_that_count(entry)
        sources = self.sources[entry] = set()
        waiting = list(refs)
        for name in waiting:
            for source, names in self._sources_of(name, entry):
                if source is entry:
                    continue
                sources.add(source)
                if source not in self._wanted or not names <= self._wanted[source]:
                    self._wanted.setdefault(source, set()).update(names)
                    yield source
                # What a function reads shows once it has run. Until then, its cell's text tells.
                if _unrun_text(source) or not (entry.run and name in entry.run.refs):
                    new = names_in(source.text).bodies.get(name, set()) - refs
                    refs |= new
                    waiting += new

    def _refs_that_count(self, entry: CellEntry) -> set[str]:
        refs = {KERAS_SETTINGS, *(entry.run.refs if entry.run else ())}
        refs |= GLOBAL_STATES & names_in(entry.text).optional
        if text := _unrun_text(entry):
            refs |= names_in(text).refs | names_in(text).optional
        self.omitted.pop(entry, None)
        if entry.builds or entry.name:
            return refs
        if not self._uses_the_graph(entry, refs):
            if clearing := self._slicer.clearing(entry.text, is_whole=True):
                self.omitted[entry] = clearing
            return refs
        self._sliced.add(entry)
        self.omitted[entry], read, _ = self._slice(entry, entry.text)
        return refs & {KERAS_SETTINGS, *read}

    def _slice(self, entry: CellEntry, text: str) -> Slice:
        found = self._slicer.slice(entry, text, self._wanted[entry])
        self.blocked.update([entry] * found.is_blocked)
        return found

    def _uses_the_graph(self, entry: CellEntry, refs: set[str]) -> bool:
        if entry.run and (entry.run.uses != SessionUses() or not entry.run.can_rerun):
            return True
        called: set[str] = set()
        if _unrun_text(entry):  # a run would have shown what its functions read
            for other in self._scope.entries:
                bodies = names_in(other.text).bodies
                called.update(*(bodies[name] for name in refs & bodies.keys()))
        return any(self._slicer.is_of_the_graph(name, entry) for name in refs | called)

    def _sources_of(self, name: str, entry: CellEntry) -> Iterator[tuple[CellEntry, set[str]]]:
        """The cells that define or change what this one reads, each with its own names for that."""
        scope = self._scope
        maker = scope.find(name, entry)
        definition = maker.definition if maker else self._namespace.outside(name)
        unrun = [e for e in self._unrun if self._may_change(e, name, definition)]
        binders = (
            e for e in unrun if name in names_in(e.text).certain and scope.is_above(e, entry)
        )
        start = maker.entry.position if maker and maker.is_above else (-1, 0)
        start = max([start, *(binder.position for binder in binders)])
        if maker and (maker.entry.position >= start or not maker.is_above):
            yield maker.entry, {name}
        for other in (*self._mutators.get(name, ()), *unrun):
            if other.position >= start and scope.is_above(other, entry):
                yield other, {name}
        ref = entry.run.refs.get(name) if entry.run else None
        for mutation in (
            *(definition.mutations if definition else ()),
            *(ref.mutations if ref else ()),
        ):
            mutator = scope.by_key.get(mutation.cell)
            if mutator and mutator.run and scope.is_above(mutator, entry):
                yield mutator, mutator.run.mutated_names

    def _may_change(self, entry: CellEntry, name: str, definition: NameDef | None) -> bool:
        """Whether a text that has not run yet may bind the name, or change its value."""
        names = names_in(entry.text)
        if name in names.defs or name in names.stores:
            return True
        if name in GLOBAL_STATES and any(
            name in self._slicer.possible.seeds(s) for s in new_statements(entry)
        ):
            return True
        if definition is None:
            return False
        if any(name in some for some in self._slicer.changes(entry).values()):
            return True
        if not definition.can_change:
            return False
        callees = (callee for callee, given in names.arguments.items() if name in given)
        known = self._namespace.names
        return name in names.receivers or any(not is_tfnb(known.get(c)) for c in callees)


def _unrun_text(entry: CellEntry) -> str:
    """The cell's text, unless all of it has run."""
    return entry.text if entry.pending is not None or (entry.run and entry.run.omitted) else ""


def _kept(text: str, omitted: frozenset[int]) -> list[str]:
    return [s.source for index, s in enumerate(statements_in(text)) if index not in omitted]
