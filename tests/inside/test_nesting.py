"""Random programs of calls, loops and branches over variables, against eager execution."""

import itertools
import os
import random

import numpy as np
import pytest
import tensorflow as tf

pytestmark = pytest.mark.filterwarnings("ignore::tfnb.Notice")
X = np.array([0.5, -1.5], "float32")


def draw(rng, numbers, depth=0, ops=("op", "op", "count")):
    """A list of steps. Each is a kind, a number that names it, and its parts."""
    kinds = [*ops, *(["call", "loop", "if", "case"] * (depth < 3))]
    steps = []
    for kind in rng.choices(kinds, k=rng.randint(1, 3 - (depth > 1))):
        blocks = {"call": 1, "loop": 1, "if": 2, "case": 3}.get(kind, 0)
        parts = [draw(rng, numbers, depth + 1, ops) for _ in range(blocks)]
        steps.append((kind, next(numbers), rng.randint(0, 3), parts))
    return steps


class Program:
    def __init__(self, eager):
        self.eager = eager
        self.w = tf.Variable([0.7, -1.1], name="w")
        self.count = tf.Variable(0.0, name="count")
        self.seen = {}  # by name, then by the turn of each loop around it

    def run(self, steps, x, turns=()):
        for kind, number, size, parts in steps:
            blocks = [lambda t, at=turns, p=p: self.run(p, t, at) for p in parts]
            x = getattr(self, f"_{kind}")(x, f"n{number}", size, blocks, turns)
        return x

    def _note(self, x, name, turns):
        self.seen.setdefault(name, {})[turns] = x
        return x

    def _op(self, x, name, size, blocks, turns):
        return self._note(tf.sin(x * self.w + size, name=name), name, turns)

    def _count(self, x, name, size, blocks, turns):
        with tf.control_dependencies([x]):
            count = tf.convert_to_tensor(self.count.assign_add(1.0))
        return self._note(tf.add(x, count / 8, name=name), name, turns)

    def _call(self, x, name, size, blocks, turns):
        return blocks[0](x) if self.eager else tf.function(blocks[0], autograph=False)(x)

    def _loop(self, x, name, size, blocks, turns):
        if not self.eager:
            return tf.while_loop(lambda i, _: i < size, lambda i, t: (i + 1, blocks[0](t)), (0, x))[
                1
            ]
        for turn in range(size):
            x = blocks[0](x, (*turns, turn))
        return x

    def _if(self, x, name, size, blocks, turns):
        return tf.cond(x[size % 2] > 0, lambda: blocks[0](x), lambda: blocks[1](x))

    def _case(self, x, name, size, blocks, turns):
        index = (tf.cast(x[0] > 0, tf.int32) + size) % 3
        return tf.switch_case(index, [lambda block=block: block(x) for block in blocks])


def by_turn(value, turns=()):
    if isinstance(value, np.ndarray) and value.shape == (2,) and value.dtype != object:
        return {turns: value}
    items = enumerate(() if value is None else value)
    return {at: one for turn, part in items for at, one in by_turn(part, (*turns, turn)).items()}


@pytest.mark.parametrize("seed", range(int(os.environ.get("TFNB_SEEDS", 8))))
def test_inner_values_and_effects_are_those_of_eager_execution(s, seed):
    rng = random.Random(seed)
    steps = [("call", -1, 0, [draw(rng, itertools.count())])]
    eager = Program(eager=True)
    with s.cell("model"):
        graph = Program(eager=False)
        y = graph.run(steps, tf.constant(X))
        if seed % 3 == 0:  # which rewrites the functions
            tf.gradients(y, graph.w)
    names = {row["name"].rpartition("/")[2].removesuffix("_0"): row["name"] for row in s.nodes()}
    for _ in range(2):
        eager.seen.clear()
        wanted = eager.run(steps, tf.constant(X))
        some = rng.sample(sorted(eager.seen), rng.randint(0, len(eager.seen)))
        result, found = s.run([y, {name: f"{names[name]}:0" for name in some}])
        np.testing.assert_allclose(result, wanted, atol=1e-5)
        assert s.run(graph.count) == eager.count.numpy()
        for name, value in found.items():
            turns = by_turn(value)
            assert turns.keys() == eager.seen[name].keys()
            for turn, one in turns.items():
                np.testing.assert_allclose(one, eager.seen[name][turn], atol=1e-5)
