"""The graph that cell code builds in.

A `tf.Graph` can neither drop nor rename an op, so each has a physical name that is never reused,
behind the logical name that Python code sees.
"""

import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any, Protocol

import tensorflow as tf
from tensorflow.python.client import pywrap_tf_session as c_api
from tensorflow.python.framework import function, ops
from tensorflow.python.ops import control_flow_state, default_gradient, gradients_util

from tfnb._tf.callbacks import custom_gradient
from tfnb._tf.capi import COperation, import_fragment

_VERSION = re.compile(r"__v(\d+)")
_REWRITTEN_BY_GRADIENTS = frozenset(
    {"If", "StatelessIf", "Case", "StatelessCase", "While", "StatelessWhile"}
    | {"PartitionedCall", "StatefulPartitionedCall"}
)
_REF_VARIABLES = ("Variable", "VariableV2")


def versioned(name: str, version: int) -> str:
    return f"{name}__v{version}"


def version_in(text: str) -> int:
    found = _VERSION.search(text)
    return int(found[1]) if found else -1


def unversioned(text: str) -> str:
    return _VERSION.sub("", text)


class Host(Protocol):
    """What the draft asks of, and tells, the session that owns it."""

    def claim_name(self, requested: str, keep: bool) -> str: ...
    def is_in_use(self, name: str) -> bool: ...
    def name_imported(self, physical: str) -> str: ...
    def created(self, op: Any, physical: str) -> None: ...
    def differentiated(self, op: Any) -> None: ...
    def wrap_gradient(self, op: Any, function: Any) -> Any: ...
    def reading_collection(self, name: Any) -> None: ...
    def find(self, name: str) -> Any: ...
    def operations(self) -> list[Any]: ...
    def graph_def(self, add_shapes: bool) -> Any: ...


class _Op(ops.Operation):
    """An op that reports changes made to it after its cell, and may go by another name."""

    _logical: str | None = None
    _own_gradient: Any = None

    @property
    def name(self) -> str:
        return self._logical or c_api.TF_OperationName(self._c_op)

    @property
    def node_def(self) -> Any:
        node_def = super().node_def
        node_def.name = self.name
        node_def.input[:] = map(unversioned, node_def.input)
        return node_def

    @property
    def _gradient_function(self) -> Any:
        own = self._own_gradient
        if self.type not in _REWRITTEN_BY_GRADIENTS:
            return own
        return self.graph._host.wrap_gradient(self, own or _registered_gradient(self))

    @_gradient_function.setter
    def _gradient_function(self, function: Any) -> None:
        self._own_gradient = function

    def _name_outputs(self) -> None:
        for tensor in self.outputs:
            tensor._name = f"{self.name}:{tensor.value_index}"

    def _add_outputs(self, types: Any, shapes: Any) -> None:
        super()._add_outputs(types, shapes)
        self._name_outputs()
        self.graph.changed[self] = None

    def _update_input(self, index: int, tensor: Any) -> None:
        super()._update_input(index, tensor)
        self.graph.changed[self] = None

    def _add_control_input(self, op: Any) -> None:
        super()._add_control_input(op)
        self.graph.changed[self] = None

    def _add_control_inputs(self, controls: Any) -> None:
        super()._add_control_inputs(controls)
        self.graph.changed[self] = None

    def _set_attr(self, name: str, value: Any) -> None:
        super()._set_attr(name, value)
        if not name.startswith("_"):
            self.graph.changed[self] = None


def _registered_gradient(op: Any) -> Any:
    attrs = raw_node_def(op).attr
    name = attrs["_gradient_op_type"].s.decode() if "_gradient_op_type" in attrs else op.type
    return custom_gradient(name)


class _MaskedOp(_Op):
    """An op that shows only the outputs that it had before some gradient added more."""

    _shown: int

    @property
    def outputs(self) -> list[Any]:
        return all_outputs(self)[: self._shown]


class _ForwardedOp(_Op):
    """A re-run's copy of an unchanged op. It stands for the original, so gradients connect."""

    _target: Any

    @property
    def _c_op(self) -> COperation:
        return self._target._c_op

    @property
    def outputs(self) -> list[Any]:
        return list(self._target.outputs)

    @property
    def inputs(self) -> Any:
        return self._target.inputs


class _ForwardedTensor(ops.SymbolicTensor):
    _target: Any

    @property
    def op(self) -> Any:
        return self._target.op

    def _as_tf_output(self) -> Any:
        return self._target._as_tf_output()

    def consumers(self) -> list[Any]:
        return list(self._target.consumers())


class _ImportedTensor(ops.SymbolicTensor):
    def consumers(self) -> list[Any]:
        self.graph.wrap_all()  # TensorFlow finds only consumers that have a wrapper
        return list(super().consumers())


class DraftGraph(tf.Graph):
    def __init__(self, host: Host) -> None:
        super().__init__()
        self.changed: dict[Any, None] = {}  # ops altered since they were made
        self._host = host
        self._physical: dict[str, COperation] = {}
        self._first_parts: set[str] = set()  # of every physical name
        self._unwrapped: set[str] = set()
        self._logical: dict[str, str] = {}  # only where it differs from the physical name
        self._variable_kinds: dict[str, tuple[bytes, ...]] = {}
        self._importing = False

    def unique_name(self, name: str, mark_as_used: bool = True) -> str:
        scope = self._name_stack
        return self._host.claim_name(f"{scope}/{name}" if scope else name, mark_as_used)

    def physical_name(self, logical: str) -> str:
        """A name that no op has had. An import also refuses one that is some op's scope."""
        physical = versioned(logical, len(self._physical) + len(self._logical))
        self._logical[physical] = logical
        return physical

    def names_for_import(self, logical: Iterable[str]) -> list[str]:
        """Physical names for the nodes of one fragment: their own, where nothing is near them."""
        names, taken = list(logical), self._first_parts
        if len(set(names)) < len(names):
            return [self.physical_name(name) for name in names]
        return [self.physical_name(n) if n.partition("/")[0] in taken else n for n in names]

    def _create_op_internal(
        self,
        op_type: str,
        inputs: Any,
        dtypes: Any = None,
        input_types: Any = None,
        name: str | None = None,
        attrs: Any = None,
        op_def: Any = None,
        compute_device: bool = True,
    ) -> Any:
        name = op_type if name is None else name
        logical = name[:-1] if name.endswith("/") else self.unique_name(name)
        if name.endswith("/") and self._host.is_in_use(logical):
            raise ValueError(f"Duplicate node name in graph: {logical!r}")
        physical = self.physical_name(logical) if logical in self._physical else logical
        if attrs and (op_type == "VarHandleOp" or op_type in _REF_VARIABLES):
            attrs = self._with_storage(logical, attrs)
        try:
            return super()._create_op_internal(
                op_type, inputs, dtypes, input_types, physical + "/", attrs, op_def, compute_device
            )
        except ValueError as error:
            error.args = (unversioned(str(error)),)
            raise

    def _with_storage(self, logical: str, attrs: dict[str, Any]) -> dict[str, Any]:
        # In a user's own tf.Session, a re-run variable keeps its storage if that still fits.
        shared = attrs["shared_name"].s.decode() if "shared_name" in attrs else ""
        if shared not in ("", logical) or "dtype" not in attrs or "shape" not in attrs:
            return attrs
        kind = attrs["dtype"].SerializeToString() + attrs["shape"].SerializeToString()
        kinds = self._variable_kinds.get(logical, ())
        if kind not in kinds:
            kinds = self._variable_kinds[logical] = (*kinds, kind)
        storage = versioned(logical, kinds.index(kind)) if kinds.index(kind) else logical
        return {**attrs, "shared_name": tf.compat.v1.AttrValue(s=storage.encode())}

    def _add_op(self, op: Any) -> int:
        number: int = super()._add_op(op)
        physical = op.name
        known = physical in self._physical
        if self._importing and not known:
            self._logical[physical] = self._host.name_imported(physical)
        op.__class__ = _Op
        if physical in self._logical:
            rename(op, self._logical[physical])
        if not known:
            self._physical[physical] = op._c_op
            self._first_parts.add(physical.partition("/")[0])
            self._host.created(op, physical)
        return number

    def _add_new_tf_operations(self, compute_devices: bool = True) -> list[Any]:
        self.wrap_all()
        self._importing = True
        try:
            return list(super()._add_new_tf_operations(compute_devices))
        finally:
            self._importing = False

    def has_physical(self, physical: str) -> bool:
        return physical in self._physical

    def op(self, physical: str) -> Any:
        if physical not in self._unwrapped:
            return super()._get_operation_by_name(physical)
        self._unwrapped.remove(physical)
        op = ops.Operation._from_c_op(self._physical[physical], self)
        op._set_control_flow_context(None)
        for tensor in op.outputs:
            tensor.__class__ = _ImportedTensor
        return op

    def wrap_all(self) -> None:
        if self._unwrapped:
            for physical in [name for name in self._physical if name in self._unwrapped]:
                self.op(physical)

    def add_fragment(
        self, fragment: Any, names: list[str], outside: Iterable[tuple[str, int]]
    ) -> None:
        """Import nodes that already have physical names. Wrappers are made on first use."""
        input_map = {(name, port): self._physical[name] for name, port in outside}
        operations = import_fragment(self, fragment, input_map)
        self._first_parts.update([name.partition("/")[0] for name in names])
        self._physical.update(zip(names, operations, strict=True))
        self._unwrapped.update(names)
        for definition in fragment.library.function:
            self._functions[definition.signature.name] = function._from_definition(definition)

    def function_def(self, name: str) -> Any | None:
        found = self._get_function(name)
        return None if found is None else found.cached_definition

    def function_gradient(self, name: str) -> str | None:
        return getattr(self._get_function(name), "grad_func_name", None)

    def _get_operation_by_tf_operation(self, operation: COperation) -> Any:
        return self.op(c_api.TF_OperationName(operation))

    def _get_tensor_by_tf_output(self, output: Any) -> Any:
        op = self._get_operation_by_tf_operation(output.oper)
        return all_outputs(getattr(op, "_target", op))[output.index]

    def _get_operation_by_name(self, name: str) -> Any:
        return self._host.find(name)

    def get_operations(self) -> list[Any]:
        return self._host.operations()

    @property
    def _nodes_by_id(self) -> dict[int, Any]:
        return dict(enumerate(self.get_operations()))

    def _as_graph_def(
        self, from_version: Any = None, add_shapes: bool = False, use_pybind11_proto: bool = False
    ) -> tuple[Any, int]:
        return self._host.graph_def(add_shapes), self.version

    def get_collection(self, name: Any, scope: str | None = None) -> list[Any]:
        self._host.reading_collection(name)
        return list(super().get_collection(name, scope))

    def get_collection_ref(self, name: Any) -> Any:
        self._host.reading_collection(name)
        return super().get_collection_ref(name)

    @contextmanager
    def _original_op(self, op: Any) -> Iterator[None]:
        self._host.differentiated(op)  # only gradient code enters this
        with super()._original_op(op):
            yield


def physical_of(op: Any) -> str:
    name: str = c_api.TF_OperationName(op._c_op)
    return name


def all_outputs(op: Any) -> list[Any]:
    outputs: list[Any] = ops.Operation.outputs.fget(op)
    return outputs


def mask_outputs(op: Any, shown: int | None) -> None:
    if type(op) in (_Op, _MaskedOp):
        op._shown = shown
        op.__class__ = _Op if shown is None else _MaskedOp


def default_gradient_of(op: Any, index: int) -> Any:
    """What `tf.gradients` passes for an output that the loss does not use."""
    output = op.outputs[index]
    wanted = gradients_util.backprop_util.IsTrainable(output)
    if wanted and default_gradient.supports_default_grad(output):
        return control_flow_state.ZerosLike(op, index)
    return None


def input_names(op: Any) -> list[tuple[str, int]]:
    """The physical name and port of each input."""
    return [(c_api.TF_OperationName(i.oper), i.index) for i in c_api.GetOperationInputs(op._c_op)]


def raw_node_def(op: Any) -> Any:
    """The NodeDef as the C graph holds it, with physical names."""
    return tf.compat.v1.NodeDef.FromString(op._node_def)


def static_outputs(op: Any) -> Iterator[tuple[str, tuple[int | None, ...] | None]]:
    for tensor in all_outputs(op):
        dims, unknown = tensor._shape
        yield tensor.dtype.base_dtype.name, None if unknown else tuple(dims)


def flow_context(op: Any) -> Any:
    """The outermost v1 cond or loop that holds the op, or None."""
    context = op._control_flow_context
    while context is not None and context.outer_context is not None:
        context = context.outer_context
    return context


def is_inside_loop(op: Any) -> bool:
    context = op._control_flow_context
    if context is not None and op.type in ("Exit", "RefExit"):  # built inside, but yields outside
        context = context.outer_context
    return context is not None and context.GetWhileContext() is not None


def rename(op: Any, logical: str) -> None:
    op._logical = logical
    op._name_outputs()


def set_input(op: Any, index: int, tensor: Any) -> None:
    ops.Operation._update_input(op, index, tensor)


def forward(copy: Any, original: Any) -> None:
    for tensor, target in zip(copy.outputs, original.outputs, strict=False):
        tensor._target = target
        tensor.__class__ = _ForwardedTensor
    copy._target = original
    copy.__class__ = _ForwardedOp


def discard_value(op: Any) -> None:
    """Free a constant. What is left is malformed on purpose, so it can give no wrong value."""
    value = tf.compat.v1.AttrValue()
    value.tensor.dtype = op.outputs[0].dtype.as_datatype_enum
    value.tensor.tensor_shape.CopyFrom(op.outputs[0].shape.as_proto())
    value.tensor.tensor_content = b"\xff"
    ops.Operation._set_attr(op, "value", value)


def read_op(variable: Any) -> Any | None:
    """The op that gives a variable's value when the variable is fetched."""
    element = variable._as_graph_element()
    return None if element is None else element.op


def handle_op(variable: Any) -> Any | None:
    """A graph variable's own op; None for an eager or distributed variable."""
    held = vars(variable)
    tensor = held.get("_handle", held.get("_variable"))
    return tensor.op if tf.is_symbolic_tensor(tensor) else None
