"""A comparison in sentences."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from tfnb.analysis import tensor_errors
from tfnb.base.text import count, listing
from tfnb.comparing.blame import Blame
from tfnb.comparing.examples import Tally
from tfnb.comparing.leftovers import FUSED, REWRITTEN, Leftover
from tfnb.comparing.matching.base import Pair, arrays
from tfnb.comparing.model import name_of
from tfnb.comparing.verdicts import AGREES, DIFFERS, FADES, Verdicts


class Wording:
    """Gives the headline, which holds all that qualifies it, and the remarks below."""

    def __init__(
        self, found: Verdicts, blame: Blame, left: Sequence[Leftover], tally: Tally
    ) -> None:
        self._found, self._blame, self._left, self._tally = found, blame, left, tally
        self._a, self._b = found.a, found.b

    def headline(self) -> str:
        unchecked = listing(self.unchecked(), 4)
        answers = " ".join(filter(None, [self._answers(), self._possible_answers()]))
        parts = [answers, self._finding(), f"Not checked: {unchecked}." * bool(unchecked)]
        if not (self._found.first and self._found.is_rounded):
            parts[:2] = parts[1::-1]
        return " ".join(filter(None, parts))

    def unchecked(self) -> list[str]:
        names = defaultdict(list)
        for one in self._left:
            if one.is_unchecked:
                names[one.model, one.why].append(one.name)
        found = [
            f"{count(len(own), 'tensor')} of {side}, such as {own[0]!r} ({why})"
            for (side, why), own in names.items()
        ]
        found += (f"what both leave NaN in the output {name!r}" for name in self.undefined)
        if self._a.training_steps or self._b.training_steps:
            found.append("the training step")
        return found if self._a.captured else ["anything but weights, as nothing was run", *found]

    @cached_property
    def undefined(self) -> list[str]:
        """The outputs in which both models have a NaN, which hides any difference there."""

        def has_nan(ours: Any, theirs: Any) -> bool:
            is_alike = tensor_errors.shape(ours) == tensor_errors.shape(theirs)
            is_numeric = all(map(tensor_errors.is_numeric, (ours, theirs)))
            return is_alike and is_numeric and bool(((ours != ours) & (theirs != theirs)).any())

        outputs = filter(self._found.is_output, self._found.of if self._a.captured else ())
        return [name_of(p.a) for p in outputs if has_nan(*arrays(self._a, self._b, p))]

    def _finding(self) -> str:
        found = self._found
        lone = next((one for one in self._left if one.kind), None)
        if found.by_decision:
            name = self._blame(found.by_decision)[0]
            if share := found.large_error(found.by_decision):
                return (
                    f"The models differ at {name!r}, where rounding makes an error of {share:.0%} "
                    "of the output's standard deviation."
                )
            return f"The models differ at {name!r}, though rounding may explain each error."
        if found.first:
            name, layer = self._blame(found.first)
            kind = "the weight " * found.is_weight(found.first)
            kind = "the input " if self._a.is_fed(found.first.a) and not layer else kind
            where = f", in layer {layer!r}" if layer and layer != name else ""
            return f"The first difference is at {kind}{name!r}{where}."
        if lone:
            return f"The models differ: only {lone.model} has the {lone.kind} {lone.name!r}."
        what = "tensors and weights" if self._a.captured else "weights"
        other_ops = [pair for pair in found.of if found.is_rewritten(pair)]
        names = listing((repr(name_of(pair.a)) for pair in other_ops), 2)
        though = f" on these inputs, though b computes {names} with other ops" * bool(names)
        though += ", beyond what rounding may explain" * (found.is_rounded and not found.is_given)
        return f"No difference in {count(len(found.of), 'pair')} of {what}{though}."

    def _answers(self) -> str:
        tally, agreement = self._tally, self._tally.agreement
        if agreement is None or (agreement == 1 and tally.examples < 2):
            return ""
        if tally.examples == 1 and not agreement:
            return f"The largest output is another{'' if tally.changed else ', in a tie'}."
        share = "all" if agreement == 1 else f"{min(agreement, 0.999):.1%} of".replace(".0%", "%")
        ties = "; the rest are ties" * (agreement < 1 and not tally.changed)
        return (
            f"The largest output is the same for {share} {count(tally.examples, 'example')}{ties}."
        )

    def _possible_answers(self) -> str:
        if not (share := self._tally.possibly_changed):
            return ""
        percent = f"{share:.1%}" if share >= 0.001 else "under 0.1%"
        return f"If the output is a logit or a segmentation, {percent} of its decisions change."

    def remarks(self) -> Iterator[str]:
        found = self._found
        lone = [one for one in self._left if one.kind]
        if found.first and not found.by_decision:
            yield " ".join(self._about(found.first))
            others = [self._blame(pair)[0] for pair, one in found.of.items() if one == DIFFERS]
            if others:
                yield f"Apart from that, there are differences at {listing(others, 3)}."
        elif close := [pair for pair in found.of if pair.gap.absolute and found.of[pair] == AGREES]:
            worst = max(close, key=lambda pair: pair.gap.relative)
            yield f"Within the tolerance, {name_of(worst.a)!r} is furthest off: {size_of(worst)}."
        for side in "ab" if len(lone) > (not found.first) else "":
            if own := [f"the {one.kind} {one.name!r}" for one in lone if one.model == side]:
                yield f"Only {side} has {listing(own, 3)}."
        if faded := [name_of(pair.a) for pair, verdict in found.of.items() if verdict == FADES]:
            yield f"Errors past the tolerance fade again after {listing(faded, 3)}."
        yield from self._outputs(any(one.kind == "output" for one in lone))
        if self._tally.batches > 1:
            yield (
                f"The outputs were compared in all {self._tally.batches:,} batches, and the other "
                "tensors in the one whose outputs are furthest apart."
            )
        if found.is_rounded and not found.is_given:
            yield (
                f"Where {found.precision.replace('int8', 'quantization')} rounds, that may explain "
                f"relative errors up to {found.tolerance.rtol:g}. Give rtol= for another limit."
            )
        for why in (FUSED, REWRITTEN):
            sides = [one.model for one in self._left if one.why == why]
            if counts := [f"{sides.count(side):,} of {side}" for side in "ab" if side in sides]:
                yield f"Tensors that are {why}, and count by their effect: {' and '.join(counts)}."

    def _outputs(self, has_others: bool) -> Iterator[str]:
        found = self._found
        if not (outputs := list(filter(found.is_output, found.of))):
            return
        apart = [pair for pair in outputs if found.of[pair] != AGREES and pair.gap.absolute]
        worst = max(apart or outputs, key=lambda pair: pair.gap.relative)
        which = "Those outputs that both have" if has_others else "The outputs"
        state = "differ" if apart else "are within the tolerance"
        equal = "are equal" + " where they are not NaN" * bool(self.undefined)
        yield f"{which} {f'{state}: {size_of(worst)}' if worst.gap.absolute else equal}."

    def _about(self, pair: Pair) -> Iterator[str]:
        found, a, b = self._found, self._a, self._b
        if pair in found.extra:
            side, ref = found.extra[pair]
            owner = "a" if side is a else "b"
            yield f"Only {owner} has that {side.op(ref)}, which does nothing to these inputs."
            return
        iteration = found.first_iteration(pair)
        loops = "loops" if len(iteration) > 1 else "loop"
        since = f", from iteration {listing(map(str, iteration))} of its {loops}" * bool(iteration)
        yield (
            f"There, {size_of(pair)}{since}."
            if pair.gap.absolute
            else "These inputs do not show it."
        )
        if pair.a != pair.b:
            yield f"It is {name_of(pair.a)!r} in a and {name_of(pair.b)!r} in b."
        casts = filter(b.is_cast, b.operands(pair.b.node, past_casts=False))
        stored = [(b.source(c, past_casts=True), c) for c in casts if b.precision_of(c) == "int8"]
        known = ((x, y) for x, y in stored if b.has_value(x) and b.has_value(y))
        if clipped := next(filter(None, (_clipped(*map(b.value, two)) for two in known)), ""):
            yield f"Its input is spoiled already, where b quantizes it. {clipped}"
        elif a.snapshot.nodes[pair.a.node].inputs and not found.is_weight(pair):
            error = found.inputs_error(pair)
            inputs = "Until then, its inputs" if iteration else "Its inputs"
            yield f"{inputs} agree to {error:.2g}." if error else f"{inputs} are equal."
            if error * 3 > pair.gap.relative and not found.causes(pair):
                yield "So the error grows step by step, and this is where it passes the limit."
        if adder := found.added_by(pair):
            op = adder.op(pair.a if adder is a else pair.b)
            yield f"Only {'a' if adder is a else 'b'} has the {op} there."
        elif causes := found.causes(pair):
            yield f"Cause: {'; '.join(causes)}."
        if a.runtime != b.runtime and a.runtime == "TensorFlow":
            own = (ref.node for ref in found.fused_into(pair, 0))
            if len(layers := list(filter(None, dict.fromkeys(map(a.layer, own))))) > 1:
                yield f"In b, one {b.op(pair.b)} does the work of {listing(layers)}."
        if not clipped and b.precision_of(pair.b) == "int8":
            yield from filter(None, [_clipped(*arrays(a, b, pair))])


def size_of(pair: Pair) -> str:
    error = f"the error is {pair.gap.absolute:.2g}, or {pair.gap.relative:.2g} of the values' scale"
    return pair.gap.remark or error


def _clipped(ours: Any, theirs: Any) -> str:
    """A sentence, if the worst error lies at an end of the range that quantization left."""
    if tensor_errors.shape(ours) != tensor_errors.shape(theirs) or not np.isfinite(ours).all():
        return ""
    worst = np.abs(ours - theirs).argmax()
    low, high, wanted = theirs.min(), theirs.max(), ours.flat[worst]
    if abs(wanted - theirs.flat[worst]) < (high - low) / 50:  # a step or two
        return ""
    if low == high == 0:
        return "In b it is all 0. Has a huge value, such as a mask's, made its step too coarse?"
    if theirs.flat[worst] != np.clip(wanted, low, high) or (theirs == theirs.flat[worst]).sum() < 2:
        return ""
    return (
        f"It seems clipped: b spans {low:.3g} to {high:.3g}, and a {ours.min():.3g} to "
        f"{ours.max():.3g}. Are these inputs like those that b was calibrated on?"
    )
