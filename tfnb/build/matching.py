"""Which of a cell's new records are the same as those of its previous version."""

from collections.abc import Iterable, Mapping
from typing import Any

from tfnb.graph.fingerprint import content, content_of
from tfnb.graph.record import Record


def match(
    new: Iterable[Record], previous: Mapping[str, Record], groups: Mapping[Record, Any]
) -> dict[Record, Record]:
    """New record to old, where name, content and sources all agree.

    It assumes every namesake equal and withdraws the ones that differ, so cycles match too.
    Records with one value in `groups` (the ops of a v1 loop) match all together or not at all.
    """
    records = list(new)
    pairs = {record: previous[record.name] for record in records if record.name in previous}
    if not pairs:
        return pairs
    dependents: dict[Any, list[Any]] = {}
    for record in pairs:
        for source in (*record.sources(), *record.colocated):
            dependents.setdefault(source, []).append(record)
    for record, group in groups.items():
        dependents.setdefault(record, []).append(group)
        dependents.setdefault(group, []).append(record)
    differing = [r for r in records if r not in pairs or not _agree(r, pairs[r], pairs)]
    while differing:
        item = differing.pop()
        pairs.pop(item, None)
        differing += dependents.pop(item, ())
    return pairs


def _agree(new: Record, old: Record, pairs: Mapping[Record, Record]) -> bool:
    written = old.written or old.definition
    if content_of(new) != (content(written.proto) if old.written else content_of(old)):
        return False
    if new.resource and old.resource and new.resource.fingerprint != old.resource.fingerprint:
        return False
    shapes_differ = new.outputs and written.outputs and new.outputs != written.outputs
    return (
        not shapes_differ
        and tuple((pairs.get(source, source), port) for source, port in new.inputs)
        == written.inputs
        and {pairs.get(source, source) for source in new.controls} == set(written.controls)
        and {pairs.get(other, other) for other in new.colocated} == set(old.colocated)
    )
