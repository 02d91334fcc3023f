"""Which tensor of one model stands for which of another."""

import itertools
import re
from collections import defaultdict
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from tfnb.answers import gaps
from tfnb.answers.gaps import Gap, Tolerance
from tfnb.answers.sides import Side
from tfnb.graph import pairing
from tfnb.graph.digests import array_digest
from tfnb.graph.order import postorder
from tfnb.graph.pairing import Item
from tfnb.graph.snapshot import Ref

# A converter fuses and folds ops around these, but keeps each of them.
_PRODUCTS = re.compile(r"(?!Convert).*(Conv|CONV|MatMul|MATMUL|Einsum|FULLY_CONNECTED).*")
_FOLDED = re.compile(r"Mul|RealDiv|Sub|FusedBatchNorm.*")
_SAMPLE = 512  # elements that stand for a tensor while the most similar one is sought
_EQUAL, _ALIKE = 0.02, 0.25  # distances, where unrelated arrays are about 1 apart

Axes = tuple[int, ...] | None


class Pair(NamedTuple):
    a: Ref
    b: Ref
    gap: Gap
    # A converter may lay a tensor out in another way: how to transpose a's, and how b's.
    layout: tuple[Axes, Axes] | None = None
    guessed: bool = False  # it may turn out to be no pair


class _Choice(NamedTuple):
    ref: Ref
    axes: Axes
    distance: float


def arrays(a: Side, b: Side, pair: Pair) -> tuple[Any, Any]:
    """Both values, laid out as `a` has its own."""
    ours, theirs = a.value(pair.a), b.value(pair.b)
    if pair.layout is None:
        return ours, theirs
    own_axes, other_axes = pair.layout
    if own_axes is None:
        return ours, _turned(theirs, other_axes).reshape(ours.shape)
    return ours, theirs.reshape(ours.transpose(own_axes).shape).transpose(np.argsort(own_axes))


def counterparts(a: Side, b: Side, tolerance: Tolerance) -> list[Pair]:
    """In the order of computing. A tensor is in two pairs where the other model has an op more."""
    if not a.captured and (not a.runtime or a.runtime != b.runtime):
        found = _Weights(a, b, tolerance).pairs()
    elif a.runtime != b.runtime and b.runtime == "TensorFlow":
        turned = _Converted(b, a, tolerance).pairs()
        found = [Pair(p.b, p.a, p.gap, p.layout and p.layout[::-1], p.guessed) for p in turned]
        found = [pair._replace(gap=gaps.gap(*arrays(a, b, pair))) for pair in found]
    else:
        found = (_Alike if a.runtime == b.runtime else _Converted)(a, b, tolerance).pairs()
    return sorted(found, key=lambda p: (a.order[p.a.node], b.order[p.b.node], p.a.port))


def items(side: Side) -> dict[str, Item]:
    def item(name: str) -> Item:
        if name in side.weights:
            value = side.value(Ref(name))
            return Item("weight", (), value.shape, array_digest(value))
        sources = tuple(ref.node for ref in side.operands(name) if ref.node not in side.settings)
        shapes = tuple(gaps.shape(side.value(ref)) for ref in side.tensors(name))
        op = "input" if side.is_fed(Ref(name)) else side.op(Ref(name))
        return Item(re.sub(r"^Stateless|V\d$", "", op), sources, shapes)

    found = {name: item(name) for name in side.parts}
    ends = (side.source(ref, past_casts=True).node for ref in side.outputs.values())
    return pairing.walked(found, [name for name in ends if name in found])


class _Pairing:
    def __init__(self, a: Side, b: Side, tolerance: Tolerance) -> None:
        self.a, self.b, self.tolerance = a, b, tolerance
        self.found: dict[tuple[Ref, Ref], Pair] = {}

    def measured(self, x: Ref, y: Ref, layout: Any = None, *, guessed: bool = False) -> Pair:
        pair = Pair(x, y, Gap(0, 0), layout, guessed)
        return pair._replace(gap=gaps.gap(*arrays(self.a, self.b, pair)))

    def add(self, pair: Pair) -> None:
        self.found[pair.a, pair.b] = pair

    def agrees(self, pair: Pair) -> bool:
        return self.tolerance.admits(pair.gap)

    def inputs(self) -> list[tuple[Ref, Ref]]:
        return self._ends(self.a.inputs, self.b.inputs, by_key=not self.a.captured)

    def add_outputs(self) -> None:
        for x, y in self._ends(self.a.outputs, self.b.outputs, by_key=True):
            ends = self.a.source(x), self.b.source(y)
            inner = self.a.source(x, past_casts=True), self.b.source(y, past_casts=True)
            if not (self.a.has_value(ends[0]) and self.b.has_value(ends[1])):
                continue
            pair, known = self.measured(*ends), self.found.get(inner)
            if known and self.agrees(known) == self.agrees(pair):
                pair = known
            self.add(pair._replace(guessed=False))

    def _ends(self, ours: Any, theirs: Any, *, by_key: bool) -> list[tuple[Ref, Ref]]:
        """By key; and then the closest in value, or else in order."""
        shared = [key for key in ours if key in theirs and by_key]
        pairs = [(ours[key], theirs[key]) for key in shared]
        left, right = ([e for e in side.items() if e[0] not in shared] for side in (ours, theirs))

        def distance(choice: tuple[int, int]) -> tuple[float, bool, int]:
            (own_key, x), (key, y) = left[choice[0]], right[choice[1]]
            values = self.a.value(self.a.source(x)), self.b.value(self.b.source(y))
            absent = any(value is None for value in values)
            error = np.inf if absent else min(gaps.gap(*values).relative, 1e9)
            return max(error, self.tolerance.rtol), own_key != key, abs(choice[0] - choice[1])

        choices = sorted(itertools.product(range(len(left)), range(len(right))), key=distance)
        while choices:
            i, j = choices[0]
            pairs.append((left[i][1], right[j][1]))
            choices = [choice for choice in choices if choice[0] != i and choice[1] != j]
        return pairs


class _Alike(_Pairing):
    """Models of one runtime: by name and structure, and then by value."""

    def pairs(self) -> list[Pair]:
        a, b = self.a, self.b
        known = {x.node: y.node for x, y in self.inputs()}
        for x, y in pairing.pair(items(a), items(b), known).items():
            for ref in a.tensors(x):
                if (other := Ref(y, ref.port)) in b.tensors(y):
                    self.add(self.measured(ref, other))
        self._by_value()
        self.add_outputs()
        self._by_use()
        return list(self.found.values())

    def _by_value(self) -> None:
        """Equal values show the same tensor, however the two models come by it."""
        a, b = self.a, self.b
        settled = [pair for pair in self.found.values() if self.agrees(pair)]
        search = _Search(a, {pair.a for pair in settled})
        theirs, moved = {pair.b for pair in settled}, {}
        for y in (ref for name in b.parts for ref in b.tensors(name) if ref not in theirs):
            value = b.value(y)
            if not _is_telling(value):
                continue
            for x, distance in search.near(value)[:3]:
                same_kind = (x.node in a.weights) == (y.node in b.weights)
                if distance < _ALIKE and same_kind and self.agrees(pair := self.measured(x, y)):
                    search.taken.add(x)
                    moved[x, y] = pair
                    break
        ours, theirs = {x for x, _ in moved}, {y for _, y in moved}
        kept = {k: p for k, p in self.found.items() if p.a not in ours and p.b not in theirs}
        self.found = kept | moved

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
                    stored = gaps.coarsest([a.precision_of(x), b.precision_of(y)])
                    inner = a.source(x, past_casts=True), b.source(y, past_casts=True)
                    if lower and given.gap.relative <= gaps.STORING.get(stored, 0):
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


class _Weights(_Alike):
    """With no graphs to go by: by key or name, by value, and then by role and shape, in order."""

    def pairs(self) -> list[Pair]:
        a, b = self.a, self.b
        keys = {key: name for name, key in b.made_from.items()} if not b.runtime else {}
        known = {name: keys[key] for name, key in a.made_from.items() if key in keys}
        left, right = ({n: Item("weight", ()) for n in side.weights} for side in (a, b))
        for x, y in (known or pairing.by_name(left, right)).items():
            self.add(self.measured(Ref(x), Ref(y)))
        if not known:
            self._by_value()
        roles: list[dict[Any, list[Ref]]] = [defaultdict(list), defaultdict(list)]
        for index, side in enumerate((a, b)):
            paired = {key[index] for key in self.found}
            for ref in (Ref(name) for name in side.weights if Ref(name) not in paired):
                roles[index][ref.node.rpartition("/")[2], side.value(ref).shape].append(ref)
        for role, ours in roles[0].items() if not known else ():
            for own, other in zip(ours, roles[1][role], strict=False):
                self.add(self.measured(own, other))
        return list(self.found.values())


class _Converted(_Pairing):
    """`b` was converted from a model like `a`, so it has other ops, and fewer.

    Its names are only hints: they may repeat, or be those of an earlier op that was fused in.
    """

    def pairs(self) -> list[Pair]:
        a, b = self.a, self.b
        self._depths = _depths(a), _depths(b)
        self._partners: dict[Ref, Ref] = {}
        self._search = _Search(a, {*a.looped, *map(Ref, a.weights)})
        self._ends_of_layers = {layer.output and a.source(layer.output) for layer in a.layers}
        for x, y in self.inputs():
            if a.has_value(x) and b.has_value(y):
                self._take(self.measured(x, y))
        steps = [ref for name in b.parts if name not in b.weights for ref in b.tensors(name)]
        ends = {b.source(ref, past_casts=True) for ref in b.outputs.values()}
        for y in steps:
            self._take(self._close_to(y))
        for y in steps:
            self._take(None if y in ends else self._in_place_of(y))
        for pair in list(self.found.values()):
            self._add_weights(pair)
        self.add_outputs()
        return list(self.found.values())

    def _take(self, pair: Pair | None) -> None:
        if pair:
            self.add(pair)
            self._partners[pair.b] = pair.a
            self._search.taken.add(pair.a)

    def _close_to(self, y: Ref) -> Pair | None:
        """The tensor that has the same values, as far as rounding goes."""
        if y in self._partners or not _is_telling(self.b.value(y)):
            return None
        limit = min(gaps.ROUNDING[self.b.precision], _ALIKE)
        near, level = self._choices(y)
        choices = [one for one in level if one.distance <= limit]
        return self._best(y, choices or [c for c in near if c.distance <= min(limit, _EQUAL)])

    def _in_place_of(self, y: Ref) -> Pair | None:
        """For one that no value matches: what is made from the same tensors, or has its name."""
        if y in self._partners or not gaps.is_numeric(self.b.value(y)):
            return None
        near, level = self._choices(y)
        taken = set(self._partners.values())
        given = {self._partners.get(ref) for ref in _before(self.b, y, self._partners)} - {None}
        wired = [c for c in level if taken.intersection(_before(self.a, c.ref, taken)) == given]
        named = [one for one in level or near if self._named(one.ref, y) > 1]
        alike = [one for one in wired if _role(self.a, one.ref) == _role(self.b, y)]
        both = [one for one in named if one in wired]
        return self._best(y, both or alike) or self._added(y) or self._best(y, wired or named)

    def _added(self, y: Ref) -> Pair | None:
        """`y` with what it is made from, if both models go on in the same way from these."""
        a, b = self.a, self.b
        given = [ref for ref in b.operands(y.node) if ref.node not in b.settings]
        if len(given) != 1 or (x := self._partners.get(given[0])) is None:
            return None
        roles = {_role(b, ref) for ref in b.users(y)}
        goes_on = roles - {_role(b, y)} == {_role(a, ref) for ref in a.users(x)}
        if not (goes_on and roles and gaps.shape(b.value(y)) == gaps.shape(b.value(given[0]))):
            return None
        return self.measured(x, y, self.found[x, given[0]].layout, guessed=True)

    def _choices(self, y: Ref) -> tuple[list[_Choice], list[_Choice]]:
        """The free tensors of its size; and of those, the ones with as many products before."""
        value = self.b.value(y)
        layouts: list[Axes] = [None]
        if self.b.runtime == "OpenVINO" and value.ndim > 2:  # it may have its channels first
            layouts.append((0, *range(2, value.ndim), 1))
        near = [
            _Choice(x, axes, distance)
            for axes in layouts
            for x, distance in self._search.near(_turned(value, axes))
        ]
        depth = self._expected_depth(y)
        return near, [one for one in near if self._depths[0][one.ref.node] == depth]

    def _best(self, y: Ref, choices: list[_Choice]) -> Pair | None:
        if not choices:
            return None
        value = self.b.value(y)

        def merit(one: _Choice) -> tuple[Any, ...]:
            named, place = self._named(one.ref, y), self.a.order[one.ref.node]
            fits = gaps.shape(self.a.value(one.ref)) == _turned(value, one.axes).shape
            return named > 1, fits, named, place * (named == 3), -one.distance, -place

        closest = min(one.distance for one in choices)
        best = max((one for one in choices if one.distance <= closest * 1.2 + 1e-7), key=merit)
        is_sure = best.distance <= gaps.ROUNDING[self.b.precision]
        return self.measured(best.ref, y, (None, best.axes), guessed=not is_sure)

    def _named(self, x: Ref, y: Ref) -> int:
        """3 if `y` has the name of `x`, 2 if that of the layer which `x` ends, 1 if it ends one."""
        claims = list(map(pairing.words, self.b.made_from.get(y.node, y.node).split(";")))
        if any(pairing.words(x.node)[-2:] == claim[-2:] for claim in claims):
            return 3
        ends = x in self._ends_of_layers
        return int(ends) + (ends and self.a.layer(x.node).rpartition("/")[2] in claims[0][:-1])

    def _expected_depth(self, y: Ref) -> int:
        ours, theirs = self._depths
        before = _before(self.b, y, self._partners)
        shifts = (
            (theirs[ref.node], ours[self._partners[ref].node] - theirs[ref.node])
            for ref in before
            if ref in self._partners
        )
        return theirs[y.node] + max(shifts, default=(0, 0))[1]

    def _add_weights(self, pair: Pair) -> None:
        a, b = self.a, self.b
        stops = self._search.taken - set(map(Ref, a.weights))
        fused = [pair.a, *(ref for ref in _before(a, pair.a, stops) if ref not in stops)]
        # Where the values differ, the fused op may reach further than the pair says.
        beyond = [ref for ref in a.users(pair.a) if pair.guessed and ref not in stops]
        is_folded = any(_FOLDED.fullmatch(a.op(ref)) for ref in (*fused, *beyond))
        ours = [ref for ref in fused if ref.node in a.weights]
        for y in (ref for ref in b.operands(pair.b.node) if ref.node in b.weights):
            value = b.value(y)
            choices = [
                self.measured(x, y, (None, axes), guessed=True)
                for x in ours
                for axes in _transposes(value.shape, a.value(x).shape)
            ]
            best = min(choices, key=lambda choice: choice.gap.relative, default=None)
            stored = gaps.STORING.get(b.precision_of(y), 0)
            if best and (not is_folded or best.gap.relative <= stored):
                ours.remove(best.a)
                self.add(best)


class _Search:
    """A model's tensors by how close they are to an array of their size."""

    def __init__(self, side: Side, taken: set[Ref]) -> None:
        self.taken = taken
        self._samples: dict[int, dict[Ref, np.ndarray]] = defaultdict(dict)
        for ref in (ref for name in side.parts for ref in side.tensors(name) if ref not in taken):
            if gaps.is_numeric(value := side.value(ref)):
                self._samples[value.size][ref] = _sample(value)
        self._stacks: dict[int, np.ndarray] = {}

    def near(self, value: np.ndarray) -> list[tuple[Ref, float]]:
        if not (samples := self._samples.get(value.size)):
            return []
        if value.size not in self._stacks:
            self._stacks[value.size] = np.stack(list(samples.values()))
        stack, own = self._stacks[value.size], _sample(value)
        scales = np.maximum(np.linalg.norm(stack, axis=1), np.linalg.norm(own))
        distances = np.linalg.norm(stack - own, axis=1) / np.maximum(scales, 1e-300)
        found = zip(samples, distances.tolist(), strict=True)
        return sorted((one for one in found if one[0] not in self.taken), key=lambda one: one[1])


def _role(side: Side, ref: Ref) -> str:
    """The last word of the name that it had in TensorFlow, less any number."""
    name = side.made_from.get(ref.node, ref.node).partition(";")[0]
    return name.rpartition("/")[2].rstrip("_0123456789")


def _sample(value: np.ndarray) -> np.ndarray:
    flat = value.reshape(-1)
    if flat.size > _SAMPLE:
        flat = flat[np.random.default_rng(0).integers(flat.size, size=_SAMPLE)]
    return np.asarray(np.nan_to_num(np.real(flat).astype(np.float64)).clip(-1e100, 1e100))


def _is_telling(value: Any) -> bool:
    """Whether it is unlikely to equal another by chance, as zeros do."""
    if not gaps.is_numeric(value) or not value.size:
        return False
    flat = value.reshape(-1)
    return bool((flat != flat[0]).any() if flat.size > 1 else flat[0] not in (0, 1))


def _turned(value: np.ndarray, axes: Axes) -> np.ndarray:
    return value if axes is None else value.transpose(axes)


def _transposes(shape: tuple[int, ...], wanted: tuple[int, ...]) -> Iterator[Axes]:
    """The ways to turn one shape into another, sizes of 1 aside. A matrix may hold several axes."""
    if np.prod(shape) == np.prod(wanted):
        yield None
        sizes = [size for size in wanted if size != 1]
        for axes in itertools.permutations(range(len(shape))) if len(shape) <= 5 else ():
            if len(shape) == 2 or [shape[axis] for axis in axes if shape[axis] != 1] == sizes:
                yield axes


def _depths(side: Side) -> dict[str, int]:
    """For each node, the most products on a path to it."""
    found: dict[str, int] = {}
    for name in side.order:
        node = side.snapshot.nodes[name]
        counts = bool(_PRODUCTS.fullmatch(node.op)) and Ref(name) not in side.looped
        found[name] = counts + max((found.get(ref.node, 0) for ref in node.inputs), default=0)
    return found


def _before(side: Side, ref: Ref, stops: Any) -> list[Ref]:
    """What a tensor is made from, back to the `stops` and with them."""

    def operands(each: Ref) -> list[Ref]:
        given = [] if each in stops and each != ref else side.operands(each.node)
        return [one for one in given if one.node not in side.settings]

    return postorder([ref], operands)[:-1]
