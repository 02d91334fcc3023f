"""A translated cone, as a function from arrays to arrays."""

import os
import tempfile
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

from tfnb.base.table import Table
from tfnb.base.text import count, listing
from tfnb.errors import FileError, GraphError, warn
from tfnb.graph.cone import Cone
from tfnb.graph.inline import inline_calls
from tfnb.graph.snapshot import Output, Snapshot
from tfnb.translate import arguments, assertions
from tfnb.translate.backend import complaint, ov
from tfnb.translate.check import Check, compare
from tfnb.translate.finiteness import MODERATE_INPUT, Range, range_of
from tfnb.translate.passes import PASSES
from tfnb.translate.program import PRECISIONS, MayOverflowError, Program, Recipe, Stage
from tfnb.translate.refusal import TranslationError
from tfnb.translate.table import RULES


class Bridge:
    """The translation without its pictures."""

    def __init__(
        self,
        cone: Cone,
        *,
        shapes: Sequence[Any] | None = None,
        fold_constants: bool = True,
        sink_transposes: bool = True,
        precision: str = "f32",
        allow_narrowing: bool = False,
        careful: bool = False,
        config: Any = None,  # of the TensorFlow session that `check` compares with
    ) -> None:
        if precision not in PRECISIONS:
            raise GraphError(f"precision must be one of {listing(PRECISIONS)}, not {precision!r}.")
        if cone.targets:
            node = cone.snapshot.nodes[cone.targets[0]]
            raise GraphError(f"{node.describe()} is an operation, and outputs= takes tensors.")
        if not cone.fetches:
            raise GraphError("outputs= is empty. Name at least one tensor.")
        wanted = {"fold_constants": fold_constants, "sink_transposes": sink_transposes}
        self._cone, self._config = cone, config
        self._recipe = Recipe(
            assertions.bare_assertions(inline_calls(cone.snapshot)),
            arguments.declare(cone, shapes),
            cone.fetches,
            cone.values,
            dict(RULES),
            tuple(name for name in PASSES if wanted[name]),
            precision,
            allow_narrowing,
            careful or precision == "f16",  # which overflows at 65,504
        )
        try:
            self._program = Program(self._recipe)
        except TranslationError as error:
            graph = self._recipe.graph
            if not (dropped := assertions.in_the_way(graph, error.nodes)):
                raise
            self._recipe = replace(self._recipe, graph=assertions.without(graph, dropped))
            self._program = Program(self._recipe)
            names = listing(node.describe() for node in dropped)
            warn(f"These assertions cannot be translated, so calls do not check them: {names}.")

    def __call__(self, *arrays: Any) -> list[Any]:
        """One array for each input, in order. Returns a list with one for each output."""
        recipe = self._recipe
        accepted = arguments.accept(arrays, recipe.inputs, self._cone, recipe.allow_narrowing)
        return self._run(accepted)[1]

    def _run(self, arrays: list[Any]) -> tuple[Program, list[Any]]:
        """Give the model that is right for these inputs, and its results."""
        program = self._program_for(arrays)
        try:
            return program, program.run(arrays)
        except MayOverflowError:
            return self._careful, self._careful.run(arrays)

    @cached_property
    def _careful(self) -> Program:
        is_careful = self._recipe.careful
        return self._program if is_careful else Program(replace(self._recipe, careful=True))

    def _program_for(self, arrays: list[Any]) -> Program:
        recipe = self._recipe
        if any(array.size == 0 for array in arrays):
            # With these very shapes, what is empty is constant, and TensorFlow computes it.
            pairs = zip(recipe.inputs.items(), arrays, strict=True)
            inputs = {ref: Output(spec.dtype, array.shape) for (ref, spec), array in pairs}
            return Program(replace(recipe, inputs=inputs, careful=True))
        floats = (array for array in arrays if array.dtype.kind == "f")
        if all(range_of(array, MODERATE_INPUT) > Range.ANY for array in floats):
            return self._program
        return self._careful

    @property
    def model(self) -> Any:
        """A copy of the ``openvino.Model``, after the passes."""
        return self._program.portable_model()

    @property
    def _source(self) -> Snapshot:
        """The TensorFlow nodes that were translated, with function calls inlined."""
        return self._program.source

    @property
    def stages(self) -> list[Stage]:
        """As translated, and after each pass. Each has `.title`, `.nodes` and `.transposes`."""
        return list(self._program.stages)

    def provenance(self, stage: int = -1) -> Table:
        """For each TensorFlow node, the OpenVINO nodes that stand for it at a stage."""
        chosen = self._stage(stage)
        made: dict[str, list[str]] = {name: [] for name in self._source.nodes}
        for node in chosen._snapshot:
            made[chosen._sources[node.name]].append(node.name.rpartition("/")[2])
        return Table(
            f"What {count(len(made), 'TensorFlow node')} became ({chosen.title})",
            ["node", "op", "cell", "line", "OpenVINO nodes"],
            [(n.name, n.op, n.cell, n.line, ", ".join(made[n.name])) for n in self._source],
        )

    def _stage(self, index: int) -> Stage:
        stages = self._program.stages
        if not -len(stages) <= index < len(stages):
            raise GraphError(f"There is no stage {index}: they run from 0 to {len(stages) - 1}.")
        return stages[index]

    def check(self, *arrays: Any, repeats: int = 5) -> Check:
        """Runs TensorFlow and OpenVINO on these inputs, and gives `.error` and `.speedup`."""
        recipe = self._recipe
        accepted = arguments.accept(arrays, recipe.inputs, self._cone, recipe.allow_narrowing)
        originals = arrays if recipe.allow_narrowing else accepted
        return compare(self._cone, self, originals, max(repeats, 1), self._config)

    def save(self, path: str | os.PathLike[str]) -> Path:
        """Writes OpenVINO IR: ``model.xml``, and ``model.bin`` with the weights in full."""
        xml = Path(path).expanduser()
        if xml.suffix.lower() != ".xml":
            raise FileError(f"OpenVINO IR needs a name that ends in .xml, not {xml.name!r}.")
        try:
            xml.parent.mkdir(parents=True, exist_ok=True)
            with tempfile.TemporaryDirectory(dir=xml.parent) as scratch:
                model = self._careful.portable_model()  # a file has no second model to turn to
                ov.save_model(model, Path(scratch, "model.xml"), compress_to_fp16=False)
                Path(scratch, "model.bin").replace(xml.with_suffix(".bin"))
                Path(scratch, "model.xml").replace(xml)
        except (OSError, RuntimeError) as error:
            raise FileError(f"Cannot write {xml}: {complaint(error)}") from None
        guarded = dict.fromkeys(
            one.node.describe() for one in self._program.guards if one.otherwise
        )
        if guarded:
            warn(f"The saved model omits the checks that a call makes at {listing(guarded)}.")
        return xml

    def __repr__(self) -> str:
        inputs, outputs = listing(map(str, self._cone.fed)), listing(map(str, self._cone.fetches))
        return f"<Translation to OpenVINO: ({inputs}) -> [{outputs}]>"
