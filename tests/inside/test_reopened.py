"""After `Session.open`, a model is made again though a later cell has changed its nodes."""

import keras
import numpy as np
import pytest
import tensorflow as tf

import tfnb
from tests.cells import Cells
from tests.inside.test_calls_inside import ACT, MODEL, TAKE, W, X

v1 = tf.compat.v1
SPEC = tf.TensorSpec([None, 2], name="x")
pytestmark = pytest.mark.filterwarnings("ignore::tfnb.Notice")


@pytest.fixture
def reopen(s, tmp_path):
    opened = []

    def reopen():
        s.save(tmp_path / "work.tfnb")
        opened.append(tfnb.Session.open(tmp_path / "work.tfnb"))
        return opened[-1]

    yield reopen
    for session in opened:
        session.close()


def nested():
    module = tf.Module()
    module.w = tf.Variable(W, name="w")
    layer = tf.function(lambda a: tf.nn.relu(a @ module.w, name="act"))
    module.f = tf.function(lambda x: tf.reduce_sum(layer(x) ** 2), input_signature=[SPEC])
    return module


def saved_model(folder):
    module = nested()
    tf.saved_model.save(module, folder / "model", signatures=module.f)
    return folder / "model"


def keras_export(folder):
    layers = [keras.Input((2,), name="x"), keras.layers.Dense(2, "relu", False, name="hidden")]
    net = keras.Sequential([*layers, keras.layers.Dense(1)], name="net")
    net.layers[0].set_weights([W])
    net.export(folder / "model", verbose=False)
    return folder / "model"


def function(folder):
    return nested().f


def meta_graph(folder):
    with tf.Graph().as_default(), v1.Session() as plain:
        nested().f(v1.placeholder(tf.float32, [None, 2], name="x"))
        plain.run(v1.global_variables_initializer())
        return v1.train.Saver().save(plain, str(folder / "model")) + ".meta"


@pytest.mark.parametrize("look_first", [False, True])
@pytest.mark.parametrize("make", [saved_model, keras_export, function, meta_graph])
def test_a_load_whose_inner_tensor_is_built_on(s, reopen, tmp_path, make, look_first):
    source = make(tmp_path)
    loaded = s.load(source)
    feed = {"serving_default_x:0" if make in (saved_model, keras_export) else "x:0": X}
    inner = "net/hidden/Relu:0" if make is keras_export else "act:0"
    with s.cell("use"):
        tf.multiply(loaded[inner], 3, name="use")
    index = [np.array_equal(value, W) for value in s.run(loaded.variables)].index(True)
    s.assign(loaded.variables[index], 2 * W)
    again = reopen()
    graph = again.as_graph_def()
    if look_first:
        np.testing.assert_array_equal(again.run("use:0", feed), 6 * ACT)
    for _ in range(2):
        loaded = again.load(source)
        assert not again.stale and again.as_graph_def() == graph
        np.testing.assert_array_equal(again.run(["use:0", loaded[inner]], feed), [6 * ACT, 2 * ACT])
    with again.cell("slope"):
        (slope,) = tf.gradients(loaded[inner], loaded.variables[index])
    np.testing.assert_array_equal(again.run(slope, feed), X.T @ (ACT > 0))


def looped(x):
    return tf.while_loop(lambda i, a: i < 2, lambda i, a: (i + 1, a * a), (0, x))[1]


def branched(x):
    return tf.cond(tf.size(x) > 0, lambda: (x * x) * (x * x), lambda: x)


def called(x):
    return tf.function(lambda a: (a * a) * (a * a))(x)


@pytest.mark.parametrize("loads", [True, False])
@pytest.mark.parametrize("fourth_power", [looped, branched, called])
def test_a_node_that_a_gradient_has_rewritten(s, reopen, fourth_power, loads):
    def build():
        tf.identity(fourth_power(v1.placeholder(tf.float32, [None, 2], name="x")), name="y")

    with tf.Graph().as_default() as graph:
        build()

    def model(session):
        if loads:
            session.load(graph.as_graph_def())
        else:
            with session.cell("model"):
                build()

    def slope(session, name):
        with session.cell(name):
            y, x = map(v1.get_default_graph().get_tensor_by_name, ("y:0", "x:0"))
            tf.identity(tf.gradients(y, x)[0], name=name)

    model(s)
    slope(s, "g")
    again = reopen()
    model(again)
    assert not again.stale
    np.testing.assert_array_equal(again.run(["y:0", "g:0"], {"x:0": X}), [X**4, 4 * X**3])
    for name in ("h", "g"):
        slope(again, name)
        np.testing.assert_array_equal(again.run(f"{name}:0", {"x:0": X}), 4 * X**3)


@pytest.mark.parametrize("look_first", [False, True])
def test_a_cell_whose_inner_tensor_is_built_on(s, cell, reopen, look_first):
    use = TAKE + 'use = tf.multiply(act, 3, name="use")'
    cell("model", MODEL)
    cell("use", use)
    s.assign(cell["w"], 2 * W)
    again, feed = Cells(reopen()), {"x:0": X}
    graph = again.s.as_graph_def()
    if look_first:
        again.s.graph.get_tensor_by_name("use:0")
    for name, source in [("model", MODEL), ("use", use), ("model", MODEL)]:
        again(name, source)
        assert not again.s.stale and again.s.as_graph_def() == graph
        np.testing.assert_array_equal(again.s.run("use:0", feed), 6 * ACT)
        assert again.s.run(again["y"], feed) == 4 * (ACT**2).sum()
    again("slope", "slopes = tf.gradients(use, w) + tf.gradients(y, w)")
    np.testing.assert_array_equal(again.run("slopes", x=X), [3 * X.T @ (ACT > 0), 4 * X.T @ ACT])
