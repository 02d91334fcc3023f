"""A tensor inside a loop or a branch can be fetched, with every turn."""

import keras
import numpy as np
import pytest
import tensorflow as tf

import tfnb
from tfnb.graph import taps


@pytest.fixture(params=["v2", "v1"])
def flow(request, cell):
    if request.param == "v1":
        tf.compat.v1.disable_control_flow_v2()
    yield cell
    tf.compat.v1.enable_control_flow_v2()


LOOP = """
n = v1.placeholder(tf.int32, [], name="n")
count = tf.Variable(0, name="count")
def body(i, t):
    with tf.control_dependencies([count.assign_add(1)]):
        return i + 1, tf.multiply(t, 2.0, name="doubled")
_, y = tf.while_loop(lambda i, t: tf.less(i, n, name="more"), body, (0, tf.ones([2])), name="loop")
"""


def test_a_loop_gives_every_turn_and_runs_once(s, flow):
    flow("m", LOOP)
    doubled, more, y = s.run(["loop/doubled:0", "loop/more:0", flow["y"]], {"n:0": 40})
    np.testing.assert_array_equal(doubled, [[2.0**k] * 2 for k in range(1, 41)])
    assert more.tolist() == [True] * 40 + [False] and y[0] == 2.0**40
    assert s.run("count:0") == 40
    none = s.run("loop/doubled:0", {"n:0": 0})
    assert len(none) == 0 and none.dtype == np.float32


def test_nested_loops_and_branches(s, flow):
    flow(
        "m",
        """
def outer(i, text):
    def inner(j):
        odd = lambda: tf.add(10 * i, j, name="odd")
        with tf.control_dependencies([tf.cond(tf.equal(j % 2, 1), odd, lambda: j, name="if")]):
            return [tf.add(j, 1, name="next")]
    with tf.control_dependencies(tf.while_loop(lambda j: j < i + 1, inner, [0], name="inner")):
        tf.range(i, name="ragged")
        return i + 1, tf.strings.join([text, "a"], name="text")
tf.while_loop(lambda i, _: i < 3, outer, (0, ""), name="outer")""",
    )
    names = ["inner/next", "inner/if/odd", "ragged", "text"]
    following, odd, ragged, text = s.run([f"outer/{name}:0" for name in names])
    assert [turns.tolist() for turns in following] == [[1], [1, 2], [1, 2, 3]]
    assert odd == [[None], [None, 11], [None, 21, None]]
    assert [turn.tolist() for turn in ragged] == [[], [0], [0, 1]]
    assert text.tolist() == [b"a", b"aa", b"aaa"]


def test_the_other_branch_says_that_it_was_not_taken(s, flow):
    flow(
        "m",
        """
p = v1.placeholder(tf.bool, [], name="p")
x = tf.constant(3.0)
f = tf.function(lambda t: tf.square(t, name="called") + 1)
tf.cond(p, lambda: tf.negative(x, name="yes"), lambda: tf.abs(f(x), name="no"), name="if")""",
    )
    assert s.run("if/yes:0", {"p:0": True}) == -3
    assert s.run(["if/no:0", "if/called:0"], {"p:0": False}) == [10, 9]
    for name in ("if/no:0", "if/called:0"):
        with pytest.raises(tf.errors.InvalidArgumentError, match="not taken"):
            s.run(name, {"p:0": True})


def test_a_call_in_a_loop(s, flow):
    flow(
        "m",
        """
f = tf.function(lambda t: tf.add(t, tf.constant(1), name="plus") * 1)
tf.while_loop(lambda i: i < 3, lambda i: [f(i)], [0], name="loop")""",
    )
    assert s.run("loop/plus:0").tolist() == [1, 2, 3]


def test_it_is_only_for_looking(s, cell, tmp_path):
    cell("m", LOOP)
    cell.names["doubled"] = doubled = s.graph.get_tensor_by_name("loop/doubled:0")
    assert s.run(doubled, {"n:0": 2}).shape == (2, 2)
    assert s.describe("loop/doubled").op == "Mul" and s.shape(doubled) == [2]
    attempts = (
        lambda: s.run(cell["y"], {doubled: [1.0, 1.0], "n:0": 1}),
        lambda: cell("use", "doubled + 1"),
        lambda: cell("use", "tf.gradients(y, doubled)"),
        lambda: s.rewire("loop/doubled", 0, cell["y"]),
        lambda: s.export(tmp_path / "m.pb", inputs={"n": "n:0"}, outputs={"d": doubled}),
    )
    for attempt in attempts:
        with pytest.raises(tfnb.Error, match="inside a loop"):
            attempt()


def test_turns_past_the_budget_are_refused(s, cell, monkeypatch):
    monkeypatch.setattr(taps.Taps.__init__, "__defaults__", (2**20,))
    cell("m", LOOP.replace("[2]", "[100_000]"))
    with pytest.raises(tfnb.errors.GraphError, match="budget of 1 MB"):
        s.run("loop/doubled:0", {"n:0": 3})
    assert s.run("loop/doubled:0", {"n:0": 2}).shape == (2, 100_000)


def test_the_gates_of_a_saved_lstm_over_time(s, tmp_path):
    rnn = keras.layers.LSTM(3, return_sequences=True, name="rnn", use_cudnn=False)
    net = keras.Sequential([keras.Input((5, 2), name="x"), rnn], name="net")
    net.export(tmp_path / "net", verbose=False)
    x = np.random.default_rng(0).normal(size=(4, 5, 2)).astype("float32")
    states = np.concatenate([np.zeros((4, 1, 3)), net(x)[:, :-1]], 1)
    kernel, recurrent, bias = rnn.get_weights()
    gates = np.split(
        tf.sigmoid(x @ kernel + states @ recurrent + bias).numpy().swapaxes(0, 1), 4, 2
    )
    h = s.load(tmp_path / "net")
    names = [f"net/rnn/while/lstm_cell/Sigmoid{suffix}" for suffix in ("", "_1", "_2")]
    found = s.run([h[f"{name}:0"] for name in names], {h["serving_default_x:0"]: x})
    np.testing.assert_allclose(found, [gates[0], gates[1], gates[3]], atol=1e-5)
