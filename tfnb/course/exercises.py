"""One check for each exercise, in the order of the lessons. Each returns its word of praise."""

from collections.abc import Callable

import numpy as np

from tfnb.base.text import count, listing
from tfnb.course.work import Work, require
from tfnb.graph import kinds

EXERCISES: dict[str, Callable[[Work], str]] = {}


def exercise(check: Callable[[Work], str]) -> Callable[[Work], str]:
    EXERCISES[check.__name__] = check
    return check


@exercise
def hypotenuse(work: Work) -> str:
    hint = "Square each side, add the squares, and take tf.sqrt of the sum."
    for a, b in ((3, 4), (5, 12)):
        work.expect("hypotenuse", {"a": a, "b": b}, np.hypot(a, b), hint)
    return "One graph serves for every triangle: only the feeds differ."


@exercise
def confidence(work: Work) -> str:
    feeds = {"xy": [[0, 0], [0.7, 0.4], [1, -1]]}
    powers = np.exp(work.value("logits", feeds))
    hint = "tf.nn.softmax turns logits into probabilities; take the largest along axis=1."
    work.expect("confidence", feeds, powers.max(axis=1) / powers.sum(axis=1), hint)
    return "Your nodes read the trained weights, although you added them after training."


@exercise
def joined(work: Work) -> str:
    name = work.node("joined").name
    flush = next((each for each in reversed(work.session.flushes) if name in each.added), None)
    require(flush and work.node(name).state == "live", '"joined" is still in the buffer. Flush it.')
    mapped = sorted(flush.input_map if flush else ())
    require(
        mapped == ["^total", "x:0"],
        f"The flush that sent it mapped {listing(mapped) or 'nothing'}. It should map ^total and "
        "x:0 alone. A ^ entry comes from tf.control_dependencies, and nodes that were sent earlier "
        "count as inputs too.",
    )
    return "One data edge and one control edge tie the fragment to the live graph."


@exercise
def squash(work: Work) -> str:
    x = np.array([-1.0, 0.0, 2.0])
    work.expect("squash", {"x": x}, 1 / (1 + np.exp(-x)), "Keep the formula exp(x) / (1 + exp(x)).")
    powers = work.ops("squash").count("Exp")
    require(
        powers == 1,
        f'"squash" needs {count(powers, "Exp node")}, and should need one. Two ops merge only if '
        "they also ask for the same name.",
    )
    return "One Exp node now serves both the numerator and the denominator."


@exercise
def ticket(work: Work) -> str:
    reads = [node.name for node in work.needs("ticket") if node.op == "ReadVariableOp"]
    require(
        any(op.startswith("Assign") for read in reads for op in work.ops(read)),
        "Nothing makes the read wait for the addition, so either may come first. The variable must "
        "be read inside the tf.control_dependencies block: it is not enough that a later op waits.",
    )
    before = work.value("issued/Read/ReadVariableOp", {})
    work.expect("ticket", {}, before + 1, "Add exactly 1 to issued, and then read it.")
    return "The control edge puts the read after the addition in every run."


@exercise
def output(work: Work) -> str:
    variables = {node.name for node in work.snapshot if node.op in kinds.VARIABLES}
    require(
        {"output/weights", "output/bias"} <= variables,
        "The variables output/weights and output/bias do not both exist. Make them inside "
        'with tf.name_scope("output").',
    )
    used = {node.name for node in work.needs("output/score")}
    for name in ("output/weights", "output/bias", "hidden/weights"):
        require(name in used, f'"output/score" does not use {name}. It is hidden @ weights + bias.')
    shape = work.value("output/score", {"x": np.ones((5, 2))}).shape
    require(shape == (5, 1), f"For 5 rows of x the score has the shape {list(shape)}, not [5, 1].")
    return "The layer is one scope, which a picture can fold into one box."


@exercise
def curvature(work: Work) -> str:
    hint = "slope is a tensor like any other: give it to tf.gradients in its turn."
    for t in (1.0, 2.5):
        work.expect("curvature", {"t": t}, 2 * np.cos(t) - t * np.sin(t), hint)
    return "A gradient is only more graph, so it has a gradient too."


@exercise
def entropy(work: Work) -> str:
    feeds = {"p": [0, 0.25, 0.75]}
    some = np.array([0.25, 0.75])
    work.expect("entropy", feeds, -some @ np.log(some), "It is the sum of -p log p where p > 0.")
    slope = np.asarray(work.value("entropy_slope", feeds))
    require(
        np.isfinite(slope).all(),
        "The entropy is right, but its gradient is NaN where p is 0: tf.where sends a zero back "
        "into the log, and 0 / 0 is NaN. Keep the zeros out of the log with a second tf.where.",
    )
    require(
        slope.shape == (3,) and np.allclose(slope[1:], -np.log(some) - 1, atol=1e-4),
        "The gradient is finite, but where p > 0 it should be -log p - 1. Use tf.gradients.",
    )
    return "No op sees log(0) now, forwards or backwards."


@exercise
def magnitude(work: Work) -> str:
    require(
        {"Switch", "Merge"} <= {*work.ops("magnitude")},
        "Send x through a tf.raw_ops.Switch, and join its two sides with a tf.raw_ops.Merge.",
    )
    for x in (-3.0, 2.0):
        work.expect("magnitude", {"x": x}, abs(x), "Switch gives its false output first.")
    return "In each run one side is dead, and Merge passes on the other."


@exercise
def collatz(work: Work) -> str:
    hint = "Halve an even number, and turn an odd one into 3n + 1. tf.cond or tf.where can choose."
    for start, steps in ((6, 8), (1, 0), (27, 111)):
        work.expect("collatz", {"n": start}, steps, hint)
    return "The graph is as small for 111 turns as for none."


@exercise
def energy(work: Work) -> str:
    feeds = {"x": np.full((256, 64), 0.01)}
    wanted = np.square(work.value("features", feeds)).sum() / 2
    work.expect("energy", feeds, wanted, "Keep it half the sum of the squares of features.")
    placement = work.session.placement("energy:0", {"x:0": feeds["x"]})
    require(
        placement.devices["energy"].endswith("CPU:0"), 'The last op, "energy", must stay on CPU:0.'
    )
    sent = sum(each.bytes or 0 for each in placement.transfers if each.source.endswith("CPU:1"))
    require(
        sent <= 4,
        f"CPU:1 sends {sent:,} bytes, where 4 would do. Add the squares up where features is.",
    )
    return "Only one number crosses between the devices."


@exercise
def spread(work: Work) -> str:
    feeds = {"x": np.full((256, 64), 0.5)}
    work.expect("spread", feeds, 256 * 64 * (np.sin(0.5) + np.cos(0.5)), "Keep the formula.")
    devices = work.session.placement("spread:0", {"x:0": feeds["x"]}).devices
    homes = {devices[node.name] for node in work.needs("spread") if node.op in ("Sin", "Cos")}
    require(
        len(homes) == 2,
        'Sin and Cos are on one device. Build one of them inside with tf.device("/cpu:1").',
    )
    return "Each device now has a partition that it can run while the other works."


@exercise
def head_only(work: Work) -> str:
    updates = [node for node in work.needs("head_only") if node.op.startswith("ResourceApply")]
    trained = sorted({node.inputs[0].node for node in updates})
    require(trained, '"head_only" updates no variable. It should come from minimize.')
    others = [name for name in trained if not name.startswith("head/")]
    require(
        not others, f"It also trains {listing(others)}. Tell minimize which to train with var_list."
    )
    require(len(trained) == 2, "Train both of the head's variables, the kernel and the bias.")
    return "The gradient stops at the head, so the step is smaller and the model keeps its weights."


@exercise
def fahrenheit(work: Work) -> str:
    degrees = np.array([[68.0]])
    require(
        any(node.name.startswith("american/") for node in work.needs("american_features")),
        '"american_features" should come from the copy that is loaded under the prefix american.',
    )
    wanted = work.value("features", {"kelvin": (degrees - 32) / 1.8 + 273.15})
    hint = "The model takes Celsius: subtract 32, divide by 1.8, and map that to its input."
    work.expect("american_features", {"fahrenheit": degrees}, wanted, hint)
    return "The file is as it was. Only the edge into the model differs."


@exercise
def folded(work: Work) -> str:
    x = np.linspace(-1, 1, 4).reshape(1, 4)
    first, second = work.value("first", {}), work.value("second", {})
    work.expect("folded", {"x": x}, x @ first @ second, "Keep the product of x, first and second.")
    left = work.session.optimize("folded:0", passes=["constfold"]).after.node
    products = sum("MatMul" in node.op for node in left)
    require(
        products == 1,
        f"{count(products, 'product')} remain after constfold. It computes only a node whose "
        "inputs are all constant, so bracket the two constants together.",
    )
    return "One product is computed ahead of time, and one in each run."


@exercise
def portable(work: Work) -> str:
    x = np.array([[-2, 0.5, 1, 3]])
    wanted = np.log1p(np.exp(x))
    uses_python = any(op.endswith("PyFunc") for op in work.ops("portable"))
    require(
        not uses_python,
        '"portable" calls back into Python, which OpenVINO cannot do. Use TensorFlow ops.',
    )
    work.expect("portable", {"x": x}, wanted, "Keep the formula log(1 + exp(x)).")
    work.session.translate(inputs=["x:0"], outputs=["portable:0"])
    return "Every node has a translation, so the graph can leave Python and TensorFlow behind."
