"""What `tfnb.compare` gives."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

from tfnb.analysis.tensor_errors import Tolerance
from tfnb.base import html
from tfnb.base.table import Table
from tfnb.base.text import count
from tfnb.comparing import overlays
from tfnb.comparing.blame import Blame
from tfnb.comparing.examples import Batch, Tally
from tfnb.comparing.harm_report import HarmReport
from tfnb.comparing.leftovers import leftovers
from tfnb.comparing.matching.base import Pair, arrays
from tfnb.comparing.model import ComparedModel, name_of
from tfnb.comparing.verdicts import AGREES, DIFFERS, FADES, FIRST, FOLLOWS, Verdicts
from tfnb.comparing.wording import Wording, size_of
from tfnb.errors import GraphError
from tfnb.graph.snapshot import Ref
from tfnb.results.result import Result, picture_of
from tfnb.view.overlay import Overlay

_COLUMNS = ("tensor", "layer", "paired with", "absolute error", "relative error", "verdict")
_WORST_FIRST = (FIRST, DIFFERS, FOLLOWS, FADES, AGREES)
_MOST_ROWS = 500  # on display; `to_frame` has them all
_MOST_HARMFUL = 5  # on display
_HARM = "largest harm"


class Comparison(Result):
    """Two models, tensor by tensor. It is true if they differ.

    Attributes:
        first: the name of the first tensor, weight or output that differs, or None.
        agreement: the share of examples whose largest output is the same in both. None if no
            output holds scores.
    """

    def __init__(
        self,
        a: ComparedModel,
        b: ComparedModel,
        tolerance: Tolerance | None,
        tally: Tally,
        admits: Callable[[Batch], bool] = lambda batch: False,
    ) -> None:
        self._a, self._b, self._tally, self._admits = a, b, tally, admits
        self._verdicts = found = Verdicts(a, b, tolerance, tally.large_errors)
        if not found.of:
            raise GraphError(
                f"Nothing of {a.label} could be paired with anything of {b.label}. "
                + ("" if a.captured else "Without a run, only weights are compared.")
            )
        self._blame, self._left = Blame(found), leftovers(found)
        self._wording = Wording(found, self._blame, self._left, tally)
        lone = next((one.name for one in self._left if one.kind), None)
        self.first = self._blame(found.first)[0] if found.first else lone
        self.agreement = tally.agreement
        self._harm = HarmReport(found, tally, admits)

    @property
    def harm(self) -> dict[str, float]:
        """From layer to the change in the outputs that its own error causes alone, largest first.

        The change is a root mean square. It takes one run for each layer, when first asked for.
        """
        if self._harm.obstacle:
            raise GraphError(f"The harm of each layer cannot be measured: {self._harm.obstacle}.")
        return self._harm.by_layer()

    @cached_property
    def table(self) -> Table:
        """A row for each pair of tensors, and for each weight or output that one model lacks."""

        def row(pair: Pair, verdict: str) -> tuple[Any, ...]:
            errors = pair.gap.absolute, pair.gap.relative
            return name_of(pair.a), self._blame(pair)[1], name_of(pair.b), *errors, verdict

        rows = [row(*item) for item in self._verdicts.of.items()]
        for index, one in enumerate(one for one in self._left if one.kind):
            verdict = DIFFERS if index or self._verdicts.first else FIRST
            rows.append((one.name, one.layer, None, None, None, verdict))
        return Table(f"{count(len(self._verdicts.of), 'pair')} of tensors", _COLUMNS, rows)

    def __bool__(self) -> bool:
        return self.first is not None

    def __repr__(self) -> str:
        found = f"first differs at {self.first!r}" if self.first else "no difference"
        lone = sum(one.is_unchecked for one in self._left)
        kind = "" if self._a.captured else " of weights"
        pairs = f"{count(len(self._verdicts.of), 'pair')}{kind}" + f", {lone:,} not checked" * bool(
            lone
        )
        agreement = "" if self.agreement in (None, 1) else f"; agreement {self.agreement:.3g}"
        undefined = "; both give NaN" * bool(self._wording.undefined)
        return f"<Comparison: {found}; {pairs}{agreement}{undefined}>"

    def __str__(self) -> str:
        return " ".join([self._wording.headline(), *self._wording.remarks()])

    def _repr_html_(self) -> str:
        parts = [html.line(self._wording.headline(), bold=True)]
        remarks = html.paragraphs(self._wording.remarks())
        is_fault = bool(self) and not self._verdicts.is_rounded
        parts += [remarks] * is_fault
        if self._shows_harm:
            table = self._harm.table
            parts.append(_shown(Table(table.title, table.columns, table.rows[:_MOST_HARMFUL])))
        elif self._verdicts.is_rounded and self._harm.obstacle:
            parts.append(html.paragraphs([f"No layer's harm is known: {self._harm.obstacle}."]))
        parts += [_shown(self._examples)] * bool(self._examples)
        parts += [remarks] * (not is_fault)
        parts += [self.picture._repr_html_()] if self._a.runtime else []
        parts += [_shown(self._by_layer), html.folded("Tensor by tensor", _shown(self.table))]
        if self._unpaired:
            parts.append(html.folded("Not paired", _shown(self._unpaired)))
        return html.block(*parts)

    @cached_property
    def picture(self) -> Any:
        """The static picture, which has `.svg` and `.save(path)`."""
        overlay = replace(self._overlay(), steps=())
        return picture_of(overlay, overlay.first_colouring() or overlays.RELATIVE)

    @property
    def _shows_harm(self) -> bool:
        return self._verdicts.is_rounded and not self._harm.obstacle and any(self.harm.values())

    @cached_property
    def _steps(self) -> overlays.ExampleSteps:
        is_worth_it = (self or self._verdicts.is_rounded) and self._tally.examples > 1
        return overlays.ExampleSteps(
            self._verdicts, self._tally.worst * bool(is_worth_it), self._admits
        )

    @cached_property
    def _examples(self) -> Table:
        examples = self._steps.examples
        width = 4 if any(one.answers[0] is not None for one in examples) else 2
        rows = ((overlays.title_of(one), one.error, *one.answers)[:width] for one in examples)
        columns = ("in tfnb.explore(result)", "largest error", "a's answer", "b's answer")
        return Table("Examples that changed most", columns[:width], rows)

    @cached_property
    def _by_layer(self) -> Table:
        found, members = self._verdicts, defaultdict(list)
        for pair in found.of:
            members[self._blame(pair)[1] or name_of(pair.a)].append(pair)

        def row(layer: str, pairs: list[Pair]) -> tuple[Any, ...]:
            weights = [pair.gap.relative for pair in pairs if found.is_weight(pair)]
            last = [pair.gap for pair in pairs if not found.is_weight(pair)][-1:]
            errors = (last[0].absolute, last[0].relative) if last else (None, None)
            verdict = min((found.of[pair] for pair in pairs), key=_WORST_FIRST.index)
            return layer, *errors, max(weights, default=None), verdict

        columns = ("layer", "absolute error", "relative error", "in its weights", "verdict")
        rows = [row(*item) for item in members.items()]
        lone = {one.layer: one.model for one in self._left if one.kind == "weight"}
        rows += [
            (name, None, None, None, f"only in {lone[name]}") for name in lone.keys() - members
        ]
        if not self._a.captured:
            return Table("By layer", columns[::2], [(one[0], *one[3:]) for one in rows])
        return Table("By layer", columns, rows)

    @cached_property
    def _unpaired(self) -> Table:
        columns = ("tensor", "layer", "model", "why")
        return Table(f"{count(len(self._left), 'tensor')} not paired", columns, self._left)

    def _overlay(self) -> Overlay:
        found, a, b = self._verdicts, self._a, self._b
        ranked = sorted(found.of, key=lambda pair: -_WORST_FIRST.index(found.of[pair]))
        by_tensor = {pair.a: pair for pair in ranked}
        by_node = {pair.a.node: pair for pair in ranked}

        def values(name: str) -> dict[str, Any]:
            if shown := overlays.shown_values(a, by_tensor, partial(arrays, a, b), name):
                return shown
            ref = Ref.parse(name)
            own = a.value(a.source(ref)) if ref.node in a.snapshot.nodes else None
            return {} if own is None else {"a": own}

        lone = {one.name: one.why for one in self._left if one.model == "a"}
        lone = {name: why for name, why in lone.items() if name in a.snapshot.nodes}
        notes = {name: {"not paired": why} for name, why in lone.items()}
        for name, pair in by_node.items():
            notes[name] = {
                "in b": name_of(pair.b),
                "error": size_of(pair),
                "verdict": found.of[pair],
            }
        verdicts = dict.fromkeys(lone, "not paired") | {n: found.of[p] for n, p in by_node.items()}
        colourings: dict[str, Any] = {
            overlays.RELATIVE: overlays.amounts({n: p.gap.relative for n, p in by_node.items()}),
            "largest absolute error": overlays.amounts(
                {n: p.gap.absolute for n, p in by_node.items()}
            ),
            "verdict": verdicts,
        }
        labels = {found.first.a: FIRST} if found.first else {}
        tables = [self._by_layer, self.table, *filter(None, [self._unpaired])]
        tables[:0] = filter(None, [self._examples])
        if self._shows_harm:
            harms = self._harm.by_tensor()
            colourings = {
                _HARM: overlays.amounts({r.node: x for r, x in harms.items()}),
                **colourings,
            }
            labels = {**labels, next(iter(harms)): "most harmful"}
            labels = dict(reversed(labels.items()))
            tables.insert(0, self._harm.table)
        return Overlay(
            self._wording.headline(),
            a.snapshot,
            marks=next(iter(colourings.values())),
            edge_labels={str(ref): label for ref, label in labels.items()},
            notes=notes,
            focus=next((ref.node for ref in labels), None),
            steps=self._steps,
            step_names=list(map(overlays.title_of, self._steps.examples)),
            tables=tables,
            colourings=colourings,
            values=values,
        )


def _shown(table: Table) -> str:
    rows = ([f"{c:.2g}" if isinstance(c, float) else c for c in row] for row in table.rows)
    return Table(table.title, table.columns, rows)._html(_MOST_ROWS)
