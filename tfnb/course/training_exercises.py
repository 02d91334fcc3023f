"""The checks of the lesson on why training fails. Each answer is a function, which runs eagerly."""

from functools import partial
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from tfnb._tf import functions
from tfnb.course.checking import exercise
from tfnb.course.closeness import mismatch, text
from tfnb.course.hints import NO_ANSWER, require
from tfnb.course.work import Work
from tfnb.formats.keras_files.loading import leaving_no_trace

_DEPTH, _UNITS, _TRIES = 10, 16, 3
_VANISHED, _EXPLODED = 1e-4, 1e4  # the norm of a gradient, which starts near 1
_FADED = 0.02  # the spread of an output over the examples, as a share of its size


@exercise
def deep_layer(work: Work) -> str:
    x = tf.constant(np.random.default_rng(0).normal(size=(32, _UNITS)), tf.float32)
    with leaving_no_trace(), functions.tracing():
        layer, other = work.call(), work.call()
        require(isinstance(layer, keras.Layer), "Your function should return a Keras layer.")
        require(layer is not other, "Make a new layer in each call, with its own weights.")
        require(layer.name != other.name, "Give it no name: ten layers cannot share one.")
        ends = [np.asarray(work.call(x * k, function=layer)) for k in (-3.0, 1.0, 5.0)]
        require(ends[0].shape == x.shape, f"Its shape is {ends[0].shape[1:]}. Give it 16 units.")
        require(bool(layer.trainable_weights), "It has no weights that may be trained.")
        require(
            np.ptp(ends[1], 0).any(),
            "Its output is the same for any input. Keep the default initializer.",
        )
        is_linear = np.allclose(ends[0] + ends[2], 2 * ends[1], atol=1e-3)
        require(
            not is_linear, "The layer is linear, and so are ten of them. Give it an activation."
        )
        norm, spread = np.median([_through_ten(work, x) for _ in range(_TRIES)], axis=0)
    require(
        norm > _VANISHED,
        f"The gradient vanishes: at the first of ten layers its norm is {norm:.1g}. Choose an "
        "activation whose slope is near 1 for many inputs, and keep the default initializer.",
    )
    require(norm < _EXPLODED, f"The gradient explodes, to {norm:.1g}. Start with smaller weights.")
    require(
        np.ptp(ends[1], 1).max() > 1e-4,
        "Its 16 units are all alike, so they learn as one. Keep the default initializer.",
    )
    require(
        spread > _FADED,
        "After ten layers the output hardly depends on the input, so there is little to learn "
        "from. Choose an activation that is 0 at 0.",
    )
    return "The gradient reaches the first layer."


def _through_ten(work: Work, x: Any) -> tuple[float, float]:
    """Give the norm of the first layer's gradient, and how much the last one's output varies."""
    stack, h = [work.call() for _ in range(_DEPTH)], x
    with tf.GradientTape() as tape:
        for layer in stack:
            h = work.call(h, function=partial(layer, training=True))
        loss = tf.reduce_sum(h * x) / len(x)
    found = tape.gradient(loss, stack[0].trainable_weights)
    norm = tf.linalg.global_norm([0.0, *(one for one in found if one is not None)])
    return float(norm), float(np.std(h, 0).mean() / (np.abs(h).mean() or 1))


def _with_gradient(work: Work, *arguments: Any) -> tuple[np.ndarray, Any, np.ndarray]:
    """Give the result, its gradient by the last argument, and the gradient that it was handed."""
    with leaving_no_trace(), functions.tracing(), tf.GradientTape() as tape:
        *others, x = map(tf.constant, arguments)
        tape.watch(x)
        require(callable(work.answer), NO_ANSWER)
        trace = tf.function(work.answer).get_concrete_function  # as `fit` does
        y = work.call(*others, x, function=work.call(*others, x, function=trace))
        require(tf.is_tensor(y) and y.dtype == x.dtype, "Return a tensor of float32.")
        handed = np.linspace(-1.5, 2.5, np.size(y), dtype="f4").reshape(y.shape)
        total = tf.reduce_sum(y * handed)
    gradient = work.call(total, x, function=tape.gradient)
    return np.asarray(y), None if gradient is None else np.asarray(gradient), handed


@exercise
def rounded(work: Work) -> str:
    for x in ([0.25, 1.75, -2.25], [[0.5, 1.5, -0.5], [3.0, -40.75, 0.0]]):
        found, gradient, handed = _with_gradient(work, x)
        problem = mismatch(found, np.round(x))
        require(not problem, f"For {text(np.array(x))}, the result {problem}.")
        require(
            gradient is not None and gradient.any(),
            "The values are right, but no gradient comes back. Add to x what rounding would add, "
            "and keep the gradient out of that term.",
        )
        problem = mismatch(gradient, handed)
        require(not problem, f"The gradient should come back unchanged, but {problem}.")
    return "The value is rounded, and the layers before it can still learn."


@exercise
def cross_entropy(work: Work) -> str:
    labels = np.array([0, 1, 1, 0])
    for size in (1, 3000):
        logits = np.array([[0.5, -1], [2, 1], [-1, 0.25], [-2, 1]], "f4") * size
        logs = logits - np.logaddexp.reduce(logits.astype("f8"), 1, keepdims=True)
        found, gradient, handed = _with_gradient(work, labels.astype("f4"), logits)
        lead = "With logits in the thousands, the" if size > 1 else "The"
        problem = mismatch(found, -logs[range(4), labels])
        advice = "It is minus the logarithm of the right class's chance, for each example."
        advice = "Take the logarithm and the softmax in one op." if size > 1 else advice
        require(not problem, f"{lead} loss {problem}. {advice}")
        require(
            gradient is not None, "The loss is right, but no gradient leads back to the logits."
        )
        problem = mismatch(gradient, (np.exp(logs) - np.eye(2)[labels]) * handed[:, None])
        require(not problem, f"{lead} gradient {problem}.")
    return "No chance is ever rounded to 0, so the loss and its gradient stay finite."
