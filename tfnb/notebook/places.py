"""Which cell of the notebook made which cell of the graph."""

from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from tfnb.notebook.front_end import VisibleCell


class Place(NamedTuple):
    cell_id: str
    part: int | str = 0  # 0 is the cell itself; others are what it ran, as with %run or s.load


class Made(NamedTuple):
    """What last ran in a place."""

    name: str
    source: str | None = None
    text: str = ""  # the whole notebook cell, if it began with the magic


class Places:
    def __init__(self) -> None:
        self.made: dict[Place, Made] = {}  # the latest last
        self.absent: set[Place] = set()  # deleted, or no graph cell any more
        self._by_name: dict[str, dict[Place, None]] = {}
        self.visible = []
        self.executed: set[str] = set()  # the ids of all cells that have run
        self._notebooks: dict[str, str] = {}  # by cell id, since notebooks may share a kernel

    @property
    def visible(self) -> list[VisibleCell]:
        """Of the notebook that last spoke."""
        return self._visible

    @visible.setter
    def visible(self, cells: list[VisibleCell]) -> None:
        self._visible, self._rows = cells, {cell.id: row for row, cell in enumerate(cells)}

    def _take(self, place: Place) -> Made:
        made = self.made.pop(place)
        del self._by_name[made.name][place]
        return made

    def note(self, place: Place, made: Made) -> None:
        if place in self.made:
            self._take(place)
        self.made[place] = made
        self._by_name.setdefault(made.name, {})[place] = None
        self.absent.discard(place)

    def of(self, name: str) -> list[Place]:
        """Those that are still there and have made this cell. The last one's version counts."""
        return [place for place in self._by_name.get(name, ()) if place not in self.absent]

    def in_cells(self, cell_ids: Iterable[str]) -> list[Place]:
        wanted = set(cell_ids)
        return [place for place in self.made if place.cell_id in wanted]

    def vacate(self, places: Iterable[Place]) -> list[str]:
        """Gives the names of the cells that no place makes any more."""
        leaving = [place for place in places if place not in self.absent]
        self.absent.update(leaving)
        names = dict.fromkeys(self.made[place].name for place in leaving)
        return [name for name in names if not self.of(name)]

    def see(self, notebook: str, cells: list[VisibleCell]) -> tuple[list[Place], list[Place]]:
        """Take in the notebook as it is now. Gives the places that have left, and come back."""
        self.visible = cells
        self._notebooks.update({cell.id: notebook for cell in cells})
        by_id = {cell.id: cell for cell in cells}

        def is_there(place: Place) -> bool:
            cell = by_id.get(place.cell_id)
            if cell is None:
                return self._notebooks.get(place.cell_id) != notebook and place not in self.absent
            if self.made[place].text:
                return cell.graph_code is not None
            return cell.type == "code" and (place.part == 0 or place not in self.absent)

        for place in [p for p, made in self.made.items() if made.text and p not in self.absent]:
            heir = self._upper_half(place, by_id[place.cell_id]) if place.cell_id in by_id else None
            if heir := heir or (None if is_there(place) else self._heir(self.made[place])):
                self.note(heir, self._take(place))
        there = {place for place in self.made if is_there(place)}
        return [p for p in self.made if p not in there], [p for p in self.absent if p in there]

    def _heir(self, made: Made) -> Place | None:
        """A cell that has not run, and is the same one under a new id, as after a paste."""
        for cell in self.visible:
            code = None if Place(cell.id) in self.made else cell.graph_code
            if code and (code[0] == made.name or cell.text == made.text):
                return Place(cell.id)
        return None

    def _upper_half(self, place: Place, cell: VisibleCell) -> Place | None:
        """A split leaves the id with the lower half, and the name and first line with the upper."""
        made = self.made[place]
        if cell.text == made.text:
            return None
        lost = _signs(made.name, made.source) - _signs(*cell.graph_code or (None, cell.text))
        for above in self.visible[: self.visible.index(cell)]:
            code = None if Place(above.id) in self.made else above.graph_code
            if code and lost & _signs(*code):
                return Place(above.id)
        return None

    def given_up(self) -> set[str]:
        """The names that cells ran under, and which none of those shows any more."""
        ran = ((self.made.get(Place(cell.id)), cell.graph_code) for cell in self.visible)
        names = [(made.name, code[0]) for made, code in ran if made and code]
        return {old for old, _ in names} - {new for _, new in names}

    def in_order(self, cells: Mapping[str, Any], before: Place | None = None) -> list[str]:
        """The cells as the notebook shows them, if that is known; or just those above a place."""
        row = self._rows
        if not row:
            return list(cells)
        rows = {
            m.name: row.get(p.cell_id, -1) for p, m in self.made.items() if p not in self.absent
        }
        limit = row.get(before.cell_id, len(row)) if before else len(row)
        return sorted((n for n in cells if rows.get(n, -1) < limit), key=lambda n: rows.get(n, -1))

    def shows(self, place: Place | None) -> bool:
        return place is not None and place.cell_id in self._rows


def _signs(name: str | None, source: str | None) -> set[tuple[str, str]]:
    first_line = (source or "").strip().partition("\n")[0]
    return {sign for sign in (("name", name or ""), ("line", first_line)) if sign[1]}
