"""Keeps the session's variables and their linked eager ones at one value.

Values move only when the other side asks. During `fit`, all steps run on the eager copies, and the
session takes their values before it next reads or runs anything.
"""

import weakref
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
import tensorflow as tf

from tfnb._tf import draft_ops, eager_calls, eager_models, late_weights, links, patches
from tfnb._tf.links import Link
from tfnb._tf.tf2.cell_context import eagerly
from tfnb.base.text import listing
from tfnb.core.engine import Engine
from tfnb.errors import warn
from tfnb.graph import effects, kinds
from tfnb.graph.record import Port, Record, Resource, closure


class EagerSync:
    """Knows which side has each linked variable's latest value, and moves it on demand."""

    def __init__(self, engine: Engine, read: Callable[[Any], tuple[Resource, Any]]) -> None:
        """`read` gives a variable's latest version, and its value."""
        self._read = read
        self.has_originals = False
        self._engine = engine
        self._current: dict[Resource, Link] = {}  # the link whose eager value is the latest
        self._touched: dict[Link, None] = {}  # eager code may have changed these
        self._unjoined = weakref.WeakSet[Link]()  # touched while no cell had their proxies
        self._fitted = weakref.WeakSet[Link]()  # trained, even if their gradients were 0
        self._constants: dict[Port, tuple[Any, set[Resource]]] = {}
        self._settings: dict[Any, Any] = {}  # scalars that originals were set to, by identity
        self._version = -1
        self._is_pulling = False
        self._release: Any = None

    def start(self) -> None:
        """Follow eager calls from now on."""
        if self._release is None:
            holder = object()
            self._release = weakref.finalize(self, patches.release, holder)
            self._release.atexit = False
            patches.hold(holder, eager_models.patches())

    def close(self) -> None:
        if self._release:
            self._release()
        self._touched = {}

    # What eager code tells and asks.

    def touch(self, link: Link) -> None:
        self._touched[link] = None

    def is_current(self, link: Link) -> bool:
        self._follow_edits()
        return self._current.get(link.resource) is link and not self._engine.is_building

    def use(self, link: Link) -> None:
        self.refresh(link)
        self._touched[link] = None
        if (report := self._engine.on_access) and not eager_calls.calls.is_running:
            report(link.resource, None)

    def refresh(self, link: Link) -> None:
        """Give the eager variable the session's value."""
        if self.is_current(link):
            return
        engine = self._engine
        with engine.lock:
            self.pull()
            if (variable := self._variable_of(link)) is None:
                return
            link.resource, value = self._read(variable)
            link.give(value)
            if not engine.is_building:  # an assign of the cell may be waiting
                self._current[link.resource] = link

    def note_write(self, link: Link, *, is_assign: bool) -> None:
        link.is_set |= is_assign
        self._touched[link] = None
        engine = self._engine
        engine.writes += 1
        is_training = eager_calls.calls.is_running or (link.is_watched and link.is_trainable)
        if engine.on_access and not is_training and (resource := self._resource_of(link)):
            engine.on_access(resource, link.value())

    def before_call(self, trains: bool) -> None:
        if report := self._engine.runner.before_run:
            report(trains)

    def end_training(self) -> None:
        """Note that `fit` has ended, so that a `set_weights` after it is no step of its tape."""
        for link in self._touched:
            link.is_watched = False
            if link.is_adopted and link.is_trainable:
                self._fitted.add(link)

    def note_setup(self) -> None:
        if report := self._engine.on_setup:
            report()

    def adopt(self, cell: str, siblings: list[str], join: Callable[[], None]) -> None:
        """Run `join` as that cell, in the place of one whose model or its cell is renamed."""
        cells, label = self._engine.ledger.cells, cell.rpartition(" in ")[0]
        alike = (name for name in cells if name.rpartition(" in ")[0] == label)
        moved = (name for name in alike if late_weights.maker_of(name) not in cells)
        near = (n for n in cells if late_weights.maker_of(n) == late_weights.maker_of(cell))
        orphan = next(moved, None) or next((name for name in near if name not in siblings), None)
        self.note_setup()
        outcomes: list[Any] = []
        with self._engine.cell(cell, outcomes, replaces=None if cell in cells else orphan):
            join()
        if restarted := [record.name for outcome in outcomes for record in outcome.restarted]:
            warn(f"Starts afresh, as its definition changed: {listing(restarted)}.")
        for said in (said for outcome in outcomes for said in outcome.warnings):
            warn(said)

    def after_change(self) -> None:
        self._engine.runtime.steps += 1
        for watcher in self._engine.runner.log.watchers:
            watcher()

    def constant(self, tensor: Any) -> Any | None:
        """The eager value of a tensor that a layer keeps; None if it has no fixed one."""
        self._follow_edits()
        if (record := self._engine.draft.maker_of(tensor)) is None:
            return None
        port = record, tensor.value_index
        if port not in self._constants:
            cone, functions = closure([record]), self._engine.draft.library.functions.get
            if tensor.dtype == tf.variant or any(_varies(part, functions) for part in cone):
                return None
            with self._engine.runner.log.unrecorded():
                value = self._engine.runner.run(tensor)
            with eagerly():
                is_table = record.op in kinds.STATIC_TABLES
                eager = links.eager_table(*value) if is_table else tf.constant(value, tensor.dtype)
            self._constants[port] = eager, {part.resource for part in cone if part.resource}
        return self._constants[port][0]

    # What the session tells and asks.

    def outdate(self, resources: Iterable[Resource] | None) -> None:
        """Note that the session has changed these variables, or with None perhaps any."""
        if resources is None:
            self._current, self._constants = {}, {}
        elif self._current or self._constants:
            changed = frozenset(resources)
            for resource in self._current.keys() & changed:
                self._current.pop(resource, None)
            kept = self._constants.items()
            self._constants = {k: entry for k, entry in kept if changed.isdisjoint(entry[1])}

    def pull(self) -> None:
        """Take in what eager code has changed."""
        self._follow_edits()
        if self._touched:
            self._engine.guard.atomically(self._pull)

    def _follow_edits(self) -> None:
        if self._version != self._engine.ledger.version:
            self._version = self._engine.ledger.version
            self.outdate(None)
            self._touched.update(dict.fromkeys(self._unjoined))
            self._unjoined.clear()

    def _pull(self) -> None:
        if self._is_pulling:
            return
        touched, self._touched, self._is_pulling = self._touched, {}, True
        try:
            found = [(link, self._resource_of(link)) for link in list(touched)]
            self._unjoined.update(link for link, resource in found if resource is None)
            news = [(link, r, self._new_value(link, r)) for link, r in found if r is not None]
            values = {resource: value for _, resource, value in news if value is not None}
            store = self._engine.runtime.store
            store.trained.update(values)
            store.trained.update(r for link, r, _ in news if link in self._fitted)
            store.set_values(values)
            self._unjoined.update(link for link in touched if link.has_just_joined)
            for link, resource, value in news:
                link.is_watched = False
                if value is not None:
                    self._note_pulled(link, resource, value)
        finally:
            self._is_pulling = False

    def _note_pulled(self, link: Link, resource: Resource, value: Any) -> None:
        if link.is_original and link.is_set and not (value.shape or link.is_trainable):
            self._settings[resource.identity] = value
        link.note_shared(value)
        link.resource, self._current[resource] = resource, link

    def _new_value(self, link: Link, resource: Resource) -> Any | None:
        changed, has_just_joined = link.changed_value(), link.has_just_joined
        link.has_just_joined &= self._engine.is_building  # until it ends, the origin may change
        if changed is not None or not has_just_joined:
            return changed
        store, now = self._engine.runtime.store, link.value()
        if resource not in store.trained and not links.is_same(now, link.first):
            return now
        if link.joins > 1 or (held := store.value(resource)) is None:
            return None
        # A new optimizer does not inherit the learning rate that was set on the last one, unless
        # a refresh made it: that leaves out the cells that would set it again.
        setting = None if self._engine.ledger.is_joining else self._settings.get(resource.identity)
        if resource in store.trained and setting is not None and held == setting:
            return now
        if not (self._engine.is_building or links.is_same(now, np.asarray(held))):
            link.give(held)  # a layer that was made again finds the weights of the last one
        return None

    def _variable_of(self, link: Link) -> Any | None:
        if not link.is_original:
            return link.variable
        joined = self._engine.draft.graph.joined.get(id(link.eager))
        return joined.proxy if joined else None

    def _resource_of(self, link: Link) -> Resource | None:
        """The version of its variable that has the latest value. Settles no open cell."""
        resource = None if link.is_original else link.resource
        if link.is_original and (proxy := self._variable_of(link)) is not None:
            record = self._engine.draft.record_of.get(draft_ops.physical_of(proxy.op))
            resource = record.resource if record else None
        with self._engine.lock:
            return resource and self._engine.runtime.lineage.holder(resource)


def _varies(record: Record, functions: effects.Functions) -> bool:
    if record.op in kinds.PLACEHOLDERS or effects.changes_state(record.proto, functions):
        return True
    if record.resource and record.op not in (*kinds.VARIABLES, *kinds.STATIC_TABLES):
        return True
    return any(node.op in kinds.RANDOM for node, _ in effects.within(record.proto, functions))
