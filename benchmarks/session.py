"""Cells, runs and loads, each beside plain TensorFlow, interleaved in one process."""

import gc
import statistics
import time
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import tensorflow as tf

import tfnb

v1 = tf.compat.v1
NODES = 100_000
Work = Callable[[], Any]


def chains(size: int) -> Any:
    """Chains of 1,000 pure ops from one placeholder, each under a scope, joined at ``total``."""
    graph = v1.GraphDef(versions={"producer": tf.version.GRAPH_DEF_VERSION})
    float32 = tf.float32.as_datatype_enum
    x = graph.node.add(name="x", op="Placeholder")
    x.attr["dtype"].type = float32
    x.attr["shape"].shape.dim.add(size=4)
    ends = []
    for index in range(size - 2):
        source = "x" if index % 1000 == 0 else ends.pop()
        ends.append(f"chain{index // 1000}/block{index // 50 % 20}/op{index % 50}")
        # The chains begin differently, so that Grappler cannot fold them into one.
        op = "Sin" if index // 1000 >> min(index % 1000, 20) & 1 else "Tanh"
        graph.node.add(name=ends[-1], op=op, input=[source]).attr["T"].type = float32
    total = graph.node.add(name="total", op="AddN", input=ends)
    total.attr["T"].type, total.attr["N"].i = float32, len(ends)
    return graph


def medians(works: Mapping[str, Work], rounds: int, repeats: int = 1) -> dict[str, float]:
    """Seconds a call. Each round runs every work, so that all meet the same noise."""
    times: dict[str, list[float]] = {name: [] for name in works}
    for _ in range(rounds):
        for name, work in works.items():
            start = time.perf_counter()
            for _ in range(repeats):
                work()
            times[name].append((time.perf_counter() - start) / repeats)
    return {name: statistics.median(values) for name, values in times.items()}


def duration(seconds: float) -> str:
    if seconds >= 1:
        return f"{seconds:.2f} s"
    return f"{seconds * 1e3:.3g} ms" if seconds >= 1e-3 else f"{seconds * 1e6:.3g} µs"


def row(work: str, times: Mapping[str, float], target: str) -> None:
    ours, peer = times["tfnb"], times["plain"]
    pruned = f" ({duration(times['pruned'])})" if "pruned" in times else ""
    cells = (work, duration(ours), duration(peer) + pruned, f"{peer / ours:.2f}×", target)
    print(f"| {' | '.join(cells)} |", flush=True)


def ten_ops(variable: Any, assign: bool) -> Any:
    value = variable.read_value()
    for _ in range(4):
        value = tf.sin(value) * value
    return variable.assign(value) if assign else value


def add_cell(s: tfnb.Session, variable: Any, assign: bool) -> Any:
    with s.cell():
        value = ten_ops(variable, assign)
    return s.run(value)


class Plain:
    def __init__(self, graph_def: Any, pruned: bool) -> None:
        config = v1.ConfigProto(graph_options={"place_pruned_graph": pruned})
        self.session = v1.Session(graph=tf.Graph(), config=config)
        with self.session.graph.as_default():
            self.variable = tf.Variable([1.0, 2.0])
            tf.import_graph_def(graph_def, name="")
        self.session.run(self.variable.initializer)

    def add_cell(self, assign: bool) -> Any:
        with self.session.graph.as_default():
            return self.session.run(ten_ops(self.variable, assign))


def cells_in_a_large_graph(graph_def: Any) -> None:
    plain, pruned = Plain(graph_def, False), Plain(graph_def, True)
    with tfnb.Session() as s:
        with s.cell():
            variable = tf.Variable([1.0, 2.0])
        s.load(graph_def)
        for when in ("before", "after"):
            if when == "after":
                for session in (s, plain.session, pruned.session):
                    session.run("total:0", {"x:0": np.ones(4)})
            for assign, verb, target in ((False, "reads", "10×"), (True, "assigns", "3×")):
                works = {
                    "tfnb": lambda assign=assign: add_cell(s, variable, assign),
                    "plain": lambda assign=assign: plain.add_cell(assign),
                    "pruned": lambda assign=assign: pruned.add_cell(assign),
                }
                work = f"A cell that {verb} a variable, {when} all {NODES:,} nodes have run"
                row(work, medians(works, 5), target)


def tiny() -> tuple[Any, dict[Any, Any]]:
    x = v1.placeholder(tf.float32, [4])
    return x * 2 + 1, {x: np.ones(4, np.float32)}


def mlp() -> tuple[Any, dict[Any, Any]]:
    x, labels = v1.placeholder(tf.float32, [None, 784]), v1.placeholder(tf.int32, [None])
    hidden = tf.nn.relu(x @ tf.Variable(tf.random.normal([784, 128], stddev=0.05)))
    logits = hidden @ tf.Variable(tf.random.normal([128, 10], stddev=0.05))
    loss = tf.reduce_mean(tf.nn.sparse_softmax_cross_entropy_with_logits(labels, logits))
    batch = np.random.default_rng(0).random((64, 784), np.float32)
    step = v1.train.AdamOptimizer().minimize(loss)
    return step, {x: batch, labels: np.arange(64, dtype=np.int32) % 10}


def repeated(work: str, build: Callable[[], Any], repeats: int, target: str) -> None:
    with tfnb.Session() as s, v1.Session(graph=tf.Graph()) as plain:
        theirs = build()
        plain.run(v1.global_variables_initializer())
        with s.cell():
            ours = build()
        works = {"tfnb": lambda: s.run(*ours), "plain": lambda: plain.run(*theirs)}
        row(work, medians(works, 21, repeats), target)


def thousand_ops() -> None:
    value = v1.placeholder(tf.float32, [None, 4])
    for index in range(333):
        value = tf.tanh(value + float(index))


def building() -> None:
    def ours() -> None:
        with tfnb.Session() as s, s.cell():
            thousand_ops()

    def theirs() -> None:
        with tf.Graph().as_default():
            thousand_ops()

    row("Building a 1,000-op cell", medians({"tfnb": ours, "plain": theirs}, 11), "0.67×")


def loading(graph_def: Any) -> None:
    kept: list[Any] = []  # so that neither side is timed while the other's graph is freed

    def ours() -> None:
        kept.append(tfnb.Session().load(graph_def))

    def theirs() -> None:
        with tf.Graph().as_default() as graph:
            tf.import_graph_def(graph_def, name="")
        kept.append(graph)

    times = []
    for _ in range(3):
        times.append(medians({"tfnb": ours, "plain": theirs}, 1))
        kept.clear()
        gc.collect()
    middle = {name: statistics.median(each[name] for each in times) for name in times[0]}
    row(f"Loading {NODES:,} nodes", middle, "3×")


def main() -> None:
    print("| Work | tfnb | Plain TensorFlow (with `place_pruned_graph`) | Speed-up | Target |")
    print("|---|---|---|---|---|")
    repeated("A repeated tiny run with one feed", tiny, 500, "2×")
    repeated("An MLP training step", mlp, 50, "1×")
    building()
    graph_def = chains(NODES)
    loading(graph_def)
    cells_in_a_large_graph(graph_def)


if __name__ == "__main__":
    main()
