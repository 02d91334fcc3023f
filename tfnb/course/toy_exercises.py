"""The checks of the lesson in which a student builds a small tfnb. Each asks the real one."""

import random
from collections.abc import Callable, Mapping
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from tfnb.course.checking import exercise
from tfnb.course.work import NO_ANSWER, Unsolved, Work, require
from tfnb.session import Session


class Node(NamedTuple):
    """As the lesson defines it."""

    op: str
    inputs: tuple[str, ...] = ()
    value: float | None = None


Graph = dict[str, Node]
_PURE = {"AddV2": 2, "Mul": 2, "Neg": 1, "Sin": 1, "Cos": 1, "Exp": 1}  # with how many inputs
_ARITY = {**_PURE, "Const": 0, "Placeholder": 0, "RandomUniform": 0}


def _op(node: Node, inputs: list[Any], name: str) -> Any:
    sources: dict[str, Callable[[], Any]] = {
        "Const": lambda: tf.constant(node.value, tf.float64, name=name),
        "Placeholder": lambda: tf.compat.v1.placeholder(tf.float64, [], name),
        "RandomUniform": lambda: tf.raw_ops.RandomUniform(
            shape=no_axes(), dtype=tf.float64, name=name
        ),
    }

    def no_axes() -> Any:
        return tf.constant([], tf.int32)

    if node.op in sources:
        return sources[node.op]()
    return getattr(tf.raw_ops, node.op)(**dict(zip("xy", inputs, strict=False)), name=name)


def _build(graph: Mapping[str, Node], names: Mapping[str, str] = {}) -> dict[str, Any]:
    made: dict[str, Any] = {}
    for name, node in graph.items():
        made[name] = _op(node, [made[source] for source in node.inputs], names.get(name, name))
    return made


def _drawn(seed: int, size: int) -> Graph:
    """Nodes on x, z and a constant. Most are used twice, and some not at all."""
    rng = random.Random(seed)
    graph = {"x": Node("Placeholder"), "z": Node("Placeholder"), "c": Node("Const", (), 0.75)}
    for number in range(size):
        op = rng.choice(list(_PURE))
        near = list(graph)[-4:] if op != "Exp" else ["x", "z"]  # which keeps the values small
        graph[f"n{number}"] = Node(op, tuple(rng.choices(near, k=_PURE[op])))
    return graph


def _text(graph: Mapping[str, Node]) -> str:
    def arguments(node: Node) -> str:
        return ", ".join(node.inputs) if node.value is None else str(node.value)

    return "; ".join(f"{name} = {node.op}({arguments(node)})" for name, node in graph.items())


def _as_graph(given: Any) -> Graph:
    shaped = isinstance(given, dict) and all(
        isinstance(n, tuple) and len(n) == 3 for n in given.values()
    )
    require(shaped, "A graph should be a dict from names to Nodes.")
    graph: Graph = {}
    for name, (op, inputs, value) in given.items():
        require(op in _ARITY, f"{name!r} has the op {op!r}, which the lesson does not have.")
        require(len(inputs) == _ARITY[op], f"{name!r}, a {op}, has {len(inputs)} inputs.")
        require(op != "Const" or np.isscalar(value), f"The Const {name!r} has no number.")
        for source in inputs:
            require(
                source in graph,
                f"{name!r} has the input {source!r}, but no such node is before it.",
            )
        graph[name] = Node(op, tuple(inputs), value)
    return graph


@exercise
def own_buffer(work: Work) -> str:
    x, two = Node("Placeholder"), Node("Const", (), 2.0)
    program = {
        **{"x": x, "x again": x, "two": two, "two again": two, "three": Node("Const", (), 3.0)},
        **{"draw": Node("RandomUniform"), "draw again": Node("RandomUniform"), "named": two},
        **{"sin": Node("Sin", ("two",)), "sin again": Node("Sin", ("two again",))},
        **{"cos": Node("Cos", ("two",)), "of x": Node("Sin", ("x",))},
        **{"both": Node("Mul", ("x", "two")), "swapped": Node("Mul", ("two", "x"))},
    }
    asked = dict.fromkeys(program, "a") | {"named": "b"}
    with Session() as real:
        with real.cell():
            tensors = _build(program, asked)
        merged = Work(real)
        theirs = {key: merged.node(tensor.op.name).name for key, tensor in tensors.items()}
    buffer = work.call()
    require(hasattr(buffer, "add") and hasattr(buffer, "nodes"), "A Buffer has add and nodes.")
    ours: dict[str, Any] = {}
    calls, nodes = {}, {}
    for key, node in program.items():
        nodes[key] = node._replace(inputs=tuple(ours[source] for source in node.inputs))
        calls[key] = f"add({asked[key]!r}, {nodes[key]})"
        ours[key] = work.call(asked[key], nodes[key], function=buffer.add)
        require(isinstance(ours[key], str), f"{calls[key]} returns {ours[key]!r}, not a name.")
    held = _as_graph(buffer.nodes)
    for key, name in ours.items():
        require(
            held.get(name) == nodes[key],
            f"{calls[key]} gave {name!r}, but in the end nodes[{name!r}] is {held.get(name)}.",
        )
    for one, other in combinations(program, 2):
        merges, should = ours[one] == ours[other], theirs[one] == theirs[other]
        pair = (
            f"Two calls of {calls[one]}"
            if calls[one] == calls[other]
            else f"{calls[one]} and {calls[other]}"
        )
        made = "one node, where tfnb makes two" if merges else "two nodes, where tfnb makes one"
        require(merges == should, f"{pair} make {made}.")
    require(held.keys() == set(ours.values()), "The buffer holds a node whose name add never gave.")
    return f"Of {len(program)} requests your buffer keeps the same {len(held)} nodes as tfnb's."


@exercise
def own_import(work: Work) -> str:
    live = {"x": Node("Placeholder"), "z": Node("Placeholder"), "n0": Node("Sin", ("x",))}
    for seed, input_map in enumerate(({"x": "n0"}, {}, {"x": "z", "z": "x"}, {"n1": "n0"})):
        fragment = _drawn(seed, 2 + 2 * seed)
        with tf.Graph().as_default() as written, Session() as real:
            _build(fragment)
            with real.cell():
                _build(live)
            tensors = {f"{old}:0": f"{new}:0" for old, new in input_map.items()}
            real.load(written, prefix="new", input_map=tensors)
            wanted = {n.name: (n.op, tuple(n.input)) for n in real.as_graph_def().node}
        grown, given = dict(live), dict(fragment)
        work.call(grown, given, dict(input_map), "new")
        case = (
            f'With the fragment {_text(fragment)}, the input map {input_map} and the prefix "new",'
        )
        require(given == fragment, f"{case} your import changes the fragment.")
        for name in (*wanted, *grown):
            require(name in grown, f"{case} tfnb's graph has {name!r}, and yours has not.")
            require(name in wanted, f"{case} your graph has {name!r}, and tfnb's has not.")
        for name, node in _as_graph(grown).items():
            original = (live | {f"new/{own}": one for own, one in fragment.items()})[name]
            right = Node(*wanted[name], original.value)
            require(node == right, f"{case} {name!r} is {node}, and should be {right}.")
    return "Your import gives the same nodes and edges as s.load."


class _Watched(Graph):
    """Ends a run that would take for ever."""

    looks = 0

    def __getitem__(self, name: str) -> Node:
        self.looks += 1
        require(
            self.looks < 100_000,
            f"In a graph of {len(self)} nodes, your code looked one up 100,000 times. Remember "
            "each value, so that a node that is used twice is computed once.",
        )
        return super().__getitem__(name)


def _real_run(graph: Graph, fetch: str, feeds: Mapping[str, float], by: str | None = None) -> Any:
    with Session() as real:
        with real.cell():
            made = _build(graph, {name: f"node{number}" for number, name in enumerate(graph)})
            wanted = tf.gradients(made[fetch], made[by])[0] if by else made[fetch]
        fed = {made[name]: value for name, value in feeds.items()}
        return None if wanted is None else float(real.run(wanted, fed))


def _is_close(found: Any, wanted: float) -> bool:
    return isinstance(found, int | float | np.number) and bool(np.isclose(found, wanted, 1e-5))


@exercise
def own_run(work: Work) -> str:
    require(callable(work.answer), NO_ANSWER)
    feeds = {"x": 0.5, "z": -1.25}
    cases: list[tuple[Graph, dict[str, float]]] = [(_drawn(n, 1 + n), feeds) for n in range(8)]
    idle = {"unfed": Node("Placeholder"), "idle": Node("Sin", ("unfed",))}
    draw = {
        "r": Node("RandomUniform"),
        "minus": Node("Neg", ("r",)),
        "y": Node("AddV2", ("r", "minus")),
    }
    doublings = {f"d{n + 1}": Node("AddV2", (f"d{n}", f"d{n}")) for n in range(40)}
    cases += [
        (idle | _drawn(1, 2), feeds),
        (idle | {"y": Node("Neg", ("idle",))}, {"idle": 3.0}),
        (draw, {}),
        ({"d0": Node("Const", (), 1.0)} | doublings, {}),
    ]
    for graph, fed in cases:
        fetch, given = list(graph)[-1], dict(fed)
        case = f"For {_text(graph)}, fetching {fetch} with the feeds {fed}"
        try:
            found = work.call(_Watched(graph), fetch, given)
        except Unsolved as hint:
            raise Unsolved(str(hint) if len(graph) > 20 else f"{case}: {hint}") from None
        wanted = _real_run(graph, fetch, fed)
        require(_is_close(found, wanted), f"{case} gives {found!r}, and tfnb gives {wanted:.6g}.")
        require(given == fed, f"{case} changes the dict of feeds. Work on a copy.")
    return f"Your evaluator agrees with tfnb on {len(cases)} graphs."


@exercise
def own_gradient(work: Work) -> str:
    feeds = {"x": 0.5, "z": -1.25}
    start = _drawn(0, 0)
    small = [start | {"y": Node(op, ("x", "z")[:arity])} for op, arity in _PURE.items()]
    small += [
        start | {"y": Node(op, pair)}
        for op in ("Mul", "AddV2")
        for pair in (("z", "x"), ("x", "x"))
    ]
    small += [
        start | {"y": Node("Sin", ("z",))},
        start | {"y": Node("Sin", ("x",)), "later": Node("Neg", ("y",))},
    ]
    cases = [(graph, "y") for graph in small] + [(_drawn(n, 3 + n), f"n{2 + n}") for n in range(8)]
    for graph, y in cases:
        grown, case = dict(graph), f"For {_text(graph)}, the gradient of {y} by x"
        name, wanted = work.call(grown, y, "x"), _real_run(graph, y, feeds, by="x")
        require(
            all(grown.get(n) == node for n, node in graph.items()),
            f"{case} changes a node that was there.",
        )
        if wanted is None:
            require(name is None, f"{case} should be None, since no path leads from x to {y}.")
            continue
        require(
            isinstance(name, str) and name in grown, f"{case} is {name!r}, which names no node."
        )
        found = _real_run(_as_graph(grown), name, feeds)
        require(
            _is_close(found, wanted),
            f"{case} is {found:.6g} at x = 0.5 and z = -1.25. tf.gradients gives {wanted:.6g}.",
        )
    return f"Your gradients agree with tf.gradients on {len(cases)} graphs."
