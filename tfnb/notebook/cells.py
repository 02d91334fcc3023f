"""A notebook's view of a session: which of its cells made which cells of the graph."""

import os
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping

from tfnb._tf import late_weights
from tfnb.base.contexts import interrupt_safe_context
from tfnb.base.text import count, listing
from tfnb.build.cell import Cell
from tfnb.build.ledger import UNDO_DEPTH
from tfnb.build.open_cell import OpenCell
from tfnb.build.publishing import Outcome
from tfnb.build.source_lines import line_in_notebook_cell
from tfnb.core.core import Core
from tfnb.notebook import draws, file_stamps
from tfnb.notebook.cell_list import CellList, run_of
from tfnb.notebook.front_end import VisibleCell, first_line
from tfnb.notebook.hyperparameters import Hyperparameters
from tfnb.notebook.model_users import release_old_models
from tfnb.notebook.name_refs import names_in
from tfnb.notebook.open_run import OpenRun, Rewind
from tfnb.notebook.places import LastRun, NotebookCellId
from tfnb.notebook.plain_cells import PlainCells
from tfnb.notebook.plain_layers import PlainLayers
from tfnb.notebook.saved_cells import NotebookCell, pair_with_saved
from tfnb.notebook.scope import CellEntry, CellRun, NameScope
from tfnb.notebook.session_uses import SessionUses
from tfnb.notebook.staleness import Staleness
from tfnb.results.cell_report import CellReport

_TRAINABLE = "trainable_variables"  # the collection


class Notebook:
    """Runs graph cells in one session, and follows their moves, renames and deletions."""

    def __init__(self, core: Core, plain: PlainCells) -> None:
        self.core = core
        self.cell_list = CellList(core, plain)
        self.places = self.cell_list.places
        self.announcements: list[str] = []  # for the next output
        self.history_steps = 0  # undos, redos and removals, which rebind names
        self.staleness = Staleness(plain.namespace, NameScope([]), ())
        self.hyperparameters = Hyperparameters(plain.namespace.names, core)
        self._plain = plain
        self._namespace = plain.namespace
        self._deleted: dict[str, tuple[Cell, list[str]]] = {}  # each with the order then
        self._shown = core.cells
        self.plain_layers = PlainLayers(core.saved_layers)
        core.layers_to_save = lambda: self.plain_layers.to_save(self.cell_list.scope())
        core.draws_to_save = lambda: draws.to_save(self.cell_list.scope(), core.saved_draws)

    # Running a cell.

    def _name_for(self, source: str, place: NotebookCellId | None, runs_once: bool) -> str:
        """For a cell that has none of its own."""
        made = self.places.made.get(place) if place else None
        if made and made.name.startswith("#"):
            return made.name
        if made and made.name in self.core.cells and self.places.of(made.name) == [place]:
            return self.core.unused_name()  # it has dropped its name, and is the same cell
        cells = {**self.core.cells, **{name: cell for name, (cell, _) in self._deleted.items()}}
        for name, cell in cells.items():
            taken = self.places.of(name) if place else runs_once and name in self.cell_list.ran_at
            if name.startswith("#") and cell.source == source and not taken:
                return name
        return self.core.unused_name()

    def _identify(
        self, name: str | None, source: str, place: NotebookCellId | None, runs_once: bool
    ) -> tuple[str, str | None]:
        """The cell's name in the session, and the name that it had there until now, if another."""
        saved = None
        if place not in self.places.made and name not in self.core.cells:
            cell = NotebookCell(place and place.cell_id, name, source)
            saved = pair_with_saved([cell], self.saved_cells(), is_whole_notebook=False).get(cell)
        if saved and not name and saved.startswith("#"):
            return saved, None
        name = name or self._name_for(source, place, runs_once)
        return name, self._renamed_from(place, name) or (
            saved if name not in self.core.cells else None
        )

    def saved_cells(self) -> dict[str, Cell]:
        """The cells of an opened session that no cell of the notebook has turned out to be."""
        return {
            name: cell
            for name, cell in self.core.cells.items()
            if cell.source is not None and not (run_of(cell) or self.places.of(name))
        }

    @interrupt_safe_context
    def cell(
        self,
        name: str | None,
        source: str,
        row: NotebookCellId,
        *,
        text: str = "",
        rewind: Rewind = Rewind.ALL,
        runs_once: bool = False,
        replay: bool = False,
        reset: Callable[[], None] | None = None,
    ) -> Iterator[CellReport]:
        """Build a graph cell, which finds each name as the cells above it left it.

        A cell of ``%tfnb auto`` has a `reset`, and behaves as a plain one would.
        """
        core, place = self.core, row if row.has_id else None
        name, replaces = self._identify(name, source, place, runs_once)
        if replaces:
            self._deleted.pop(name, None)
        self._bring_back([name])
        scope, entry = self.cell_list.scope_for(replaces or name, row)
        core.reserve_layer_numbers(
            n for run in self._plain.runs.values() for n in run.layer_numbers
        )
        report, was_stale = CellReport(name), core.stale
        open_run = OpenRun(self._namespace, scope, entry, source, names_in(source), rewind)
        outcomes: list[Outcome] = []
        # A refresh takes back the training that a graph cell does as it builds.
        is_repeat = replay and entry.run is not None and bool(entry.run.uses.training)
        trained, steps = core.variables.trained_values() if is_repeat else {}, core.steps
        has_failed, history_steps = True, self.history_steps

        def give_up() -> None:
            open_run.cancel(names_too=reset is None)  # the names go back with the graph
            self._namespace.redo(scope)
            if place and text:
                self.cell_list.failed[place] = text

        def finish() -> None:
            is_own_work = self.history_steps == history_steps
            run = open_run.finish(has_failed=has_failed, observe=is_own_work)
            run.has_failed = False  # what a cell of %tfnb auto built before an error counts
            run.is_auto, run.can_rerun = reset is not None, is_own_work
            if core.steps != steps:
                run.uses.training.add(source)
                core.variables.restore(trained, but=())
            if outcomes[0].overwritten or (core.steps != steps and not is_repeat):
                self._namespace.trainings[name] = run.time
            open_run.accept_own_writes()
            run.reads_trainable = _TRAINABLE in outcomes[0].cell.collections_read
            if run.mutation:
                run.mutation.cell = name
            self._shown = core.cells
            self.cell_list.note(name, replaces, row)
            if place:
                self.places.note(place, LastRun(name, source, text))
            if not (entry.run or run.is_auto):
                self.plain_layers.carry_to_graph(run, entry, scope, open_cell.made_layers())
            self.after_run(run, entry.run, replay=replay)
            report._fill(core, outcomes[0], was_stale)
            report._made_stale = [*report._made_stale, *self.stale_labels()[len(core.stale) :]]
            report._notes += self._remarks(name, open_run, entry)

        try:
            open_run.start(None if reset else self.random_state_of(entry, source))
            if not reset:
                self.hyperparameters.note_initial_values(source, is_in_graph=True)
            with core.cell(
                name,
                outcomes,
                source=source,
                replaces=replaces,
                find_line=line_in_notebook_cell(self._namespace.names),
                as_plain=reset is not None,
                reset=reset,
                below=[] if reset else scope.graph_cells(below=entry),
            ) as open_cell:
                open_cell.last_run.append(open_run.run)
                self._say_what_is_kept(open_cell, entry, source, replay=replay)
                open_cell.notebook_id = place.cell_id if place and text else None
                open_cell.origins.is_upper_half = self.cell_list.is_upper_half(
                    open_cell.previous, row
                )
                unrun = (e for e in scope.entries if e.builds and e is not entry)
                open_cell.origins.unrun_sources = [e.pending for e in unrun if e.pending]
                yield report
                open_run.run.reads_values = open_cell.assigns.has_read
                has_failed = False
        finally:
            finish() if outcomes else give_up()

    def random_state_of(self, entry: CellEntry, text: str) -> draws.State | None:
        """Give the state of NumPy's generator in the cell's last run, also before a save."""
        if entry.run:
            return entry.run.random_state
        return draws.take_saved(self.core.saved_draws, entry, text)

    def _say_what_is_kept(
        self, cell: OpenCell, entry: CellEntry, source: str, *, replay: bool
    ) -> None:
        """Tell a graph cell which of its new values must not replace the trained ones."""
        if not (earlier := cell.previous and cell.previous.source):
            return
        staleness, assigns = self.staleness, cell.assigns
        repeats = staleness.repeats(entry, earlier, source)
        has_new_data = staleness.has_new_data(entry)
        is_as_before = earlier == source and not has_new_data
        if replay:
            assigns.repeats_copies = not has_new_data
            assigns.keeps_trained, assigns.may_vary = is_as_before, repeats.may_vary
            assigns.keeps_training = repeats.is_trained_since and repeats.only_training_changed
            assigns.keeps_training_of_loaded = repeats.is_trained_since and bool(repeats.loads)
            assigns.keeps_rates = bool(staleness.trained.loads_of_own_checkpoints(entry, source))
        # A function's own lines do not tell what its callers gave it.
        same = (one for one in repeats.varying if is_as_before or not one.names.bodies)
        header = not (entry.run and entry.run.is_auto)
        if not (entry.run and file_stamps.changed(entry.run.files)):
            lines = (range(one.first_line, one.end[0] + 1) for one in same)
            cell.origins.kept_lines = {line + header for some in lines for line in some}

    def _remarks(self, name: str, open_run: OpenRun, entry: CellEntry) -> Iterator[str]:
        if len(self.places.of(name)) > 1:
            yield (
                f"Another cell of this notebook is named {name!r} too. The graph holds "
                "whichever ran last: to have both, rename one."
            )
        if undefined := self.staleness.undefined.get(name):
            yield f"No cell above defines {listing(undefined)}, so Run All would stop here."
        if (
            entry.cell_id
            and not (entry.is_visible or entry.run or entry.just_run)
            and open_run.forks
        ):
            yield (
                "This front end does not say where a cell is, so this one counts as the last. "
                "If it stands further up, Run All."
            )
        if entry.cell_id and not entry.is_visible and open_run.overruled:
            yield (
                f"This cell took {listing(sorted(open_run.overruled))} from the cells above it, "
                "not from a cell that first ran after it. If that one is above it too, Run All."
            )

    def end_refresh(self) -> None:
        """Leave the names of the cells that the graph depends on as a Run All does."""
        scope = self.cell_list.scope()
        names, read = self._namespace.names, self.staleness.names_read()
        held = [
            name
            for entry in scope.entries
            if entry.run and (entry.builds or entry.key in self.staleness.needed_keys)
            for name, made in entry.run.defs.items()
            if names.get(name) is made.value and (entry.builds or name in read)
        ]
        # A cell that has been deleted since may have been the last to bind a name.
        for name in read & scope.definers.keys() & names.keys():
            runs = (entry.run for entry in scope.definers[name] if entry.run)
            if all(run.defs[name].value is not names[name] for run in runs):
                held.append(name)
        self._namespace.point_at_last(held, scope)

    def after_run(self, run: CellRun, last: CellRun | None, *, replay: bool) -> None:
        """Give the cells below their turn again, and see what is stale."""
        scope = self.cell_list.scope()
        self._namespace.redo(scope)
        if replay:
            self._namespace.point_at_last(run.defs, scope)
        release_old_models(self._namespace.names, last, run)
        if not (run.has_failed or run.is_auto):
            is_in_graph = any(entry.name and entry.run is run for entry in scope.entries)
            made = self.hyperparameters.assigned_by(run.text, is_in_graph=is_in_graph)
            run.assignments = list(made)
        self.check(scope)
        is_needed = any(entry.run is run for entry in self.staleness.needed)
        if not is_needed and run.uses == SessionUses():  # eager code is left to Jupyter
            self.hyperparameters.forget(run.assignments)
            run.assignments = []
        self._namespace.tidy(scope, {entry.key for entry in self.staleness.due})
        self._plain.drop_overridden(scope, self.staleness.needed_keys)

    def _renamed_from(self, place: NotebookCellId | None, name: str) -> str | None:
        made = self.places.made.get(place) if place else None
        if made is None or made.name == name or self.places.of(made.name) != [place]:
            return None
        if name in self.core.cells:  # it takes another's name, and so has none of its own
            self._remove([made.name])
            return None
        return made.name

    # Following what happens to the cells.

    def check(self, scope: NameScope | None = None) -> None:
        """Mark the cells that would come out otherwise in a Run All."""
        scope = scope or self.cell_list.scope()
        core = self.core
        core.reorder(scope.graph_cells())
        self.announcements += self.hyperparameters.follow(scope)
        outdated: set[Hashable] = {*core.stale_in_graph(), *core.with_other_collections()}
        if users := [(e.key, e.run.uses) for e in scope.entries if e.run and e.run.uses.variables]:
            present = core.variables.identities()  # one that is gone has started afresh
            outdated.update(
                key for key, uses in users if uses.on_values and uses.variables - present
            )
        self.staleness = Staleness(self._namespace, scope, outdated)
        stale = self.staleness.stale
        self.core.mark_stale(name for e in stale for name in (e.name, *e.blocks) if name)

    def begin_refresh(self) -> None:
        """A variable that the refresh makes anew must not inherit a value that no line sets."""
        scope = self.cell_list.scope()
        for entry in scope.entries:
            if entry.run:
                entry.run.keep_assignments_of(entry.text)
        self.check(scope)

    def follow_history(self, kind: str) -> None:
        """Point the notebook's names and objects at the versions of the cells that count now."""
        cells = self.core.cells
        if kind in ("undo", "redo", "removal"):
            self.history_steps += 1
            gone = [cell for name, cell in self._shown.items() if differs(cells.get(name), cell)]
            back = [cell for name, cell in cells.items() if differs(self._shown.get(name), cell)]
            runs = list(filter(None, map(run_of, (*gone, *back))))
            names, scope = self._namespace.names, self.cell_list.scope()
            rebound = {
                name
                for run in runs
                for name, definition in run.defs.items()
                if kind != "removal" or names.get(name) is definition.value
            }
            self._namespace.point_at_last(rebound, scope)
            # Traced functions keep what `adapt` set, so a refresh must make that model anew.
            undone = (
                r for r in map(run_of, gone) if r and not (kind == "removal" and r.assignments)
            )
            self._namespace.take_back(undone, scope)
            self.check(scope)
        self._shown = cells

    def note_blocks(self, row: NotebookCellId, before: Mapping[str, Cell]) -> tuple[str, ...]:
        """Gives the cells that a plain one has made with loads and ``with s.cell`` blocks.

        They go when it does.
        """
        cells = [item for item in self.core.cells.items() if not late_weights.maker_of(item[0])]
        made = [n for n, cell in cells if cell.source is None and differs(before.get(n), cell)]
        for name in made:
            if row.has_id and name not in before and not self.places.of(name):
                self.places.note(NotebookCellId(row.cell_id, name), LastRun(name))
        return tuple(made)

    def leave(self, places: list[NotebookCellId]) -> None:
        """These places are deleted, or are no graph cells any more."""
        self._remove(self.places.vacate(places))

    def _remove(self, names: Iterable[str]) -> None:
        cells = self.core.cells
        if not (gone := [name for name in names if name in cells]):
            return
        self._deleted.update({name: (cells[name], list(cells)) for name in gone})
        self._deleted = dict(list(self._deleted.items())[-UNDO_DEPTH * 2 :])
        self.core.remove(gone)
        if nodes := sum(len(cells[name].lines) for name in gone):
            self.announcements.append(
                f"No longer in the notebook, so retired with {count(nodes, 'node')}: "
                f"{listing(gone)}. To get them back, with their values: %tfnb undo, or run the "
                "cell again."
            )

    def _bring_back(self, names: Iterable[str]) -> None:
        for name in names:
            if name in self._deleted and not self.core.is_building:
                self.core.bring_back(*self._deleted.pop(name))

    def see(self, path: str, cells: list[VisibleCell]) -> None:
        """Take in the notebook as the extension reports it."""
        self._plain.see(cells, self.places.left(path, cells))
        self._plain.first_texts.setdefault(path, {cell.id: cell.text for cell in cells})
        self._meet_saved(path, cells)
        left, back = self.places.see(path, cells)
        self.leave(left)
        self.places.absent.difference_update(back)
        self._bring_back(self.places.made[place].name for place in back)
        self.check()

    def _meet_saved(self, path: str, visible: list[VisibleCell]) -> None:
        """Find an opened session's cells in the notebook, which may have been edited since."""
        if not (saved := self.saved_cells()):
            return
        texts = {cell.id: cell.text for cell in visible}
        unknown = (cell for cell in visible if NotebookCellId(cell.id) not in self.places.made)
        cells = [NotebookCell(cell.id, *code) for cell in unknown if (code := cell.graph_code)]
        pairs = pair_with_saved(cells, saved, is_whole_notebook=True)
        for cell, name in pairs.items():
            assert cell.id is not None
            self.places.note(
                NotebookCellId(cell.id), LastRun(name, saved[name].source, texts[cell.id])
            )
        # Only the notebook that was saved can tell that a cell has been deleted since.
        if any(cell.id == saved[name].notebook_id for cell, name in pairs.items()):
            for name in saved.keys() - pairs.values():
                if (cell_id := saved[name].notebook_id) and NotebookCellId(
                    cell_id
                ) not in self.places.made:
                    self.places.note(
                        NotebookCellId(cell_id), LastRun(name, saved[name].source, "deleted"), path
                    )

    def changed_modules(self) -> list[str]:
        """The files of the user's modules that differ from what Python has imported."""
        return list(map(os.path.basename, file_stamps.changed(self._namespace.modules.stamps())))

    def stale_labels(self) -> list[str]:
        """The stale graph cells' names, and the plain cells that no stale graph cell stands for."""
        readers = self.staleness.readers()
        alone = (e for e in self.staleness.due if not (e.builds or e.name or readers[e]))
        plain = (
            f"the plain cell `{first_line(e.text)}`" for e in alone if e in self.staleness.stale
        )
        return [*self.core.stale, *plain]


def differs(a: Cell | None, b: Cell) -> bool:
    """Whether they come from different runs. Marking a cell outdated makes a copy of it."""
    return a is None or a.last_run is not b.last_run
