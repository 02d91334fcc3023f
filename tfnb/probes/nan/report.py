"""`Session.find_nan`."""

from functools import cached_property
from typing import Any

import numpy as np
import tensorflow as tf

from tfnb.base.html import block, paragraphs
from tfnb.base.table import Table
from tfnb.base.text import listing
from tfnb.core.cones import with_state
from tfnb.core.core import Core
from tfnb.core.requests import Feeds
from tfnb.graph import functions
from tfnb.graph.snapshot import Ref, Snapshot, describe
from tfnb.probes.nan import find
from tfnb.results.result import Result, picture_of
from tfnb.runtime import failures
from tfnb.view.overlay import Overlay, Step
from tfnb.view.tensors.text import element
from tfnb.view.tensors.value import in_words

_VERBS = {
    "computed": "makes {} from finite inputs",
    "update": "puts {} into a variable",
    "feed": "is fed {}",
    "variable": "already holds {}",
    "constant": "is a constant that holds {}",
}
_CULPRIT, _AFFECTED = "first not finite", "also not finite"


def find_nan(core: Core, fetches: Any, feed_dict: Feeds) -> "NanReport | None":
    cone = with_state(core, fetches, feed_dict)
    try:
        finding = find.find_nan(cone, core.settings.proto())
    except tf.errors.OpError as error:
        raise failures.retold_by(error, cone.snapshot.nodes.get) from None
    return NanReport(finding) if finding else None


class NanReport(Result):
    """The first op that made a NaN or an infinity.

    Attributes:
        node: its name; ``call/inner`` for an op in the body of a function, loop or branch.
        op: its type.
        cell, line: where it was built; for an op in a body, where the call or loop was.
        inputs: its input arrays, in order.
        output: its first output that is not finite.
    """

    def __init__(self, finding: find.Finding) -> None:
        self._finding = finding
        outer = finding.snapshot.nodes[finding.path[0]]
        self.node, self.op, self.cell, self.line = finding.name, finding.op, outer.cell, outer.line
        self.inputs = [value for _, value in finding.inputs]
        self.output = finding.outputs[0][1]
        self._first = tuple(map(int, np.argwhere(~np.isfinite(self.output))[0]))

    @cached_property
    def table(self) -> Table:
        """The op's inputs and outputs, with their elements where the output first goes wrong."""

        def at_first(value: np.ndarray) -> str:
            lined_up = value.shape == self.output.shape
            return element(value[self._first]) if lined_up else ""

        sides = (("input", self._finding.inputs), ("output", self._finding.outputs))
        rows = [
            (side, label, in_words(value).summary, at_first(value))
            for side, tensors in sides
            for label, value in tensors
        ]
        width = 4 if self._first else 3
        columns = ("role", "tensor", "value", f"at {list(self._first)}")
        return Table("Values", columns[:width], (row[:width] for row in rows))

    def _overlay(self) -> Overlay:
        finding, outer = self._finding, self._finding.path[0]
        marks = {**dict.fromkeys(finding.affected, _AFFECTED), outer: _CULPRIT}
        rows = {f"{row['role']} {row['tensor']}": row["value"] for row in self.table}
        notes = {outer: {"finding": self._sentence, **rows}}
        if finding.function is None:
            labels = self._labels(finding.snapshot, outer)
            return Overlay(
                self._sentence, finding.snapshot, marks, labels, notes=notes, focus=outer
            )
        body, inner = functions.body(finding.snapshot, finding.function), finding.path[-1]
        labels = self._labels(body, inner)
        steps = [
            Step(f"The call {outer}", outer),
            Step(
                f"In its body: {inner}", inner, body, {inner: _CULPRIT}, labels, None, {inner: rows}
            ),
        ]
        return Overlay(
            self._sentence, finding.snapshot, marks, notes=notes, focus=outer, steps=steps
        )

    def _labels(self, snapshot: Snapshot, name: str) -> dict[str, str]:
        tensors = (*self._finding.inputs, *self._finding.outputs)
        edges = {*snapshot.nodes[name].inputs, Ref(name)}
        return {
            label: in_words(value).label for label, value in tensors if Ref.parse(label) in edges
        }

    @property
    def _sentence(self) -> str:
        finding = self._finding
        what = "NaN" if np.isnan(self.output).any() else "infinity"
        when = f", on execution {finding.execution:,}" if finding.execution > 1 else ""
        verb = _VERBS[finding.origin] if all(map(find.is_finite, self.inputs)) else "first shows {}"
        return f"{describe(self.node, self.op, self.cell, self.line)} {verb.format(what)}{when}"

    def __repr__(self) -> str:
        return f"<{self._sentence}>"

    def _repr_html_(self) -> str:
        finding, lines = self._finding, [self._sentence + "."]
        if finding.masked:
            lines.append("A later op masks it: no fetch and no variable shows it.")
        if finding.origin == "variable":
            lines.append(
                "If training put it there, start again and look one step earlier: build "
                "tf.compat.v1.global_variables_initializer() in a graph cell, and run it."
            )
        if finding.random:
            lines.append(f"The copy drew its own random numbers in {listing(finding.random, 3)}.")
        parts = [paragraphs(lines), self.table._repr_html_(), self.picture._repr_html_()]
        if finding.function:
            parts.append(paragraphs([f"Inside {finding.path[-2]}:"]))
            parts.append(picture_of(self._overlay().at(1))._repr_html_())
        return block(*parts)
