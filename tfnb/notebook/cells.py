"""A notebook's view of a session: its cells, their Python names, and what became of them."""

from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from typing import Any

import keras
import tensorflow as tf

from tfnb.base.blocks import block
from tfnb.base.guard import uninterrupted
from tfnb.base.text import count, listing
from tfnb.build.cell import Cell
from tfnb.build.ledger import UNDO_DEPTH
from tfnb.build.publishing import Outcome
from tfnb.build.source_lines import line_in_notebook_cell
from tfnb.core.core import Core
from tfnb.notebook.front_end import MAGIC, VisibleCell
from tfnb.notebook.outputs import Outputs
from tfnb.notebook.places import Made, Place, Places
from tfnb.notebook.readings import Readings
from tfnb.results.cell_report import STALE, CellReport

_OF_A_GRAPH = (
    *(tf.Operation, tf.Variable, tf.SparseTensor, tf.RaggedTensor, tf.IndexedSlices),
    *(keras.Layer, keras.Variable, keras.Optimizer, keras.KerasTensor, keras.Metric),
)


class Notebook:
    def __init__(
        self, core: Core, namespace: dict[str, Any], readings: Readings, outputs: Outputs
    ) -> None:
        self.core = core
        self.places = Places()
        self.announcements: list[str] = []  # for the next output
        self._namespace = namespace
        self._readings = readings
        self._outputs = outputs
        # Each cell that has run here, unlike those of a saved session, as `Readings` knows it.
        self._met: dict[str, Hashable] = {}
        self._deleted: dict[str, tuple[Cell, list[str]]] = {}  # each with the order then
        self._shown = core.cells

    # Running a cell.

    def _name_for(self, source: str, place: Place | None, runs_once: bool) -> str:
        """For a cell that has none of its own."""
        made = self.places.made.get(place) if place else None
        if made and made.name.startswith("#"):
            return made.name
        if made and made.name in self.core.cells and self.places.of(made.name) == [place]:
            return self.core.unused_name()  # it has dropped its name, and is the same cell
        cells = {**self.core.cells, **{name: cell for name, (cell, _) in self._deleted.items()}}
        for name, cell in cells.items():
            taken = self.places.of(name) if place else runs_once and name in self._met
            if name.startswith("#") and cell.source == source and not taken:
                return name
        return self.core.unused_name()

    @block
    def cell(
        self,
        name: str | None,
        source: str,
        place: Place | None,
        *,
        text: str = "",
        reads: Iterable[str] = (),
        runs_once: bool = False,
        replay: bool = False,
        reset: Callable[[], None] | None = None,
    ) -> Iterator[CellReport]:
        """With `replay`, the cell finds each name as it would in a "Run all".

        A cell of ``%tfnb auto`` has a `reset`, and behaves as a plain one would.
        """
        core, namespace = self.core, self._namespace
        name = name or self._name_for(source, place, runs_once)
        if replaces := self._renamed_from(place, name):
            self._deleted.pop(name, None)
        self._bring_back([name])
        report, at_start, key = CellReport(name), dict(namespace), place.cell_id if place else name
        rewound = self._earlier_values(name if name in core.cells else replaces, place, replay)
        namespace.update(rewound)
        if name in core.cells and self._met.get(name, key) != key:  # a copy, or half of a split
            self._readings.hand_over([self._met[name]], key)
            self._met[name] = key
        last_time = core.cells[name].readings if name in core.cells else {}
        readings = self._readings.read(key, reads, self._binders(), last_time)
        before = dict(namespace)
        outcomes: list[Outcome] = []
        was_stale = core.stale

        def give_up() -> None:
            if reset is None:  # the names go back with the graph
                back = (k for k, v in at_start.items() if k in rewound or belongs_to_a_graph(v))
                namespace.update({k: at_start[k] for k in back})

        def finish() -> None:
            cell = outcomes[0].cell
            cell.readings.update(readings)
            cell.bindings.update(
                (k, value)
                for k, value in namespace.items()
                if before.get(k) is not value and k[0] != "_" and belongs_to_a_graph(value)
            )
            self._readings.bound(key, before, source)
            namespace.update({k: at_start[k] for k, v in rewound.items() if namespace.get(k) is v})
            self._shown = core.cells
            self._met[name] = key
            if place:
                self.places.note(place, Made(name, source, text))
            if replay:
                namespace.update(self._later_values(name))
            self.check_readings()
            report._fill(core, outcomes[0], was_stale)
            if len(self.places.of(name)) > 1:
                report._notes.append(
                    f"Another cell of this notebook is named {name!r} too. The graph holds "
                    "whichever ran last: to have both, rename one."
                )

        try:
            with core.cell(
                name,
                outcomes,
                source=source,
                replaces=replaces,
                find_line=line_in_notebook_cell(namespace),
                as_plain=reset is not None,
                reset=reset,
            ):
                yield report
        finally:
            if outcomes:
                finish()
            else:
                uninterrupted(give_up)

    def _renamed_from(self, place: Place | None, name: str) -> str | None:
        made = self.places.made.get(place) if place else None
        if made is None or made.name == name or self.places.of(made.name) != [place]:
            return None
        if name in self.core.cells:  # it takes another's name, and so has none of its own
            self._remove([made.name])
            return None
        return made.name

    def _above(self, name: str | None, place: Place | None) -> list[str]:
        cells = self.core.cells
        if self.places.shows(place):
            return [other for other in self.places.in_order(cells, place) if other != name]
        return list(cells)[: list(cells).index(name)] if name in cells else []

    def _earlier_values(self, name: str | None, place: Place | None, every: bool) -> dict[str, Any]:
        """The names to put back as the cells before this one left them.

        By default just those that it rebinds, so that ``loss = loss + penalty`` starts from the
        earlier `loss` again. A value that a plain cell has since bound is left alone.
        """
        cells = self.core.cells
        own = cells.get(name or "")
        if own is None and not every:
            return {}
        earlier: dict[str, Any] = {}
        for other in self._above(name, place):
            earlier.update(cells[other].bindings)
        held = self._held([*cells.values(), *(cell for cell, _ in self._deleted.values())])
        wanted = held if every or own is None else held & own.bindings.keys()
        values = {key: value for key, value in earlier.items() if key in wanted}
        readings = own.readings.items() if every and own else ()
        rebound = {k: earlier.get(k, r.definition.value) for k, r in readings if k not in held}
        return rebound | values

    def _later_values(self, name: str) -> dict[str, Any]:
        """A cell that is run out of turn must not take a name back from a later one."""
        cells = self.core.cells
        order = self.places.in_order(cells)
        later = (cells[other].bindings for other in order[order.index(name) + 1 :])
        return {
            k: v for bindings in later for k, v in bindings.items() if k in cells[name].bindings
        }

    def _binders(self) -> dict[str, Hashable]:
        """For each name that holds a graph cell's value, that cell as `Readings` knows it."""
        return {
            key: self._met.get(name, name)
            for name, cell in reversed(self.core.cells.items())
            for key, value in cell.bindings.items()
            if self._namespace.get(key) is value
        }

    def _held(self, cells: Iterable[Cell]) -> set[str]:
        bindings = (pair for cell in cells for pair in cell.bindings.items())
        return {key for key, value in bindings if self._namespace.get(key) is value}

    # Following what happens to the cells.

    def check_readings(self) -> None:
        """Mark the cells stale whose Python names have been changed, or now mean another's."""
        cells, stale = self.core.cells, set()
        latest: dict[str, Any] = {}
        for name in self.places.in_order(cells):
            is_placed = bool(self.places.visible) and any(
                map(self.places.shows, self.places.of(name))
            )
            for key, reading in cells[name].readings.items():
                definition = reading.definition
                shadowed = is_placed and key in latest and belongs_to_a_graph(definition.value)
                if reading.is_outdated or (shadowed and latest[key] is not definition.value):
                    stale.add(name)
            latest.update(cells[name].bindings)
        self.core.mark_stale(stale)

    def follow_history(self, kind: str) -> None:
        """Point the notebook's names at the versions of the cells that count now."""
        cells = self.core.cells
        if kind in ("undo", "redo", "removal"):
            gone = [cell for name, cell in self._shown.items() if _differs(cells.get(name), cell)]
            back = [cell for name, cell in cells.items() if _differs(self._shown.get(name), cell)]
            keys = {key for cell in (*gone, *back) for key in cell.bindings}
            if kind == "removal":
                keys &= self._held([*self._shown.values(), *cells.values()])
            for name in self.places.in_order(cells):
                values = {k: v for k, v in cells[name].bindings.items() if k in keys}
                self._namespace.update(values)
                self._readings.restored(values)
            self.check_readings()
        self._shown = cells

    def note_others(self, cell_id: str, before: Mapping[str, Cell]) -> None:
        """A notebook cell's loads and ``with s.cell`` blocks go when it does."""
        for name, cell in self.core.cells.items():
            if cell.source is None and name not in before and not self.places.of(name):
                self.places.note(Place(cell_id, name), Made(name))

    def leave(self, places: list[Place], deleted: Iterable[str] = ()) -> None:
        """These places are deleted, or are no graph cells any more."""
        self._remove(self.places.vacate(places))
        gone = {*deleted, *(place.cell_id for place in places if not self.places.shows(place))}
        staying = {self._met.get(name) for name in self.core.cells}  # as a deleted copy's does
        self._readings.hand_over((cell for cell in gone if cell not in staying), None)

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

    def see(self, notebook: str, cells: list[VisibleCell]) -> None:
        known = {cell.id for cell in self.places.visible}
        left, back = self.places.see(notebook, cells)
        self.leave(left, known - {cell.id for cell in cells})
        self.places.absent.difference_update(back)
        self._bring_back(self.places.made[place].name for place in back)
        self.check_readings()

    # How the cells stand.

    def text_that_ran(self, place: Place) -> str | None:
        """Of the version that is in the graph, if this is the place that it belongs to."""
        made = self.places.made.get(place)
        cell = self.core.cells.get(made.name) if made and made.text else None
        if made is None or cell is None or self.places.of(made.name)[-1:] != [place]:
            return None
        return made.text if cell.source == made.source else f"{MAGIC} {made.name}\n{cell.source}"

    def unrun(self) -> list[VisibleCell]:
        """Graph cells that are not in the graph, though the notebook has been run past them."""
        places, cells, due = self.places, self.core.cells, []
        reached = False
        held = set(cells).difference(places.given_up())
        for cell in reversed(places.visible):
            reached |= cell.id in places.executed
            if (code := cell.graph_code) and (reached or self._follows_an_edit(cell)):
                made = places.made.get(Place(cell.id))
                if made.name not in cells if made else code[0] not in held:
                    due.append(cell)
        return due[::-1]

    def _follows_an_edit(self, cell: VisibleCell) -> bool:
        """As the second half of a cell that was split does."""
        visible = self.places.visible
        above = visible[max(0, visible.index(cell) - 1)]
        return self.text_that_ran(Place(above.id)) not in (None, above.text)

    def stale_ids(self) -> list[str]:
        return [place.cell_id for name in self.core.stale for place in self.places.of(name)[-1:]]

    def update_outputs(self) -> None:
        cells, stale = self.core.cells, self.core.stale

        def standing(key: Hashable, report: CellReport) -> str:
            name, made = report.name or "", report._made
            if made is None or made[0] is not self.core:
                return "Not in the graph: the session has been reset or replaced. Run it again."
            if name not in cells:
                return "Not in the graph any more: it was removed or undone. Run it again."
            if _differs(cells[name], made[1].cell):
                by_another = self.places.of(name)[-1:] not in ([], [key])
                why = "another cell of this name has run" if by_another else "this run was undone"
                return f"Not the version that is in the graph: {why}."
            return STALE if name in stale else ""

        self._outputs.update(standing, stale)


def _differs(a: Cell | None, b: Cell) -> bool:
    """Whether they come from different runs. Marking a cell outdated makes a copy of it."""
    return a is None or a.bindings is not b.bindings


def belongs_to_a_graph(value: Any, depth: int = 0) -> bool:
    if isinstance(value, list | tuple | dict) and value and depth < 2:
        first = next(iter(value.values() if isinstance(value, dict) else value))
        return belongs_to_a_graph(first, depth + 1)
    return isinstance(value, _OF_A_GRAPH) or bool(tf.is_symbolic_tensor(value))
