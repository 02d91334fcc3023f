"""What a Keras call changes is changed by each run that computes it, as eager code would."""

import gc
import threading

import keras
import numpy as np
import pytest
import tensorflow as tf
from numpy.testing import assert_allclose, assert_array_equal

import tfnb
from tests.cells import namespace
from tfnb.sandbox.peek import peek

pytestmark = pytest.mark.filterwarnings("error::tfnb.Notice")
X = np.random.default_rng(0).normal(2, 3, (6, 4)).astype("f4")
INPUTS = {
    "placeholder": "x = v1.placeholder(tf.float32, [None, 4], name='x')",
    "keras": "x = keras.Input((4,), name='x')",
}
COUNTER = """
class Counter(keras.Layer):
    def build(self, shape):
        self.n = self.add_weight(shape=(), initializer="zeros", trainable=False)
        self.n.assign(10.0)
        self.plain = tf.Variable(1.0, trainable=False)

    def call(self, x):
        before = self.n + 0
        self.n.assign_add(1.0)
        self.plain.assign(self.plain * 2)
        out = x * self.n + before + self.plain
        self.n.assign_add(tf.reduce_mean(out) / 100)
        return out
layer = Counter()
"""
PASSES_ON = """
class Tally(keras.Layer):
    def __init__(self):
        super().__init__()
        self.seen = keras.metrics.Sum()

    def call(self, x):
        self.seen.update_state(x)
        return x
layer = Tally()
"""
CASES = {
    "dropout": ("layer = keras.layers.Dropout(0.5)", "y = layer(x, training=True)"),
    "twice": (
        "layer = keras.layers.Dropout(0.5)",
        "y = [layer(x, training=True), layer(x, training=True)]",
    ),
    "batch norm": (
        "layer = keras.layers.BatchNormalization(momentum=0.5)",
        "y = [layer(x), layer(x, training=True), layer(x), layer(x * 2, training=True), layer(x)]",
    ),
    "global seed": (
        "layer = None",
        "y = [x + keras.random.normal((4,)), keras.random.uniform((2,))]",
    ),
    "own seed": (
        "layer = keras.random.SeedGenerator(3)",
        "y = keras.random.normal((4,), seed=layer)",
    ),
    "metric": ("layer = keras.metrics.Mean()", "y = [layer(x), layer(x * x)]"),
    "update then result": (
        "layer = keras.metrics.Sum()",
        "layer.update_state(x)\nlayer.update_state(x * x)\ny = layer.result()",
    ),
    "own layer": (COUNTER, "y = [layer(x), layer(x)]"),
    "input passed on": (PASSES_ON, "y = layer(x)\ny = [y, layer.seen.result()]"),
    "stateful rnn": (
        "layer = keras.layers.LSTM(3, stateful=True, dropout=0.3, recurrent_dropout=0.3)",
        "y = layer(tf.reshape(x, (6, 2, 2)), training=True)",
    ),
    "in a branch": (
        "layer = keras.layers.BatchNormalization(momentum=0.5)\nlayer.build((None, 4))",
        "y = tf.cond(tf.reduce_sum(x) > 0, lambda: layer(x * 1, training=True), lambda: x * 1)",
    ),
    "in a function": (
        "layer = keras.Sequential([keras.layers.Dropout(0.5), keras.layers.BatchNormalization()])\n"
        "layer.build((None, 4))\nf = tf.function(lambda x: layer(x, training=True))",
        "y = [f(x), layer(x)]",
    ),
}


def state(layer):
    seen = [*getattr(layer, "variables", ()), *getattr(layer, "metrics_variables", ())]
    return [variable.numpy() for variable in seen]


def assert_same(ours, theirs):
    for a, b in zip(tf.nest.flatten(ours), tf.nest.flatten(theirs), strict=True):
        assert_allclose(a, b, rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("made", ["in a cell", "eagerly"])
@pytest.mark.parametrize("kind", INPUTS)
@pytest.mark.parametrize("case", CASES)
def test_each_run_is_one_eager_call(cell, case, kind, made):
    define, use = CASES[case]
    define = f"keras.utils.set_random_seed(1)\n{define}"
    eager, want = namespace(), []
    exec(define, eager)
    for step in range(3):
        eager["x"] = tf.constant(X + step)
        exec(use, eager)
        want.append(tf.nest.map_structure(np.array, eager["y"]))
    cell("x", INPUTS[kind])
    cell("define", define) if made == "in a cell" else exec(define, cell.names)
    cell("use", use)
    assert_same([cell.run("y", x=X + step) for step in range(3)], want)
    if made == "in a cell":
        assert_same(state(cell["layer"]), state(eager["layer"]))
    again = cell("use", use)
    assert not (again.added or again.changed or again.restarted)


def test_a_run_applies_only_the_calls_that_it_computes(cell):
    cell(
        "all",
        "a, b = keras.Input((4,)), keras.Input((4,))\n"
        "norm = keras.layers.BatchNormalization(momentum=0.0)\n"
        "first, second, plain = norm(a, training=True), norm(b, training=True), norm(a)",
    )
    cell.run("second", b=X)
    assert_allclose(cell["norm"].moving_mean.numpy(), X.mean(0), rtol=1e-5)
    cell.run("plain", a=X + 5)
    assert_allclose(cell["norm"].moving_mean.numpy(), X.mean(0), rtol=1e-5)


TRAINING = """
x = keras.Input((4,), name="x")
model = keras.Sequential([keras.layers.Dense(3), keras.layers.BatchNormalization(name="norm"),
                          keras.layers.Dropout(0.5)])
before = model(x)
out = model(x, training=True)
loss = tf.reduce_mean(tf.square(out))
optimizer = keras.optimizers.SGD(0.1, name="sgd")
step = optimizer.apply_gradients(zip(tf.gradients(loss, model.trainable_weights),
                                     model.trainable_weights))
"""


def test_what_is_fetched_beside_a_step_comes_in_the_order_of_the_code(cell, s):
    cell("train", TRAINING)
    cell("later", "after = model(x)")
    feeds, count = {cell["x"]: X}, cell["optimizer"].iterations
    for number in range(1, 20):
        old = s.run(cell["after"], feeds)
        got = s.run([cell["after"], count, cell["step"], cell["before"]], feeds)
        assert_same(got, [s.run(cell["before"], feeds), number, number, old])
    assert s.run(count) == count.numpy() == 19
    assert s.trace([cell["step"], cell["after"]], feeds).result[0] == 20
    assert s.find_nan([cell["step"], cell["after"]], feeds) is None


@pytest.mark.parametrize("by", ["tf.gradients(loss, [w])", "tape.gradient(loss, [w])"])
def test_a_gradient_that_needs_no_forward_value_still_stands_for_a_forward_pass(cell, by):
    cell(
        "all",
        f"""{PASSES_ON}
w = tf.Variable(1.0)
with tf.GradientTape() as tape:
    loss = layer(w * 3) + 1
step = keras.optimizers.SGD(1.0).apply({by}, [w])""",
    )
    cell.run("step"), cell.run("step")
    assert cell["layer"].seen.result() == 3 + -6


def test_the_function_recipe_and_a_models_own_train_step(cell):
    cell("model", TRAINING)
    cell(
        "function",
        "gradients = tf.gradients(loss, model.trainable_weights)\n"
        "@tf.function\ndef apply():\n    optimizer.apply(gradients, model.trainable_weights)\n"
        "    return tf.identity(loss)\nagain = apply()",
    )
    cell("own", "model.compile('sgd', 'mse')\nlogs = model.train_step((x, x[:, :3]))")
    cell.run("again", x=X), cell.run("logs", x=X)
    assert int(cell["optimizer"].iterations) == int(cell["model"].optimizer.iterations) == 1
    assert cell["model"].layers[2].seed_generator.state.numpy()[1] == 2


def test_a_look_moves_no_seed_or_statistic_and_a_step_asks_first(cell, s):
    cell("train", TRAINING)
    before = state(cell["model"])
    found = s._core.needs("Mean:0")
    assert not found.effects
    seen = peek(s._core, "Mean:0", {"x:0": X}, found)
    for old, new in zip(before, state(cell["model"]), strict=True):
        assert_array_equal(old, new)
    assert_allclose(seen, cell.run("loss", x=X), rtol=1e-6)
    assert s._core.needs(cell["step"].name).effects


def test_updates_survive_in_a_plain_session_and_a_saved_one(cell, s, tmp_path):
    cell("train", TRAINING)
    s.save(tmp_path / "saved")
    with tfnb.Session.open(tmp_path / "saved") as opened:
        opened.run("sgd/step", {"x:0": X})
        assert opened.run("sequential/norm/moving_mean:0").any()


def test_kept_results_are_ops_to_run(cell):
    cell(
        "all",
        "x = keras.Input(())\nmean, w = keras.metrics.Mean(), keras.Variable(1.0)\n"
        "update, result, reset = mean.update_state(x), mean.result(), mean.reset_state()\n"
        "double = w.assign(w * 2)",
    )
    cell.run("update", x=[1]), cell.run("update", x=[3]), cell.run("double"), cell.run("double")
    assert (cell.run("result"), cell.run("result"), cell["w"].numpy()) == (2, 2, 4)
    cell.run("reset")
    assert cell.run("result") == 0


@pytest.mark.parametrize(
    ("line", "named"),
    [
        ("keras.optimizers.SGD(name='sgd').apply([tf.reduce_sum(x)], [w])", "sgd/step"),
        ("keras.metrics.Mean().update_state(x)", "mean/update"),
        ("w.assign(tf.reduce_sum(x))", "updated"),
        ("v.assign_add(1.0)", "AssignAddVariableOp"),
        ("tf.print(x)", "PrintV2"),
        ("tf.debugging.assert_positive(x)", "assert_positive"),
        ("tf.function(lambda: v.assign(2.0))()", "StatefulPartitionedCall"),
        ("tf.random.Generator.from_seed(1).reset_from_seed(2)", "AssignVariableOp"),
    ],
)
def test_an_effect_that_nothing_leads_to_gets_a_notice(cell, line, named):
    cell("x", f"{INPUTS['placeholder']}\nw, v = keras.Variable(1.0), tf.Variable(1.0)")
    with pytest.warns(tfnb.Notice, match=f"Nothing runs .*{named}.*of line 2"):
        report = cell("bare", f"pass\n{line}\npass")
    assert "Nothing runs" in repr(report)
    assert cell.run("v") == cell.run("w") == 1


def test_effects_that_can_be_run_get_none(cell):
    report = cell(
        "all",
        "v = tf.Variable(1.0)\ntf.Variable(2.0)\nkept = v.assign(2.0)\nv.assign(3.0, name='set')\n"
        "v1.train.Saver()\ntf.add_n([v.assign_add(1.0)], name='bump').shape\n"
        "keras.layers.Dropout(0.5)(tf.ones(3), training=True)\ntf.function(lambda: v * 2)()",
    )
    assert repr(report).count("\n") == 0


@pytest.mark.parametrize(
    "freeze", ["", "base.trainable = True\nbase(x)\nbase.trainable = False"], ids=["born", "later"]
)
def test_a_frozen_layer_is_not_trained(cell, freeze, tmp_path):
    cell(
        "model", f"{INPUTS['placeholder']}\nbase = keras.layers.Dense(3, trainable=False)\n{freeze}"
    )
    cell(
        "train",
        "loss = tf.reduce_sum(keras.layers.Dense(1, name='head')(base(x)))\n"
        "step = v1.train.GradientDescentOptimizer(0.1).minimize(loss)",
    )
    before = state(cell["base"])
    cell.run("step", x=X)
    assert_same(state(cell["base"]), before)
    cell.s.save(tmp_path / "saved")
    with tfnb.Session.open(tmp_path / "saved") as opened:
        names = [v.op.name for v in opened.graph.get_collection("trainable_variables")]
    assert names == ["head/kernel", "head/bias"]


def test_clear_session_leaves_the_graph_and_keras_as_they_were(cell):
    source = "keras.backend.clear_session()\ny = keras.layers.Dense(2)(tf.ones((1, 2)))"
    cell("model", source)
    before = cell.run("y")
    assert repr(cell("model", source)) == "Cell model: unchanged"
    assert_array_equal(cell.run("y"), before)
    with pytest.raises(tfnb.Error, match="%tfnb reset"):
        cell("reset", "v1.reset_default_graph()")


def test_a_cells_patches_end_with_it_and_the_rest_with_the_session(cell):
    from keras.src.random import seed_generator

    owners = [tf.Tensor, tf.Variable, keras.Layer, keras.Operation, keras.Variable, keras.Model]
    owners += [keras.Metric, keras.Optimizer, keras.KerasTensor, tf.GradientTape, seed_generator]
    gc.collect()  # any session that was never closed
    before = [dict(vars(owner)) for owner in owners]
    cell("train", TRAINING)
    with pytest.raises(ZeroDivisionError):
        cell("broken", "1 / 0")
    changed = [o for o, old in zip(owners, before, strict=True) if dict(vars(o)) != old]
    assert set(changed) <= {keras.Model, keras.Optimizer}
    cell.s.close()
    assert [dict(vars(owner)) for owner in owners] == before


def test_a_tape_follows_tensors_of_cells_that_ran_twice_and_knows_of_a_rewire(cell, s):
    for _ in range(2):
        cell("x", "x = tf.constant(3.0, name='x')\nother = tf.constant(5.0)")
        cell("y", "with tf.GradientTape() as tape:\n    tape.watch(x)\n    y = tf.square(x, 'y')")
        cell("slope", "slope = tape.gradient(y, x)")
        assert cell.run("slope") == 6
    s.rewire("y", 0, cell["other"])
    assert "slope" in s.stale


def test_a_branch_and_a_loop_run_their_effects(cell):
    cell(
        "all",
        """
count = tf.Variable(0)
def bump(i):
    count.assign_add(1)
    return i + 1
y = tf.while_loop(lambda i: i < 3, bump, [tf.cond(tf.constant(True), lambda: bump(0), lambda: 5)])
""",
    )
    assert (tf.nest.flatten(cell.run("y")), cell.run("count")) == ([3], 3)


STEP_ON_TWO = """
ws = [keras.Variable(0.0), keras.Variable(0.0)]
step = keras.optimizers.SGD(1.0).apply([tf.constant(-5.0)] * 2, ws)
"""


def test_a_loops_last_statement_acts_as_the_others_do(cell):
    cell("clip", STEP_ON_TWO + "for w in ws:\n    w = w.assign(tf.clip_by_value(w, -1.0, 1.0))")
    cell.run("step")
    assert cell.run("ws") == [1, 1]


def test_a_counter_beside_a_step_is_told_that_it_acts_once(cell):
    with pytest.warns(tfnb.Notice, match="'n'.* has acted once.*keep its result"):
        report = cell("count", STEP_ON_TWO + "n = keras.Variable(0.0, name='n')\nn.assign_add(1.0)")
    assert "Replaced" not in repr(report) and cell["n"].numpy() == 1


def test_an_assign_of_fed_values_acts_with_the_step_that_reads_it(s):
    with s.cell("momentum"):
        g = tf.compat.v1.placeholder(tf.float32, [], name="g")
        weights, steps = [tf.Variable(1.0), tf.Variable(2.0)], []
        for weight in weights:
            velocity = tf.Variable(0.0)
            velocity.assign(0.5 * velocity + g)
            steps.append(weight.assign_sub(velocity))
    s.run(steps, {g: 1.0}), s.run(steps, {g: 1.0})
    assert s.run(weights) == [1 - 2.5, 2 - 2.5]


def test_stateless_callbacks_may_overlap():
    both = threading.Barrier(2, timeout=60)

    def meet(x):
        both.wait()
        return x

    config = tf.compat.v1.ConfigProto(inter_op_parallelism_threads=2)
    with tfnb.Session(config=config) as s:
        with s.cell():
            given = [tf.compat.v1.placeholder(tf.float32, []) for _ in range(2)]
            met = [tf.numpy_function(meet, [x], tf.float32, stateful=False) for x in given]
        assert s.run(met, dict(zip(given, (1, 2), strict=True))) == [1, 2]


def test_assigns_before_and_after_an_optimizers_step_act_with_it(s):
    def make():
        keras.utils.set_random_seed(0)
        layers = [
            keras.layers.BatchNormalization(),
            keras.layers.Dense(1, kernel_initializer="ones"),
        ]
        model = keras.Sequential([keras.Input((2,)), *layers])
        return (
            model,
            keras.optimizers.SGD(0.1),
            [tf.Variable(tf.zeros(w.shape)) for w in model.weights],
        )

    def gradients(model, x):
        with tf.GradientTape() as tape:
            loss = tf.reduce_mean((model(x, training=True) - x[:, :1]) ** 2)
        return tape.gradient(loss, model.trainable_weights)

    def sharpness_aware_step(model, optimizer, averages, x):
        shifts = [0.5 * g for g in gradients(model, x)]
        for weight, shift in zip(model.trainable_weights, shifts, strict=True):
            weight.assign_add(shift)
        second = gradients(model, x)
        for weight, shift in zip(model.trainable_weights, shifts, strict=True):
            weight.assign_sub(shift)
        step = optimizer.apply(second, model.trainable_weights)
        for average, weight in zip(averages, model.weights, strict=True):
            average.assign(0.9 * average + 0.1 * weight)
        return step

    batch = np.float32([[1, 2], [3, 5], [0, -1]])
    with s.cell():
        parts, x = make(), tf.compat.v1.placeholder(tf.float32, [3, 2])
        step = sharpness_aware_step(*parts, x)
    eager = make()
    for _ in range(3):
        s.run(step, {x: batch}), sharpness_aware_step(*eager, tf.constant(batch))
    tf.random.set_seed(None)
    wanted = [*eager[0].weights, *eager[2]]
    for got, want in zip(s.run([*parts[0].weights, *parts[2]]), wanted, strict=True):
        assert_allclose(got, want.numpy(), atol=1e-5)


def test_a_seeded_op_after_a_step_never_repeats_its_numbers(s):
    def code(w):
        step = w.assign_add(tf.ones(3))
        return step, tf.random.normal(tf.where(w > -1)[-1] + 1, seed=1)

    with s.cell():
        tf.compat.v1.set_random_seed(2)
        step, noise = code(tf.Variable(tf.zeros(3)))
    with tf.Graph().as_default(), tf.compat.v1.Session() as plain:
        tf.compat.v1.set_random_seed(2)
        wanted = plain.run(tf.random.normal([3], seed=1))
    first = s.run([step, noise])[1]
    with pytest.warns(tfnb.Notice, match="fresh numbers"):
        second = s.run(noise)
    np.testing.assert_array_equal(first, wanted)
    assert not np.allclose(first, second)
