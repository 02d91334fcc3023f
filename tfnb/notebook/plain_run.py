"""One run of a plain cell, by hand or in a refresh."""

import re
from contextlib import AbstractContextManager
from typing import Any

from tfnb._tf import eager_layers, object_kinds
from tfnb.base.text import listing
from tfnb.graph.digests import array_digest
from tfnb.notebook.cells import Notebook
from tfnb.notebook.front_end import first_line
from tfnb.notebook.name_refs import names_in, names_of
from tfnb.notebook.open_run import OpenRun, Rewind
from tfnb.notebook.places import NotebookCellId
from tfnb.notebook.plain_cells import PlainCells
from tfnb.notebook.possible_changes import sets_values
from tfnb.notebook.scope import CellRun
from tfnb.notebook.session_uses import UseRecorder
from tfnb.notebook.statements import Statement, statements_in, without


class PlainRun:
    """Make one before the cell's code runs, and `finish` it after.

    A cell that the graph depends on finds everything as the cells above left it. Any other finds
    the graph's names so, and is otherwise left to Jupyter: ``epoch += 1`` goes on counting.
    """

    def __init__(
        self,
        plain: PlainCells,
        notebook: Notebook,
        row: NotebookCellId,
        text: str,
        *,
        replay: bool = False,
    ) -> None:
        self._plain, self._notebook, self._row, self._replay = plain, notebook, row, replay
        core, staleness = notebook.core, notebook.staleness
        scope, entry = notebook.cell_list.scope_for(None, row)
        if entry.run:
            entry.run.keep_assignments_of(text)
        notebook.announcements += notebook.hyperparameters.follow(scope)
        notebook.hyperparameters.note_initial_values(text, is_in_graph=False)
        self._last, self._entry = entry.run, entry
        self._layers = notebook.plain_layers.before_run(entry, scope)
        # To run a cell that is up to date asks for new draws, as it does without tfnb.
        matters = row in staleness.needed_keys or self._layers
        is_edited = matters and self._last and self._last.text != text
        self._is_due = bool(
            replay or is_edited or not entry.run or any(e.key == row for e in staleness.stale)
        )
        self._omitted = staleness.omitted.get(row, frozenset()) if replay else frozenset()
        if replay or (row in staleness.needed_keys and not (entry.run and entry.run.uses.training)):
            rewind = Rewind.ALL
        else:
            rewind = Rewind.GRAPH_NAMES if entry.is_visible or entry.run else Rewind.NOTHING
        if (
            rewind is not Rewind.ALL
            and (last := entry.run)
            and last.uses.training
            and last.mutation
        ):
            # Training goes on from where it was, but a deleted `trainable = False` must not last.
            now = {one.source for one in statements_in(text)}
            gone = (one for one in statements_in(last.text) if one.source not in now)
            settings = (one for one in gone if one.names.stores or one.source in last.uses.setup)
            if any(one.source not in last.uses.training for one in settings):
                last.mutation.undo()
        if replay:  # an unnamed block is a new cell each time
            core.remove([name for name in entry.blocks if name.startswith("#")])
        # A cell that has not run since a session was opened has had its effect on the saved values.
        is_old = not entry.run and text in plain.first_texts.get(notebook.places.path, {}).values()
        self._has_new_values = row in staleness.new_values and not is_old
        uses_values = replay and row in staleness.omitted
        self._trained = core.variables.trained_values() if uses_values else {}
        if self._last and (replay or self._last.text != text):
            notebook.hyperparameters.take_back_factors(self._last, scope)
        self._loads = staleness.trained.loads_of_own_checkpoints(entry, text) if replay else set()
        earlier = entry.run.text if entry.run else entry.opened_text or text
        is_relevant = replay or self._layers or core.saved_layers
        self._repeats = staleness.repeats(entry, earlier, text) if is_relevant else None
        self._layer_values = (
            notebook.plain_layers.values() if self._repeats_its_setters(text) else []
        )
        self._cells, self._history_steps = core.cells, notebook.history_steps
        self._recorder = UseRecorder(text, plain.namespace.names)
        core.report_uses(self._recorder)
        # Layers from plain cells and from graph cells may meet in one model.
        counts = object_kinds.name_counts()
        counts.update({k: n for k, n in core.layer_numbers().items() if n > counts.get(k, 0)})
        self._counts = dict(counts)
        self._names = names_of(without(text, self._omitted)) if self._omitted else names_in(text)
        self._open = OpenRun(plain.namespace, scope, entry, text, self._names, rewind)
        goes_on = self._last and self._last.uses.training and not replay
        self._open.start(
            notebook.random_state_of(entry, text) if self._is_due and not goes_on else None
        )

    def _repeats_its_setters(self, text: str) -> bool:
        """Whether a refresh runs lines that set weights, and no change has reached any of them."""
        if not (self._replay and self._repeats):
            return False
        setters = {one.source for one in statements_in(text) if sets_values(one.source)}
        return bool(setters) and setters <= self._repeats.unchanged

    def leave_out_statements(self, shell: Any) -> None:
        """Have the shell's next cell run without those that a refresh does not need."""
        if self._replay and self._row in self._notebook.staleness.omitted:
            self._recorder.leave_out(self._omitted, shell, self._around)

    def _around(self, statement: Statement) -> AbstractContextManager[None]:
        """A checkpoint holds a learning rate too, and a Run All would have saved today's."""
        models = statement.names.refs if statement.source in self._loads else ()
        return self._notebook.hyperparameters.keeping_rates(models)

    def finish(
        self, notebook: Notebook, *, has_failed: bool = False, can_rerun: bool = True
    ) -> None:
        """`notebook` is another one than at the start if the cell reset or opened a session."""
        self._notebook.core.report_uses(None)
        self._recorder.close()
        for layer, values in self._layer_values:
            eager_layers.give(layer, values)
        is_own_work = self._notebook.history_steps == self._history_steps
        run = self._open.finish(has_failed=has_failed, observe=is_own_work)
        counts = object_kinds.name_counts().items()
        run.layer_numbers = [(k, i) for k, n in counts for i in range(self._counts.get(k, 0), n)]
        run.can_rerun = can_rerun and is_own_work and notebook is self._notebook
        if notebook is self._notebook:
            self._note_effects(run)
        self._open.accept_own_writes()
        # A statement that was stopped after it had set up a model has done what it is needed for.
        left_out, statements = self._recorder.left_out, statements_in(run.text)
        run.omitted = frozenset(i for i in left_out if statements[i].source not in run.uses.setup)
        run.is_replay = self._replay
        if self._replay and run.uses.setup:
            self._reset_metrics(run)
        if self._replay and self._last:
            self._keep_records_of_training(run, self._last)
        if left_out and self._last:
            self._keep_the_rest(run, self._last)
        if notebook is self._notebook and not has_failed:
            self._keep_eager_weights(run)
        elif self._last:
            run.layers, run.held_models = self._last.layers, self._last.held_models
        if not self._row.part:
            self._plain.forget([self._row.cell_id])
        self._plain.runs[self._row] = run
        notebook.after_run(run, self._last, replay=self._replay)
        if self._replay and self._last and (behind := notebook.staleness.left_behind(self._row)):
            lines = listing(f"`{first_line(entry.text)}`" for entry in behind)
            print(f"The graph does not need these cells, so they keep their old values: {lines}.")

    def _note_effects(self, run: CellRun) -> None:
        """Record what the cell did to the session. A refresh takes back what it would repeat."""
        run.uses = self._recorder.uses
        sets = run.uses.writing and (self._has_new_values or not self._replay)
        if sets or (run.uses.training and not self._replay):
            self._plain.namespace.trainings[self._row] = run.time
        self._open.forget_changes({name for name in run.mutated_names if _is_only_run(name, run)})
        if run.uses.training:  # a list of losses, say, is as much a result as the weights are
            self._open.keep_changes(but=_names_set_up(run))
            if run.mutation and self._last and (last := self._last.mutation):
                run.mutation.absorb(last)
                for name, ref in run.refs.items():
                    run.refs[name] = ref._replace(mutations=ref.mutations - {last})
            elif self._last and self._last.mutation and self._last.text == run.text:
                run.mutation, run.mutated_names = self._last.mutation, self._last.mutated_names
        run.blocks = self._notebook.note_blocks(self._row, self._cells)
        bound = (self._names.certain - self._names.loop_targets) & run.defs.keys()
        run.models = {k for k in bound if object_kinds.holds_graph_parts(run.defs[k].value)}
        if self._trained and (run.uses.writes or run.uses.running):
            earlier = self._last.uses.writes if self._last else {}
            new = {key for key, value in run.uses.writes.items() if earlier.get(key) != value}
            edited = {run.uses.writers[key] for key in new & earlier.keys()}
            new |= {key for key, writer in run.uses.writers.items() if writer in edited}
            if self._only_follows_training(run):
                before = self._trained.items()
                new -= {r.identity for r, v in before if array_digest(v) != earlier.get(r.identity)}
            unchanged = {one.source for one in self._repeats.varying} if self._repeats else set()
            if not self._has_new_values or run.uses.writing <= unchanged:
                new = set()
            self._notebook.core.variables.restore(self._trained, but=new)
            trained = (
                r
                for r, v in self._trained.items()
                if r.identity in new and array_digest(v) != earlier.get(r.identity)
            )
            if names := listing([resource.handle.name for resource in trained]):
                print(f"Replaced, as this cell now sets other values: {names}.")

    def _only_follows_training(self, run: CellRun) -> bool:
        """Whether its new values must not replace what later cells have trained."""
        if not (self._repeats and self._repeats.is_trained_since):
            return False
        return self._repeats.only_training_changed or run.uses.writing <= self._repeats.loads

    def _reset_metrics(self, run: CellRun) -> None:
        """`compile` takes a metric as it is, with the counts of the model that had it before."""
        with self._notebook.core.unreported():
            for name in run.refs:
                for metric in object_kinds.metrics_in(self._plain.namespace.names.get(name)):
                    metric.reset_state()

    def _keep_records_of_training(self, run: CellRun, last: CellRun) -> None:
        """A refresh does not train, so ``losses = []`` must not empty what training has filled."""
        namespace, scope = self._plain.namespace, self._notebook.cell_list.scope()
        for name in run.defs.keys() & last.defs.keys() - self._notebook.staleness.names_read():
            old, new = last.defs[name], run.defs[name]
            owners = (scope.owners.get(mutation) for mutation in old.mutations)
            is_filled = any(e and e.run and e.run.uses.training for e in owners)
            if is_filled and not old.is_dropped and old.version == namespace.version_of(new):
                run.defs[name], namespace.names[name] = old, old.value

    def _keep_eager_weights(self, run: CellRun) -> None:
        """Layers that this cell puts on a graph cell's are eager, and `fit` has trained them."""
        layers, entry = self._notebook.plain_layers, self._entry
        layers.note(run, entry, self._plain.namespace.names)
        keeps = self._is_due and (self._replay or not run.uses.training)
        varies = self._repeats is not None and self._repeats.may_vary
        for said in layers.carry(
            run, entry, self._layers, keeps=keeps, is_new=self._has_new_values, varies=varies
        ):
            print(said)

    @staticmethod
    def _keep_the_rest(run: CellRun, last: CellRun) -> None:
        """What the statements that were left out did last time still counts."""
        run.defs = last.defs | run.defs
        run.can_rerun &= last.can_rerun
        run.uses.training |= last.uses.training
        run.uses.running |= last.uses.running
        run.uses.reading |= last.uses.reading
        if last.uses.training and last.mutation and not (run.mutation or last.mutation.undone):
            run.mutation, run.mutated_names = last.mutation, last.mutated_names


def _names_set_up(run: CellRun) -> set[str]:
    """The names whose values the cell may change otherwise than by training."""
    found: set[str] = set()
    for statement in statements_in(run.text):
        names, source = statement.names, statement.source
        changes = names.stores or names.arguments or names.receivers
        if source in run.uses.setup if source in run.uses.training else changes:
            found |= names.refs | names.optional
    return found.union(*(run.reaches.get(name, ()) for name in found))


def _is_only_run(name: str, run: CellRun) -> bool:
    """Whether only `fit` and its kin have changed a model, as by building its optimizer."""
    call = re.compile(rf"\b{re.escape(name)}\.(fit|evaluate|predict|\w+_on_batch)\(")
    users = [
        statement.source
        for statement in statements_in(run.text)
        for names in [statement.names]
        for read in [names.refs | names.optional]
        if name in read.union(*(run.reaches.get(k, ()) for k in read))
    ]
    ran = (run.uses.training | run.uses.running) - run.uses.setup
    return bool(users) and all(source in ran and call.search(source) for source in users)
