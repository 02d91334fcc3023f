"""What each cell's last run defined, read and changed, and which of those a cell should find."""

import bisect
from collections.abc import Container, Hashable, Iterable
from dataclasses import dataclass, field
from types import FunctionType
from typing import Any, NamedTuple

from tfnb._tf.object_kinds import is_part_of_a_model
from tfnb.notebook.assignments import Assignment
from tfnb.notebook.file_stamps import Stamps
from tfnb.notebook.mutations import Mutation
from tfnb.notebook.name_refs import names_in
from tfnb.notebook.object_states import ObjectState, content_digest, is_scalar
from tfnb.notebook.places import NotebookCellId
from tfnb.notebook.session_uses import SessionUses
from tfnb.notebook.statements import Statement, statements_in
from tfnb.notebook.user_code import is_library_code
from tfnb.session import Session

Position = tuple[int, int]  # a row of the notebook, and a part of what that row ran


def is_import(value: Any) -> bool:
    """Whether the value is the same whichever cell defines it, as a module or the session is."""
    return is_library_code(value) or type(value) is Session


@dataclass(eq=False)
class NameDef:
    """The value that one run of a cell gave to one name."""

    value: Any
    version: Hashable = None  # shared only by values that are proved equal; None until it is read
    identity: object = field(default_factory=object)
    parts: dict[int, Any] = field(default_factory=dict)  # the objects in the value, by id
    mutations: set[Mutation] = field(default_factory=set)  # of any of those, by any cell
    is_dropped: bool = False  # the name was bound again, and the value was too large to keep
    is_small: bool = False
    holds_a_model: bool = False  # or a part of one: a layer, a tensor or a variable of a graph

    @property
    def can_change(self) -> bool:
        """Whether a call could change the value in place."""
        value = self.value
        is_fixed = is_scalar(value) or type(value) is FunctionType or is_import(value)
        return self.is_dropped or not is_fixed

    def take_in(self, reached: dict[int, ObjectState], mutations: Iterable[Mutation]) -> None:
        """Note the objects that the value holds now, and the mutations of them."""
        if self.version is None:
            self.version = content_digest(self.value, reached) or self.identity
            self.holds_a_model = any(is_part_of_a_model(s.thing) for s in reached.values())
        self.parts.update((key, state.thing) for key, state in reached.items())
        self.mutations.update(m for m in mutations if not reached.keys().isdisjoint(m.touched))


class NameRef(NamedTuple):
    """What a run found under a name."""

    version: Hashable
    mutations: frozenset[Mutation]  # that were in effect on the value
    identity: object | None  # of the definition, if an equal copy of the value would not do
    is_optional: bool  # the cell may never have read it, or it is an import


@dataclass(eq=False)
class CellRun:
    """One run of a plain cell or a graph cell."""

    text: str
    time: int
    defs: dict[str, NameDef] = field(default_factory=dict)
    refs: dict[str, NameRef] = field(default_factory=dict)
    mutation: Mutation | None = None
    mutated_names: set[str] = field(default_factory=set)
    earlier_mutations: frozenset[Mutation] = frozenset()  # those of the cells above, at the time
    blocks: tuple[str, ...] = ()  # the cells that it made with `s.cell` or `s.load`
    layer_numbers: list[tuple[str, int]] = field(default_factory=list)  # that Keras gave out
    reaches: dict[str, set[str]] = field(default_factory=dict)  # what each ref's functions read
    uses: SessionUses = field(default_factory=SessionUses)
    models: set[str] = field(default_factory=set)  # its defs that hold a graph cell's layers
    held_models: dict[str, Any] = field(default_factory=dict)  # those, and any that it changed
    layers: list[Any] = field(default_factory=list)  # the eager ones that it put on those
    random_state: list[Any] | None = None  # NumPy's as it began, if it drew from that with no seed
    files: Stamps = field(default_factory=dict)  # that it names, and the user's modules
    assignments: list[Assignment] = field(default_factory=list)  # of hyperparameters
    omitted: frozenset[int] = frozenset()  # the statements that a refresh left out
    has_failed: bool = False
    reads_values: bool = False  # a graph cell has run the graph or read a variable
    reads_trainable: bool = False  # TensorFlow's list of them, which freezing any layer changes
    can_rerun: bool = True  # False if it resets, opens or refreshes the session
    is_auto: bool = False  # under %tfnb auto
    is_replay: bool = False  # a refresh ran it

    @property
    def skipped(self) -> list[Statement]:
        return [statements_in(self.text)[index] for index in self.omitted]

    def keep_assignments_of(self, text: str) -> None:
        """Drop those that the cell's new text does not make."""
        self.assignments = [one for one in self.assignments if one.target.is_set_by(text)]


@dataclass(eq=False)
class CellEntry:
    """One cell in the notebook's order."""

    key: Hashable
    position: Position
    run: CellRun | None = None
    name: str | None = None  # in the session, if it is a graph cell
    cell_id: str | None = None
    pending: str | None = None  # the text that the notebook shows, if that is not what ran
    builds: bool = False  # whether it has nodes in the graph, or will have
    blocks: tuple[str, ...] = ()  # those of its run's that are still in the session
    row: NotebookCellId | None = None  # where a graph cell last ran
    is_visible: bool = False  # the extension has said where it is
    is_restored: bool = False  # it may have run before the session was saved
    opened_text: str = ""  # of a restored cell, when the notebook was first seen
    saved_models: frozenset[str] = frozenset()  # its names that held saved layers of its own
    is_headless: bool = False  # the lower half of a split graph cell, with no %%graph yet
    # A graph cell that is defined again further down keeps its position, and runs from here.
    redefined_at: Position | None = None
    # The cells that a Run All has just run, where the order is not known. They count as above.
    just_run: Container[str | None] = ()

    @property
    def text(self) -> str:
        return self.pending if self.pending is not None else self.run.text if self.run else ""

    @property
    def drops_an_assignment(self) -> bool:
        """Whether an edit has taken out the line that set a hyperparameter."""
        made = self.run.assignments if self.run and self.pending is not None else ()
        return not all(one.target.is_set_by(self.text) for one in made)

    @property
    def sets_values(self) -> bool:
        """Whether it is a plain cell that sets the session's variables, as `assign` does."""
        run = self.run
        return bool(
            run and self.cell_id and run.uses.writing - run.uses.training and not run.has_failed
        )


class FoundDef(NamedTuple):
    entry: CellEntry
    definition: NameDef
    is_above: bool


class NameScope:
    """The names of a notebook, as each of its cells would find them in a Run All."""

    def __init__(self, entries: Iterable[CellEntry]) -> None:
        self.entries = sorted(entries, key=lambda entry: entry.position)
        self.by_key = {entry.key: entry for entry in self.entries}
        self.owners: dict[Mutation, CellEntry] = {}
        self.definers: dict[str, list[CellEntry]] = {}
        for entry in self.entries:
            if entry.run:
                for name in entry.run.defs:
                    self.definers.setdefault(name, []).append(entry)
                if entry.run.mutation:
                    self.owners[entry.run.mutation] = entry
        self._redefined = [entry for entry in self.entries if entry.redefined_at and entry.run]

    def graph_cells(self, below: CellEntry | None = None) -> list[str]:
        """The session's names for the cells that have ids, in order."""
        entries = (e for e in self.entries if e.cell_id and not (e.run and e.run.is_auto))
        later = (e for e in entries if below is None or e.position > below.position)
        return list(dict.fromkeys(n for e in later for n in (e.name, *e.blocks) if n))

    def is_above(self, other: CellEntry | None, entry: CellEntry) -> bool:
        if other is None or other.key == entry.key:
            return False
        if other.cell_id in entry.just_run:
            return True
        limit = entry.position if other.name else entry.redefined_at or entry.position
        return other.position < limit

    def mutations_above(self, entry: CellEntry) -> frozenset[Mutation]:
        return frozenset(m for m, owner in self.owners.items() if self.is_above(owner, entry))

    def find(self, name: str, entry: CellEntry) -> FoundDef | None:
        """The nearest definition above the cell, or else the last one of any other cell."""
        definers = self.definers.get(name, [])
        above = self._nearest(definers, entry, entry.position)
        if entry.redefined_at and not (above and above.name):
            plain = [other for other in definers if not other.name]
            above = self._nearest(plain, entry, entry.redefined_at) or above
        elif entry.redefined_at and not entry.cell_id:
            above = self._made_since(name, entry) or above
        for other in self._redefined if above else ():
            assert above and above.run and other.run and other.redefined_at
            is_between = above.position < other.redefined_at < entry.position
            if is_between and name in other.run.defs and other.run.time > above.run.time:
                above = other
        # In a person's own order, a loop's `x` must not take the place of a graph cell's.
        fresh = [e for e in definers if e.cell_id in entry.just_run and e.key != entry.key]
        fresh = [e for e in fresh if e.builds or not (above and above.builds)]
        above = max(fresh, key=lambda e: e.run.time if e.run else 0, default=above)
        found = above or next((e for e in reversed(definers) if e.key != entry.key), None)
        return FoundDef(found, found.run.defs[name], bool(above)) if found and found.run else None

    def _made_since(self, name: str, entry: CellEntry) -> CellEntry | None:
        """With no ids, an edited graph cell is a new one, which a cell that runs again should find.

        Give the last graph cell before that run which defines the name, and is not built on it.
        """
        built_on, found = set(names_in(entry.text).defs), None
        for other in self.entries:
            if other.run and entry.position < other.position < (entry.redefined_at or (-1, 0)):
                if not built_on.isdisjoint(other.run.refs):
                    built_on |= other.run.defs.keys()
                elif other.name and not other.cell_id and name in other.run.defs:
                    found = other
        return found

    @staticmethod
    def _nearest(definers: list[CellEntry], entry: CellEntry, limit: Position) -> CellEntry | None:
        end = bisect.bisect_left(definers, limit, key=lambda other: other.position)
        return next((e for e in definers[max(0, end - 2) : end][::-1] if e.key != entry.key), None)

    def last(self, name: str) -> NameDef | None:
        """The definition that a Run All ends with."""
        found = self.find(name, CellEntry(None, (2**62, 0)))
        return found.definition if found else None
