"""What is open: the reader's choices, and what opens unasked within a budget of boxes."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from itertools import islice

from tfnb.view.outline import Outline
from tfnb.view.parts import Part

BUDGET = 150  # no view has more boxes than this
COMFORTABLE = 26  # groups open unasked while the view stays within this

_DEEPEST = 12  # frames within frames


@dataclass(frozen=True)
class Folding:
    """The reader's choices. Ids outlast a snapshot, and unknown ones are ignored."""

    opened: tuple[str, ...] = ()  # oldest first: the oldest close when the budget runs out
    closed: frozenset[str] = frozenset()
    copies: tuple[tuple[str, int], ...] = ()
    root: str = ""
    comfortable: int = COMFORTABLE

    def opening(self, *ids: str) -> "Folding":
        earlier = (each for each in self.opened if each not in ids)
        return replace(self, opened=(*earlier, *ids), closed=self.closed.difference(ids))

    def closing(self, box_id: str) -> "Folding":
        opened = tuple(each for each in self.opened if each != box_id)
        return replace(self, opened=opened, closed=self.closed | {box_id})

    def showing(self, repeat_id: str, copy: int) -> "Folding":
        """With another copy of a repeat drawn."""
        return replace(self, copies=tuple({**dict(self.copies), repeat_id: copy}.items()))

    def inside(self, box_id: str) -> "Folding":
        """Only this group, and its neighbours greyed. The empty id is the whole graph."""
        return replace(self, root=box_id)

    def revealing(self, outline: Outline, name: str) -> "Folding":
        """With every group around a node open."""
        return self._along(outline.descent(name)[:-1])

    def revealing_scope(self, outline: Outline, scope: str) -> "Folding":
        return self._along(outline.scope_descent(scope))

    def _along(self, path: list[tuple[Part, int]]) -> "Folding":
        folding = self.opening(*(part.id for part, _ in path))
        for part, copy in path:
            if part.copies:
                folding = folding.showing(part.id, copy)
        return folding

    def copy_of(self, part: Part) -> int:
        return dict(self.copies).get(part.id, 0) % len(part.copies) if part.copies else 0


class Unfolded:
    """The tree of visible parts under one root."""

    def __init__(self, outline: Outline, folding: Folding, root: Part) -> None:
        self._outline, self._folding, self._root = outline, folding, root
        self.children: dict[Part, list[Part]] = {}
        self._parent: dict[Part, Part] = {}
        self._open(root)
        self._open_unasked(self.children[root], folding.comfortable)
        self._open_asked()
        for part in list(self.children):
            if part.id in folding.closed and part is not root:
                self._close(part)

    @property
    def size(self) -> int:
        return len(self._parent)

    def _inside(self, part: Part) -> list[Part]:
        return self._outline.children(part, self._folding.copy_of(part))

    def _open(self, part: Part) -> None:
        self.children[part] = self._inside(part)
        self._parent.update(dict.fromkeys(self.children[part], part))

    def _close(self, part: Part) -> None:
        pending = [part]
        while pending:
            for child in self.children.pop(pending.pop(), ()):
                del self._parent[child]
                pending.append(child)

    def _open_unasked(self, parts: list[Part], limit: int) -> None:
        """Open a whole depth at a time, since like things should look alike; or the one giant."""
        everything = self._outline.is_small and limit >= COMFORTABLE
        shown = len(parts)
        for _ in range(_DEEPEST):
            groups = [part for part in parts if part.kind != "node"]
            total = sum(len(part.heads) for part in parts)
            giants = [part for part in groups if len(part.heads) > 0.6 * total]
            scopes = [part for part in groups if part.kind == "scope" and not self._is_aside(part)]
            for chosen in [groups] if everything else [scopes, giants]:
                room = BUDGET if everything else limit + 10 * (chosen is giants and shown <= 8)
                if chosen and (gain := self._gain(chosen, room - shown)) is not None:
                    break
            else:
                return
            if len(self._parent) + gain + len(chosen) > BUDGET:
                return
            shown += gain
            for part in chosen:
                self._open(part)
            parts = [new for part in parts for new in self.children.get(part, [part])]

    def _is_aside(self, part: Part) -> bool:
        wiring = self._outline.wiring
        return is_housekeeping(part) or bool(wiring.is_context[part.heads].all())

    def _gain(self, parts: Iterable[Part], room: int) -> int | None:
        gain = 0
        for part in parts:
            gain += len(self._inside(part)) - 1
            if gain > room:
                return None
        return gain

    def _open_asked(self) -> None:
        age = {box_id: index for index, box_id in enumerate(self._folding.opened)}
        tried: set[Part] = set()
        while asked := [p for p in self._parent if p.id in age and p not in tried]:
            part = min(asked, key=lambda each: age[each.id])
            tried.add(part)
            if part not in self.children and self._outline.can_open(part):
                self._open(part)
                self._open_unasked(self.children[part], min(self._folding.comfortable, 20) + 8)
                self._make_room(part, age)

    def _make_room(self, newest: Part, age: dict[str, int]) -> None:
        """Close the groups opened longest ago, but none around the newest."""
        around = [newest]
        while around[-1] is not self._root:
            around.append(self._parent[around[-1]])
        while len(self._parent) > BUDGET:
            others = [part for part in self.children if part not in around]
            self._close(min(others, key=lambda part: age.get(part.id, -1), default=newest))


def is_housekeeping(part: Part) -> bool:
    """Savers and initializer groups: they touch every variable and say little of the model."""
    return part.label.partition("/")[0].rstrip("_0123456789") in _HOUSEKEEPING


_HOUSEKEEPING = ("save", "init", "init_all_tables", "report_uninitialized_variables")


def revealing_few(outline: Outline, names: Iterable[str]) -> Folding:
    """A folding that shows these nodes, first come first served, while it stays easy to read."""
    folding = Folding()
    for name in islice(names, 40):
        wider = folding.revealing(outline, name)
        if set(wider.opened) != set(folding.opened):
            if Unfolded(outline, wider, outline.root).size > 2 * COMFORTABLE:
                break
            folding = wider
    return folding
