"""A notebook's plain cells and graph cells as one list, each with its last run and its text."""

from collections.abc import Iterable, Iterator

from tfnb.build.cell import Cell
from tfnb.core.core import Core
from tfnb.graph.order import postorder
from tfnb.notebook.cell_order import RowInfo
from tfnb.notebook.front_end import MAGIC, VisibleCell, parse
from tfnb.notebook.places import NotebookCellId, NotebookCellIds
from tfnb.notebook.plain_cells import PlainCells
from tfnb.notebook.scope import CellEntry, CellRun, NameScope, Position, is_import


def run_of(cell: Cell) -> CellRun | None:
    """None for a cell of an opened session, a load, or a ``with s.cell`` block."""
    return cell.last_run[0] if cell.last_run else None


class CellList:
    def __init__(self, core: Core, plain: PlainCells) -> None:
        self.places = NotebookCellIds()
        self.ran_at: dict[str, NotebookCellId] = {}  # each graph cell's latest run
        self.failed: dict[
            NotebookCellId, str
        ] = {}  # the text of a graph cell whose latest run raised
        self.reset_by: str | None = None  # the cell that reset the session, if one did
        self._first_at: dict[
            str, NotebookCellId
        ] = {}  # of the graph cells that have run without an id
        self._was_opened = False  # from a file
        self._core = core
        self._plain = plain

    def note(self, name: str, replaces: str | None, row: NotebookCellId) -> None:
        """A graph cell has run."""
        if replaces in self._first_at:
            self._first_at[name] = self._first_at.pop(replaces or "")
        if not row.has_id:
            self._first_at.setdefault(name, row)
        self.ran_at[name] = row
        self.failed.pop(row, None)

    def position(self, place: NotebookCellId) -> Position:
        part = place.part if isinstance(place.part, int) else 0
        return self._plain.order.rows.get(place.cell_id, -1), part

    def scope(self) -> NameScope:
        return NameScope(self._entries())

    def scope_for(self, name: str | None, row: NotebookCellId) -> tuple[NameScope, CellEntry]:
        """With the entry of a cell that is about to run. A plain one has no name."""
        key = name or row
        entries = list(self._entries())
        entry = next((entry for entry in entries if entry.key == key), None)
        if entry is None:
            entries.append(
                entry := CellEntry(key, self.position(row), name=name, builds=bool(name))
            )
        elif name:
            known = name in self.ran_at or self.places.of(name)
            entry.position = (
                min(entry.position, self.position(row)) if known else self.position(row)
            )
            entry.redefined_at = self.position(row) if self.position(row) > entry.position else None
        entry.cell_id, entry.is_visible = (
            row.cell_id if row.has_id else None,
            self.places.shows(row),
        )
        entry.just_run = self._plain.order.just_run(row.cell_id)
        return NameScope(entries), entry

    def infer_order(self, cell_id: str, refs: Iterable[str]) -> None:
        """A cell that reads what only a later one defines must stand below that one."""
        scope, own = self.scope(), CellEntry(None, self.position(NotebookCellId(cell_id)))
        outside = self._plain.namespace.from_outside

        def definers(names: Iterable[str], reader: CellEntry) -> Iterator[CellEntry]:
            found = (scope.find(name, reader) for name in names if name not in outside)
            return (f.entry for f in found if f and not is_import(f.definition.value))

        def later_sources(entry: CellEntry) -> Iterator[CellEntry]:
            refs = entry.run.refs.items() if entry.run else ()
            sources = definers((name for name, ref in refs if not ref.is_optional), entry)
            return (source for source in sources if source.position >= own.position)

        later = [entry for entry in definers(refs, own) if entry.position > own.position]
        needed = postorder(later, later_sources)
        if needed and not any(e.position[0] == own.position[0] or e.is_visible for e in needed):
            ids = list(self._plain.order.rows)
            self._plain.order.move_above(cell_id, list({ids[e.position[0]] for e in needed}))

    def rows(self) -> dict[str, RowInfo]:
        """By cell id."""
        return {
            entry.cell_id: RowInfo(
                entry.builds,
                frozenset(entry.run.defs),
                frozenset(name for name, ref in entry.run.refs.items() if not ref.is_optional),
            )
            for entry in self._entries()
            if entry.cell_id and entry.run
        }

    def _entries(self) -> Iterator[CellEntry]:
        cells, places = self._core.cells, self.places
        shown = {cell.id: cell for cell in places.visible}
        unrun = {cell.id: cell for cell in self.unrun()}
        taken = set()
        for name, cell in cells.items():
            if cell.source is not None:
                yield (entry := self._graph_entry(name, cell, shown))
                taken.add(entry.cell_id)
        for place, run in self._plain.runs.items():
            visible = shown.get(place.cell_id) if not place.part else None
            blocks = tuple(name for name in run.blocks if name in cells)
            taken.add(place.cell_id)
            yield CellEntry(
                place,
                self.position(place),
                run,
                cell_id=place.cell_id if place.has_id else None,
                pending=visible.text if visible and run.text != visible.text else None,
                builds=bool(blocks),
                blocks=blocks,
                is_visible=visible is not None,
            )
        self._was_opened |= any(c.source is not None and not run_of(c) for c in cells.values())
        is_restored, first_texts = self._was_opened, self._plain.first_texts.get(places.path, {})
        for visible in (c for c in places.visible if c.id in unrun or c.id not in taken):
            code, place = visible.graph_code, NotebookCellId(visible.id)
            is_restored &= not code or visible.id in unrun
            if visible.id in unrun or (visible.is_plain and self._counts(visible)):
                yield CellEntry(
                    place,
                    self.position(place),
                    cell_id=visible.id,
                    pending=code[1] if code else visible.text,
                    builds=visible.id in unrun,
                    is_restored=is_restored,
                    opened_text=first_texts.get(visible.id, "") if is_restored else "",
                    saved_models=self._saved_models(visible),
                    is_headless=visible.id in places.headless,
                    is_visible=True,
                )

    def _saved_models(self, cell: VisibleCell) -> frozenset[str]:
        saved = (one for one in self._core.saved_layers if one.layers)
        own = (one for one in saved if one.cell_id == cell.id or one.source == cell.text)
        return frozenset(name for one in own for name in one.build_configs)

    def _graph_entry(self, name: str, cell: Cell, shown: dict[str, VisibleCell]) -> CellEntry:
        run, places = run_of(cell), self.places.of(name)
        last = self.ran_at.get(name)
        if places and (last is None or last.has_id):
            last = places[-1]
        rows = [*places, *filter(None, [self._first_at.get(name), last])]
        entry = CellEntry(name, min(map(self.position, rows), default=(-1, 0)), run, name)
        entry.builds = bool(cell.lines) or not (run and run.is_auto)
        if last is None:
            return entry
        entry.row, entry.cell_id = last, last.cell_id if last.has_id else None
        if self.position(last) > entry.position:
            entry.redefined_at = self.position(last)
        if not last.part and (visible := shown.get(last.cell_id)) and last in places:
            entry.is_visible = True
            if run is None or self.text_that_ran(last) not in (None, visible.text):
                entry.pending = (visible.graph_code or (None, visible.text))[1]
        elif code := parse(self.failed.get(last, "")):
            entry.pending = code[1]
        return entry

    def _counts(self, cell: VisibleCell) -> bool:
        """Whether a Run All would leave the cell's work in this session."""
        rows = self._plain.order.rows
        return rows.get(cell.id, -1) > rows.get(self.reset_by or "", -1)

    def latest_text(self, entry: CellEntry, row: NotebookCellId) -> str | None:
        """What the notebook's cell says now, if that is known apart from its last good run."""
        return self.places.shown(row).text if entry.is_visible else self.failed.get(row)

    def text_that_ran(self, place: NotebookCellId) -> str | None:
        """Of the version that is in the graph, if this is the place that it belongs to."""
        made = self.places.made.get(place)
        cell = self._core.cells.get(made.name) if made else None
        if made is None or cell is None or self.places.of(made.name)[-1:] != [place]:
            return None
        if not made.text:
            return cell.source if (run := run_of(cell)) and run.is_auto else None
        return made.text if cell.source == made.source else f"{MAGIC} {made.name}\n{cell.source}"

    def unrun(self) -> list[VisibleCell]:
        """Graph cells that are not in the graph, but for those that the reader has yet to reach."""
        places, cells, due = self.places, self._core.cells, []
        reached = False
        held = set(cells).difference(places.given_up())
        first_texts = set(self._plain.first_texts.get(places.path, {}).values())
        for cell in reversed(places.visible):
            reached |= cell.id in places.executed or NotebookCellId(cell.id) in places.made
            if cell.id in places.headless:
                due.append(cell)
            elif (code := cell.graph_code) and (reached or cell.text not in first_texts):
                made = places.made.get(NotebookCellId(cell.id))
                if self._counts(cell) and (made.name not in cells if made else code[0] not in held):
                    due.append(cell)
        return due[::-1]

    def not_reached(self) -> int:
        """How many graph cells further down have never run."""
        unrun, cells = self.unrun(), self._core.cells
        return sum(
            self._counts(cell)
            and code[0] not in cells
            and NotebookCellId(cell.id) not in self.places.made
            for cell in self.places.visible
            if (code := cell.graph_code) and cell not in unrun
        )

    def is_upper_half(self, previous: Cell | None, row: NotebookCellId) -> bool:
        """Whether the cell's earlier source is now spread over it and the cell below."""
        if previous is None or not self.places.shows(row):
            return False
        visible = self.places.visible
        index = next(i for i, cell in enumerate(visible) if cell.id == row.cell_id)
        halves = [(c.graph_code or (None, c.text))[1].split() for c in visible[index : index + 2]]
        whole = (previous.source or "").split()
        joined = [word for half in halves for word in half]
        return len(halves[0]) < len(whole) and whole[: len(joined)] == joined[: len(whole)]
