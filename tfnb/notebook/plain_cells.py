"""The runs of a kernel's plain cells, which outlast any one session."""

import difflib
from collections.abc import Container, Hashable, Iterable, Sequence
from typing import Any

from tfnb.notebook.cell_order import CellOrder, has_id
from tfnb.notebook.front_end import VisibleCell
from tfnb.notebook.mutations import Mutation
from tfnb.notebook.name_refs import names_in
from tfnb.notebook.namespace import Namespace
from tfnb.notebook.places import NotebookCellId
from tfnb.notebook.scope import CellEntry, CellRun, NameDef, NameRef, NameScope
from tfnb.notebook.session_uses import SessionUses

_SIMILAR = 0.6


class PlainCells:
    def __init__(self, names: dict[str, Any]) -> None:
        self.namespace = Namespace(names)
        self.order = CellOrder()
        self.runs: dict[NotebookCellId, CellRun] = {}
        self.first_texts: dict[str, dict[str, str]] = {}  # by notebook and cell id, when first seen
        self._before_loading: list[str] = []  # the rows of cells that ran before tfnb was loaded

    def forget(self, cell_ids: Iterable[str]) -> None:
        """These cells are deleted, or are no plain cells any more."""
        gone = set(cell_ids)
        self.runs = {place: run for place, run in self.runs.items() if place.cell_id not in gone}

    def leave_session(self, variables: set[Any]) -> None:
        """The notebook has another session now, with variables of these identities."""
        self.namespace.once_defined = {name for run in self.runs.values() for name in run.defs}
        for run in self.runs.values():
            run.blocks, run.models = (), run.models if variables else set()
            if not run.uses.variables <= variables:
                run.uses = SessionUses(run.uses.training)

    def rename(self, old: str, new: str) -> None:
        """The cell has another id, as after a paste."""
        for place in [place for place in self.runs if place.cell_id == old]:
            run = self.runs[place._replace(cell_id=new)] = self.runs.pop(place)
            if run.mutation:
                run.mutation.cell = place._replace(cell_id=new)
        self.order.replace(old, new)

    def see(self, cells: Sequence[VisibleCell], left: Iterable[str]) -> None:
        """Take in a notebook's cells. Those of `left` were in it, and are not now."""
        by_text = {run.text: i for i in left if (run := self.runs.get(NotebookCellId(i)))}
        new = [cell for cell in cells if cell.is_plain and cell.id not in self.order.rows]
        for is_exact in (True, False):
            for cell in (cell for cell in new if cell.id not in self.order.rows):
                if cell.text in by_text:
                    self.rename(by_text.pop(cell.text), cell.id)
                else:
                    self.recognize(cell.id, cell.text, is_exact=is_exact)
        self.forget([*left, *(cell.id for cell in cells if not cell.is_plain)])
        self.order.see([cell.id for cell in cells])

    def recognize(self, cell_id: str, text: str, *, is_exact: bool = False) -> None:
        """If a cell with a new id is one that ran before tfnb was loaded, it takes that row."""

        def likeness(row: str) -> float:
            run = self.runs[NotebookCellId(row)]
            if is_exact or run.text.strip() == text.strip():
                return float(run.text.strip() == text.strip())
            shares_names = not names_in(text).defs.isdisjoint(run.defs)
            return shares_names * difflib.SequenceMatcher(None, run.text, text).ratio()

        rows = [row for row in reversed(self._before_loading) if NotebookCellId(row) in self.runs]
        if rows and cell_id not in self.order.rows:
            best = max(rows, key=likeness)
            if likeness(best) >= _SIMILAR:
                if likeness(best) == 1:
                    self.runs[NotebookCellId(best)].text = text  # the history strips it
                self.rename(best, cell_id)

    def adopt(self, texts: Sequence[str]) -> None:
        """Record the cells that ran before tfnb was loaded, as far as their texts tell."""
        names, entries = self.namespace.names, []
        texts = list(dict.fromkeys(reversed([text for text in texts if text.strip()])))[::-1]
        last = {name: text for text in texts for name in names_in(text).defs if name in names}
        for index, text in enumerate(texts):
            run = CellRun(text, next(self.namespace.clock))
            for name in names_in(text).defs & last.keys():
                is_last = last[name] is text
                run.defs[name] = (
                    NameDef(names[name]) if is_last else NameDef(None, object(), is_dropped=True)
                )
            self._before_loading.append(row := self.order.append(None))
            self.runs[NotebookCellId(row)] = run
            entries.append(CellEntry(NotebookCellId(row), (index, 0), run))
        scope = NameScope(entries)
        for entry in entries:
            self._adopt_refs(entry, scope)

    def _adopt_refs(self, entry: CellEntry, scope: NameScope) -> None:
        assert entry.run
        run, names = entry.run, names_in(entry.run.text)
        mutation = Mutation(entry.key)
        for name in names.refs | names.optional:
            if not ((found := scope.find(name, entry)) and found.is_above):
                continue
            definition = found.definition
            version = self.namespace.version_of(definition)
            is_changed = definition.can_change and name in names.stores | names.receivers
            identity = definition.identity if is_changed else None
            run.refs[name] = NameRef(version, frozenset(definition.mutations), identity, True)
            if is_changed:
                mutation.touched.add(id(definition.value))
                mutation.lasting.add(id(definition.value))
                run.mutated_names.add(name)
        run.earlier_mutations = frozenset(self.namespace.mutations)
        if mutation.touched:
            run.mutation = mutation
            self.namespace.add(mutation, scope)

    def drop_overridden(self, scope: NameScope, needed: Container[Hashable]) -> None:
        """Forget runs without an id that nothing can find any more, so that they do not pile up."""
        builders = [e.redefined_at or e.position for e in scope.entries if e.builds]
        end = max(builders, default=(-1, 0))
        read = {name for e in scope.entries if e.run and e.position > end for name in e.run.refs}
        for entry in scope.entries:
            place, run = entry.key, entry.run
            if (
                isinstance(place, NotebookCellId)
                and run
                and not has_id(place.cell_id)
                and place not in needed
            ):
                is_found = any(scope.definers[n][-1] is entry or n in read for n in run.defs)
                if not (is_found or run.mutation):
                    self.runs.pop(place, None)
