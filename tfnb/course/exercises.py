"""The checks of lessons 1 to 8. Whatever one says must be true of every graph that gets there."""

import numpy as np

from tfnb.base.text import count, listing
from tfnb.course.checking import exercise
from tfnb.course.hints import Hint, require
from tfnb.course.work import Work
from tfnb.graph import kinds, order
from tfnb.graph.snapshot import Node, Snapshot


def noise(*shape: int) -> np.ndarray:
    """Give numbers from 0.2 to 1, the same at each check, that no wrong formula could fit."""
    return np.random.default_rng(shape).uniform(0.2, 1, shape)


def signed_noise(*shape: int) -> np.ndarray:
    """Give such numbers from -2 to 3, for which a stray abs or relu makes a difference."""
    return np.random.default_rng(shape).uniform(-2, 3, shape)


def hint_if(value: object, hint: str, otherwise: str) -> Hint:
    """Advice for the one mistake that gives this value."""
    return lambda found: hint if np.allclose(found, np.asarray(value), 1e-4) else otherwise


@exercise
def hypotenuse(work: Work) -> str:
    goal = "It is the square root of a² + b²."
    for a, b in ((3, 4), (5, 12), (0.8, 0.6), (0.02, 0.05), (700, 90)):
        hint = hint_if(a * a + b * b, "Only the square root is missing.", goal)
        work.expect("hypotenuse", {"a": a, "b": b}, np.hypot(a, b), hint)
    return "One graph serves for every triangle: only the feeds differ."


@exercise
def confidence(work: Work) -> str:
    goal = "It is the larger of the two probabilities that a softmax makes of a point's logits."
    for points in ([[0, 0], [0.7, 0.4], [1, -1]], np.linspace(0, 1, 64)[:, None] * [1, -0.5]):
        logits = work.value("logits", {"xy": points})
        powers = np.exp(logits - logits.max(axis=1, keepdims=True))
        work.expect("confidence", {"xy": points}, 1 / powers.sum(axis=1), goal)
    return "Your nodes read the weights that the model has now, although you added them later."


@exercise
def joined(work: Work) -> str:
    end = work.node("joined")
    cell = [node for node in work.needs("joined") if node.cell == end.cell or node.op == "Const"]
    given = {node.name for node in work.needs("total") if node.op != "Const"}
    own = {node.name: node for node in cell if node.name not in given}
    reached = [own[name] for name in order.ancestors(Snapshot(own), [end.name]) if name in own]
    mapped = {str(ref) for node in reached for ref in node.inputs if ref.node not in own}
    mapped |= {f"^{name}" for node in reached for name in node.controls if name not in own}
    advice = "" if "^total" in mapped else " A ^ entry comes from tf.control_dependencies."
    require(
        mapped == {"^total", "x:0"},
        f'From earlier cells, "joined" takes {listing(sorted(mapped)) or "nothing"}. It should '
        f"take ^total and x:0 alone.{advice}",
    )
    return "It takes data from x and waits for total, and an input map joins both kinds of edge."


@exercise
def squash(work: Work) -> str:
    for x in np.array([[-1.0, 0.0, 2.0], [5.0, -4.0, 0.3]]):
        work.expect("squash", {"x": x}, 1 / (1 + np.exp(-x)), "It is exp(x) / (1 + exp(x)).")
    powers = [node for node in work.needs("squash") if node.op == "Exp"]
    require(powers, "The value is right, but no tf.exp is left to merge. Write it with tf.exp.")
    alike = len({(node.inputs, node.controls, node.device) for node in powers}) == 1
    rule = "ask for the same name" if alike else "have the same inputs"
    require(
        len(powers) == 1,
        f'"squash" needs {len(powers)} Exp nodes, and should need one. Ops merge only if they '
        f"{rule}.",
    )
    if powers[0].merged:
        return "Your calls of tf.exp have merged into one node."
    return "One call of tf.exp makes one node. Two calls that ask for one name would, too."


@exercise
def ticket(work: Work) -> str:
    needed, variable = work.needs("ticket"), work._names.variable("issued").name
    graph = Snapshot({node.name: node for node in needed})
    users = [node for node in needed if node.inputs and node.inputs[0].node == variable]
    writes = [node.name for node in users if node.op.startswith("Assign")]
    for read in (node.name for node in users if node.op == "ReadVariableOp"):
        after_it = (write for write in writes if read in order.ancestors(graph, [write]))
        require(
            set(writes) <= {*order.ancestors(graph, [read]), *after_it},
            "Nothing makes the read wait for the addition. Read the variable inside the "
            "tf.control_dependencies block: it is not enough that a later op waits.",
        )
    require(
        writes or any(kinds.calls_functions(node.op) for node in needed),
        'No edge leads from an addition to "ticket", so a run of it adds nothing. Make it inside '
        "with tf.control_dependencies([...]), with the addition in that list.",
    )
    for start in (0, 41):
        state = {"issued": start}
        after = work.changes("ticket", variables=state).get("issued", start)
        require(
            np.array_equal(after, start + 1),
            f'A run of "ticket" takes issued from {start} to {after}. Add exactly 1.',
        )
        work.expect(
            "ticket", {}, start + 1, "It is the number after the addition.", variables=state
        )
    return "The edges put the addition and the read in one order, in every run."


@exercise
def output(work: Work) -> str:
    held, names = work.variables(), ("output/weights", "output/bias")
    for name in names:
        work._names.variable(name)
    goal = "It is hidden @ weights + bias."
    used = {node.name for node in work.needs("output/score")}
    for name in (*names, "hidden/weights"):
        require(name in used, f'"output/score" does not use {name}. {goal}')
    state = {name: noise(*held[name].shape) + 1 for name in (*names, "hidden/weights")}
    for x in (noise(5, 2), -30 * noise(3, 2)):
        hidden = work.value("hidden/activation", {"x": x}, variables=state)
        weights, bias = (state[name] for name in names)
        fits = weights.shape == (hidden.shape[1], 1) and bias.size == 1
        require(
            fits,
            f"The weights should have the shape [{hidden.shape[1]}, 1], and the bias be one "
            "number.",
        )
        for sign in (1, -1):
            signed = state | {"output/weights": sign * weights, "output/bias": sign * bias}
            wanted = sign * (hidden @ weights + bias.item())
            work.expect("output/score", {"x": x}, wanted, goal, variables=signed)
    return "The layer is one scope, which a picture can fold into one box."


@exercise
def curvature(work: Work) -> str:
    advice = "That is still the slope: give it to tf.gradients again."
    for t in (1.0, 2.5, -4.0):
        hint = hint_if(np.sin(t) + t * np.cos(t), advice, "It is the derivative of slope by t.")
        work.expect("curvature", {"t": t}, 2 * np.cos(t) - t * np.sin(t), hint)
    return "A gradient is only more graph, so it has a gradient too."


@exercise
def entropy(work: Work) -> str:
    for p in (np.array([0, 0.25, 0.75]), np.array([0.6, 0.399, 0, 0.001]), np.array([1.0, 0])):
        some = p[p > 0]
        work.expect(
            "entropy", {"p": p}, -some @ np.log(some), "It is the sum of -p log p where p > 0."
        )
        slope = np.asarray(work.value("entropy_slope", {"p": p}))
        goal = f'"entropy_slope" should hold {len(p)} numbers, each -log p - 1 where p > 0.'
        require(slope.shape == p.shape and slope.dtype.kind == "f", goal)
        require(
            np.isfinite(slope[p == 0]).all(),
            f"The entropy is right, but its gradient is {slope[p == 0][0]} where p is 0. A "
            "gradient passes through an op even if its result is then thrown away, so the log "
            "itself must never be given a zero.",
        )
        require(np.allclose(slope[p > 0], -np.log(some) - 1, atol=1e-3), goal)
    return "The entropy and its gradient are both finite where p is 0."


@exercise
def magnitude(work: Work) -> str:
    require(
        {"Switch", "Merge"} <= {*work.ops("magnitude")},
        "Send x through a tf.raw_ops.Switch, and join its two sides with a tf.raw_ops.Merge.",
    )
    graph = Snapshot({node.name: node for node in work.needs("magnitude")})
    for ref in (ref for node in graph if node.op == "Merge" for ref in node.inputs):
        require(
            any(graph.nodes[name].op == "Switch" for name in order.ancestors(graph, [ref.node])),
            f'The input "{ref.node}" of the Merge does not come from a Switch, so it is never '
            "dead, and Merge takes whichever input is ready first. Build both on the Switch.",
        )
    goal = "Where x is above 0 it is x, and elsewhere -x."
    for x in (-3.0, 2.0, 0.0, 0.001, -0.001, 500.0):
        cause = "Switch gives its false output first." if abs(x) > 1 else "Compare x with 0."
        hint = hint_if(-abs(x), f"The sign is wrong. {cause}", goal)
        work.expect("magnitude", {"x": x}, abs(x), hint)
    return "In each run one output of the Switch is dead, and Merge passes on what is alive."


@exercise
def collatz(work: Work) -> str:
    advice = "Halving alone gives that. tf.cond or tf.where can choose 3n + 1 for an odd number."
    for start in (6, 1, 2, 7, 27, 871):
        trail = [start]
        while trail[-1] > 1:
            trail.append(3 * trail[-1] + 1 if trail[-1] % 2 else trail[-1] // 2)
        goal = f"The numbers go {listing(map(str, trail), 9)}."
        hint = hint_if(start.bit_length() - 1, advice, goal)
        work.expect("collatz", {"n": start}, len(trail) - 1, hint)
    return "The graph is as small for 178 iterations as for none."


def _homes(work: Work, name: str, nodes: list[Node], x: np.ndarray) -> set[str]:
    """A node inside a call runs where it asks to, or else where the call does."""
    end = work.node(name).name
    real = work.session.placement(f"{end}:0", {"x:0": x}).devices
    return {(real.get(node.name) or node.device or real[end])[-5:].upper() for node in nodes}


@exercise
def energy(work: Work) -> str:
    work.node("energy")
    x, state = signed_noise(256, 64) / 50, {"weights": signed_noise(64, 32)}
    wanted = np.square(work.value("features", {"x": x}, variables=state)).sum() / 2
    goal = "It is half the sum of the squares of features."
    work.expect("energy", {"x": x}, wanted, goal, variables=state)
    (home,) = _homes(work, "energy", [work.node("energy")], x)
    require(home == "CPU:0", f'"energy" runs on {home}. That last op must stay on CPU:0.')
    transfers = work.session.placement(f"{work.node('energy').name}:0", {"x:0": x}).transfers
    back = [one for one in transfers if one.source.endswith("CPU:1")]
    sent = sum(one.bytes or 0 for one in back)
    require(
        sent <= 4,
        f"CPU:1 sends {sent:,} bytes, in {listing(one.tensor for one in back)}. One float32 is 4 "
        "bytes, so finish the sum on CPU:1, and let nothing else come from there, not even a "
        "constant.",
    )
    there = [one.tensor for one in transfers if one not in back and one.bytes]
    return f"CPU:1 sends {sent} bytes." + f" It still receives {listing(there)}." * bool(there)


@exercise
def spread(work: Work) -> str:
    goal = "It is the sum of all the sines and all the cosines."
    # Among the second's terms, which nearly cancel, a stray 1 shows.
    for x in (signed_noise(256, 64), noise(256, 64) / 5 - 0.85):
        work.expect("spread", {"x": x}, np.sin(x).sum() + np.cos(x).sum(), goal)
    sines, cosines = ([n for n in work.needs("spread") if n.op == op] for op in ("Sin", "Cos"))
    require(
        sines and cosines, "The value is right, but keep a Sin and a Cos: they are to be placed."
    )
    shared = _homes(work, "spread", sines, x) & _homes(work, "spread", cosines, x)
    require(
        not shared,
        f"Sin and Cos are on one device, {listing(sorted(shared))}. Ask for the other one, with "
        "tf.device, around just one of them.",
    )
    return "Each device now has work that it can do while the other does its own."


@exercise
def head_only(work: Work) -> str:
    work.node("head_only")
    head, held = ("head/kernel", "head/bias"), work.variables()
    both = " and ".join(head)
    model = [node.name for node in work.needs("loss") if node.name in held]
    state = {name: noise(*held[name].shape) for name in head if name in held}
    # So far off that the gradient outweighs any momentum that an optimizer has gathered.
    for offset in (1e5, -1e5):
        feeds = {"kelvin": 275 + 20 * noise(6, 1), "wanted": noise(6, 1) + offset}
        changes = work.changes("head_only", feeds, variables=state)
        moved = [name for name in model if name in changes]
        require(moved, 'A run of "head_only" changes none of the variables that the loss uses.')
        others = [name for name in moved if name not in head]
        require(not others, f"It trains {listing(others)}. Only {both} may change.")
        require(len(moved) == 2, f"It trains only {moved[0]}. Train both {both}.")
        before = work.value("loss", feeds, variables=state)
        for name in head:
            step = changes[name] - state[name]
            nudged = state | {name: state[name] + step / np.abs(step).max()}
            require(
                work.value("loss", feeds, variables=nudged) < before,
                f"It moves {name} in a direction that does not lower the loss. Step against the "
                "gradient of loss.",
            )
    return "Only the head learns, so the loaded model keeps its weights."


@exercise
def fahrenheit(work: Work) -> str:
    require(
        any(node.name.startswith("american/") for node in work.needs("american_features")),
        '"american_features" should come from the copy that is loaded under the prefix american.',
    )
    degrees = np.linspace(14, 104, 16).reshape(-1, 1)
    wanted = work.value("features", {"kelvin": (degrees - 32) / 1.8 + 273.15})
    goal = (
        "The model takes Celsius, which is (F - 32) / 1.8, and both copies need the same weights."
    )
    found = work.value("american_features", {"fahrenheit": degrees})
    if np.shape(found) != wanted.shape or not np.allclose(found, wanted, atol=1e-3):
        work.expect("american_features", {"fahrenheit": degrees}, wanted, goal)
    return "The file is as it was. Only the edge into the model differs."


@exercise
def folded(work: Work) -> str:
    x = signed_noise(5, 4)
    first, second = work.value("first"), work.value("second")
    require(np.shape(second) == (4, 2), '"second" should keep its shape, [4, 2].')
    wanted = x @ first @ second
    work.expect("folded", {"x": x}, wanted, "It is the product of x, first and second.")
    end = work.node("folded").name
    after = work.session.optimize(f"{end}:0", passes=["function", "constfold"]).after
    left = Snapshot.from_graph_def(after)
    ops = [left.nodes[name].op for name in order.ancestors(left, [end])]
    products = sum("MatMul" in op or op in ("Einsum", "Sum") for op in ops)
    require(
        products <= 1,
        f"{products} products remain after constfold. It computes only a node whose inputs are "
        "all constant, so one node has to multiply first by second.",
    )
    return f"After constant folding, a run computes {count(products, 'product')}."


@exercise
def portable(work: Work) -> str:
    require(
        not any("PyFunc" in op for op in work.ops("portable")),
        '"portable" calls back into Python, which OpenVINO cannot do. Use TensorFlow ops.',
    )
    x = np.array([[-2, 0.5, 1, 3], [0, -0.3, 7, -6]])
    work.expect("portable", {"x": x}, np.log1p(np.exp(x)), "It is log(1 + exp(x)).")
    work.session.translate(inputs=["x:0"], outputs=[f"{work.node('portable').name}:0"])
    return "Every node has a translation, so the graph can leave Python and TensorFlow behind."
