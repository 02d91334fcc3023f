"""Variables to constants. Wherever a handle went, through loops and calls, its value now goes."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import tensorflow as tf

from tfnb._tf.protobufs import AttrValue
from tfnb.base.text import free_name
from tfnb.errors import GraphError
from tfnb.formats import validate
from tfnb.graph import calls, edit, kinds
from tfnb.graph.edit import with_attrs
from tfnb.graph.functions import closed, opened
from tfnb.graph.protos import attr, copied, functions_in, variable_type
from tfnb.graph.snapshot import Node, Ref, Snapshot


class ChangedVariableError(GraphError):
    """The outputs change a variable, which a constant cannot stand for."""


class Frozen(NamedTuple):
    """A variable whose value travels along an edge."""

    name: str
    dtype: Any
    by_reference: bool  # most ops take such a variable as a plain tensor already


# The outputs that carry an input onward.
_PASSES_ON = {"Identity": 1, "Enter": 1, "Exit": 1, "Merge": 1, "NextIteration": 1, "Switch": 2}


def freeze(snapshot: Snapshot, values: Mapping[str, Any]) -> Snapshot:
    nodes, carried = dict(snapshot.nodes), {}
    for node in snapshot:
        if node.op in kinds.VARIABLES:
            dtype = tf.as_dtype(variable_type(node).dtype)
            nodes[node.name] = edit.constant(node.name, values[node.name], dtype, node.controls)
            carried[Ref(node.name)] = Frozen(node.name, dtype, node.op in kinds.REF_VARIABLES)
    freezer = _Freezer(snapshot.functions)
    freezer.rewrite(nodes, carried)
    frozen = replace(snapshot, nodes=nodes, functions=freezer.functions)
    return validate.with_used_functions(frozen, "The graph")


class _Freezer:
    def __init__(self, functions: Mapping[str, Any]) -> None:
        self.functions = dict(functions)
        self._made: dict[Any, tuple[str, dict[int, Frozen]]] = {}

    def rewrite(self, nodes: dict[str, Node], carried: dict[Ref, Frozen]) -> None:
        """Rewrite, in place, each node that one of the `carried` tensors reaches."""
        original = dict(nodes)
        users: dict[Ref, list[str]] = {}
        for node in original.values():
            for ref in node.inputs:
                users.setdefault(ref, []).append(node.name)
        pending = list(carried)
        seen: dict[str, dict[int, Frozen]] = {}
        while pending:
            for node in (original[name] for name in users.get(pending.pop(), ())):
                given = {i: carried[ref] for i, ref in enumerate(node.inputs) if ref in carried}
                if seen.get(node.name) == given:
                    continue
                seen[node.name] = given
                made, passed = self._rewritten(node, given, original)
                nodes.update((new.name, new) for new in made)
                fresh = {Ref(node.name, port): frozen for port, frozen in passed.items()}
                pending += [ref for ref in fresh if ref not in carried]
                carried.update(fresh)

    def _rewritten(
        self, node: Node, given: dict[int, Frozen], nodes: Mapping[str, Node]
    ) -> tuple[list[Node], dict[int, Frozen]]:
        plain = node.op.removeprefix("Ref")
        if not kinds.ref_inputs(node.op):
            given = {index: frozen for index, frozen in given.items() if not frozen.by_reference}
        if not given:
            return [], {}
        variable = next(iter(given.values()))
        if plain in _PASSES_ON:
            new = _retyped(node, op=plain, T=variable.dtype)
            return [new], dict.fromkeys(range(_PASSES_ON[plain]), variable)
        if node.op == "IdentityN":
            return [_retyped(node, T=_types(node, "T", given))], given
        if node.op in calls.CALLERS and calls.is_ordinary(node.op):
            return self._call(node, given)
        if node.op in self.functions:
            name, passed = self._specialized(node.op, given)
            return [_retyped(node, op=name)], passed
        if node.op in _READS:
            return _READS[node.op](node, variable.dtype, nodes), {}
        raise ChangedVariableError(
            f"Cannot freeze {variable.name!r}: {node.describe()} needs it to be a variable, as an "
            "update does. Export outputs that only read it, or a SavedModel."
        )

    def _call(self, node: Node, given: dict[int, Frozen]) -> tuple[list[Node], dict[int, Frozen]]:
        call = calls.CALLERS[node.op]
        arguments = {calls.argument_index(node.op, i): frozen for i, frozen in given.items()}
        attrs = {name: copied(attr(node, name)) for name in call.functions}
        passed: dict[int, Frozen] = {}
        for value in attrs.values():
            for function in functions_in(value):
                function.name, passed = self._specialized(function.name, arguments)
        attrs[call.input_types] = _types(node, call.input_types, arguments)
        attrs[call.output_types] = _types(node, call.output_types, passed)
        if attr(node, "output_shapes").list.shape:
            attrs["output_shapes"] = _any_shapes(attr(node, "output_shapes"), passed)
        return [_retyped(node, _read_only_resource_inputs=None, **attrs)], passed

    def _specialized(self, name: str, given: dict[int, Frozen]) -> tuple[str, dict[int, Frozen]]:
        """A copy of the function that takes values for those arguments, and which it returns."""
        key = name, tuple(sorted((index, frozen.dtype.name) for index, frozen in given.items()))
        if key not in self._made:
            old = self.functions[name]
            body = opened(old, self.functions)
            carried = {Ref(old.signature.input_arg[i].name): one for i, one in given.items()}
            self.rewrite(body.nodes, carried)
            passed = {i: carried[ref] for i, ref in enumerate(body.results) if ref in carried}
            new = closed(body, old, self.functions)
            signature = new.signature
            for arguments, changed in (
                (signature.input_arg, given),
                (signature.output_arg, passed),
            ):
                for index, frozen in changed.items():
                    arg = arguments[index]
                    arg.CopyFrom(type(arg)(name=arg.name, type=frozen.dtype.as_datatype_enum))
            for index in given:
                new.arg_attr.pop(index, None)
                new.resource_arg_unique_id.pop(index, None)
            if "_input_shapes" in new.attr:
                new.attr["_input_shapes"].CopyFrom(_any_shapes(new.attr["_input_shapes"], given))
            signature.name = free_name(f"{name}_frozen", self.functions)
            self.functions[signature.name] = new
            self._made[key] = signature.name, passed
        return self._made[key]


def _retyped(node: Node, **attrs: Any) -> Node:
    new = with_attrs(node, _output_shapes=None, **attrs)
    new.proto.ClearField("experimental_type")
    return new


def _types(node: Node, name: str, changed: Mapping[int, Frozen]) -> Any:
    types = copied(attr(node, name))
    for index, frozen in changed.items():
        types.list.type[index] = frozen.dtype.as_datatype_enum
    return types


def _any_shapes(shapes: Any, changed: Mapping[int, Frozen]) -> Any:
    shapes = copied(shapes)
    for index in changed:
        if index < len(shapes.list.shape):
            shapes.list.shape[index].CopyFrom(tf.TensorShape(None).as_proto())
    return shapes


def _like(node: Node, op: str, inputs: Any = None, **attrs: Any) -> Node:
    inputs = node.inputs if inputs is None else inputs
    given = {name: value for name, value in attrs.items() if value != AttrValue()}
    return edit.new_node(node.name, op, inputs, node.controls, **given)


def _gather(node: Node, dtype: Any, nodes: Mapping[str, Node]) -> list[Node]:
    batch_dims = attr(node, "batch_dims").i
    name = free_name(f"{node.name}/axis", nodes)
    # In a v1 loop, the control edge puts the constant in the loop's frame.
    axis = edit.constant(name, batch_dims, tf.int32, [s for s in node.sources[:1] if s in nodes])
    types = {"Tparams": dtype, "Tindices": attr(node, "Tindices"), "Taxis": tf.int32}
    return [
        axis,
        _like(node, "GatherV2", (*node.inputs, Ref(name)), batch_dims=batch_dims, **types),
    ]


def _initialized(node: Node, _: Any, nodes: Mapping[str, Node]) -> list[Node]:
    return [edit.constant(node.name, True, tf.bool, [s for s in node.sources if s in nodes])]


_READS: dict[str, Any] = {
    "ReadVariableOp": lambda node, dtype, _: [_like(node, "Identity", T=dtype)],
    "DisableCopyOnRead": lambda node, *_: [_like(node, "NoOp", ())],
    "ResourceGather": _gather,
    "ResourceGatherNd": lambda node, dtype, _: [
        _like(node, "GatherNd", Tparams=dtype, Tindices=attr(node, "Tindices"))
    ],
    "VariableShape": lambda node, dtype, _: [
        _like(node, "Shape", T=dtype, out_type=attr(node, "out_type"))
    ],
    "VarIsInitializedOp": _initialized,
    "IsVariableInitialized": _initialized,
}
