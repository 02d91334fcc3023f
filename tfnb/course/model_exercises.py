"""The checks of the lessons on `tf.function` and on a real model."""

import warnings
from typing import Any

import numpy as np
import tensorflow as tf

from tfnb._tf import functions
from tfnb.course.checking import exercise
from tfnb.course.closeness import mismatch, text
from tfnb.course.exercises import hint_if, noise
from tfnb.course.hints import require
from tfnb.course.work import Work
from tfnb.errors import Notice
from tfnb.session import Session


@exercise
def one_trace(work: Work) -> str:
    require(callable(work.answer), "The check needs your tf.function after the exercise's name.")
    require(
        isinstance(work.answer, tf.types.experimental.PolymorphicFunction),
        "Give the check what @tf.function makes, and not a plain function or one of its traces.",
    )
    fresh = functions.untraced_copy(work.answer)

    def call(*arguments: Any) -> Any:  # a plain call would warn of the traces that are counted here
        return fresh.get_concrete_function(*arguments)(*arguments)

    for size, amount in ((2, 0.5), (3, 0.25), (7, 2.0), (1, 0.0), (40, 1.25)):
        values = np.linspace(-size, size + 1, size, dtype="float32") / 2
        found = np.asarray(work.call(tf.constant(values), amount, function=call))
        wanted = np.sign(values) * np.maximum(np.abs(values) - amount, 0)
        problem = mismatch(found, wanted, [values])
        require(not problem, f"For {text(values)} and {amount}, the result {problem}.")
    traces = len(functions.traces(fresh))
    require(
        traces == 1,
        f"Five calls, with other lengths and other Python numbers, make {traces} traces. An "
        "input_signature of two tf.TensorSpecs can cover them all.",
    )
    return "One trace serves for every length and every amount."


@exercise
def newton(work: Work) -> str:
    for square in (2.0, 0.09, 10_000.0, 3e-5, 777.7, 54_321.0, 7e6, 9e7):
        work.expect("newton", {"square": square}, np.sqrt(square), "It is the square root.")
    ops = work.ops("newton")
    has_loop = any(op in ("While", "StatelessWhile", "NextIteration") for op in ops)
    require(
        has_loop,
        f"The value is right, but the graph has no loop, and {len(ops)} nodes. AutoGraph builds a "
        "While only where what you iterate over, or the condition, is a tensor.",
    )
    nodes = {node.name: node for node in work.needs("newton")}
    sites = work._names.inside.sites
    steps = [
        node
        for node in nodes.values()
        if node.op in ("RealDiv", "Div", "DivNoNan", "Reciprocal")
        and nodes[node.inputs[-1].node].op != "Const"
        and not (node.name in sites and "/cond/" in sites[node.name].full)  # a test for the end
    ]
    require("Sqrt" not in ops, "The value is right, but it should come from the step, not tf.sqrt.")
    require(
        len(steps) <= 1,
        f"The graph holds {len(steps)} copies of the step. Let the loop's body hold the only one.",
    )
    return "The graph holds the step once, inside a loop."


@exercise
def discounted(work: Work) -> str:
    work.node("discounted")
    for price, rate in ((80.0, 0.1), (80.0, 0.25), (3.5, 0.9)):
        goal = "It is price * (1 - rate), with the value that rate has when the graph runs."
        feeds, state = {"price": price}, {"rate": rate}
        work.expect("discounted", feeds, price * (1 - rate), goal, variables=state)
    return "The function captures the variable itself, and reads it in every run."


def _images(work: Work) -> dict[str, np.ndarray]:
    """Bars and speckles, so that the images differ in their classes and their strongest maps."""
    images = np.random.default_rng(0).uniform(-0.5, 0.5, (24, 12, 12, 1))
    for number, image in enumerate(images[:16]):
        (image if number % 2 else image.swapaxes(0, 1))[2 + number // 2] += noise(12, 1)
    # Like the lesson's own. In a few of them, the smaller logit is the further from 0.
    plain = np.random.default_rng(1).normal(0, 0.2, (240, 12, 12, 1))
    for number, image in enumerate(plain):
        (image if number % 2 else image.swapaxes(0, 1))[2 + number // 30, 2:10] += 1
    return {work.node("serving_default_image").name: np.concatenate([images, plain])}


@exercise
def strongest(work: Work) -> str:
    work.node("strongest")
    feeds = _images(work)
    maps = work.value("net/edges/Relu", feeds)
    goal = "For each image it is the number of the map of edges that has the largest sum."
    work.expect("strongest", feeds, maps.sum(axis=(1, 2)).argmax(axis=1), goal)
    return "A tensor inside a function is as good an input as any."


@exercise
def saliency(work: Work) -> str:
    work.node("saliency")
    feeds = _images(work)
    ((image, batch),) = feeds.items()
    with Session() as copy, warnings.catch_warnings():
        warnings.simplefilter("ignore", Notice)
        model = copy.load(work.session, outputs=[f"{work.node('logits').name}:0"])
        with copy.cell():
            x, logits = model[f"{image}:0"], model[f"{work.node('logits').name}:0"]
            slopes = [tf.gradients(y, x)[0] for y in (tf.reduce_max(logits, 1), logits[:, 0])]
        best, first = copy.run(slopes, {x: batch})
    goal = "It is the absolute gradient, by the pixels, of each image's largest logit."
    hint = hint_if(np.abs(first), "That is the map of class 0 for every image. " + goal, goal)
    work.expect("saliency", feeds, np.abs(best), hint)
    return "Each map shows which pixels could change that image's winning score most."
