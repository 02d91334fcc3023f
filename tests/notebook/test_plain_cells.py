"""What a refresh and `fit` do to the work of plain cells."""

import keras
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import tfnb
from tests.notebook.page import Page

pytestmark = pytest.mark.filterwarnings("error::tfnb.StaleWarning")
DATA = "X = np.random.default_rng(0).normal(size=(16, 3)).astype('f4')\nY = X[:, :1] * 2"
MODEL = """%%graph model
x = keras.Input((3,), name='x')
h = keras.layers.Dropout(0.5)(keras.layers.Dense(4, 'relu')(x))
y = keras.layers.Dense(1)(h)
model = keras.Model(x, y)"""
COMPILE = "model.compile('adam', 'mse', metrics=['mae'])"
STEP = "%%graph step\nlabels = keras.Input((1,))\nlogs = model.train_step((x, labels))"
FIT = "history = model.fit(X, Y, epochs=2, verbose=0)"
TAPE = """optimizer = keras.optimizers.SGD(0.1)
for _ in range(2):
    with tf.GradientTape() as tape:
        loss = tf.reduce_mean((model(X) - Y) ** 2)
    gradients = tape.gradient(loss, model.trainable_weights)
    UPDATE"""
TRAINING = {
    "fit": FIT,
    "in a helper": "def train(m):\n    m.fit(X, Y, verbose=0)\ntrain(model)",
    "tape": TAPE.replace("UPDATE", "optimizer.apply(gradients, model.trainable_weights)"),
    "by hand": TAPE.replace(
        "UPDATE",
        "for w, g in zip(model.trainable_weights, gradients):\n        w.assign_sub(g / 9)",
    ),
}


@pytest.fixture(params=[Page.refresh, Page.press_button], ids=["magic", "button"])
def refresh(request):
    return request.param


def weights(run):
    return np.concatenate([w.ravel() for w in run.names["model"].get_weights()])


@pytest.mark.parametrize("training", TRAINING)
def test_a_refresh_keeps_what_a_plain_cell_trained_and_does_not_train(run, refresh, training):
    texts = [DATA, MODEL, f"{COMPILE}\n{TRAINING[training]}", "score = model.evaluate(X, Y)"]
    page = Page(run, [*texts, STEP])
    page.run_all()
    trained = weights(run)
    assert page.marks() == []
    page.edit(1, "0.5", "0.25"), refresh(page)
    assert page.marks() == [] and run.names["model"].layers[2].rate == 0.25
    assert_array_equal(weights(run), trained)
    page.run(2)
    assert not np.array_equal(weights(run), trained)


@pytest.mark.parametrize("texts", [[COMPILE, FIT, STEP], [COMPILE, STEP, FIT]])
def test_taking_turns_marks_nothing(run, texts):
    train = "tfnb.current().train(logs, 3, feed_dict={x: X, labels: Y});"
    page = Page(run, ["import tfnb\n" + DATA, MODEL, *texts, train])
    page.run_all()
    for _ in range(2):
        page.run(2 + texts.index(FIT)), page.run(5)
        assert page.marks() == []
    page.run(2 + texts.index(FIT))
    assert run.names["model"].optimizer.iterations.numpy() == 4 * 2 + 3 * 3


def test_a_rate_that_a_later_cell_sets_survives_a_refresh(run, refresh):
    step = "%%graph\nw = keras.Variable(0.0)\nstep = optimizer.apply([tf.constant(-1.0)], [w])"
    make = "optimizer = keras.optimizers.SGD(1.0, momentum=0.0)"
    page = Page(run, [make, step, "optimizer.learning_rate = 0.25"])
    page.run_all(), page.edit(0, "1.0", "2.0"), refresh(page)
    tfnb.current().run(run.names["step"])
    assert run.names["w"].numpy() == 0.25 and page.marks() == []


@pytest.mark.parametrize("rows", [3, 300_000])
def test_a_refresh_repeats_the_changes_to_a_value_that_it_makes_anew(run, refresh, rows):
    texts = [
        f"import pandas as pd\ndf = pd.DataFrame({{'a': np.full({rows}, 255.0)}})",
        "df['b'] = 1\nn = len(df.columns) * 1",
        "%%graph\ny = tf.constant(n)",
        "df['a'] = df['a'] / 255",
        "last = df.tail(2)",
    ]
    page = Page(run, texts)
    page.run_all(), page.edit(1, "* 1", "* 2"), refresh(page)
    assert tfnb.current().run(run.names["y"]) == 4 and page.marks() == []
    assert run.names["df"].iloc[0].tolist() == [1, 1]


@pytest.mark.parametrize("rows", [3, 300_000])
def test_a_refresh_leaves_a_name_as_a_later_cell_bound_it(run, refresh, rows):
    texts = [
        f"import pandas as pd\ndf = pd.DataFrame({{'a': np.arange({rows})}})",
        "df['b'] = 1\nn = len(df) * 1",
        "%%graph\ny = tf.constant(n)",
        "df = df.iloc[:0:-1].copy()",
    ]
    page = Page(run, texts)
    page.run_all(), page.edit(1, "* 1", "* 2"), refresh(page)
    assert tfnb.current().run(run.names["y"]) == 2 * rows
    assert len(run.names["df"]) == rows - 1


def test_a_refresh_keeps_the_list_that_training_filled_and_names_what_it_left(run, refresh):
    texts = [
        "units, losses, size = 4, [], 8",
        DATA + "\nfirst = X[:size]",
        MODEL.replace("Dense(4", "Dense(units"),
        COMPILE + "\nfor _ in range(3):\n    losses.append(model.train_on_batch(X, Y))",
    ]
    page = Page(run, texts)
    page.run_all(), page.edit(0, "4, [], 8", "5, [], 2")
    assert "keep their old values: `X = np.random" in refresh(page)
    assert len(run.names["losses"]) == 3


@pytest.mark.parametrize("extension", [True, False])
def test_a_refresh_ends_with_the_data_of_a_run_all(run, extension):
    texts = ["k, X = 1, np.full(3, 255.0)", "X = X / 255", "%%graph\ny = tf.ones(X.shape) * k"]
    page = Page(run, texts, extension)
    page.run_all(), page.edit(0, "1,", "2,"), page.run(0), page.refresh()
    assert run.names["X"].tolist() == [1, 1, 1]


def test_a_copy_of_weights_in_a_cell_is_not_made_again(run, refresh):
    nets = """%%graph nets
make = lambda: keras.Sequential([keras.Input((2,)), keras.layers.Dense(1, act)])
model = make()
target = make()
target.set_weights(model.get_weights())"""
    page = Page(run, ["act = 'relu'", nets])
    page.run_all()
    first = run.names["target"].get_weights()[0]
    tfnb.current().assign(run.names["model"].weights[0], [[7], [8]])
    for change in (lambda: page.run(1), lambda: (page.edit(0, "relu", "tanh"), refresh(page))):
        change()
        assert_allclose(run.names["target"].get_weights()[0], first)
        assert weights(run).tolist() == [7, 8, 0]


def test_a_refresh_does_not_run_the_layers_of_a_split_cell_outside_the_graph(run, refresh):
    upper, lower = MODEL.split("\ny = ")
    page = Page(run, [MODEL, "%%graph use\nz = model(x)"])
    page.run_all(), tfnb.current().assign(run.names["model"].weights[-1], [3])
    trained = weights(run)
    page.split(0, upper, "y = " + lower), refresh(page)
    assert page.marks() == [1, 2] and "Add %%graph" in page.refresh()
    page.edit(1, "y = ", "%%graph\ny = "), refresh(page)
    assert page.marks() == []
    assert_array_equal(weights(run), trained)


def test_a_setting_that_changes_no_node_is_not_called_unchanged(run):
    page = Page(run, ["%%graph\ndrop = keras.layers.Dropout(0.5)"])
    page.run_all()
    assert "other settings" not in page.run(0)
    page.edit(0, "0.5", "0.1")
    assert "other settings" in page.run(0)


@pytest.mark.parametrize("training", ["fit", "tape"])
def test_a_cell_that_compiles_and_trains_leaves_the_model_compiled(run, refresh, training):
    page = Page(run, [DATA, MODEL, f"{COMPILE}\n{TRAINING[training]}"])
    page.run_all(), page.edit(1, "0.5", "0.25"), refresh(page)
    assert run.names["model"].compiled
    page.run(2), page.run(2), page.insert(3, STEP), page.run(3)
    assert run.names["model"].compiled and page.marks() == []


NO_INPUT = """%%graph model
L = keras.layers
model = keras.Sequential([L.Dense(4, 'relu'), L.Dropout(0.5), L.Dense(1)])"""


@pytest.mark.parametrize(
    "cells",
    [
        [COMPILE, FIT],
        [f"{COMPILE}; {FIT}"],
        ["model.build((None, 3))", COMPILE, FIT],
        [TRAINING["tape"]],
        [f"def train(model):\n    {COMPILE}\n    {FIT}", "train(model)"],
        [COMPILE, FIT, STEP.replace("\n", "\nx = keras.Input((3,))\n", 1)],
    ],
    ids=["fit", "one line", "build", "tape", "helper", "step"],
)
def test_weights_that_a_plain_cell_makes_for_a_cells_model_are_the_sessions(run, refresh, cells):
    page = Page(run, [DATA, NO_INPUT, *cells])
    page.run_all()
    trained, compiled = weights(run), run.names["model"].compiled
    assert page.marks() == []
    page.edit(1, "0.5", "0.25"), refresh(page)
    assert page.marks() == [] and run.names["model"].compiled == compiled
    assert_array_equal(weights(run), trained)
    page.delete(1), page.sync()
    assert not [name for name in tfnb.current().cells if name.startswith("weights")]


def test_a_head_from_a_plain_cell_keeps_its_weights_in_a_refresh(run, refresh):
    head = "model = keras.Model(x, keras.layers.Dense(1)(h))"
    page = Page(run, [DATA, MODEL.partition("\ny = ")[0], head, COMPILE, FIT])
    page.run_all()
    trained = weights(run)
    page.edit(1, "0.5", "0.25"), refresh(page)
    assert_array_equal(weights(run), trained)
    page.edit(1, "Dense(4", "Dense(5")
    assert "Starts afresh, as this plain cell" in refresh(page)


@pytest.mark.parametrize(
    ("cells", "check"),
    [
        (["opt = keras.optimizers.Adam()", "model.compile(opt, 'mse')", FIT], FIT),
        (
            [COMPILE, "model.optimizer.learning_rate = 0.5"],
            "assert model.optimizer.learning_rate == 0.5",
        ),
        (
            ["f = tf.function(lambda: model(X))", "f()"],
            "assert np.allclose(f(), model(X), atol=1e-5)",
        ),
    ],
    ids=["optimizer", "rate", "function"],
)
def test_what_a_plain_cell_ties_to_a_model_follows_an_edit(run, refresh, cells, check):
    page = Page(run, [DATA, MODEL, *cells])
    page.run_all(), page.edit(1, "Dense(4", "Dense(5"), refresh(page)
    assert page.marks() == []
    page.execute(check)


def test_a_deleted_compile_gives_way_to_the_one_before(run, refresh):
    page = Page(run, [MODEL, COMPILE, "model.compile('sgd', 'mae')"])
    page.run_all(), page.delete(2), refresh(page)
    assert run.names["model"].loss == "mse" and page.marks() == []


def test_a_base_that_a_later_cell_unfreezes_stays_so(run, refresh):
    base = "base = keras.layers.Dense(4)\nbase.build((None, 3))\nbase.trainable = False"
    model = MODEL.replace("keras.layers.Dense(4, 'relu')", "base")
    page = Page(run, [base, model, f"base.trainable = True\n{COMPILE}"])
    page.run_all(), page.edit(1, "0.5", "0.25"), refresh(page)
    assert len(run.names["model"].trainable_weights) == 4


def test_the_seed_is_set_before_an_opened_sessions_cells_run(run, tmp_path):
    texts = ["keras.utils.set_random_seed(3)", DATA, MODEL, COMPILE, FIT]
    try:
        Page(run, texts).run_all()
        trained = weights(run)
        tfnb.current().save(tmp_path / "s.tfnb")
        run("%unload_ext tfnb\ntf.random.set_seed(None)")
        tfnb.current(tfnb.Session.open(tmp_path / "s.tfnb"))
        run("%load_ext tfnb")
        Page(run, texts).press_button()
        assert_array_equal(weights(run), trained)
    finally:
        run("tf.random.set_seed(None)\nkeras.backend.clear_session()")


@pytest.fixture
def unseeded(run):
    yield
    run("tf.random.set_seed(None)\nkeras.backend.clear_session()")


def reopened(run, texts, path):
    tfnb.current().save(path)
    run("%unload_ext tfnb\ntf.random.set_seed(None)\ndel model")
    tfnb.current(tfnb.Session.open(path))
    run("%load_ext tfnb")
    Page(run, texts).press_button()


def test_a_seed_that_a_plain_cell_sets_costs_no_trained_weight(run, unseeded, tmp_path):
    texts = [DATA, MODEL, COMPILE, f"keras.utils.set_random_seed(0)\n{FIT}"]
    (page := Page(run, texts)).run_all()
    trained = weights(run)
    page.run(1)
    assert_array_equal(weights(run), trained)
    run("tf.random.set_seed(5)"), page.edit(1, "0.5", "0.25"), page.press_button()
    assert_array_equal(weights(run), trained)
    reopened(run, texts, tmp_path / "s.tfnb")
    assert_array_equal(weights(run), trained)


def test_an_untrained_weight_follows_the_seed(run, unseeded):
    (page := Page(run, ["keras.utils.set_random_seed(1)", MODEL])).run_all()
    first = weights(run)
    page.edit(0, "1", "2"), page.run_all()
    assert not np.array_equal(weights(run), first)


def test_after_an_open_the_plain_cells_below_shape_the_model_again(run, unseeded, tmp_path):
    layers = MODEL.rpartition("\n")[0]
    whole = "model = keras.Sequential([keras.Model(x, y)])"
    grown = "model.add(keras.layers.Activation('sigmoid'))"
    frozen = "for layer in model.layers[0].layers[:2]:\n    layer.trainable = False"
    texts = [DATA, layers, whole, grown, frozen, f"{COMPILE}\n{FIT}", "seen = model.predict(X)"]
    Page(run, texts).run_all()
    trained, seen = weights(run), run.names.pop("seen")
    reopened(run, texts, tmp_path / "s.tfnb")
    model = run.names["model"]
    assert model.compiled and len(model.trainable_weights) == 2 and "seen" not in run.names
    assert_array_equal(weights(run), trained)
    assert_allclose(model.predict(run.names["X"]), seen, rtol=1e-6)


UNBUILT = (
    "%%graph\nmodel = keras.Sequential([keras.layers.Dense(4, 'relu'), keras.layers.Dense(1)])"
)
OWN_STEP = """def loss(x):
    return tf.reduce_mean((model(x) - Y) ** 2)
@tf.function
def step(x):
    with tf.GradientTape() as tape:
        value = loss(x)
    opt.apply(tape.gradient(value, model.trainable_weights), model.trainable_weights)"""


@pytest.mark.parametrize("model", [MODEL, UNBUILT], ids=["with an input", "without"])
@pytest.mark.parametrize("edit", [("relu", "tanh"), ("Dense(4", "Dense(5")], ids=["same", "wider"])
def test_a_traced_step_and_its_optimizer_train_the_edited_model(run, refresh, model, edit):
    page = Page(run, [DATA, model, "opt = keras.optimizers.Adam(0.1)", OWN_STEP, "step(X)"])
    page.run_all(), page.edit(1, *edit), refresh(page)
    assert len(run.names["model"].get_weights()) == 4
    before = weights(run)
    page.run(4)
    assert not np.allclose(weights(run), before)


def test_a_saved_model_loads_compiled(run, tmp_path):
    Page(run, [DATA, MODEL, COMPILE, FIT]).run_all()
    run.names["model"].save(tmp_path / "model.keras")
    assert keras.saving.load_model(tmp_path / "model.keras").compiled


def test_a_base_that_fit_has_trained_is_so_after_its_cell_has_run_again(run, refresh):
    base = "base = keras.Sequential([keras.Input((3,)), keras.layers.Dense(4)])"
    model = MODEL.replace("keras.layers.Dense(4, 'relu')", "base")
    page = Page(run, [DATA, base, model, f"{COMPILE}\n{FIT}"])
    page.run_all()
    trained = run.names["base"](run.names["X"])
    page.run(1), refresh(page)
    assert_array_equal(run.names["base"](run.names["X"]), trained)
    assert page.marks() == []


def test_the_optimizer_and_the_metrics_of_a_plain_compile_follow_the_graph(run):
    page = Page(run, [DATA, MODEL.replace("0.5", "0.0"), COMPILE, FIT, STEP])
    page.run_all()
    model, x, y = (run.names[name] for name in ("model", "X", "Y"))
    wanted = np.mean((model(x) - y) ** 2)
    model.reset_metrics()
    losses = tfnb.current().train(run.names["logs"], 3, feed_dict={"x": x, run.names["labels"]: y})
    assert_allclose(losses["loss"].iloc[0], wanted, rtol=1e-5)
    assert int(model.optimizer.iterations) == 2 + 3


WRAPPER = """class Wrapper(keras.Model):
    def __init__(self, base):
        super().__init__()
        self.base, self.head = base, keras.layers.Dense(1)
    def call(self, x):
        return self.head(self.base(x))
outer = Wrapper(model)"""


@pytest.mark.parametrize(
    "outer", [WRAPPER, "outer = keras.Sequential([model, keras.layers.Dense(1)])"]
)
def test_a_head_that_fit_built_on_a_cells_model_keeps_its_weights(run, refresh, outer):
    page = Page(
        run, [DATA, MODEL, outer, "outer.compile('adam', 'mse')\nouter.fit(X, Y, verbose=0)"]
    )
    page.run_all()
    trained = run.names["outer"](run.names["X"])
    page.edit(1, "0.5", "0.1"), refresh(page)
    assert_array_equal(run.names["outer"](run.names["X"]), trained)


def test_a_checkpoint_and_a_list_of_weights_follow_an_edit(run, refresh):
    holders = "saver = tf.train.Checkpoint(model=model)\nparams = model.trainable_weights"
    page = Page(run, [MODEL, holders])
    page.run_all(), page.edit(0, "Dense(4", "Dense(5"), refresh(page)
    page.execute("assert saver.model is model and params[0] is model.trainable_weights[0]")


@pytest.mark.parametrize("start", ["", COMPILE + "\n"])
def test_a_refresh_leaves_out_a_loop_that_trains_by_hand_or_averages_weights(run, refresh, start):
    loop = TRAINING["by hand"] + "\n    model.set_weights([w / 2 for w in model.get_weights()])"
    page = Page(run, [DATA, UNBUILT, start + loop])
    page.run_all()
    trained = weights(run)
    page.edit(2, "range(2)", "range(3)"), refresh(page)
    assert_array_equal(weights(run), trained)


def test_a_refresh_keeps_a_lowered_learning_rate(run, refresh):
    lower = "model.optimizer.learning_rate = 0.125"
    page = Page(run, [DATA, MODEL, COMPILE, STEP, FIT, lower], True)
    page.run_all()
    page.edit(1, "relu", "tanh")
    refresh(page)
    assert float(run.names["model"].optimizer.learning_rate.numpy()) == 0.125


def test_a_freeze_that_is_deleted_from_a_training_cell_ends(run):
    freeze = "model.layers[1].trainable = False\n"
    page = Page(run, [DATA, MODEL, f"{freeze}{COMPILE}\n{FIT}"], True)
    page.run_all()
    before = run.names["model"].get_weights()[0]
    page.edit(2, freeze, "")
    page.run(2)
    assert (run.names["model"].get_weights()[0] != before).any()
