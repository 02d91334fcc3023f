"""Which differences between two models start something, which follow, and which come to nothing."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping
from functools import cache
from typing import Any

import numpy as np

from tfnb.analysis import tensor_errors
from tfnb.analysis.tensor_errors import Tolerance
from tfnb.comparing import decisions, own_errors, rounding
from tfnb.comparing.matching.base import Pair, arrays, mirrored
from tfnb.comparing.matching.same_runtime import counterparts
from tfnb.comparing.model import ComparedModel
from tfnb.graph import kinds
from tfnb.graph.diff import attribute_changes
from tfnb.graph.order import postorder
from tfnb.graph.protos import attr
from tfnb.graph.snapshot import Ref
from tfnb.graph.taps import Iterations
from tfnb.runtime import gpus

FIRST, DIFFERS, FOLLOWS, FADES, AGREES = "first to differ", "differs", "follows", "fades", "agrees"
_JUMP = rounding.JUMP
_OF_TRAINING = ("exponential_avg_factor",)
_RECTIFIERS = {"Relu", "Relu6", "LeakyRelu", "Elu"}
# These only lay values out, which two exports of one model may do in other steps.
_MOVES = re.compile(r"Reshape|ExpandDims|Squeeze|BroadcastTo|Fill|ZerosLike|RESHAPE|EXPAND_DIMS")


class Verdicts:
    """`of` has a verdict for each pair, in the order of computing.

    A pair *differs* if its inputs agree, and *follows* if they do not. A difference *fades* if
    nothing in the two graphs explains it and it is soon gone, as when a tensor that should be 0
    holds only rounding errors, or the models come by one result in two ways.
    """

    def __init__(
        self,
        a: ComparedModel,
        b: ComparedModel,
        tolerance: Tolerance | None,
        large_errors: Mapping[Ref, float],
    ) -> None:
        """`large_errors` is that of the `Tally`, which has seen all the examples."""
        self._large = {a.source(ref, past_casts=True): x for ref, x in large_errors.items()}
        self.a, self.b, self.is_given = a, b, tolerance is not None
        self.precision = rounding.precision_of_both(a, b)
        self.tolerance = tolerance or Tolerance(tensor_errors.ROUNDING[self.precision])
        pairs = counterparts(a, b, self.tolerance if a.captured else Tolerance(0))
        self._pairs = pairs = [p for p in pairs if not (a.is_unscaled(p.a) or b.is_unscaled(p.b))]
        self._uses = _uses(p.a for p in pairs), _uses(p.b for p in pairs)
        self._ends = [{side.source(ref) for ref in side.outputs.values()} for side in (a, b)]
        self._inputs = [self._nearest(index) for index in range(len(pairs))]
        self._iteration = cache(self._first_iteration)
        self.extra = {p: one for i, p in enumerate(pairs) if (one := self._extra_step(i))}
        self._unexplained = {} if self.is_given else self._find_unexplained()
        self._apart = self._find_apart()
        verdicts = self._judge()
        self.of = {
            pair: verdict
            for pair, verdict in zip(pairs, verdicts, strict=True)
            if not (verdict == FADES and pair.guessed)
        }
        self.first = next((pair for pair, verdict in self.of.items() if verdict == FIRST), None)
        # Each tensor may be within rounding, and the answers be others all the same.
        changed = (pair for pair in self.of if self.is_output(pair) and self._decides(pair))
        self.by_decision = None if self.first or self.is_given else next(changed, None)
        if self.by_decision:
            self.first, self.of[self.by_decision] = self.by_decision, FIRST

    @property
    def is_rounded(self) -> bool:
        """Whether either model has run in less than float32."""
        return self.precision not in ("float32", "float64") and bool(self.a.captured)

    def large_error(self, pair: Pair) -> float:
        """Give an output's error over its standard deviation, if that is too large; else 0."""
        return self._large.get(self.a.source(pair.a, past_casts=True), 0.0)

    def _decides(self, pair: Pair) -> bool:
        if self.large_error(pair):
            return True
        output = decisions.OutputPair.of(self.a, self.b, pair.a, pair.b)
        return bool(self.a.captured) and output.changes_answers(*arrays(self.a, self.b, pair))

    def is_weight(self, pair: Pair) -> bool:
        return pair.a.node in self.a.weights and pair.b.node in self.b.weights

    def is_output(self, pair: Pair) -> bool:
        ends = zip((self.a, self.b), pair[:2], self._ends, strict=True)
        return all(
            any(ref in (end, side.source(end, past_casts=True)) for end in own)
            for side, ref, own in ends
        )

    def inputs_error(self, pair: Pair) -> float:
        """Give the largest error of its inputs, but for those that it spoils round a loop."""
        index = self._pairs.index(pair)
        earlier = (i for i in self._inputs[index] if not self._is_spoiled_by(index, i))
        return max((self._pairs[i].gap.relative for i in earlier), default=0.0)

    def _is_spoiled_by(self, cause: int, effect: int) -> bool:
        return effect in self._apart and self._leads_to(cause, effect)

    def added_by(self, pair: Pair) -> ComparedModel | None:
        """The model that computes this tensor where the other hands on an earlier one."""
        if pair in self.extra:
            return self.extra[pair][0]
        for side, uses, ref in zip((self.b, self.a), self._uses, pair[:2], strict=True):
            others = (self._pairs[index] for index in uses[ref])
            if any(other != pair and self.of.get(other) == AGREES for other in others):
                return side
        return None

    def causes(self, pair: Pair) -> list[str]:
        """How the two nodes differ, in words. Between runtimes, nodes cannot be compared."""
        a, b = self.a, self.b
        if pair in self._unexplained:
            return [self._unexplained[pair]]
        if a.runtime != b.runtime or self.is_weight(pair):
            return []
        if a.op(pair.a) != b.op(pair.b):
            return [f"op {a.op(pair.a)} → {b.op(pair.b)}"]
        if a.op(pair.a) in kinds.RANDOM:
            return ["it draws random numbers"]
        return [*self._settings(pair), *self._rewirings(pair)]

    def fused_into(self, pair: Pair, index: int) -> list[Ref]:
        """What leads to a pair from the pairs before it, with its own tensor: 0 in a, 1 in b."""
        uses, ref = self._uses[index], pair[:2][index]
        before = (self.a, self.b)[index].back_to(uses, ref)
        return [*(one for one in before if one not in uses), ref]

    def first_iteration(self, pair: Pair) -> Iterations:
        """Give the iteration of each loop around a pair in which it starts to differ."""
        return self._iteration(self._pairs.index(pair))

    def _settings(self, pair: Pair) -> Iterator[str]:
        a, b = self.a, self.b
        yield from attribute_changes(a.snapshot.nodes[pair.a.node], b.snapshot.nodes[pair.b.node])
        yield from self._constants(pair)
        yield from self._entries(pair)

    def _entries(self, pair: Pair) -> Iterator[str]:
        """Give the first entry in which the tables of two lookups differ."""
        a, b = self.a, self.b
        for x, y in zip(a.operands(pair.a.node), b.operands(pair.b.node), strict=False):
            ours, theirs = a.tables.get(x.node), b.tables.get(y.node)
            if ours is not None and theirs is not None and ours != theirs:
                key = next(key for key in (*ours, *theirs) if ours.get(key) != theirs.get(key))
                entries = " → ".join(str(one.get(key, "none")) for one in (ours, theirs))
                yield f"its table's entry for {key!r:.60}: {entries}"

    def _constants(self, pair: Pair, *, only_real: bool = False) -> Iterator[str]:
        a, b = self.a, self.b
        for x, y in zip(a.operands(pair.a.node), b.operands(pair.b.node), strict=False):
            if x.node in a.settings and y.node in b.settings:
                ours, theirs = a.value(x), b.value(y)
                if ours is None or theirs is None or (only_real and not a.precision_of(x)):
                    continue
                if rounding.share_stored(a, b, x, y, ours, theirs) < 1:
                    yield f"{x.node.rpartition('/')[2]} {_brief(ours)} → {_brief(theirs)}"

    def _rewirings(self, pair: Pair) -> Iterator[str]:
        ours, theirs = self._uses
        given = zip(self.a.operands(pair.a.node), self.b.operands(pair.b.node), strict=False)
        for index, (x, y) in enumerate(given):
            if x in ours and y in theirs and not set(ours[x]) & set(theirs[y]):
                yield f"input {index} {x.node} → {y.node}"

    def steps_to(self, pair: Pair, index: int) -> list[Ref]:
        """Give the ops that compute a pair's tensor from earlier pairs: 0 in a, 1 in b."""
        side, own = (self.a, self.b)[index], pair[:2][index]
        if self._pairs[self._uses[index][own][0]] != pair:
            return []  # it only hands on the tensor of an earlier pair
        found = (ref for ref in self.fused_into(pair, index) if side.varies(ref))
        found = (ref for ref in found if ref in side.captured and ref.node not in side.settings)
        return [
            ref
            for ref in found
            if not (side.is_cast(ref) or side.is_fed(ref) or _MOVES.fullmatch(side.op(ref)))
        ]

    def is_rewritten(self, pair: Pair) -> bool:
        """Whether one runtime computes the two with other ops."""
        if self.a.runtime != self.b.runtime or not self.a.captured:
            return False
        ours, theirs = (self.steps_to(pair, at) for at in (0, 1))
        return sorted(map(self.a.kind_of, ours)) != sorted(map(self.b.kind_of, theirs))

    def _extra_step(self, index: int) -> tuple[ComparedModel, Ref] | None:
        """An op that only one model has, though it changes nothing on these inputs."""
        pair, sides = self._pairs[index], (self.a, self.b)
        if self.a.runtime != self.b.runtime or not self.tolerance.admits(pair.gap):
            return None
        scaled = ((at, side.scales) for at, side in enumerate(sides) if side.scales)
        if any(ref.node in scales for at, scales in scaled for ref in self.fused_into(pair, at)):
            return None  # it quantizes as it runs
        steps = [self.steps_to(pair, at) for at in (0, 1)]
        ops = [Counter(map(side.kind_of, own)) for side, own in zip(sides, steps, strict=True)]
        for at in (0, 1):
            if more := ops[at] > ops[1 - at] and ops[at] - ops[1 - at]:
                return sides[at], next(r for r in steps[at][::-1] if sides[at].kind_of(r) in more)
        return None

    def _find_unexplained(self) -> dict[Pair, str]:
        """The pairs at which a model's own error is more than its rounding."""
        at = int(self.a.runtime == "LiteRT")  # of the reference
        reference, rounded = (self.a, self.b)[at], (self.b, self.a)[at]
        is_converted = (reference.runtime, rounded.runtime) == ("TensorFlow", "LiteRT")
        is_exact = reference.precision == "float32" and not gpus.uses_tf32()
        if not (is_converted and self.is_rounded and is_exact):
            return self._other_activations()
        turned = {mirrored(pair) if at else pair: pair for pair in self._pairs}
        found = own_errors.unexplained(reference, rounded, turned)
        return {turned[pair]: reason for pair, reason in found.items()}

    def _other_activations(self) -> dict[Pair, str]:
        """Two ops count as two functions where values cannot show otherwise.

        That is if they are rounded, or if the ops agree over a part of their range.
        """
        found = {}
        for pair in filter(self.is_rewritten, self._pairs):
            ops = (
                map(side.kind_of, self.steps_to(pair, at))
                for at, side in enumerate((self.a, self.b))
            )
            ours, theirs = ({op for op in own if rounding.is_activation(op)} for own in ops)
            are_rectifiers = all(own and own <= _RECTIFIERS for own in (ours, theirs))
            if ours != theirs and (self.is_rounded or (are_rectifiers and pair.gap.absolute == 0)):
                found[pair] = " → ".join(
                    " and ".join(sorted(own)) or "none" for own in (ours, theirs)
                )
        return {pair: f"the activation {change}" for pair, change in found.items()}

    def _find_apart(self) -> set[int]:
        a, b, apart = self.a, self.b, set()
        noises: dict[int, rounding.Noise] = {}
        for index, pair in enumerate(self._pairs):
            if self.is_given:
                agrees = self.tolerance.admits(pair.gap)
            elif self.is_weight(pair):
                agrees = rounding.share_stored(a, b, *pair[:2], *arrays(a, b, pair)) == 1
                noises[index] = rounding.of_weight(a, b, *pair[:2], pair.gap)
            else:
                before = [noises[i] for i in self._inputs[index] if i in noises]
                spans = self.fused_into(pair, 0), self.fused_into(pair, 1)
                agrees, noises[index] = rounding.judged(a, b, spans, pair.gap, before)
                agrees &= not (self._has_other_settings(index) or pair in self._unexplained)
            if not agrees or pair in self.extra:
                apart.add(index)
        return apart

    def _has_other_settings(self, index: int) -> bool:
        """Another epsilon is a difference, however small its effect."""
        a, b, pair = self.a, self.b, self._pairs[index]
        is_same_step = (a.runtime, a.op(pair.a)) == (b.runtime, b.op(pair.b))
        if not (is_same_step and a.precision_of(pair.a) == b.precision_of(pair.b) != "int8"):
            return False
        if pair.gap.relative > _JUMP * self._inputs_error(index) and any(self._settings(pair)):
            return True
        ours, theirs = a.snapshot.nodes[pair.a.node], b.snapshot.nodes[pair.b.node]
        numbers = (name for name, one in ours.attrs.items() if one.HasField("f") or one.list.f)
        other = any(attr(theirs, n) != attr(ours, n) for n in numbers if n not in _OF_TRAINING)
        return other or any(self._constants(pair, only_real=True)) or any(self._entries(pair))

    def _inputs_error(self, index: int) -> float:
        return max((self._pairs[i].gap.relative for i in self._inputs[index]), default=0.0)

    def _nearest(self, index: int) -> set[int]:
        """The pairs that one is computed from, past any tensors that are in none."""
        found: set[int] = set()
        for side, uses, ref in zip(
            (self.a, self.b), self._uses, self._pairs[index][:2], strict=True
        ):
            found.update(i for i in uses[ref] if i < index)
            found.update(i for each in side.back_to(uses, ref) for i in uses.get(each, ()))
        in_loop = self._pairs[index].a in self.a.looped
        return {i for i in found if i < index or (in_loop and i > index)}

    def _first_iteration(self, index: int) -> Iterations:
        pair = self._pairs[index]
        if pair.a not in self.a.looped or pair.b not in self.b.looped:
            return ()
        ours, theirs = self.a.captured.by_iteration(pair.a), self.b.captured.by_iteration(pair.b)
        errors = {
            at: tensor_errors.error_between(ours.get(at), theirs.get(at)).absolute
            for at in sorted({*ours, *theirs})
        }
        finite = max(filter(np.isfinite, errors.values()), default=0)
        noise = 0.0 if self.a.precision == self.b.precision else finite / _JUMP
        return next((at for at, error in errors.items() if error > noise), max(errors, default=()))

    def _leads_to(self, cause: int, effect: int) -> bool:
        """Whether the cause differs first, by the iterations of the loops that both are in."""
        loops = (self.a.captured.loops_of(self._pairs[index].a) for index in (cause, effect))
        shared = sum(one == other for one, other in zip(*loops, strict=False))
        ranks = [(self._iteration(i)[:shared], self._is_one_sided(i), i) for i in (cause, effect)]
        return ranks[0] < ranks[1]

    def _is_one_sided(self, index: int) -> bool:
        """Whether it first differs in an iteration in which only one model computed it."""
        pair, at = self._pairs[index], self._iteration(index)
        sides = zip((self.a, self.b), pair[:2], strict=True)
        return bool(at) and not all(side.captured.was_made(ref, at) for side, ref in sides)

    def _judge(self) -> list[str]:
        apart = sorted(self._apart)
        conditions = [i for i in apart if self._pairs[i].a in self.a.conditions]

        def causes_of(index: int) -> list[int]:
            is_decided = self._is_one_sided(index) or self.a.ends_a_loop(self._pairs[index].a)
            possible = (*self._inputs[index], *conditions * is_decided)
            return [i for i in possible if i in self._apart and self._leads_to(i, index)]

        before = {index: causes_of(index) for index in apart}
        after: dict[int, list[int]] = defaultdict(list)
        for index, causes in before.items():
            for cause in causes:
                after[cause].append(index)
        wrong_outputs = [i for i in apart if self.is_output(self._pairs[i])]
        lasting = set(postorder(wrong_outputs, before.__getitem__))
        origins = [i for i in apart if not before[i] and (i in lasting or self._counts(i, after))]
        explained = set(postorder(origins, after.__getitem__))
        origins += (i for i in apart if self._pairs[i] in self._unexplained and i not in explained)
        origins.sort()
        origins = origins or sorted(lasting)[:1]
        verdicts = [FADES if i in self._apart else AGREES for i in range(len(self._pairs))]
        for index in postorder(origins, after.__getitem__):
            verdicts[index] = FOLLOWS
        for index in origins:
            verdicts[index] = DIFFERS
        if origins:
            verdicts[origins[0]] = FOLLOWS
            verdicts[self._start_of(origins[0])] = FIRST
        return verdicts

    def _counts(self, origin: int, after: dict[int, list[int]]) -> bool:
        """Whether a difference that leaves the outputs as they are is one all the same."""
        pair = self._pairs[origin]
        if not self.a.captured or pair in self.extra or (self.is_weight(pair) and not pair.guessed):
            return True
        spread = [self._pairs[index] for index in postorder([origin], after.__getitem__)]
        if sum(map(self._ends_a_layer, spread)) > 1:
            return True
        if any(self._ends_a_layer(one) and self._only_seems_gone(one) for one in spread):
            return True
        if self.a.runtime != self.b.runtime:
            return self.is_weight(pair) and len(spread) > 1
        sides = zip((self.a, self.b), self._uses, zip(*spread, strict=True), strict=False)
        built_alike = all(
            all(map(uses.__contains__, side.users(ref)))
            for side, uses, refs in sides
            for ref in refs
        )
        return built_alike and (self.is_weight(pair) or bool(self.causes(pair)))

    def _only_seems_gone(self, pair: Pair) -> bool:
        """Whether a later tensor is about as far off, and agrees as it is rounded more coarsely."""
        index = self._pairs.index(pair)
        later = (i for i, inputs in enumerate(self._inputs) if index in inputs)
        errors = (self._pairs[i].gap.relative for i in later if i not in self._apart)
        return self.is_rounded and any(3 * error > pair.gap.relative for error in errors)

    def _ends_a_layer(self, pair: Pair) -> bool:
        at = int(self.b.fusion < self.a.fusion)
        side = (self.a, self.b)[at]
        return side.runtime != "OpenVINO" and pair[:2][at] in side.ends_of_layers

    def _start_of(self, origin: int) -> int:
        """Give the pair at which a difference really starts.

        An error may start below the tolerance, far above rounding, and then grow past it.
        """
        if self.is_given or self.precision not in ("float32", "float64"):
            return origin
        index = origin
        while self._pairs[index].gap.relative <= _JUMP * self._inputs_error(index):
            earlier = [i for i in self._inputs[index] if i < index]
            if not earlier:
                return origin
            index = max(earlier, key=lambda i: self._pairs[i].gap.relative)
            if self._pairs[index].gap.relative < self.tolerance.rtol / 20:
                return origin
        return index


def _uses(refs: Iterable[Ref]) -> dict[Ref, list[int]]:
    found: dict[Ref, list[int]] = {}
    for index, ref in enumerate(refs):
        found.setdefault(ref, []).append(index)
    return found


def _brief(value: Any) -> str:
    if not tensor_errors.is_numeric(value) or value.size > 8:
        return "…"
    return " ".join(str(np.asarray(value)).split())
