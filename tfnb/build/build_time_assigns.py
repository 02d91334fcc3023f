"""Values that a cell gives to variables as it builds, as `set_weights` does.

They take effect once. A cell keeps a fingerprint of each, so that a re-run which gives the same
values leaves alone whatever was trained since.

In a cell, ``w.assign(2.0)`` sets `w` to 2. Train it to 5 and run the cell again, and it stays 5.
"""

from collections.abc import Container, Iterable, Mapping
from dataclasses import dataclass, field
from traceback import walk_stack
from typing import TYPE_CHECKING, Any, Protocol

import numpy as np
import tensorflow as tf

from tfnb._tf import draft_ops as private
from tfnb.build.resources import InitializerDigests
from tfnb.graph import effects, kinds
from tfnb.graph.digests import array_digest
from tfnb.graph.record import Query, Record, Resource, closure

if TYPE_CHECKING:
    from tfnb.build.open_cell import OpenCell

Digests = tuple[str, ...]
UNKNOWN: Digests = ("unknown",)  # from a file that kept no fingerprint: taken for unchanged


class VariableValues(Protocol):
    """The session's variables."""

    eager: Any

    def inherit_values(
        self, resources: Iterable[Resource], aliases: Any = None
    ) -> list[Resource]: ...
    def are_trained(self, origins: Iterable[str]) -> bool: ...
    def digest(self, resource: Resource) -> str | None: ...
    def has_value(self, resource: Resource) -> bool: ...
    def initialize(self, resources: Iterable[Resource]) -> None: ...
    def swap(self, values: Mapping[Resource, Any]) -> dict[Resource, Any]: ...
    def evaluate(self, tensor: Any) -> Any: ...
    def read(self, variable: Any) -> Any: ...
    def write(self, variable: Any, value: Any) -> None: ...


@dataclass
class _Given:
    """What a cell has given one variable so far."""

    handle: Any
    values: list[Any] = field(default_factory=list)  # arrays, and tensors that need no feed
    digests: Digests = ()
    applied: int = 0
    source: Resource | None = None  # the variable that its last value is a copy of
    is_loaded: bool = False  # its last value is from a checkpoint


def assigned_digest(value: Any, dtype: Any) -> str:
    return array_digest(np.asarray(value, dtype.as_numpy_dtype)).hex()


class BuildTimeAssigns:
    """The values that one open cell gives to variables, and what they replaced."""

    def __init__(self, cell: "OpenCell") -> None:
        self.overwritten: dict[Resource, Any] = {}  # None where it had no value yet
        # What a refresh knows of this run, beside the last one:
        self.keeps_trained = False  # it has no new text or data
        self.may_vary = False  # its data comes from trained weights, or by chance
        self.repeats_copies = False  # the weights that it copies have been trained only below
        self.keeps_training = False  # only training has changed its data
        self.keeps_training_of_loaded = False  # so for the values from checkpoints
        self.keeps_rates = False  # a Run All would save its checkpoint with today's learning rate
        self.has_read = False  # the value of any variable
        self._read: dict[int, tuple[Any, Resource, str]] = {}  # by id: arrays that variables gave
        self._cell = cell
        self._trained: set[Resource | None] = set()  # by the cell itself
        earlier = cell.previous.assigns if cell.previous else {}
        self._earlier = {resource.identity: digests for resource, digests in earlier.items()}
        self._earlier |= cell.draft.unpublished_assigns.get(cell.name, {})
        self._given: dict[str, _Given] = {}  # by variable name

    def evaluate(self, tensor: Any) -> Any:
        return self._cell.draft.values.evaluate(tensor)

    def needs_feed(self, tensor: Any) -> bool:
        cone = closure([self._cell.draft.record(tensor.op)])
        return any(record.op in kinds.PLACEHOLDERS for record in cone)

    def note_read(self, array: Any, resource: Resource) -> None:
        self._read[id(array)] = array, resource, array_digest(np.asarray(array)).hex()

    def add(self, variable: Any, value: Any, written: Any = None) -> None:
        """Give a variable a value, after the cell's earlier assigns.

        `written` is the value as the user's code had it, which may be another's weights.
        """
        self._cell.statements.catch_up()
        is_tensor = tf.is_symbolic_tensor(value)
        given = value if is_tensor else np.array(value, variable.dtype.as_numpy_dtype)
        self.give(private.handle_op(variable), given, written)

    def give(self, handle: Any, value: Any, written: Any = None) -> None:
        """Give a value to the variable of this handle op.

        `value` is an array of the variable's dtype, or a tensor that needs no feed.
        """
        draft = self._cell.draft
        if handle.graph is not draft.graph:
            draft.record(handle)  # says whose it is
        is_loaded = any(f.f_code.co_name == "load_weights" for f, _ in walk_stack(None))
        if is_loaded and self.keeps_rates and "/learning_rate" in draft.record(handle).name:
            return
        given = self._given.setdefault(private.physical_of(handle), _Given(handle))
        given.is_loaded = is_loaded
        if _is_array(value):
            _, source, digest = self._read.get(id(written), (None, None, ""))
            is_copy = (own := array_digest(value).hex()) == digest
            given.source = source if is_copy else None
            given.digests += (f"{own} {source.origin}" if source and is_copy else own,)
            given.values.append(value)
            return
        port = draft.record(value.op), value.value_index
        fingerprint = InitializerDigests(draft.generated_seeds).of_tensor(port)
        self.apply()  # it may read what was given before
        if self._reads_trained(port[0]):
            self.has_read = True
            value = np.array(self.evaluate(value), value.dtype.as_numpy_dtype)
            fingerprint += f" {array_digest(value).hex()}"
        given.digests += (fingerprint,)
        given.values.append(value)
        self.apply()

    def _reads_trained(self, record: Record) -> bool:
        """Whether a re-run may find other values. Eagerly, it would make its own variables anew."""
        handles = (r for r in closure([record]) if r.op in kinds.VARIABLES)
        return not all(self._is_own(r) or "seed_generator" in r.name for r in handles)

    def _is_own(self, handle: Record) -> bool:
        is_ours = handle.cell in (self._cell.name, self._cell.replaces)
        return is_ours and handle.resource not in self._trained

    def latest(self, variable: Any) -> Any:
        """The array that this cell last gave the variable, unless a run may have changed it."""
        given = self._given.get(private.physical_of(private.handle_op(variable)))
        waiting = given is not None and given.applied < len(given.values)
        return given.values[-1] if given and waiting and _is_array(given.values[-1]) else None

    def apply(self, *, final: bool = False, regardless: Container[Any] = ()) -> None:
        """Set the variables whose values, so far or in the end, are not those of the last run."""
        arrays: dict[Resource, Any] = {}
        for resource, given in self._resources():
            if given.applied == len(given.values):
                continue
            if not (given.applied or resource in regardless) and self._same(resource, given, final):
                continue
            waiting, given.applied = given.values[given.applied :], len(given.values)
            for value in waiting:
                if not _is_array(value):
                    self._set(arrays)
                    arrays, value = {}, self.evaluate(value)
                arrays[resource] = value
        self._set(arrays)

    def withdraw(self) -> None:
        """Let a variable start from its initializer if it still has a value that is set no more."""
        cell, given = self._cell, {resource.identity for resource, _ in self._resources()}
        ledger, values = cell.draft.ledger, cell.draft.values
        gone = {key: digests[-1] for key, digests in self._earlier.items() if key not in given}
        if not gone:
            return
        cell.settle()
        others = [other for name, other in ledger.cells.items() if name != cell.replaces]
        set_elsewhere = {resource.identity for other in others for resource in other.assigns}
        own = (record.resource for record in cell.lines if record.resource)
        unset = [
            resource
            for resource in dict.fromkeys([*own, *(r for other in others for r in other.origins)])
            if resource.identity in gone.keys() - set_elsewhere
            and values.digest(resource) == gone[resource.identity].partition(" ")[0]
        ]
        self._set(dict.fromkeys(unset))

    def before_run(self, query: Query) -> None:
        """Apply the values that a run inside the cell needs.

        A cell that sets variables and then trains starts from those values each time.
        """
        cone, functions = query.needed(), self._cell.draft.library.functions.get
        acting = [record for record in cone if effects.changes_state(record.proto, functions)]
        trains = not all(effects.is_layer_update(record.proto, functions) for record in acting)
        touched = cone if trains else [source for r in acting for source, _ in r.inputs]
        resources = {record.resource for record in touched}
        self.apply(regardless=resources)
        self._trained |= resources

    def _set(self, arrays: Mapping[Resource, Any]) -> None:
        def swap() -> None:
            self.overwritten = self._cell.draft.values.swap(arrays) | self.overwritten

        if arrays:
            self._cell.guard.atomically(swap)

    def _same(self, resource: Resource, given: _Given, final: bool) -> bool:
        earlier = self._earlier.get(resource.identity, ())
        if not self._cell.draft.values.has_value(resource):
            return False
        if earlier and self.keeps_trained and (self.has_read or self.may_vary):
            return True  # so other values are no news
        keeps = self.keeps_training or (self.keeps_training_of_loaded and given.is_loaded)
        if keeps and self._is_trained_since(resource, earlier):
            return True
        digests = given.digests[: len(given.values)]
        if earlier == UNKNOWN:
            return True
        if given.source and len(earlier) == len(digests) == 1:
            is_repeat = self.repeats_copies or self._is_own(given.source.handle)
            if is_repeat and earlier[0].partition(" ")[2] == given.source.origin:
                return True  # the same copy, of what training has changed since
        earlier = earlier if final else earlier[: len(digests)]
        # A file of format 2 has the fingerprint of an expression, without that of its value.
        return len(digests) == len(earlier) and all(map(str.startswith, digests, earlier))

    def _is_trained_since(self, resource: Resource, earlier: Digests) -> bool:
        values = self._cell.draft.values
        is_as_set = bool(earlier) and values.digest(resource) == earlier[-1].partition(" ")[0]
        return values.are_trained([resource.origin]) and not is_as_set

    def _resources(self) -> Iterable[tuple[Resource, _Given]]:
        for given in list(self._given.values()):
            handle: Record = self._cell.draft.record(given.handle)
            if handle.resource:
                yield handle.resource, given

    def digests(self) -> dict[Resource, Digests]:
        return {resource: given.digests for resource, given in self._resources()}

    def take_back(self) -> None:
        """Restore the values from before the cell, but for those that it went on to train."""
        draft = self._cell.draft
        draft.values.swap({r: v for r, v in self.overwritten.items() if r not in self._trained})
        if trained := self._trained.intersection(self.overwritten):
            kept = {r.identity: digests for r, digests in self.digests().items() if r in trained}
            draft.unpublished_assigns[self._cell.name] = kept
        self.overwritten = {}


def _is_array(value: Any) -> bool:
    return isinstance(value, np.ndarray)
