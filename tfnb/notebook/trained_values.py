"""How cells depend on trained values, which a refresh keeps and a Run All makes anew."""

import re
from collections.abc import Iterable

from tfnb.notebook.name_refs import RANDOM_STATE, TF_SEED, names_in
from tfnb.notebook.scope import CellEntry, NameScope
from tfnb.notebook.statements import statements_in

_TRAINS = re.compile(r"\.(fit|train_on_batch|apply_gradients)\(")
_UNSEEDED = re.compile(r"\b(default_rng|RandomState)\(\)")
_WRITES_A_CHECKPOINT = re.compile(r"\b(save_weights|ModelCheckpoint)\(|callbacks=")
_LOADS = ".load_weights("


def last_training(scope: NameScope, entry: CellEntry) -> int:
    """Give the time at which a cell above this one last changed the variables, or -1."""
    above = (e.run for e in scope.entries if e.run and scope.is_above(e, entry))
    return max((run.trained_at for run in above), default=-1)


def may_vary(scope: NameScope, entries: Iterable[CellEntry]) -> bool:
    """Whether these cells give other numbers each time: they draw with no seed, or fit eagerly."""
    for entry in entries:
        read = names_in(entry.text).optional | (entry.run.refs.keys() if entry.run else set())
        streams = read & ({RANDOM_STATE} if entry.builds else {RANDOM_STATE, TF_SEED})
        seeded = (e for e in scope.entries if e is entry or scope.is_above(e, entry))
        streams = streams.difference(
            *(e.run.defs if e.run else names_in(e.text).defs for e in seeded)
        )
        is_eager = not (
            entry.builds or (entry.run and (entry.run.uses.training or entry.run.omitted))
        )
        if streams or _UNSEEDED.search(entry.text) or (is_eager and _TRAINS.search(entry.text)):
            return True
    return False


def loads_as_before(old: str, new: str) -> bool:
    """Whether a cell calls `load_weights`, and an edit has reached none of those calls."""
    earlier, edited, loads = {one.source for one in statements_in(old)}, set[str](), []
    for statement in statements_in(new):
        names = statement.names
        is_same = statement.source in earlier and edited.isdisjoint(names.refs - names.receivers)
        edited |= set() if is_same else names.defs | names.stores
        loads += [is_same] * (_LOADS in statement.source)
    return bool(loads) and all(loads)


def loads_of_own_checkpoints(scope: NameScope, entry: CellEntry, text: str) -> set[str]:
    """Give the `load_weights` statements that follow a save, with no `compile` in between."""
    above = [e.text for e in scope.entries if scope.is_above(e, entry)] if _LOADS in text else []
    found, is_saved = set(), False
    for source in (one.source for cell in (*above, text) for one in statements_in(cell)):
        is_definition = source.startswith(("def ", "class "))
        is_saved &= is_definition or ".compile(" not in source
        is_saved |= bool(_WRITES_A_CHECKPOINT.search(source))
        found |= {source} if is_saved and _LOADS in source else set()
    return found
