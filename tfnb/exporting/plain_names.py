"""Takes off the prefixes that keep one load's state and loops apart from another's."""

import re
from typing import Any

from tfnb.base.text import free_name
from tfnb.graph import edit, kinds, rewrite
from tfnb.graph.protos import attr
from tfnb.graph.snapshot import Snapshot

_SCOPE = re.compile(r"^([0-9a-f]{8}/)+")


class _Names:
    def __init__(self) -> None:
        self._new: dict[Any, str] = {}
        self._taken: set[str] = set()

    def claim(self, old: Any, wanted: str = "") -> str:
        if old not in self._new:
            self._new[old] = free_name(wanted or _SCOPE.sub("", old), self._taken)
            self._taken.add(self._new[old])
        return self._new[old]


def unscoped(snapshot: Snapshot) -> Snapshot:
    """What was shared stays shared, and what was apart stays apart."""
    states, frames = _Names(), _Names()

    def shared(proto: Any) -> str:
        return str(attr(proto, "shared_name").s.decode(errors="replace"))

    named = []
    for node in snapshot:
        if kinds.holds_state(node.op) and shared(node.proto) != kinds.ANONYMOUS:
            is_table = "Table" in node.op  # with no name, each function of a loader gets its own
            if shared(node.proto) or is_table or node.op in kinds.SELF_NAMED:
                name = states.claim(shared(node.proto) or (node.name,), node.name)
                named.append(edit.with_attrs(node, shared_name=name))

    def in_functions(proto: Any) -> dict[str, str]:
        old = shared(proto)
        is_named = old and old != kinds.ANONYMOUS
        return {"shared_name": states.claim(old)} if is_named else {}

    snapshot = edit.with_attrs_everywhere(snapshot, kinds.holds_state, in_functions)
    snapshot = edit.updated(snapshot, named)
    return rewrite.isolate_frames(snapshot, frames.claim)
