"""Activations and normalisation."""

from collections.abc import Callable

from tfnb.translate.backend import Tensor, opset
from tfnb.translate.op import Op
from tfnb.translate.rules import arithmetic, emit
from tfnb.translate.rules.emit import floats, ints, keep_nan
from tfnb.translate.table import rule

_ACTIVATIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "Relu": opset.relu,
    "Relu6": lambda x: opset.clamp(x, 0, 6),
    "Elu": lambda x: opset.elu(x, 1.0),
    "Selu": lambda x: opset.selu(x, floats([1.6732632423543772]), floats([1.0507009873554805])),
    "Sigmoid": opset.sigmoid,
    "Tanh": opset.tanh,
    "Softsign": opset.softsign,
    # OpenVINO's own SoftPlus is negative around -20.
    "Softplus": lambda x: opset.add(
        opset.relu(x), arithmetic.log1p(opset.exp(opset.negative(opset.abs(x))))
    ),
}


@rule(*_ACTIVATIONS)
def activation(op: Op) -> Tensor:
    return keep_nan(op, _ACTIVATIONS[op.type](op[0]))


@rule("LeakyRelu")
def leaky_relu(op: Op) -> Tensor:
    alpha = floats(op.attrs["alpha"])
    if op.finite() and op.rank():
        return opset.prelu(op[0], floats([op.attrs["alpha"]]))
    return opset.select(opset.less(floats(0), op[0]), op[0], opset.multiply(op[0], alpha))


@rule("Softmax", "LogSoftmax")
def softmax(op: Op) -> Tensor:
    last = op.axis(-1)
    result = (opset.softmax if op.type == "Softmax" else opset.log_softmax)(op[0], last)
    if op.finite():
        return result
    # TensorFlow's own kernel gives a whole row of NaN if it holds NaN or +inf, or nothing but -inf.
    usable = opset.logical_and(
        opset.reduce_logical_and(opset.less(op[0], floats("inf")), ints([last]), True),
        opset.reduce_logical_or(opset.less(floats("-inf"), op[0]), ints([last]), True),
    )
    return opset.select(usable, result, floats("nan"))


@rule("FusedBatchNorm", "FusedBatchNormV2", "FusedBatchNormV3")
def batch_norm(op: Op) -> Tensor:
    """Gives the first output only: the others serve the gradient and the moving averages."""
    if op.attrs["is_training"]:
        op.refuse("it is in training mode; build the model with training=False")
    emit.require_channels(op, 1, 2, 3, 4)
    x, gamma, beta, mean, variance = (op[i] for i in range(5))
    scale = opset.divide(gamma, opset.sqrt(opset.add(variance, floats(op.attrs["epsilon"]))))
    trailing = [] if emit.is_channels_last(op) else range(1, op.rank() - 1)
    mean, scale, beta = (emit.unsqueeze(vector, trailing) for vector in (mean, scale, beta))
    return opset.add(opset.multiply(opset.subtract(x, mean), scale), beta)


@rule("LRN")
def local_response(op: Op) -> Tensor:
    radius, channels = op.attrs["depth_radius"], op.shape()[3]
    if channels is None:
        op.refuse("the number of channels must be static")
    edges = ints([0, 0, 0, radius])
    squares = opset.pad(opset.multiply(op[0], op[0]), edges, edges, "constant")
    total = opset.slice(squares, ints([0]), ints([channels]), ints([1]), ints([3]))
    for start in range(1, 2 * radius + 1):
        window = opset.slice(squares, ints([start]), ints([start + channels]), ints([1]), ints([3]))
        total = opset.add(total, window)
    base = opset.add(opset.multiply(total, floats(op.attrs["alpha"])), floats(op.attrs["bias"]))
    return opset.multiply(op[0], opset.power(base, floats(-op.attrs["beta"])))
