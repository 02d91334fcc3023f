"""Rewrites a GraphDef so that each op that computes floats shows them to a Python callback."""

import re
from collections import deque
from collections.abc import Collection
from typing import Any, NamedTuple

import tensorflow as tf

from tfnb.graph import calls
from tfnb.graph.edit import add_constant, add_node
from tfnb.graph.library import callees
from tfnb.graph.protos import function_attrs
from tfnb.graph.signatures import input_slots, output_slots
from tfnb.runtime.scratch import RESERVED, unoptimized

_FLOATS = {
    dtype.as_datatype_enum
    for dtype in (tf.float16, tf.bfloat16, tf.float32, tf.float64, tf.complex64, tf.complex128)
}
_SHOWN = _FLOATS | {
    dtype.as_datatype_enum
    for dtype in (tf.int8, tf.int16, tf.int32, tf.int64, tf.uint8, tf.uint16, tf.bool, tf.string)
}
_RESOURCE = tf.resource.as_datatype_enum
# Ops that only hand values on, or return memory that was never written.
_CARRIER = re.compile(
    r"(Ref)?(Identity|Switch|Merge|Enter|Exit|NextIteration)|IdentityN|StopGradient|Reshape"
    r"|Placeholder(V2)?|(Temporary)?Variable(V2)?|Assign|ReadVariableOp|ResourceGather.*"
    r"|Tensor(List|Array).*|Stack(Push|Pop).*|Optional.*|Empty|FakeParam"
)
_UPDATE = re.compile(r"Resource(Sparse)?Apply.*|Assign(Add|Sub)VariableOp|ResourceScatter.*")
_RESULTS_BEFORE_WORKSPACE = (("FusedBatchNorm", 3), ("CudnnRNN", 3))


class Site(NamedTuple):
    """One watched op. The callback gets its index, then `inputs`, then `outputs`."""

    path: tuple[str, ...]  # the top-level node, then each node inward through function bodies
    function: str | None  # whose body holds the op
    op: str
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    updates: bool  # the outputs are variables that the op has written


class Watched:
    """Changes `graph_def` in place. `token` names the callback, as in a PyFuncStateless op."""

    def __init__(
        self, graph_def: Any, token: bytes, *, only: Collection[str], fed: Collection[str]
    ) -> None:
        self.sites: list[Site] = []
        self._token = token
        self._fed = fed
        self._library = graph_def.library
        self._functions = {f.signature.name: f for f in graph_def.library.function}
        self._pending: deque[tuple[Any, tuple[str, ...], tuple[str, ...]]] = deque()
        chosen = [node for node in graph_def.node if node.name in only]
        self.watchers, _ = self._watch(graph_def.node, chosen, (), ())
        while self._pending:
            body, path, stack = self._pending.popleft()
            watchers, checked = self._watch(body.node_def, list(body.node_def), path, stack)
            for key, text in list(body.ret.items()):
                body.ret[key] = checked.get(text, text)
            for key, name in list(body.control_ret.items()):
                body.control_ret[key] = watchers.get(name, name)

    def _watch(
        self, nodes: Any, chosen: list[Any], path: tuple[str, ...], stack: tuple[str, ...]
    ) -> tuple[dict[str, str], dict[str, str]]:
        """Gives each node's watcher, and for each tensor the copy that waits for its watcher."""
        watchers: dict[str, str] = {}
        checked: dict[str, str] = {}
        for node in chosen:
            if "parallel_iterations" in node.attr:  # so that iterations are seen in order
                node.attr["parallel_iterations"].i = 1
            if node.op in self._functions or calls.is_ordinary(node.op):
                self._enter(node, path, stack)
            elif watcher := self._add_watcher(nodes, node, path, stack, checked):
                watchers[node.name] = watcher
        # Consumers wait for the watcher, so a cause is always seen before its effects.
        for node in chosen:
            for index, text in enumerate(node.input):
                if text in checked:
                    node.input[index] = checked[text]
                elif text[0] == "^" and text[1:] in watchers:
                    node.input[index] = "^" + watchers[text[1:]]
        return watchers, checked

    def _enter(self, call: Any, path: tuple[str, ...], stack: tuple[str, ...]) -> None:
        """Give the call its own copy of each function, so that a finding names the right call."""
        copies = {}
        for name in callees(call, self._functions):
            if name not in stack and name not in copies:
                body = self._library.function.add()
                body.CopyFrom(self._functions[name])
                copies[name] = body.signature.name = f"{RESERVED}_{len(self._library.function)}"
                _drop_compilation(body.attr)
                self._pending.append((body, (*path, call.name), (*stack, name)))
        call.op = copies.get(call.op, call.op)
        for function in function_attrs(call):
            function.name = copies.get(function.name, function.name)
        _drop_compilation(call.attr)
        if call.op.endswith("PartitionedCall"):  # it has a config, and a Grappler, of its own
            config = unoptimized(tf.compat.v1.ConfigProto(allow_soft_placement=True))
            call.attr["config_proto"].s = config.SerializeToString()

    def _add_watcher(
        self,
        nodes: Any,
        node: Any,
        path: tuple[str, ...],
        stack: tuple[str, ...],
        checked: dict[str, str],
    ) -> str | None:
        if _CARRIER.fullmatch(node.op):
            return None
        sources = list(zip(node.input, input_slots(node, self._functions), strict=False))
        results = output_slots(node, self._functions)
        most = next((n for op, n in _RESULTS_BEFORE_WORKSPACE if node.op.startswith(op)), None)
        watcher = f"{RESERVED}/{len(self.sites)}"

        def tensor(name: str, argument: str, position: int = 0, port: int = 0) -> str:
            if path:
                return f"{name}:{argument}:{position}"
            return f"{name}:{port}" if port else name

        outputs: list[tuple[str, str, int]] = []  # label, tensor, dtype
        for port, result in enumerate(results[:most]):
            text = tensor(node.name, result.argument, result.position, port)
            if result.dtype not in _FLOATS or (not path and f"{node.name}:{port}" in self._fed):
                continue
            outputs.append((f"{node.name}:{port}", text, result.dtype))
            if not result.is_ref:
                copy = f"{watcher}/checked_{port}"
                add_node(nodes, copy, "Identity", [text, "^" + watcher], T={"type": result.dtype})
                checked[text] = tensor(copy, "output")
        updates = bool(_UPDATE.fullmatch(node.op))
        dtype = next((node.attr[key].type for key in ("T", "dtype") if key in node.attr), 0)
        if updates and dtype in _FLOATS:
            for handle in (text for text, source in sources if source.dtype == _RESOURCE):
                read = f"{watcher}/after_{len(outputs)}"
                waits = [handle, "^" + node.name]
                add_node(nodes, read, "ReadVariableOp", waits, dtype={"type": dtype})
                outputs.append((_label(handle), tensor(read, "value"), dtype))
        if not outputs:
            return None

        inputs = [
            (_label(text), text, source.dtype)
            for text, source in sources
            if source.dtype in _SHOWN and not source.is_ref
        ]
        _, texts, dtypes = zip(*inputs, *outputs, strict=True)
        add_constant(nodes, f"{watcher}/index", len(self.sites), ["^" + node.name])
        add_node(
            nodes,
            watcher,
            "PyFuncStateless",
            [tensor(f"{watcher}/index", "output"), *texts],
            token={"s": self._token},
            Tin={"list": {"type": [tf.int32.as_datatype_enum, *dtypes]}},
            Tout={"list": {}},
        )
        self.sites.append(
            Site(
                (*path, node.name),
                stack[-1] if stack else None,
                node.op,
                tuple(label for label, _, _ in inputs),
                tuple(label for label, _, _ in outputs),
                updates or any(result.is_ref for result in results),
            )
        )
        return watcher


def _label(text: str) -> str:
    name, *rest = text.split(":")
    return f"{name}:{rest[-1] if rest else 0}"


def _drop_compilation(attrs: Any) -> None:
    # XLA cannot call Python, and the implementation selector would swap the body back.
    for key in [key for key in attrs if key.lower().startswith(("_xla", "api_"))]:
        del attrs[key]
