import os

import keras
import numpy as np
import pytest
import tensorflow as tf

import tfnb

v1 = tf.compat.v1


@pytest.fixture
def x(s):
    with s.cell("input"):
        return v1.placeholder(tf.float32, [None, 3], name="x")


def norms(report):
    return {row["tensor"]: row["norm"] for row in report.table}


CUTS = {
    "argmax": lambda z: tf.cast(tf.argmax(z, 1, name="cut"), tf.float32),
    "cast": lambda z: tf.cast(tf.cast(z, tf.int32, name="cut"), tf.float32),
    "stop": lambda z: tf.stop_gradient(z, name="cut"),
    "compare": lambda z: tf.where(tf.greater(z, 0, name="cut"), 1.0, 0.0),
    "round": lambda z: tf.round(z, name="cut"),
    "shape": lambda z: tf.ones(tf.shape(z, name="cut")),
    "python": lambda z: tf.numpy_function(np.sin, [z], tf.float32, name="cut"),
}


@pytest.mark.parametrize("cut", CUTS)
def test_the_op_that_cuts_with_its_cell_and_line(s, x, cut):
    with s.cell("model"):
        w = tf.Variable(np.ones((3, 3), "float32"), name="w")
        y = tf.reduce_sum(CUTS[cut](x @ w), name="y")
        assert tf.gradients(y, w) == [None]
    before = [row["name"] for row in s.nodes()]
    report = s.explain_gradient(y, w)
    assert report.blockers == ["cut"] and "is None: 'cut'" in repr(report)
    assert "cell 'model', line" in repr(report)
    assert report._overlay().marks["cut"] == "cuts the gradient" and "<img" in report._repr_html_()
    assert [row["name"] for row in s.nodes()] == before


def test_no_path_one_open_path_and_bad_arguments(s, x):
    with s.cell("model"):
        w, n = tf.Variable(2.0, name="w"), tf.constant(2, name="n")
        y = tf.reduce_sum(tf.stop_gradient(x, name="stop") + x * tf.cast(n, tf.float32), name="y")
        [missing], nothing = tf.gradients(y, w), tf.no_op()
    assert "no path leads from 'w' to 'y'" in repr(s.explain_gradient(y, w))
    assert "swapped" in s.explain_gradient(x, y)._repr_html_()
    assert "int32" in repr(s.explain_gradient(y, n))
    report = s.explain_gradient("y", "x")
    assert report.blockers == [] and "a path is open" in repr(report)
    assert "Other paths are cut by &#x27;stop" in report._repr_html_()
    with pytest.raises(tfnb.Error, match="explain_gradient"):
        s.run(missing)
    for bad in [(y, [x, w]), (nothing, x), (y, "absent"), (None, x), (y, x, {})]:
        with pytest.raises(tfnb.Error):
            s.explain_gradient(*bad)


@pytest.mark.parametrize("seed", range(int(os.environ.get("TFNB_SEEDS", 8))))
def test_random_graphs_agree_with_an_eager_tape(s, x, seed):
    random = np.random.default_rng(seed)
    smooth = [lambda a, b: a * b, lambda a, b: tf.tanh(a) + b, lambda a, b: tf.sin(a)]
    cutting = [
        lambda a, b: tf.stop_gradient(a),
        lambda a, b: tf.cast(tf.cast(a, tf.int32), tf.float32) + b,
        lambda a, b: tf.where(a > 0, b, 0.5),
    ]
    kinds = [*smooth, *cutting]
    plan = [(random.integers(6), *random.integers(max(0, i - 2), i + 1, 2)) for i in range(6)]

    def model(first):
        made = [first]
        for kind, a, b in plan:
            made.append(kinds[kind](made[a], made[b]))
        return tf.reduce_sum(made[-1])

    batch = tf.constant(random.normal(size=(2, 3)), tf.float32)
    with tf.GradientTape() as tape:
        tape.watch(batch)
        result = model(batch)
    expected = tape.gradient(result, batch)
    with s.cell("model"):
        y = (tf.function(model, autograph=False) if seed % 2 else model)(x)
    report = s.explain_gradient(y, x, {x: batch.numpy()})
    assert bool(report.blockers) == (expected is None), repr(report)
    if expected is not None:
        assert norms(report)["x:0"] == pytest.approx(np.linalg.norm(expected), rel=1e-4, abs=1e-7)


def stack(depth, **options):
    layers = [keras.layers.Dense(3, name=f"d{i}", **options) for i in range(depth)]
    return keras.Sequential(layers, name="net")


def test_a_dead_relu(s, x):
    with s.cell("model"):
        model = stack(3, activation="relu", kernel_initializer="ones")
        y = tf.reduce_sum(model(x))
    s.assign(model.layers[1].bias, [-99] * 3)
    s.assign(model.layers[2].bias, [1] * 3)
    report = s.explain_gradient(y, model.layers[0].kernel, {x: np.ones((2, 3))})
    assert "is zero with these feeds" in repr(report) and report.blockers == []
    assert "d1" in report._overlay().focus and report._overlay().focus.endswith("Relu")
    states = {row[0].rpartition("/")[2]: row[1] for row in report._by_layer.rows}
    assert [states[f"d{i}"] for i in range(3)] == ["zero", "zero", "gradient flows"]


@pytest.mark.parametrize(("gain", "word"), [(0.1, "vanishes"), (10.0, "explodes")])
def test_a_stretch_that_vanishes_or_explodes(s, x, gain, word):
    with s.cell("model"):
        y = tf.reduce_sum(stack(6, kernel_initializer=keras.initializers.Identity(gain))(x))
    report = s.explain_gradient(y, x, {x: np.ones((3, 3))})
    assert word in repr(report) and "by layer" in report._repr_html_()
    assert norms(report)["x:0"] == pytest.approx(3 * gain**6, rel=1e-4)
    np.testing.assert_allclose(report._overlay().values("x:0")["gradient"], gain**6, rtol=1e-4)


def test_inside_calls_and_nothing_changes(s, x):
    with s.cell("model"):
        calls = tf.Variable(0, name="calls")

        @tf.function
        def f(z):
            calls.assign_add(1)
            return tf.multiply(tf.square(z, name="sq"), 3, name="open"), tf.round(z, name="cut")

        smooth, rounded = f(x)
    before = s._core.graph_def()
    assert s.explain_gradient(rounded, x).blockers == ["cut"]
    report = s.explain_gradient(smooth, x, {x: [[1, 2, 2]]})
    assert norms(report)["x:0"] == 18 and norms(report)["sq:0"] == pytest.approx(27**0.5)
    assert "norm 5.2" in repr(s.explain_gradient(smooth, "sq", {x: [[1, 2, 2]]}))
    assert s._core.graph_def() == before and s.run(calls) == 0


def test_over_the_turns_of_a_loop(s, x, control_flow):
    def body(i, state):
        return i + 1, tf.multiply(state, 0.25, name="shrink")

    with s.cell("loop"):
        y = tf.reduce_sum(tf.while_loop(lambda i, _: i < 10, body, [0, x])[1])
    report = s.explain_gradient(y, x, {x: np.ones((3, 3))})
    assert norms(report)["x:0"] == pytest.approx(3 * 0.25**10)
    assert "vanishes" in repr(report) and "'while/shrink'" in repr(report)
    turns = report._overlay().values("while/shrink:0")["gradient"]
    np.testing.assert_allclose(turns[:, 0, 0], 0.25 ** np.arange(9, -1, -1))


def test_a_branch_that_does_not_use_x(s, x, control_flow):
    with s.cell("branch"):
        go = v1.placeholder(tf.bool, [], name="go")
        y = tf.cond(go, lambda: tf.reduce_sum(x * 2), lambda: tf.constant(1.0))
    feeds = {x: np.ones((3, 3))}
    assert norms(s.explain_gradient(y, x, {**feeds, go: True}))["x:0"] == 6
    assert "is zero" in repr(s.explain_gradient(y, x, {**feeds, go: False}))


def test_custom_gradients_assignments_and_infinite_slopes(s, x):
    @tf.custom_gradient
    def through(z):
        return tf.round(z), lambda dy: dy

    @tf.custom_gradient
    def mute(z):
        return z * 2, lambda dy: None

    with s.cell("model"):
        passed, muted, root = through(x), mute(x), tf.sqrt(x, name="root") + 1
        w = tf.Variable(0.0, name="w")
        with tf.control_dependencies([w.assign(tf.reduce_sum(x), name="put", read_value=False)]):
            later = w * 2
    assert "norm 3" in repr(s.explain_gradient(passed, x, {x: np.ones((3, 3))}))
    assert s.explain_gradient(muted, x).blockers == ["IdentityN_1"]
    assert s.explain_gradient(later, x).blockers == ["put"]
    assert "not finite, from the gradient of 'root'" in repr(
        s.explain_gradient(root, x, {x: np.zeros((1, 3))})
    )


@pytest.mark.parametrize(
    ("function", "words"),
    [
        (lambda x: tf.nn.relu6(x + 9), "is saturated at 6"),
        (lambda x: tf.nn.relu6(x - 9), "no unit that matters is active"),
        (lambda x: x * 3 - x * 3, "'mul_1' (Mul, cell 'model'"),
        (lambda x: x * 1e-9 + 1, "vanishes"),
        (lambda x: tf.numpy_function(np.sin, [x], tf.float32), "runs Python"),
        (lambda x: tf.numpy_function(np.sin, [x], tf.float32) + x, "a path is open"),
    ],
)
def test_the_cause_of_a_zero_with_feeds(s, x, function, words):
    with s.cell("model"):
        y = function(x)
    assert words in repr(s.explain_gradient(y, x, {x: [[1, 2, 3]]}))


def test_a_bias_cancels_though_the_gradient_that_reaches_it_is_small(s, x):
    with s.cell("model"):
        dense = keras.layers.Dense(3)
        normal = keras.layers.BatchNormalization()(dense(x), training=True)
        loss = tf.reduce_mean(tf.square(normal - 1))
    batch = np.random.default_rng(0).normal(size=(8, 3))
    assert "cancel" in repr(s.explain_gradient(loss, dense.bias, {x: batch}))


def test_python_that_is_declared_stateless_runs_in_the_copy(s, x):
    with s.cell("model"):
        w = tf.Variable(1.0)
        y = w * tf.numpy_function(np.zeros_like, [x], tf.float32, stateful=False)
    assert "is zero" in repr(s.explain_gradient(y, w, {x: [[1, 2, 3]]}))


def test_a_bias_before_batch_normalization_cancels_there(s, x):
    with s.cell("model"):
        dense, norm = keras.layers.Dense(3), keras.layers.BatchNormalization(name="norm")
        loss = tf.reduce_sum(tf.sin(norm(dense(x), training=True)))
    feeds = {x: np.random.default_rng(0).normal(size=(8, 3))}
    assert "cancel, in layer 'norm'" in repr(s.explain_gradient(loss, dense.bias, feeds))
    assert "has the norm" in repr(s.explain_gradient(loss, dense.kernel, feeds))
