"""One of two compared models: its graph, with calls opened, and the values of one run."""

import re
from collections import defaultdict
from collections.abc import Callable, Container, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import tensorflow as tf

from tfnb.analysis.layers import Layers, layers
from tfnb.analysis.tensor_errors import coarsest
from tfnb.graph import kinds
from tfnb.graph.order import postorder
from tfnb.graph.protos import attr
from tfnb.graph.snapshot import Node, Ref, Snapshot
from tfnb.models.base import Feeds, Grid, Repeated, RunnableModel
from tfnb.sandbox.run import Rerun
from tfnb.sandbox.values import TensorValues

# Each hands on its first input as it is.
_RELAYS = kinds.ENTERS | kinds.SWITCHES
_RELAYS |= {"Identity", "ReadVariableOp", "StopGradient", "PreventGradient", "Snapshot", "DeepCopy"}
_RELAYS |= {"CheckNumerics", "EnsureShape", "PlaceholderWithDefault", "NextIteration", "Result"}
_CASTS = frozenset({"Cast", "CAST", "Convert", "QUANTIZE", "DEQUANTIZE"})
_MEASURES = re.compile(r"Shape(N|Of)?|Size|Rank|SHAPE|VariableShape")
_LARGEST_SETTING = 16  # elements: more whole numbers than an op's axes or paddings


@dataclass(eq=False)
class ComparedModel:
    """One model's graph and values, as matching reads them.

    Its nodes are inputs, weights, steps that compute, settings of steps, or mere relays.
    """

    label: str
    runtime: str  # "TensorFlow", "LiteRT", "OpenVINO", or "" for a checkpoint
    snapshot: Snapshot
    inputs: Mapping[str, Ref]
    outputs: Mapping[str, Ref]
    stored: Mapping[str, Any]  # the values of variables, and of constants that no node holds
    captured: TensorValues = field(default_factory=TensorValues)  # empty if it was not run
    # For a value that a loop carries, its source in the iteration before. The snapshot omits it.
    carried: Mapping[str, Ref] = field(default_factory=dict)
    precisions: Mapping[Ref, str] = field(default_factory=dict)  # where the dtype does not tell
    grids: Mapping[Ref, Grid] = field(default_factory=dict)
    made_from: Mapping[str, str] = field(default_factory=dict)  # a node, and its TensorFlow name
    feeds: Feeds = field(default_factory=dict)  # of the run, as `reruns` takes them
    reruns: Repeated | None = None
    training_steps: Sequence[str] = ()  # which are not run
    has_signature: bool = True
    scales: Container[str] = ()  # the variables that only say what other weights stand for
    loss: str = ""  # the name of the one that it was compiled with, in lower case
    tables: Mapping[str, Mapping[Any, Any]] = field(default_factory=dict)  # their entries
    why_absent: Callable[[Ref], str] = lambda ref: "was not run"

    @classmethod
    def of(cls, model: RunnableModel) -> "ComparedModel":
        """Run the model once and keep every tensor. Without its inputs, it gives only weights."""
        part = model.subgraph(model.feeds if model.feeds or not model.inputs else None)
        made = cls(
            model.label,
            model.runtime,
            part.snapshot,
            part.inputs,
            part.outputs,
            part.weights,
            carried=part.carried,
            precisions=part.precisions,
            grids=part.grids,
            made_from=part.made_from,
            feeds=model.given,
            reruns=part.reruns,
            training_steps=model.steps,
            has_signature=model.has_signature,
            tables=part.tables,
        )
        if watch := part.watch:
            values = made.captured = TensorValues.of(lambda sink: watch(made.computed(), sink))
            hidden, why = part.hidden, part.why_hidden
            made.why_absent = lambda ref: why if ref.node in hidden else values.why_absent(ref)
        made._scale_int8_weights()
        return made

    def _scale_int8_weights(self) -> None:
        """Keras's `quantize("int8")` keeps ``kernel`` as integers, beside ``kernel_scale``."""
        stored, grids = dict(self.stored), {}
        for name, steps in self.stored.items():
            if (scale := stored.get(f"{name}_scale")) is not None and steps.dtype == np.int8:
                scale = scale[:, None] if name.endswith("embeddings") else scale
                while np.ndim(scale) > steps.ndim and len(scale) == 1:  # it has the output's rank
                    scale = scale[0]
                if np.ndim(scale) <= steps.ndim and _broadcasts(scale, steps):
                    stored[name], step = (steps / scale).astype(np.float32), 1 / float(scale.min())
                    grids[Ref(name)] = Grid(step, -128 * step, 127 * step)
        if grids:
            self.stored, self.grids = stored, {**self.grids, **grids}
            self.precisions = {**self.precisions, **dict.fromkeys(grids, "int8")}
            self.scales = {f"{ref.node}_scale" for ref in grids}

    def is_unscaled(self, ref: Ref) -> bool:
        """Whether it is computed from Keras's int8 weights, and has yet to be scaled back."""
        if not self.scales or self.is_cast(ref) or self.source(ref).node in self.stored:
            return False
        return any(f"{one.node}_scale" in self.scales for one in self.operands(ref.node))

    @property
    def fusion(self) -> int:
        """How far its runtime merges TensorFlow's ops: the least is nearest to the source."""
        return {"OpenVINO": 1, "LiteRT": 2}.get(self.runtime, 0)

    @cached_property
    def looped(self) -> set[Ref]:
        """The tensors in loops."""
        return {ref for ref, tap in self.captured.loops.taps.items() if tap.loops}

    @cached_property
    def conditions(self) -> set[Ref]:
        """The tensors that choose a branch, or end a loop."""
        found: list[Ref] = []
        for node in self.snapshot:
            if node.op in kinds.SWITCHES or node.op == "LoopCond":
                found += node.inputs[-1:]
            elif node.op in kinds.V2_CONTROL_FLOW:  # laid flat, a loop waits for its condition
                found += map(Ref, node.controls) if "While" in node.op else node.inputs[:1]
        return {self.source(ref) for ref in found if ref.node in self.snapshot.nodes}

    def value(self, ref: Ref) -> Any:
        """Give a tensor's value, or None."""
        node = self.snapshot.nodes[ref.node]
        if ref.node in self.stored:
            return self.stored[ref.node]
        if ref in self.captured:
            return self.captured[ref]
        if node.op == "Const" and self.holds_numbers(ref):
            return tf.make_ndarray(attr(node, "value").tensor)
        return None

    def has_value(self, ref: Ref) -> bool:
        return ref in self.captured or ref.node in self.weights

    def holds_numbers(self, ref: Ref) -> bool:
        """Whether the tensor holds numbers or text, unlike a handle."""
        return self._dtype(ref) not in kinds.OPAQUE_DTYPES

    def op(self, ref: Ref) -> str:
        return self.snapshot.nodes[ref.node].op

    def kind_of(self, ref: Ref) -> str:
        """Give a tensor's op, in the same words for each of its versions."""
        return re.sub(r"^Stateless|V\d$", "", self.op(ref))

    def fused_activation(self, ref: Ref) -> str:
        """Give the activation that LiteRT has made part of a tensor's op; empty if none."""
        found = self.snapshot.nodes[ref.node].attrs.get("fused_activation_function")
        return str(found.s.decode()) if found else ""

    def ends_a_loop(self, ref: Ref) -> bool:
        return self.op(ref) in ("While", "StatelessWhile", *kinds.EXITS)

    def source(self, ref: Ref, *, past_casts: bool = False) -> Ref:
        """The tensor that a relay hands on."""
        for _ in self.snapshot.nodes:
            node = self.snapshot.nodes[ref.node]
            if ref in self._fed or not node.inputs:
                break
            if node.op == "IdentityN" or node.op in kinds.CALLS:
                ref = node.inputs[ref.port]
            elif node.op in _RELAYS or (past_casts and self.is_cast(ref)):
                ref = node.inputs[0]
            else:
                break
        return ref

    def is_cast(self, ref: Ref) -> bool:
        """Whether it only stores real numbers in another way."""
        node = self.snapshot.nodes[ref.node]
        return node.op in _CASTS and all(map(self.precision_of, (ref, node.inputs[0])))

    def operands(self, name: str, *, past_casts: bool = True) -> list[Ref]:
        node = self.snapshot.nodes[name]
        given = () if Ref(name) in self._fed else node.inputs
        return [self.source(ref, past_casts=past_casts) for ref in given]

    def precision_of(self, ref: Ref) -> str:
        """Give the dtype that decides a tensor's rounding; empty if it holds no real numbers."""
        return self.precisions.get(ref) or coarsest([self._dtype(ref)])

    @cached_property
    def precision(self) -> str:
        """The coarsest that it computes in."""
        used = (ref for ref in (*self.captured, *map(Ref, self.weights)))
        return coarsest(map(self.precision_of, used)) or "float32"

    @cached_property
    def weights(self) -> dict[str, None]:
        def is_weight(node: Node) -> bool:
            if node.op != "Const":
                return node.name in self.stored
            ref = Ref(node.name)
            held = self.snapshot.output(ref)
            if held is None or not held.shape or held.dtype in kinds.OPAQUE_DTYPES:
                return False
            return bool(self.precision_of(ref)) or (held.size or 0) > _LARGEST_SETTING

        return dict.fromkeys(node.name for node in self.snapshot if is_weight(node))

    @cached_property
    def order(self) -> dict[str, int]:
        """Each node's place: after its inputs, and with a weight just before its first use."""
        nodes = self.snapshot.nodes

        def sources(name: str) -> list[str]:
            given = [ref.node for ref in nodes[name].inputs]
            given[:0] = nodes[name].controls if self.ends_a_loop(Ref(name)) else ()
            return sorted(filter(nodes.__contains__, given), key=lambda n: n not in self._varying)

        roots = [*(ref.node for ref in self.outputs.values()), *nodes]
        return {name: place for place, name in enumerate(postorder(roots, sources))}

    @cached_property
    def settings(self) -> set[str]:
        """Small constants, and whole numbers that follow from those and from shapes."""
        found: set[str] = set()
        for name in self.order:
            node, ref = self.snapshot.nodes[name], Ref(name)
            if name in self.weights or ref in self._fed:
                continue
            given = node.inputs and all(one.node in found for one in self.operands(name))
            whole = self._dtype(ref) in ("int32", "int64")
            if node.op == "Const" or _MEASURES.fullmatch(node.op) or (given and whole):
                found.add(name)
        return found

    @cached_property
    def parts(self) -> list[str]:
        """The inputs, weights and steps, in order."""
        own = (name for name in self.order if self.snapshot.nodes[name].outputs)
        own = (name for name in own if self.source(Ref(name), past_casts=True).node == name)
        return [name for name in own if name not in self.settings]

    def tensors(self, name: str) -> Iterator[Ref]:
        """A node's outputs that have a value."""
        ports = range(len(self.snapshot.nodes[name].outputs or ()))
        if self.snapshot.nodes[name].op.startswith("FusedBatchNorm"):
            ports = range(1)  # the others may hold whatever was in that memory
        return (Ref(name, port) for port in ports if self.has_value(Ref(name, port)))

    def computed(self) -> list[Ref]:
        """The tensors whose values take a run."""
        nodes = (n for n in self.snapshot if n.op != "Const" and n.name not in self.stored)
        refs = (Ref(node.name, port) for node in nodes for port in range(len(node.outputs or ())))
        return [ref for ref in refs if self.source(ref) == ref]

    def users(self, ref: Ref) -> list[Ref]:
        """The first output of each step that takes a tensor."""
        return self._users.get(self.source(ref, past_casts=True), [])

    def back_to(self, stops: Container[Ref], ref: Ref) -> list[Ref]:
        """Give what a tensor is computed from, back to the `stops` and with them."""

        def operands(each: Ref) -> list[Ref]:
            is_end = each != ref and (each in stops or each.node in self.settings)
            again = [self.source(self.carried[each.node])] if each.node in self.carried else []
            return [] if is_end else [*self.operands(each.node, past_casts=False), *again]

        return postorder([ref], operands)[:-1]

    def as_used(self, ref: Ref) -> Ref:
        """Give a tensor as its users get it: quantized, where that is all that happens to it."""
        users = [Ref(name) for name in self.snapshot.consumers.get(ref.node, ())]
        is_quantized = len(users) == 1 and self.op(users[0]) == "QUANTIZE"
        return self.as_used(users[0]) if is_quantized and self.has_value(users[0]) else ref

    def varies(self, ref: Ref) -> bool:
        """Whether it is computed from the inputs."""
        return ref.node in self._varying

    def run_again(self, refs: Sequence[Ref]) -> AbstractContextManager[Rerun]:
        assert self.reruns
        return self.reruns(list(dict.fromkeys(refs)))

    def is_fed(self, ref: Ref) -> bool:
        return ref in self._fed

    def layer(self, name: str) -> str:
        if not self.runtime:
            return name.rpartition("/")[0].removesuffix("/vars")
        found = self.layers.of(name)
        return found.name if found else ""

    @cached_property
    def layers(self) -> Layers:
        return layers(self.snapshot)

    @cached_property
    def ends_of_layers(self) -> set[Ref]:
        return {self.source(layer.output) for layer in self.layers if layer.output}

    @cached_property
    def _users(self) -> dict[Ref, list[Ref]]:
        found: dict[Ref, list[Ref]] = {}
        for name in self.parts:
            if Ref(name) in self.captured:
                for ref in self.operands(name):
                    found.setdefault(ref, []).append(Ref(name))
        return found

    @cached_property
    def _fed(self) -> set[Ref]:
        return set(self.inputs.values())

    @cached_property
    def _varying(self) -> set[str]:
        fed = (ref.node for ref in self._fed)
        again = defaultdict(list)  # what the next iteration of a loop gets
        for name, ref in self.carried.items():
            again[ref.node].append(name)
        return set(postorder(fed, lambda n: (*self.snapshot.consumers.get(n, ()), *again[n])))

    def _dtype(self, ref: Ref) -> str:
        if ref.node in self.stored and self.op(ref) != "Const":
            return str(self.stored[ref.node].dtype.name)
        held = self.snapshot.output(ref)
        return held.dtype if held else "?"


def _broadcasts(small: Any, large: Any) -> bool:
    return all(a in (1, b) for a, b in zip(np.shape(small)[::-1], large.shape[::-1], strict=False))


def name_of(ref: Ref) -> str:
    return str(ref) if ref.port else ref.node


def values_of(run: Rerun, feeds: Feeds) -> dict[Ref, Any]:
    """Give the tensors of one more run, but for those in loops."""
    found: dict[Ref, Any] = {}
    run(feeds, lambda ref, at, value: None if at else found.update({ref: np.array(value)}))
    return found
