"""Re-runs, edits, staleness, failure, undo and rewiring."""

import contextlib
import random

import numpy as np
import pytest
import tensorflow as tf

import tfnb

v1 = tf.compat.v1


@contextlib.contextmanager
def v1_control_flow(on=True):
    if on:
        v1.disable_control_flow_v2()
    try:
        yield
    finally:
        v1.enable_control_flow_v2()


def graph_of(s):
    graph_def = s.as_graph_def()
    nodes = {node.name: node for node in graph_def.node}
    return nodes, sorted(function.signature.name for function in graph_def.library.function)


INPUT = "x = v1.placeholder(tf.float32, [None, 2], name='x')"
LOOP = "y = tf.while_loop(lambda i, t: i < 3, lambda i, t: (i + 1, tf.tanh(t*w)), (0, x))[1]"
TRAIN = "loss = tf.reduce_sum(y); step = v1.train.AdamOptimizer(0.1).minimize(loss)"
W = "w = tf.Variable(tf.random.normal([2]), name='w')"
NOTEBOOKS = {
    "get_variable": [
        "with v1.variable_scope(None, 'fc'): y = x * v1.get_variable('w', [2])",
        "with v1.variable_scope(None, 'fc'): y2 = y * v1.get_variable('w', 2, use_resource=False)",
        "step = v1.train.MomentumOptimizer(0.1, 0.9).minimize(y2, v1.train.create_global_step())",
    ],
    "keras": [
        "h = keras.layers.Dropout(0.1)(keras.layers.Dense(3)(x), training=True)",
        "y = keras.layers.BatchNormalization()(keras.layers.Dense(1)(h), training=True)",
        TRAIN,
    ],
    "layer and optimizer from other cells": [
        "layer = keras.layers.Dense(2); opt = keras.optimizers.Adam()",
        "y = layer(x)",
        "opt.apply(tf.gradients(y, [w.value for w in layer.weights]), layer.weights)",
        TRAIN,
    ],
    "keras optimizer in a function": [
        "layer = keras.layers.Dense(2); y = layer(x)",
        "opt = keras.optimizers.Adam(); g = tf.gradients(y, [w.value for w in layer.weights])\n"
        "step = tf.function(lambda: (opt.apply(g, layer.weights), 0)[1])()",
    ],
    "cond": [W, "y = tf.cond(x[0, 0] > 0, lambda: tf.exp(x * w), lambda: x - w)", TRAIN],
    "while": [W, LOOP, TRAIN],
    "while in one cell": [f"{W}\n{LOOP}\n{TRAIN}"],
    "v1 cond": [W, "y = tf.cond(x[0, 0] > 0, lambda: tf.exp(x * w), lambda: x - w)", TRAIN],
    "v1 while": [W, LOOP, TRAIN],
    "function": [W, "y = tf.function(lambda t: tf.sin(t * w) * w)(x)", TRAIN],
    "function from another cell": [
        W,
        "f = tf.function(lambda t: tf.sin(t * w))",
        "y = f(x)",
        TRAIN,
    ],
    "graph seed": ["tf.random.uniform([])", "v1.set_random_seed(4)", W, "y = x * w", TRAIN],
    "collections": [
        f"{W}; y = x * w; v1.summary.histogram('w', w)",
        f"{TRAIN}; v1.summary.merge_all(); v1.global_variables_initializer(); v1.train.Saver()",
        "v1.summary.scalar('late', tf.Variable(1.0))",
    ],
    "python and data": [
        W,
        "@tf.custom_gradient\ndef f(t): return t * 2, lambda g: g * 3\ny = f(x * w)",
        "tf.numpy_function(lambda a: a + 1, [x], tf.float32)",
        "v1.data.make_one_shot_iterator(tf.data.Dataset.range(9).map(lambda n: n + 1)).get_next()",
        "tf.lookup.StaticHashTable(tf.lookup.KeyValueTensorInitializer([1], [2]), 0)",
        "v1.import_graph_def(v1.GraphDef(node=[v1.NodeDef(name='n', op='NoOp')]))",
        TRAIN,
    ],
}


@pytest.mark.parametrize("kind", NOTEBOOKS)
def test_running_all_again_changes_nothing(s, cell, kind):
    sources = [INPUT, *NOTEBOOKS[kind]]
    with v1_control_flow(kind.startswith("v1")):
        for number, source in enumerate(sources):
            cell(f"c{number}", source)
        cell.run("step", x=[[1, 2], [0.5, 1]])
        s.flush()
        before = graph_of(s)
        variables = [v.name for v in s.graph.get_collection("variables")]
        values = s.run(variables)
        backwards = list(enumerate(sources))[:0:-1]
        for number, source in [*enumerate(sources), *backwards, *enumerate(sources)]:
            report = cell(f"c{number}", source)
            assert (report.added, report.changed, report.retired) == ([], [], []), source
            assert s.stale == [] and len(s.buffer) == 0
    assert graph_of(s) == before
    assert sorted(v.name for v in s.graph.get_collection("variables")) == sorted(variables)
    np.testing.assert_equal(s.run(variables), values)
    cell.run("step", x=[[1, 2], [0.5, 1]])


def test_a_rerun_leaves_the_users_random_stream_moving(cell):
    draws = []
    for _ in range(2):
        cell("a", f"{INPUT}; keras.layers.Dense(1)(x)")
        draws.append(random.random())
    assert draws[0] != draws[1]


def test_gradient_reaches_a_variable_whose_cell_ran_again(cell):
    cell("w", "w = tf.Variable(3.0); c = tf.constant(2.0)")
    cell("loss", "loss = w * w * c")
    cell("w", "w = tf.Variable(3.0); c = tf.constant(2.0); extra = w + c")
    cell("g", "g = tf.gradients(loss + extra, [w, c])")
    assert cell.run("g") == [13, 10]


def test_edit_makes_dependents_stale_and_keeps_their_old_values(s, cell):
    cell("x", "x = tf.constant(-1.0, name='x'); one = tf.constant(1.0)")
    cell("y", "y = tf.nn.relu(x, name='y'); tf.no_op(name='gone')")
    cell("g", "g = tf.gradients(y, x)[0]")
    cell("h", "h = g + 1")
    cell("free", "free = x * 2")
    report = cell("y", "y = tf.tanh(x, name='y'); tf.no_op(name='new')")
    assert (report.added, report.changed, report.retired) == (["new"], ["y"], ["gone"])
    assert cell["y"].name == "y:0" and s.run("y:0") == np.tanh(np.float32(-1))
    assert s.stale == ["g", "h"] and "Stale now: g, h" in repr(report)
    with pytest.warns(tfnb.StaleWarning, match="'g', 'h'"):
        assert cell.run("h") == 1
    assert s._core.snapshot().nodes["retired/y"].op == "Relu"
    with pytest.warns(tfnb.StaleWarning), tf.Graph().as_default():
        tf.import_graph_def(s.as_graph_def())
    cell("g", "g = tf.gradients(y, x)[0]")
    cell("h", "h = g + 1")
    assert s.stale == [] and cell.run("h") == pytest.approx(2 - np.tanh(1) ** 2)


@pytest.mark.parametrize(
    ("edit", "kept"),
    [
        ("tf.random.normal([5]); keras.layers.Dense(9, name='before')(x); {w}; {dense}", True),
        ("with tf.device('/cpu:0'): {w}; {dense}", True),
        ("w = tf.Variable(tf.random.normal([2], 1.0), name='w'); {dense}", False),
        ("w = tf.Variable(tf.random.normal([3]), name='w'); {dense}", False),
        ("w = tf.Variable(tf.random.normal([2], dtype=tf.float64), name='w'); {dense}", False),
    ],
)
def test_variable_keeps_its_value_until_its_definition_changes(s, cell, edit, kept):
    dense = "layer = keras.layers.Dense(1, name='out'); layer(x)"
    cell("x", INPUT + "; v1.set_random_seed(1)")
    cell("w", f"{W}; {dense}")
    cell("set", "put = [w.assign([8.0, 9.0]), layer.kernel.value.assign([[5.0], [6.0]])]")
    cell.run("put")
    report = cell("w", edit.format(w=W, dense=dense))
    assert s.run(cell["layer"].kernel).tolist() == [[5], [6]]
    assert (s.run("w:0").tolist() == [8, 9]) == kept
    assert report.restarted == ([] if kept else ["w"])
    assert ("afresh" in repr(report)) != kept
    s.undo()
    assert s.run("w:0").tolist() == [8, 9] and s.stale == []
    s.redo()
    assert (s.run("w:0").tolist() == [8, 9]) == kept


def test_editing_the_seed_or_a_custom_gradient_counts(cell):
    seeded = "keras.utils.set_random_seed({}); y = keras.layers.Dense(1)(tf.ones([1, 2]))"
    values = [(cell("a", seeded.format(seed)), cell.run("y"))[1] for seed in (1, 2, 1)]
    assert values[0] == values[2] != values[1]
    for factor in (3.0, 4.0):
        cell("f", f"@tf.custom_gradient\ndef f(t): return t + 1, lambda g: g * {factor}\nz = f(y)")
        cell("g", "g = tf.gradients(z, y)[0]")
        assert cell.run("g") == factor


def test_failed_cell_leaves_everything_as_it_was(s, cell):
    cell("a", "w = v1.get_variable('w', initializer=2.0); y = tf.square(w, name='y')")
    before, waiting = graph_of(s), s.buffer.names
    with pytest.raises(ZeroDivisionError):
        cell("a", "v1.get_variable('w', [3]); v1.get_variable('u', [1]); z = tf.no_op('y'); 1/0")
    assert graph_of(s) == before and s.buffer.names == waiting
    assert s.run("y:0") == 4
    with pytest.raises(tfnb.Error, match="failed"):
        cell.run("z")
    cell("b", "u = v1.get_variable('u', [1]); every = v1.global_variables()")
    assert [v.name for v in cell["every"]] == ["w:0", "u:0"]


def test_layer_built_by_a_failed_cell_still_works(s, cell):
    cell("a", f"{INPUT}; layer = keras.layers.Dense(1, kernel_initializer='ones')")
    with pytest.raises(ZeroDivisionError):
        cell("b", "y = layer(x); 1/0")
    cell("b", "y = layer(x)")
    assert cell.run("y", x=[[1, 2]]) == 3
    assert len(s.graph.get_collection("trainable_variables")) == 2


def test_unplaceable_op_affects_nothing_else(s, cell):
    cell("good", "v = tf.Variable(1.0)")
    cell("bad", "with tf.device('/gpu:7'): w = tf.Variable(2.0, name='w'); y = w + v")
    with pytest.warns(tfnb.Notice):
        s.flush()
    assert cell.run("v") == 1
    with pytest.raises(tf.errors.InvalidArgumentError, match="cell 'bad'.*GPU:7"):
        cell.run("y")


def test_optimizer_sees_a_cell_that_was_inserted_later(s, cell):
    cell("a", "a = tf.Variable(1.0)")
    train = "step = v1.train.GradientDescentOptimizer(1.0).minimize({})"
    cell("train", train.format("a * 2"))
    cell("b", "b = tf.Variable(5.0)")
    cell("train", train.format("a * 2 + b"))
    cell.run("step")
    assert (cell.run("a"), cell.run("b"), s.cells) == (-1, 4, ["a", "b", "train"])


@pytest.mark.parametrize("old_style", [False, True])
def test_gradient_of_a_loop_that_has_run(s, cell, old_style):
    with v1_control_flow(old_style):
        cell("x", "x = tf.constant(2.0); runs = tf.Variable(0)")
        body = (
            "def body(i, t):\n with tf.control_dependencies([runs.assign_add(1)]): return i+1, t*x"
        )
        cell("loop", f"{body}\ny = tf.while_loop(lambda i, t: i < 2, body, (0, x))[1]; z = y * y")
        assert cell.run("y") == 8
        before = graph_of(s)
        with pytest.raises(ZeroDivisionError):
            cell("g", "tf.gradients(y, x); 1/0")
        assert graph_of(s) == before
        cell("g", "g = tf.gradients(y, x)[0]")
        assert cell.run("g") == 12
        s.undo()
        assert graph_of(s) == before
        cell("g", "g = tf.gradients(y, x)[0]")
        cell("g", "g = tf.gradients(z, x)[0]")
        count = cell.run("runs")
        assert s.run([cell["z"], cell["g"]]) == [64, 192]
        assert cell.run("runs") == count + 2 and s.stale == []


def test_tensors_of_v1_control_flow_are_fetched_where_they_ran(s, cell):
    with v1_control_flow():
        cell("a", "p = v1.placeholder(tf.bool, []); x = tf.constant(2.0)")
        cell("b", "tf.cond(p, lambda: tf.square(x), lambda: x)")
        cell(
            "c",
            "tf.while_loop(tf.less, lambda a, b: (a + 1, b), (0, 3))",
        )
    assert s.run("cond/Square:0", {cell["p"]: True}) == 4
    with pytest.raises(tf.errors.InvalidArgumentError, match="'cond/Square'.*not taken"):
        s.run("cond/Square:0", {cell["p"]: False})
    assert s.run("while/add:0").tolist() == [1, 2, 3]


def test_undo_is_ten_deep(s, cell):
    for number in range(12):
        cell("a", f"tf.constant({number}, name='c')")
    for _ in range(10):
        s.undo()
    assert s.run("c:0") == 1
    with pytest.raises(tfnb.Error, match="nothing to undo"):
        s.undo()


def test_rewire(s, cell):
    cell("in", "a = tf.constant(2.0, name='a'); b = tf.constant(5.0); n = tf.constant(1)")
    cell("y", "y = tf.square(a, name='y'); twin = tf.square(a, name='y'); z = y + 1")
    cell("g", "g = tf.gradients(z, a)[0]")
    cell("other", "k = z * 2")
    assert cell.run("k") == 10
    for tensor, message in (("z", "cycle"), ("n", "dtype")):
        with pytest.raises(tfnb.Error, match=message):
            s.rewire("y", 0, cell[tensor])
    s.rewire("y", 0, cell["b"])
    assert (cell.run("k"), cell.run("twin"), s.stale) == (52, 4, ["g"])
    cell("g", "g = tf.gradients(z, b)[0]")
    assert cell.run("g") == 10 and s.stale == []
    s.undo(), s.undo()
    assert (cell.run("k"), s.stale) == (10, [])
    cell("g2", "g = tf.gradients(z, a)[0]")
    assert cell.run("g") == 4


def test_a_callback_follows_an_edit_of_its_keyword_default(cell):
    for factor in (2, 3):
        cell("a", f"y = tf.numpy_function(lambda *, k={factor}: k * 1.0, [], tf.float64)")
        assert cell.run("y") == factor


def test_a_callback_reads_the_array_of_the_latest_run_of_its_cell(cell):
    for _ in range(2):
        cell("a", "w = np.ones(1); y = tf.numpy_function(lambda w=w: w + 0, [], tf.float64)")
    cell["w"][0] = 5
    assert cell.run("y") == 5
