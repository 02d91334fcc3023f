"""Transpose sinking: moves each transpose towards the results, until it meets its inverse.

``Relu(Transpose(x))`` becomes ``Transpose(Relu(x))``. Between two convolutions the transpose
after the first then reaches the one before the second, and both vanish.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from tfnb.translate.backend import Tensor, opset
from tfnb.translate.op import as_output, shape_of
from tfnb.translate.provenance import Provenance
from tfnb.translate.rules.emit import ints, reshape, transpose, unsqueeze

Order = list[int]  # axis i of the transposed tensor is axis order[i] of the original
Moved = tuple[list[Tensor], Order]  # a node's outputs before the transpose that they still need

_ELEMENTWISE = """
    Abs Acos Acosh Add Asin Asinh Atan Atanh BitwiseAnd BitwiseOr BitwiseXor Ceiling Clamp Convert
    Cos Cosh Divide Elu Equal Erf Exp Floor Gelu IsFinite IsInf IsNaN Less LessEqual Log LogicalAnd
    LogicalNot LogicalOr LogicalXor Maximum Minimum Multiply Negative NotEqual Power Relu Round
    Select Selu Sigmoid Sign Sin Sinh SoftSign Sqrt SquaredDifference Subtract Tan Tanh
"""
_REDUCTIONS = "ReduceLogicalAnd ReduceLogicalOr ReduceMax ReduceMean ReduceMin ReduceProd ReduceSum"


def sink_transposes(model: Any, provenance: Provenance) -> None:
    """One sweep in topological order, in place."""
    sinker = _Sinker(provenance)
    for node in model.get_ordered_ops():
        sinker.visit(node)
    model.validate_nodes_and_infer_types()
    provenance.repair(model)


def count_transposes(model: Any) -> int:
    """Those that a call runs: a transpose of constants is folded before that."""
    constant: set[str] = set()
    found = 0
    for node in model.get_ordered_ops():
        found += not _note_constant(node, constant) and node.get_type_name() == "Transpose"
    return found


def _note_constant(node: Any, constant: set[str]) -> bool:
    sources = (value.get_node().get_name() for value in node.input_values())
    if node.get_type_name() == "Parameter" or not all(name in constant for name in sources):
        return False
    constant.add(node.get_name())
    return True


def _constant(tensor: Tensor) -> Any:
    node = tensor.get_node()
    return node.get_data() if node.get_type_name() == "Constant" else None


def _order_of(tensor: Tensor) -> Order | None:
    node = tensor.get_node()
    order = _constant(node.input_value(1)) if node.get_type_name() == "Transpose" else None
    return None if order is None else order.tolist()


def _inverse(order: Order) -> Order:
    return [order.index(axis) for axis in range(len(order))]


def _is_channels_last(order: Order | None) -> bool:
    return order is not None and len(order) > 3 and order == [0, *range(2, len(order)), 1]


class _Sinker:
    def __init__(self, provenance: Provenance) -> None:
        self.provenance = provenance
        self.constants: set[str] = set()
        self.transposes: dict[tuple[Any, ...], Tensor] = {}

    def visit(self, node: Any) -> None:
        if _note_constant(node, self.constants):
            return
        kind = node.get_type_name()
        moved = self._compose(node) if kind == "Transpose" else self._move(node, kind)
        if moved is None:
            return
        outputs, order = moved
        for old, new in zip(node.outputs(), outputs, strict=True):
            consumers = old.get_target_inputs()
            replacement = self._transpose(as_output(new), order)
            self.provenance.tag([replacement], self.provenance.of(node))
            for consumer in consumers:
                consumer.replace_source_output(replacement)

    def _transpose(self, tensor: Tensor, order: Order) -> Tensor:
        """The same transpose of the same tensor is made once."""
        key = (tensor.get_node().get_name(), tensor.get_index(), *order)
        if key not in self.transposes:
            self.transposes[key] = as_output(transpose(tensor, order))
        return self.transposes[key]

    def _compose(self, node: Any) -> Moved | None:
        source, order = node.input_value(0), _order_of(node.output(0))
        if order is None:
            return None
        first = _order_of(source)
        if first is not None:
            return [source.get_node().input_value(0)], [first[axis] for axis in order]
        key = (source.get_node().get_name(), source.get_index(), *order)
        if key in self.transposes:
            return [source], order
        self.transposes[key] = node.output(0)
        return None

    def _move(self, node: Any, kind: str) -> Moved | None:
        """Only the transposes that convolutions bring. Others are the model's own layout."""
        if kind not in _MOVES:
            return None
        inputs = node.input_values()
        data = inputs if _MOVES[kind] in (_elementwise, _concat) else inputs[:1]
        order = next(filter(_is_channels_last, map(_order_of, data)), None)
        if order is None or any(len(shape_of(tensor)) > len(order) for tensor in data):
            return None
        if any(_constant(tensor) is None for tensor in inputs[len(data) :]):
            return None
        settings = [_constant(tensor) for tensor in inputs[len(data) :]]
        return _MOVES[kind](node, order, [self._before(tensor, order) for tensor in data], settings)

    def _before(self, tensor: Tensor, order: Order) -> Tensor:
        """What gives `tensor`, or broadcasts as it does, when transposed by `order`."""
        if _order_of(tensor) == order:
            return tensor.get_node().input_value(0)
        shape = shape_of(tensor)
        if all(size == 1 for size in shape):
            return tensor
        missing = len(order) - len(shape)
        back = _inverse(order)
        array = _constant(tensor)
        if array is not None:
            array = array.reshape([1] * missing + shape).transpose(back)
            before = opset.constant(np.ascontiguousarray(array)).output(0)
            self.provenance.tag([before], self.provenance.of(tensor.get_node()))
            return before
        sizes = [([1] * missing + shape)[axis] for axis in back]
        if sum(size != 1 for size in sizes) == 1:
            return reshape(tensor, [size or -1 for size in sizes]).output(0)
        return self._transpose(as_output(unsqueeze(tensor, range(missing))), back)


def _rewire(node: Any, inputs: list[Tensor]) -> list[Tensor]:
    for index, tensor in enumerate(inputs):
        node.input(index).replace_source_output(as_output(tensor))
    node.validate_and_infer_types()
    return list(node.outputs())


def _elementwise(node: Any, order: Order, data: list[Tensor], settings: list[Any]) -> Moved:
    return _rewire(node, data), order


def _prelu(node: Any, order: Order, data: list[Tensor], settings: list[Any]) -> Moved | None:
    return (_rewire(node, data), order) if settings[0].size == 1 else None


def _concat(node: Any, order: Order, data: list[Tensor], settings: list[Any]) -> Moved:
    return opset.concat(data, order[node.get_attributes()["axis"]]).outputs(), order


def _pad(node: Any, order: Order, data: list[Tensor], settings: list[Any]) -> Moved:
    return _rewire(node, data + [ints(pads[_inverse(order)]) for pads in settings[:2]]), order


def _slice(node: Any, order: Order, data: list[Tensor], settings: list[Any]) -> Moved | None:
    if len(settings) < 4:
        return None
    axes = ints(np.take(order, settings[3]))
    return _rewire(node, data + node.input_values()[1:4] + [axes]), order


def _split(node: Any, order: Order, data: list[Tensor], settings: list[Any]) -> Moved:
    return _rewire(node, [*data, ints(order[settings[0].item()])]), order


def _gather(node: Any, order: Order, data: list[Tensor], settings: list[Any]) -> Moved | None:
    if settings[0].ndim != 1 or node.get_attributes()["batch_dims"]:
        return None
    return _rewire(node, [*data, node.input_value(1), ints(order[settings[1].item()])]), order


def _reduce(node: Any, order: Order, data: list[Tensor], settings: list[Any]) -> Moved:
    axes = sorted(np.take(order, settings[0]).ravel().tolist())
    outputs = _rewire(node, [*data, ints(axes)])
    if node.get_attributes()["keep_dims"]:
        return outputs, order
    left = [axis for axis in order if axis not in axes]
    return outputs, [sorted(left).index(axis) for axis in left]


def _shape(node: Any, order: Order, data: list[Tensor], settings: list[Any]) -> Moved:
    sizes = opset.shape_of(data[0], node.get_output_element_type(0).get_type_name())
    return [opset.gather(sizes, ints(order), ints(0))], [0]


_MOVES: dict[str, Callable[[Any, Order, list[Tensor], list[Any]], Moved | None]] = {
    **dict.fromkeys(_ELEMENTWISE.split(), _elementwise),
    **dict.fromkeys(_REDUCTIONS.split(), _reduce),
    "Concat": _concat,
    "Gather": _gather,
    "Pad": _pad,
    "PRelu": _prelu,
    "ShapeOf": _shape,
    "Slice": _slice,
    "Split": _split,
    "VariadicSplit": _split,
}
