"""Snapshots for the tests of pictures."""

import random

import tensorflow as tf

from tfnb.formats import read
from tfnb.graph.snapshot import Snapshot


def sketch(*nodes):
    """A snapshot of (name, op, *inputs) tuples."""
    graph = tf.compat.v1.GraphDef()
    for name, op, *inputs in nodes:
        graph.node.add(name=name, op=op, input=inputs)
    return Snapshot.from_graph_def(graph)


def graph_def(build):
    with tf.Graph().as_default() as graph:
        build()
    return graph.as_graph_def(add_shapes=True)


def built(build):
    return read.snapshot(graph_def(build))


def placeholder(name="x", shape=(None, 4)):
    return tf.compat.v1.placeholder(tf.float32, shape, name=name)


def chain(length, ops=("Relu",), scope=lambda i: ""):
    names = [f"{scope(i)}{ops[i % len(ops)]}_{i}" for i in range(length)]
    links = enumerate(zip(names, ["x", *names], strict=False))
    return sketch(("x", "Placeholder"), *((n, ops[i % len(ops)], s) for i, (n, s) in links))


def tangle(seed):
    """Any graph that a file could hold: nested scopes, copies, hubs, cycles and gaps."""
    rng = random.Random(seed)
    ops = [
        "Const",
        "Add",
        "Mul",
        "Relu",
        "NoOp",
        "VarHandleOp",
        "ReadVariableOp",
        "Identity",
        "Assign",
    ]
    scopes = [
        "",
        "",
        "a/",
        "a/b/",
        "a/b/c/",
        "d_1/",
        "d_2/",
        "save/",
        "e_x/",
        "e_y/",
        "e_z/",
        "/",
        "a//",
    ]
    scopes = rng.sample(scopes, rng.randint(1, 8))
    nodes = []
    for i in range(rng.choice([3, 12, 30, 70, 200])):
        op = rng.choice(ops)
        name = f"{rng.choice(scopes)}{op}_{i}"
        if nodes and rng.random() < 0.1:
            name = f"{rng.choice(nodes)[0]}/{rng.choice(['read', 'Assign', ''])}"
        near = [node[0] for node in nodes[-rng.choice([2, 6, 200]) :]]
        count = 0 if op in ("Const", "VarHandleOp") else rng.choice([1, 1, 2, 3])
        forms = ["{}", "{}", "{}", "{}:1", "^{}"]
        nodes.append(
            [
                name,
                op,
                *(rng.choice(forms).format(rng.choice(near)) for _ in range(count * bool(near))),
            ]
        )
    for _ in range(rng.choice([0, 0, 3])):
        rng.choice(nodes).append(rng.choice([rng.choice(nodes)[0], "absent"]))
    hub, last = rng.choice(nodes)[0], None
    chained, scope = rng.random() < 0.5, rng.choice(scopes)
    for k in range(rng.choice([0, 0, 6, 20])):
        p, q, r = (f"{scope}{word}{k}" for word in ("p/in", "q", "r"))
        nodes += [[p, "Sin", last if chained and last else hub], [p + "b", "Tan", p]]
        nodes += [[q, "Cos", p + "b"], [r, "Sub", p, q]]
        last = r
    return sketch(*nodes)
