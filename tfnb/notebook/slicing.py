"""Which statements of a plain cell a refresh runs: its *slice*, for the names that are wanted.

A refresh never trains. So it also leaves out what would overwrite or delete what training left.
"""

import re
from collections.abc import Sequence
from typing import Any, NamedTuple

from tfnb.graph.order import postorder
from tfnb.notebook.file_refs import is_file
from tfnb.notebook.name_refs import names_in
from tfnb.notebook.namespace import Namespace
from tfnb.notebook.object_states import MISSING
from tfnb.notebook.open_run import is_tfnb
from tfnb.notebook.possible_changes import PossibleChanges
from tfnb.notebook.scope import CellEntry, NameScope, is_import
from tfnb.notebook.session_uses import SessionUses
from tfnb.notebook.statements import Statement, statements_in

_CHANGES_WEIGHTS = re.compile(r"\.(quantize|enable_lora)\(")  # and not only their values
_TEMPORARY = re.compile(r"\b(mkdtemp|mkstemp|\w*Temporary\w+)\(")
_OPENS_A_LOG = re.compile(r"\w+ = open\(.*'w[bt+]*'[,)].*|.*FileHandler\(.*'w'.*")


class Slice(NamedTuple):
    """What a refresh does with a cell's statements."""

    omitted: frozenset[int]  # the indices of those that lead to nothing wanted
    read: set[str]  # the names that the others read
    is_blocked: bool  # one that trains defines a wanted name, as ``model = fit(model)`` does


class Slicer:
    """Slices the cells of a notebook. `unrun` has those whose text has not all run."""

    def __init__(self, namespace: Namespace, scope: NameScope, unrun: Sequence[CellEntry]) -> None:
        self._namespace, self._scope, self._unrun = namespace, scope, unrun
        known, texts = namespace.names, (entry.text for entry in scope.entries)
        self.possible = PossibleChanges(texts, lambda k: k in known and is_import(known[k]))
        self._changes: dict[CellEntry, dict[str, set[str]]] = {}

    def is_a_graphs_model(self, name: str, entry: CellEntry) -> bool:
        """Whether the name holds layers or tensors that a graph cell made, rather than data."""
        found = self._scope.find(name, entry)
        if found is None or found.entry.run is None:
            return False
        is_assembled = name in found.entry.run.models
        self._namespace.version_of(found.definition)
        return is_assembled or (found.entry.builds and found.definition.holds_a_model)

    def is_of_the_graph(self, name: str, entry: CellEntry) -> bool:
        found = self._scope.find(name, entry)
        if is_tfnb(self._namespace.names.get(name)) or (found and found.entry.builds):
            return True
        if found and found.entry.run and name in found.entry.run.models:
            return True
        return any(e.builds and name in names_in(e.text).defs for e in self._unrun)

    def reshaped(self, entry: CellEntry) -> dict[str, set[str]]:
        """The models that each statement may reshape, where no run need have shown it."""
        run, possible, unseen = entry.run, self.possible, new_statements(entry)
        if run and entry.cell_id and not (run.has_failed or entry.builds):
            sources = (one.source for one in statements_in(run.text))
            unseen |= {source for source in sources if source.startswith("if ")}
        return {one: possible.of(one) for one in unseen if possible.reshapes_a_model(one)}

    def changes(self, entry: CellEntry) -> dict[str, set[str]]:
        """The names that each statement may change, beyond what a run has shown."""
        if entry in self._changes:
            return self._changes[entry]
        found = self._changes[entry] = self.reshaped(entry)
        for source in new_statements(entry) - found.keys():
            names = self.possible.of(source)
            # The others reshape no model, and to run one leaves it as it is.
            found[source] = {name for name in names if not self.is_a_graphs_model(name, entry)}
        return found

    def slice(self, entry: CellEntry, text: str, wanted: set[str]) -> Slice:
        """Go through one version of the cell's text from its end."""
        wanted, omitted, values, is_blocked = set(wanted), set(), self._namespace.names, False
        reaches, bodies = entry.run.reaches if entry.run else {}, names_in(text).bodies
        mutated = entry.run.mutated_names if entry.run else set()
        uses = entry.run.uses if entry.run else SessionUses()
        assignments = entry.run.assignments if entry.run else ()
        statements = statements_in(text)
        steps = set(map(_without_headers, uses.training))  # the loop's own line may be edited
        training_blocks = {one.top for one in statements if _without_headers(one.source) in steps}
        # What training has left in a name is a trained value, which a refresh keeps.
        trained = _trained_names(statements, uses, values)
        trained = {k for k in trained & values.keys() if not self.is_a_graphs_model(k, entry)}
        trained -= {*entry.run.models, *entry.run.held_models} if entry.run else set()
        trained -= {
            k for one in statements if one.source in uses.setup for k in one.names.receivers
        }
        edited_setters = self.edited_setters(entry)
        clearing, skipped = self.clearing(text), _skipped(entry)
        for index, statement in reversed(list(enumerate(statements))):
            names = statement.names
            read = names.refs | names.optional | set[str]().union(*names.bodies.values())
            read = set(postorder(read, lambda k: (*reaches.get(k, ()), *bodies.get(k, ()))))
            touched = names.defs.union(names.stores, names.receivers, *names.arguments.values())
            touched |= self.changes(entry).get(statement.source, set())
            touched |= self.possible.seeds(statement.source)
            matters = {k for k in wanted - trained if not is_import(values.get(k, MISSING))}
            is_a_step = statement.top in training_blocks and self.possible.uses_values(
                statement.source
            )
            is_a_step &= not self.possible.reshapes_a_model(statement.source)
            if is_a_step or self._only_uses_models(statement.source, entry):
                matters = {
                    k for k in matters if k in names.defs or not self.is_a_graphs_model(k, entry)
                }
            may_have_changed = not (names.bodies or statement.source in skipped)
            counts = bool(matters & touched or (matters & mutated & read and may_have_changed))
            if self.possible.writes_files(statement.source):
                is_reshaped = self.possible.reshapes_a_model(statement.source)
                counts &= is_reshaped or bool(matters & (names.defs | names.stores))
            counts |= any(one.target.is_set_by(statement.source) for one in assignments)
            # Values outlast the objects that held them. A saved model holds its layers too.
            is_on_values = statement.source in uses.on_values and not any(map(is_file, names.defs))
            if is_on_values and not _CHANGES_WEIGHTS.search(statement.source):
                read = {name for name in read if not self.is_a_graphs_model(name, entry)}
                sets = statement.source in uses.writing and statement.top not in training_blocks
                eager = {
                    k for k in matters & names.receivers if not self.is_a_graphs_model(k, entry)
                }
                copies = eager and statement.top not in training_blocks  # as into a clone
                counts = bool(matters & names.defs or copies) or sets
            counts |= statement.source in edited_setters and statement.top not in training_blocks
            counts |= self._saves_to_a_new_place(statement, entry, matters)
            would_delete = index in clearing and not matters & names.defs
            if would_delete or self._is_a_snapshot(index, entry, text):
                omitted.add(index)
            elif counts and statement.source in uses.training and matters & names.defs:
                is_blocked = True
                wanted |= read
                omitted.add(index)
            elif statement.source in uses.setup:  # a refresh stops it before it trains
                wanted |= read
            elif counts and statement.source not in uses.training:
                wanted = wanted - names.certain | read
            elif statement.source in uses.training or not self._is_setup(statement, entry):
                omitted.add(index)
        return Slice(frozenset(omitted), wanted, is_blocked)

    def _is_a_snapshot(self, index: int, entry: CellEntry, text: str) -> bool:
        """Whether a statement has saved a model that later code trains further."""
        statement = statements_in(text)[index]
        is_new = statement.source in new_statements(entry) and not entry.is_restored
        if is_new or not any(map(is_file, statement.names.defs)):
            return False
        below = (e.text for e in self._scope.entries if e.position > entry.position)
        later = (*statements_in(text)[index + 1 :], *(s for t in below for s in statements_in(t)))
        models = [k for k in statement.names.refs if self.is_a_graphs_model(k, entry)]
        calls = tuple(f"{name}.{call}(" for name in models for call in ("fit", "train_on_batch"))
        return any(call in one.source for one in later for call in calls)

    def edited_setters(self, entry: CellEntry) -> set[str]:
        """Give the new statements that set values, in a cell that has done so before."""
        if entry.pending is None or entry.builds:
            return set()
        old = {
            one.source for one in statements_in(entry.run.text if entry.run else entry.opened_text)
        }
        if not (entry.sets_values or any(map(self.possible.sets_values, old))):
            return set()
        return set(filter(self.possible.sets_values, new_statements(entry) - old))

    def _saves_to_a_new_place(
        self, statement: Statement, entry: CellEntry, wanted: set[str]
    ) -> bool:
        """Whether it saves weights in a temporary folder of its cell, for others to load."""
        if ".save_weights(" not in statement.source or not _TEMPORARY.search(entry.text):
            return False
        return not wanted.isdisjoint(statement.names.refs & names_in(entry.text).defs)

    def _only_uses_models(self, source: str, entry: CellEntry) -> bool:
        """Whether a statement runs, reads or saves the graph's models, and leaves them as built."""
        run, possible = entry.run, self.possible
        if possible.reshapes_a_model(source):
            return False
        if run and source in run.uses.running | run.uses.reading:
            return source not in run.uses.writing
        # The session holds the effect of one that ran before it was saved, or made anew.
        is_old = source in _skipped(entry) if run else entry.is_restored
        return possible.writes_files(source) or (is_old and possible.uses_values(source))

    def _is_setup(self, statement: Statement, entry: CellEntry) -> bool:
        """Whether it is an import, or calls libraries alone, as ``sys.path.append("..")`` does."""
        if statement.is_import or not statement.is_call:
            return statement.is_import
        values, names = self._namespace.names, statement.names
        is_library = all(is_import(values[name]) for name in names.refs if name in values)
        is_ours = any(self.is_of_the_graph(name, entry) for name in names.refs)
        is_call = bool(names.receivers) and not self.possible.writes_files(statement.source)
        return is_call and names.refs <= values.keys() and is_library and not is_ours

    def clearing(self, text: str, *, is_whole: bool = False) -> frozenset[int]:
        """The statements that delete files. Training, which a refresh omits, may have made those.

        A cell that runs whole may clear a folder to fill it again.
        """
        sources = [one.source for one in statements_in(text)]
        found = self.possible.clearing(sources)
        if found and is_whole and any(map(self.possible.writes_files, sources)):
            found = set()
        for one in statements_in(text) if is_whole else ():  # such as a training log's header
            files = set(filter(is_file, one.names.defs))
            is_log = bool(files) and files <= self._logs(text)
            is_log |= bool(_OPENS_A_LOG.fullmatch(one.source)) and _is_unused(one, text)
            found |= {one.source} if is_log else set()
        return frozenset(index for index, source in enumerate(sources) if source in found)

    def _logs(self, but: str) -> set[str]:
        """The files that the other cells write as they train."""
        trains = (entry.text for entry in self._scope.entries if not entry.builds)
        uses_values = self.possible.uses_values
        texts = (
            t for t in trains if t != but and any(uses_values(s.source) for s in statements_in(t))
        )
        return {name for text in texts for name in names_in(text).defs if is_file(name)}


def new_statements(entry: CellEntry) -> set[str]:
    """The sources of a plain cell's statements that have never run."""
    if entry.pending is None or entry.builds:
        return set()
    ran = {one.source for one in statements_in(entry.run.text)} if entry.run else set()
    return {one.source for one in statements_in(entry.pending)} - ran


def _is_unused(statement: Statement, text: str) -> bool:
    """Whether no other statement of the cell reads what it binds."""
    return all(one.names.refs.isdisjoint(statement.names.certain) for one in statements_in(text))


def _without_headers(source: str) -> str:
    return source.rpartition("    pass\n")[2]


def _skipped(entry: CellEntry) -> set[str]:
    """The sources of the statements that a refresh left out of the cell's last run."""
    return {one.source for one in entry.run.skipped} if entry.run else set()


def _trained_names(
    statements: list[Statement], uses: SessionUses, values: dict[str, Any]
) -> set[str]:
    """The names that training statements fill, and those that the same blocks fill from them."""
    tops = {statement.top for statement in statements if statement.source in uses.training}
    found: set[str] = set()
    for statement in (statement for statement in statements if statement.top in tops):
        names = statement.names
        is_direct = statement.source in uses.training or statement.source in uses.on_values
        if is_direct or (names.refs - names.receivers - names.defs) & found:
            found |= names.defs | {k for k in names.receivers if not is_import(values.get(k))}
    return found
