"""A cell while its code runs. Nothing that it builds is part of the graph until it is published."""

import re
import sys
from collections.abc import Callable, Iterable
from types import FrameType
from typing import Any

from tfnb._tf import build_state, late_weights
from tfnb._tf import draft_ops as private
from tfnb._tf.tf2 import keras_owners
from tfnb._tf.tf2.cell_context import CellContext
from tfnb._tf.thread_state import ThreadState
from tfnb.base import callers
from tfnb.base.guard import atomic
from tfnb.build.build_time_assigns import BuildTimeAssigns
from tfnb.build.cell import Cell
from tfnb.build.collections import VisibleCollections
from tfnb.build.draft import Draft
from tfnb.build.from_ops import variable_parts
from tfnb.build.gradients import Gradients
from tfnb.build.names import LAYER, Claims, NodeNames
from tfnb.build.origins import Origins
from tfnb.build.seeds import Seeds
from tfnb.build.settling import Settler
from tfnb.build.statements import Statements
from tfnb.build.updates import Updates
from tfnb.graph.record import Definition, Port, Record, Resource

LineFinder = Callable[[FrameType | None], int | None]


class OpenCell:
    """The state of one cell from its first line until it is published or abandoned."""

    def __init__(
        self,
        draft: Draft,
        name: str,
        previous: Cell | None,
        hidden: Iterable[str],
        find_line: LineFinder,
        *,
        implicit: bool = False,
    ) -> None:
        self.draft = draft
        self.guard = draft.guard
        self.is_scratch = False  # it will not be published
        self.name = name
        self.previous = previous
        self.notebook_id: str | None = None
        self.last_run: list[Any] = []
        self.implicit = implicit  # opened by %tfnb auto
        self.is_ordered = not implicit
        self.replaces = previous.name if previous else name
        self.collections = VisibleCollections(draft, self.replaces, hidden)
        registry, claimed = draft.ledger.registry, previous.claims if previous else ()
        self.claims = Claims(registry, self.replaces, claimed, draft.is_in_use)
        self.names = NodeNames(self.claims, registry, claimed)
        self.origins = Origins(self)
        self.seeds = Seeds(draft, self.claims, previous.keras_seeds if previous else ())
        self.ops: dict[str, Any] = {}  # by logical name
        self.differentiated: list[Any] = []
        self.lines: dict[Record, int | None] = {}  # the records so far
        self.by_name: dict[str, Record] = {}
        self.initializers: dict[Resource, Record] = {}
        self.replaced: dict[Record, Definition] = {}  # earlier nodes that it changed, as they were
        self.inherited: list[Record] = []  # built by a run that failed, and used again
        self.notices: list[str] = []
        self.gradients = Gradients(self)
        self.assigns = BuildTimeAssigns(self)
        self.statements = Statements(self)
        self.updates = Updates(draft, self.ops, self.statements)
        self.captured: set[Record] = set()  # of other cells, held by its custom gradients
        self.refined: dict[Port, Any] = {}
        self.folded: list[Any] = []
        self.continued: set[Resource] = set()  # new variables that go on from earlier ones
        self._building = CellContext(
            draft.graph,
            self.updates,
            self.statements,
            self.assigns,
            claim_number=lambda layer: int(self.claims.take(LAYER + layer, "", int)),
            choose_seed=self.seeds.choose_for_keras,
            note_seed=self.seeds.note_drawn,
            drawn_seeds=draft.generated_seeds,
            notices=self.notices,
            as_tf1=implicit,
        )
        self.thread = ThreadState(self._building, self.seeds.next_for_op)
        self._find_line = find_line
        self.settler = Settler(self)
        self.settle = self.settler.settle

    def finish(self, source: str | None) -> None:
        """Do what is left on the cell's own thread when its code has ended."""
        self.thread.finish()
        owners, links = keras_owners.owners(self._building), self._building.links
        if not self.is_scratch and (owners or links):
            self.settle()
            self.guard.atomically(lambda: self.origins.follow_layers(owners, links, source))
            self.draft.values.eager.start()
            late_weights.adopt_training_state(self._building)
            late_weights.note_unbuilt(self._building, self.name, self.draft.values.eager)
        if self.origins.kept_lines:
            self.settle()
            self.guard.atomically(self.origins.keep_values)
        self.assigns.apply(final=True)
        self.assigns.withdraw()

    def made_layers(self) -> list[Any]:
        """Give the Keras layers that the cell has made, in that order."""
        return keras_owners.made_layers(self._building)

    def claim_name(self, requested: str, keep: bool = True) -> str:
        frame, leaf = sys._getframe(2), requested.rpartition("/")[2]
        site = build_state.keras_scope_site(frame)
        return self.names.take(requested, site, keep, lambda: callers.was_given(frame, leaf))

    def name_imported(self, physical: str) -> str:
        # The importer has told the name apart from retired ones too, which the user cannot see.
        stem = re.sub(r"_\d+$", "", physical)
        retired = not self.draft.is_in_use(stem)
        name = stem if retired and self.draft.graph.has_physical(stem) else physical
        return self.claim_name(name) if self.draft.is_in_use(name) else name

    def created(self, op: Any, physical: str) -> None:
        self.ops[op.name] = op
        self.settler.add(physical, self._find_line(sys._getframe(4)))
        self.draft.flow_contexts.note(op)
        self.updates.created(op)
        self.seeds.created(op, physical)

    def parts_of(self, handle: Record) -> list[Record]:
        """The records that come with a variable or table."""
        known = self.draft.variables.get(handle.physical or "")
        names = map(private.physical_of, variable_parts(known[0])) if known else ()
        parts = [self.draft.record_of.get(name) for name in names]
        parts.append(handle.resource.initializer if handle.resource else None)
        parts += (r for r in handle.consumers if r.name.startswith(handle.name + "/"))
        return [part for part in parts if part]

    @atomic
    def drop(self, records: list[Record]) -> None:
        """Leave these out of the cell. None of its other records may use them."""
        for record in records:
            del self.lines[record], self.by_name[record.name], self.ops[record.name]
        kept = self.previous.lines if self.previous else {}
        self.draft.ledger.discard([record for record in records if record not in kept])

    def abandon(self) -> None:
        """Leave the graph and the buffer as they were before the cell."""
        draft = self.draft
        self.assigns.take_back()
        self.origins.take_back()
        self.collections.collection_delta()
        self.settler.take_changed()
        draft.ledger.redefine(self.replaced)
        draft.inlined_calls.follow(self.replaced)
        kept = self.previous.lines if self.previous else {}
        draft.values.inherit_values(record.resource for record in kept if record.resource)
        draft.ledger.discard([record for record in self.lines if record not in kept])
