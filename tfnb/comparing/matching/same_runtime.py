"""Which tensor of one model stands for which of another."""

import re
from collections import defaultdict
from collections.abc import Callable
from typing import Any

from tfnb.analysis import tensor_errors
from tfnb.analysis.tensor_errors import Tolerance
from tfnb.comparing import rounding
from tfnb.comparing.checkpoints import is_bookkeeping
from tfnb.comparing.matching.base import (
    ALIKE,
    Pair,
    Pairing,
    Search,
    arrays,
    error_of,
    is_telling,
    mirrored,
)
from tfnb.comparing.matching.cross_runtime import Converted
from tfnb.comparing.model import ComparedModel
from tfnb.graph import alignment
from tfnb.graph.alignment import Item
from tfnb.graph.digests import array_digest
from tfnb.graph.snapshot import Ref

_NUMBERED = re.compile(r"(dense|conv\dd|normalization|embedding|lstm|gru|cell)(_\d+)?/")


def counterparts(a: ComparedModel, b: ComparedModel, tolerance: Tolerance) -> list[Pair]:
    """Give the pairs of two models.

    In the order of computing. A tensor is in two pairs where the other model has an op more.
    """
    if not a.runtime:
        found = _WeightMatcher(a, b, tolerance).pairs()
    elif b.fusion < a.fusion:
        reverse = map(mirrored, Converted(b, a, tolerance).pairs())
        found = [pair._replace(gap=error_of(a, b, *arrays(a, b, pair))) for pair in reverse]
    else:
        found = (_Alike if a.runtime == b.runtime else Converted)(a, b, tolerance).pairs()
    return sorted(found, key=lambda p: (a.order[p.a.node], b.order[p.b.node], p.a.port))


def items(side: ComparedModel) -> dict[str, Item]:
    def item(name: str) -> Item:
        if name in side.weights:
            value = side.value(Ref(name))
            return Item("weight", (), value.shape, array_digest(value))
        sources = tuple(ref.node for ref in side.operands(name) if ref.node not in side.settings)
        shapes = tuple(tensor_errors.shape(side.value(ref)) for ref in side.tensors(name))
        op = "input" if side.is_fed(Ref(name)) else side.kind_of(Ref(name))
        return Item(op, sources, shapes)

    found = {name: item(name) for name in side.parts}
    ends = (side.source(ref, past_casts=True).node for ref in side.outputs.values())
    return alignment.walked(found, [name for name in ends if name in found])


class _Alike(Pairing):
    """Models of one runtime: by name and structure, and then by value."""

    def pairs(self) -> list[Pair]:
        a, b = self.a, self.b
        known = {x.node: y.node for x, y in self.inputs()}
        for x, y in alignment.pair(items(a), items(b), known).items():
            for ref in a.tensors(x):
                if (other := Ref(y, ref.port)) in b.tensors(y):
                    self.add(self.measured(ref, other))
        self._by_value()
        self.add_outputs()
        self._by_use()
        paired = {ref.node for two in self.found for ref in two}
        for name in (name for name in a.weights if name in b.weights and name not in paired):
            self.add(self.measured(Ref(name), Ref(name)))  # other ops use it, as if quantized
        return list(self.found.values())

    def _by_value(self) -> None:
        """Pair equal tensors that names and structure left over, or only guessed at."""
        a, b = self.a, self.b
        settled = [p for p in self.found.values() if self.agrees(p) or self._is_sure(p)]
        search = Search(a, {pair.a for pair in settled})
        theirs, moved = {pair.b for pair in settled}, {}
        for y in (ref for name in b.parts for ref in b.tensors(name) if ref not in theirs):
            value = b.value(y)
            if not is_telling(value):
                continue
            for x, distance in search.near(value)[:3]:
                same_kind = (x.node in a.weights) == (y.node in b.weights)
                if distance < ALIKE and same_kind and self.agrees(pair := self.measured(x, y)):
                    search.taken.add(x)
                    moved[x, y] = pair
                    break
        ours, theirs = {x for x, _ in moved}, {y for _, y in moved}
        kept = {k: p for k, p in self.found.items() if p.a not in ours and p.b not in theirs}
        self.found = kept | moved

    def _is_sure(self, pair: Pair) -> bool:
        """Whether both are the same weight by name, or the same step on paired tensors."""
        a, b, x, y = self.a, self.b, pair.a.node, pair.b.node
        if x in a.weights and y in b.weights:
            users = zip(a.users(pair.a), b.users(pair.b), strict=False)
            return not a.runtime or x == y or any(two in self.found for two in users)
        if x in a.weights or y in b.weights or a.op(pair.a) != b.op(pair.b):
            return False
        ours = [ref for ref in a.operands(x) if ref.node not in a.settings]
        theirs = [ref for ref in b.operands(y) if ref.node not in b.settings]
        given = zip(ours, theirs, strict=False)
        return len(ours) == len(theirs) and all(two in self.found for two in given)

    def _by_use(self) -> None:
        """What two differing steps take in the same place: an op may be added, gone or replaced."""
        a, b = self.a, self.b
        ours, theirs = {x for x, _ in self.found}, {y for _, y in self.found}
        pending = [pair for pair in self.found.values() if not self.agrees(pair)]
        for pair in pending:
            left = a.operands(pair.a.node, past_casts=False)
            right = b.operands(pair.b.node, past_casts=False)
            if a.op(pair.a) != b.op(pair.b) or len(left) != len(right):
                continue
            for x, y in zip(left, right, strict=True):
                if (x in ours and y in theirs) or x.node in a.settings or y.node in b.settings:
                    continue
                if not (a.has_value(x) and b.has_value(y)):
                    continue
                given = self.measured(x, y, guessed=True)
                if a.is_cast(x) or b.is_cast(y):
                    # A step in a lower precision answers for the rounding of its inputs.
                    lower = a.precision_of(pair.a) != b.precision_of(pair.b)
                    inner = a.source(x, past_casts=True), b.source(y, past_casts=True)
                    if lower and rounding.share_stored(a, b, x, y, *arrays(a, b, given)) == 1:
                        continue
                    if inner not in self.found or not self.agrees(self.found[inner]):
                        x, y = inner
                        if x in ours and y in theirs:
                            continue
                        given = self.measured(x, y, guessed=True)
                if not self.agrees(given):
                    ours.add(x)
                    theirs.add(y)
                    self.add(given)
                    pending.append(given)


class _WeightMatcher(Pairing):
    """With no graphs to go by: by key or name, and then by role and shape, in order."""

    def pairs(self) -> list[Pair]:
        a, b = self.a, self.b
        keys = {key: name for name, key in b.made_from.items()}
        known = {name: keys[key] for name, key in a.made_from.items() if key in keys}
        left, right = ({n: Item("weight", ()) for n in side.weights} for side in (a, b))
        # Keras numbers its layers as it makes them, so one number may mean two different layers.
        named = alignment.by_name(left, right)
        is_whole = len(named) == min(len(left), len(right))
        named = {x: y for x, y in named.items() if is_whole or not _NUMBERED.search(f"{x} {y}")}
        for x, y in (known or named).items():
            self.add(self.measured(Ref(x), Ref(y)))
        if not known:
            self._in_order(lambda name: name.rpartition("/")[2].lstrip("_"))
            self._in_order(lambda name: "")
        return list(self.found.values())

    def _in_order(self, role: Callable[[str], str]) -> None:
        alike: list[dict[Any, list[Ref]]] = [defaultdict(list), defaultdict(list)]
        for index, side in enumerate((self.a, self.b)):
            paired = {key[index] for key in self.found}
            for ref in (Ref(name) for name in side.weights if Ref(name) not in paired):
                if not is_bookkeeping(side, ref.node):
                    alike[index][role(ref.node), side.value(ref).shape].append(ref)
        for kind, ours in alike[0].items():
            for own, other in zip(ours, alike[1][kind], strict=False):
                self.add(self.measured(own, other))
