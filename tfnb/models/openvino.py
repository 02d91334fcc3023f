"""A translation, as a model that OpenVINO runs."""

from collections.abc import Iterable, Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import cached_property, partial
from typing import Any

from tfnb.analysis.targets import Targets
from tfnb.base.text import listing
from tfnb.errors import FeedError, GraphError
from tfnb.formats import arguments
from tfnb.graph import rewrite
from tfnb.graph.snapshot import Ref, Snapshot
from tfnb.models.base import Feeds, RunnableModel, Subgraph
from tfnb.models.feeding import name_of_key
from tfnb.probes.editing import Edit
from tfnb.sandbox.run import Rerun
from tfnb.sandbox.values import Loops, Sink


def is_translation(source: Any) -> bool:
    """Whether it is a translation. Asking does not import OpenVINO."""
    return any(kind.__module__ == "tfnb.translate.bridge" for kind in type(source).__mro__)


class OpenVINOModel(RunnableModel):
    """A translation, whose inputs and outputs go by the names that they had in TensorFlow."""

    label, runtime = "The translation", "OpenVINO"

    def __init__(self, translation: Any, inputs: Any) -> None:
        self._translation = translation
        self.inputs = {str(ref): str(ref) for ref in translation._cone.fed}
        self.outputs = {str(ref): str(ref) for ref in translation._cone.fetches}
        self.feeds = dict(zip(self.inputs, self._in_order(arguments.tidy(inputs)), strict=True))

    def _in_order(self, inputs: Any) -> list[Any]:
        if isinstance(inputs, dict):
            given = {str(Ref.parse(name_of_key(key))): value for key, value in inputs.items()}
            arrays = [given[name] for name in self.inputs if name in given]
        elif isinstance(inputs, tuple):
            arrays = list(inputs)
        else:
            arrays = [] if inputs is None else [inputs]
        if len(arrays) != len(self.inputs):
            raise FeedError(
                f"The translation takes {listing(self.inputs, 10) or 'no inputs'}. "
                "Give a tuple in that order, or a dict by name."
            )
        return arrays

    @cached_property
    def _subgraph(self) -> Subgraph:
        return self.subgraph(self.feeds)

    def snapshot(self) -> Snapshot:
        return self._subgraph.snapshot

    def targets(self) -> Targets:
        ends = (self._subgraph.inputs, self._subgraph.outputs)
        inputs, outputs = ({key: str(ref) for key, ref in side.items()} for side in ends)
        return Targets(self.snapshot(), inputs, outputs)

    def repeated(
        self, refs: Sequence[Ref], feeds: Feeds, edits: Sequence[Edit] = ()
    ) -> AbstractContextManager[Rerun]:
        return nullcontext(partial(self._rerun, refs, list(self._subgraph.outputs.values())))

    def subgraph(self, feeds: Feeds | None, shapes_of: Feeds | None = None) -> Subgraph:
        """Give what the outputs need.

        OpenVINO's graph depends on the inputs' shapes, so this runs it.
        """
        from tfnb.translate.inner import inner

        if feeds is None:
            raise GraphError("A translation has a graph only for given inputs.")
        found = inner(self._translation, [feeds[name] for name in self.inputs])
        snapshot = rewrite.upstream(found.snapshot, [ref.node for ref in found.outputs])
        values = {ref: value for ref, value in found.values.items() if ref.node in snapshot.nodes}
        constants = {ref for ref in values if snapshot.nodes[ref.node].op == "Const"}
        floats = (ref for ref, value in values.items() if value.dtype.kind == "f")
        fed = zip(self.inputs, found.inputs, strict=True)
        results = zip(map(str, self._translation._cone.fetches), found.outputs, strict=True)

        def watch(refs: Iterable[Ref], sink: Sink) -> Loops:
            for ref in filter(values.__contains__, refs):
                sink(ref, (), values[ref])
            return Loops()

        return Subgraph(
            snapshot,
            {key: ref for key, ref in fed if ref in values},
            dict(results),
            {ref.node: values[ref] for ref in constants},
            watch,
            lambda refs: nullcontext(partial(self._rerun, refs, found.outputs)),
            precisions={ref: found.precision for ref in floats if ref not in constants},
            made_from=found.sources,
        )

    def _rerun(self, refs: Sequence[Ref], ends: Sequence[Ref], feeds: Feeds, sink: Sink) -> Loops:
        from tfnb.translate.inner import inner

        arrays = [feeds[name] for name in self.inputs]
        if set(refs) <= set(ends):
            values: Any = dict(zip(ends, self._translation(*arrays), strict=True))
        else:
            values = inner(self._translation, arrays, plain_outputs=False).values
        for ref in filter(values.__contains__, refs):
            sink(ref, (), values[ref])
        return Loops()
