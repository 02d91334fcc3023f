"""The Python names that graph cells read, and whether their own cells have changed them since."""

import ast
import dis
import re
import warnings
from collections.abc import Hashable, Iterable, Mapping
from dataclasses import dataclass, field
from types import CodeType, ModuleType
from typing import Any, NamedTuple

from IPython.core.inputtransformer2 import TransformerManager

from tfnb.notebook.value_prints import Print, globals_of, print_of


@dataclass(eq=False)
class Definition:
    """One name, as one cell of the notebook defines it."""

    cell: Hashable | None  # None once it no longer does: then the next to bind it takes over
    value: Any
    fingerprint: Print
    earlier: list[tuple[Any, Print]] = field(default_factory=list)  # which undo may bring back


class Reading(NamedTuple):
    definition: Definition
    digest: bytes

    @property
    def is_outdated(self) -> bool:
        return self.digest != self.definition.fingerprint.digest


class Readings:
    def __init__(self, namespace: dict[str, Any], undo_depth: int) -> None:
        self._namespace = namespace
        self._undo_depth = undo_depth
        self._last_bound_by: dict[str, Hashable] = {}
        self._definitions: dict[str, list[Definition]] = {}  # only of names that have been read

    def read(
        self,
        cell: Hashable,
        names: Iterable[str],
        binders: Mapping[str, Hashable],
        last_time: Mapping[str, Reading],
    ) -> dict[str, Reading]:
        """Call before the cell runs, as it may build the layers that it finds.

        `binders` is for the names that have been put back to an earlier cell's value.
        """
        namespace, binders = self._namespace, {**self._last_bound_by, **binders}
        found, waiting = {}, list(names)
        for name in waiting:
            if name in found or name not in namespace or isinstance(namespace[name], ModuleType):
                continue
            value, definer = namespace[name], binders.get(name)
            known = [d for d in self._definitions.get(name, ()) if d.value is value]
            # Two cells can bind one object, as they do a small number.
            same = [d for d in known if name in last_time and d is last_time[name].definition]
            definition = next(iter([*same, *(d for d in known if d.cell == definer), *known]), None)
            if definition is None and definer != cell:
                definition = Definition(definer, value, print_of(value))
                self._definitions.setdefault(name, []).append(definition)
            if definition is not None and definition.cell != cell:
                found[name] = Reading(definition, definition.fingerprint.digest)
                own = (f for f in definition.fingerprint.functions if f.__globals__ is namespace)
                waiting += (name for function in own for name in globals_of(function.__code__))
        return found

    def bound(
        self, cell: Hashable, before: Mapping[str, Any], text: str, *, failed: bool = False
    ) -> None:
        """A cell with this text has run, and found the namespace as `before`."""
        assigned = set() if failed else _assigned(text)
        names = {
            k
            for k, v in self._namespace.items()
            if k in assigned or k not in before or before[k] is not v
        }
        self._last_bound_by.update(dict.fromkeys(names, cell))
        for name, definitions in self._definitions.items():
            for definition in definitions:
                if name in names and definition.cell in (cell, None):
                    definition.cell = cell
                    self.redefine(definition, self._namespace[name])
                elif definition.cell == cell and not re.search(rf"\b{name}\b", text):
                    definition.cell = None
            if name in names and all(definition.cell != cell for definition in definitions):
                same = [d for d in definitions if d.value is self._namespace[name]]
                definitions += [Definition(cell, d.value, d.fingerprint) for d in same[:1]]

    def redefine(self, definition: Definition, value: Any) -> None:
        if value is definition.value:
            return
        known = next((mark for old, mark in definition.earlier if old is value), None)
        if hasattr(definition.value, "get_config") or hasattr(definition.value, "name"):
            kept = definition.earlier[-self._undo_depth :]
            definition.earlier = [*kept, (definition.value, definition.fingerprint)]
        definition.value, definition.fingerprint = value, known or print_of(value)

    def restored(self, values: Mapping[str, Any]) -> None:
        """An undo or a redo has brought these back."""
        for name, value in values.items():
            for definition in self._definitions.get(name, ()):
                if any(old is value for old, _ in definition.earlier):
                    self.redefine(definition, value)

    def hand_over(self, cells: Iterable[Hashable], heir: Hashable | None) -> None:
        """What these cells defined is now the heir's to define, or with None, anyone's."""
        gone = set(cells)
        for definitions in self._definitions.values():
            for definition in (d for d in definitions if d.cell in gone):
                definition.cell = heir
        binders = ((k, heir if c in gone else c) for k, c in self._last_bound_by.items())
        self._last_bound_by = {name: cell for name, cell in binders if cell is not None}


def _assigned(text: str) -> set[str]:
    """Names that a cell surely binds, which the namespace hides if they held that very object."""
    try:
        with warnings.catch_warnings(action="ignore"):  # the cell's own run has given them
            body = ast.parse(TransformerManager().transform_cell(text)).body
    except SyntaxError:
        return set()
    return {
        node.id
        for statement in body
        if isinstance(statement, ast.Assign | ast.AnnAssign) and statement.value
        for target in (
            statement.targets if isinstance(statement, ast.Assign) else [statement.target]
        )
        for node in ast.walk(target)
        if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)
    }


def names_read(*codes: CodeType) -> list[str]:
    """Those that the code of a cell takes from other cells: it reads them before it binds them."""
    read: dict[str, None] = {}
    bound: set[str] = set()
    for instruction in (i for code in codes for i in dis.get_instructions(code)):
        if instruction.opname in ("STORE_NAME", "STORE_GLOBAL"):
            bound.add(instruction.argval)
        elif instruction.opname in ("LOAD_NAME", "LOAD_GLOBAL") and instruction.argval not in bound:
            read[instruction.argval] = None
    inner = (c for code in codes for c in code.co_consts if isinstance(c, CodeType))
    return [*read, *(name for code in inner for name in globals_of(code) if name not in bound)]
