"""A refresh keeps trained values, and what is computed from them follows them."""

import itertools
import os

import numpy as np
import pytest

import tfnb
from tests.notebook.page import Page
from tests.notebook.test_possible_changes import HEAD, reopen

UNSEEDED = "np.random.set_bit_generator(np.random.MT19937())"  # as in a fresh kernel
DATA = f"""{HEAD}
from keras.layers import Dense
X, Y = np.float32([[1], [2]]), np.float32([[3], [5]])"""
NET = """%%graph net
model = keras.Sequential([keras.Input((1,)), Dense(2, 'elu'), Dense(1)])"""
COMPILE = "model.compile(keras.optimizers.SGD(0.01), 'mse')"
FIT = "model.fit(X, Y, verbose=0)"
USE = "%%graph use\ny = tf.constant(value)"

pytestmark = pytest.mark.usefixtures("in_tmp_path")


BOTH = (False, True)


def some_of(cases, *ways):
    """Each case in one of the ways, in rotation; or in all of them, in a sweep."""
    ways = list(itertools.product(*ways))
    if os.environ.get("TFNB_SEEDS"):
        return [(case, *way) for case in cases for way in ways]
    return [(case, *way) for case, way in zip(cases, itertools.cycle(ways[::-1]))]


def weights(run, name="model"):
    return np.concatenate([w.ravel() for w in run.names[name].get_weights()]).tolist()


@pytest.mark.parametrize(
    "value", ["model.predict(X, verbose=0)", "model.get_weights()[0]", "model(X).numpy()"]
)
def test_a_value_from_the_weights_follows_further_training_above(run, value):
    page = Page(run, [DATA, NET, COMPILE, FIT, f"value = {value}", USE])
    page.run_all(), page.run_all()
    assert page.marks() == []
    page.run(3)
    trained = weights(run)
    assert page.marks() == [4, 5]
    page.press_button()
    assert (page.marks(), weights(run)) == ([], trained)
    np.testing.assert_array_equal(tfnb.current().run(run.names["y"]), run(value))
    page.execute(FIT)  # below, so a Run All gives the value from before
    assert page.marks() == []


def test_a_graph_cell_that_reads_weights_follows_further_training(run):
    page = Page(run, [DATA, NET, COMPILE, FIT, USE.replace("value", "model.get_weights()[0]")])
    page.run_all(), page.run(3)
    assert page.marks() == [4]
    page.refresh()
    np.testing.assert_array_equal(tfnb.current().run(run.names["y"]), run("model.get_weights()[0]"))


def test_a_refresh_of_a_copy_takes_no_training_back(run):
    cells = [FIT, "best = model.get_weights()", FIT, "model.set_weights(best)"]
    page = Page(run, [DATA, NET, COMPILE, *cells])
    page.run_all(), page.run(3), page.run(5)
    trained = weights(run)
    page.press_button()
    assert (weights(run), page.marks()) == (trained, [])


@pytest.mark.parametrize("how", ["train", "run it"])
def test_a_refresh_saves_no_restarted_weights_over_trained_ones(run, tmp_path, how):
    load = "served = keras.models.load_model('m.keras')"
    use = "%%graph use\ny = served.layers[0](X)"
    page = Page(run, [DATA, NET, COMPILE, FIT, "model.save('m.keras')", load, use])
    page.run_all()
    saved = (tmp_path / "m.keras").read_bytes()
    page.edit(1, "Dense(2", "Dense(3")
    assert "would overwrite a trained model's file" in page.refresh()
    assert (tmp_path / "m.keras").read_bytes() == saved and 6 in page.marks()
    page.run(3 if how == "train" else 4), page.press_button()
    assert (page.marks(), run.names["y"].shape) == ([], (2, 3))


BASE = "base = keras.Sequential([keras.Input((1,)), Dense(2)])\nbase.compile('sgd', 'mse')"
ON_BASE = "%%graph net\nmodel = keras.Sequential([keras.Input((1,)), base, keras.layers.Dense(1)])"
PRETRAIN = "base.fit(X, Y, verbose=0)"
DRAWN = "keras.layers.Dense(2, kernel_initializer=keras.initializers.Constant({}))"


@pytest.mark.parametrize(
    ("cells", "by_hand"),
    some_of(
        [
            [BASE, PRETRAIN, ON_BASE],
            [f"{BASE}\n{PRETRAIN}\nbase.trainable = False", ON_BASE],
            [
                f"{BASE}\n{PRETRAIN}\nbase.save('b.keras')",
                "base = keras.models.load_model('b.keras')",
                ON_BASE,
            ],
            [ON_BASE.replace("base", DRAWN.format("np.random.randn(1, 2)"))],
            [
                "w = np.random.default_rng().normal(size=(1, 2))",
                ON_BASE.replace("base", DRAWN.format("w")),
            ],
        ],
        [False, True],
    ),
)
def test_a_reopen_finds_weights_whose_initial_values_vary(
    run, tmp_path, cells, by_hand, monkeypatch
):
    page = Page(run, [DATA, *cells, COMPILE, FIT])
    page.run_all()
    trained = weights(run)
    if by_hand:
        monkeypatch.setattr(
            page, "press_button", lambda: [page.run(i + 1) for i in range(len(cells))]
        )
    reopen(run, page, tmp_path / "s.tfnb")
    assert weights(run) == trained


def test_a_refresh_keeps_a_variable_that_numpy_draws(run):
    drawn = "%%graph w\nw = tf.Variable(np.random.randn(2) * scale)\ny = x * w"
    page = Page(run, [DATA, "scale = 1", "%%graph x\nx = tf.ones(2, 'float64')", drawn])
    page.run_all(), page.execute("w.assign([7, 8])")
    page.edit(2, "ones", "zeros")
    page.press_button()
    page.run(3), page.run(3)
    assert list(run("w.numpy()")) == [7, 8]
    page.edit(1, "1", "0"), page.press_button()
    assert list(run("w.numpy()")) == [0, 0]


def test_a_seeded_initial_value_follows_an_edit_after_the_save(run, tmp_path):
    data = "np.random.seed(0)\nfirst = np.random.randn(2) * 1"
    page = Page(run, [DATA, data, "%%graph w\nw = tf.Variable(first)"])
    page.run_all(), page.edit(1, "* 1", "* 0")
    reopen(run, page, tmp_path / "s.tfnb")
    assert list(run("w.numpy()")) == [0, 0]


SAVE, LOAD = (f"model.{verb}_weights('i.weights.h5')" for verb in ("save", "load"))
BEST = "keras.callbacks.ModelCheckpoint('i.weights.h5', save_weights_only=True)"


@pytest.mark.parametrize(
    ("cells", "rate"),
    [
        ([COMPILE, SAVE, f"{LOAD}\n{FIT}"], 0.25),
        ([f"{COMPILE}\nmodel.fit(X, Y, verbose=0, callbacks=[{BEST}])\n{LOAD}"], 0.25),
        ([COMPILE.replace("0.01", "0.125"), SAVE, f"{COMPILE}\n{LOAD}"], 0.125),
    ],
)
def test_a_checkpoint_brings_back_no_rate_from_before_an_edit(run, cells, rate):
    page = Page(run, [DATA, NET, *cells])
    page.run_all()
    page.edit(2 + ["0.01" in text for text in cells].index(True), "0.01", "0.25")
    page.press_button()
    assert (float(run.names["model"].optimizer.learning_rate), page.marks()) == (rate, [])


@pytest.mark.parametrize("reopens", [False, True])
def test_resuming_from_a_checkpoint_takes_no_training_back(run, tmp_path, reopens):
    resume = f"{NET}\nimport os\nif os.path.exists('i.weights.h5'):\n    {LOAD}"
    page = Page(run, [DATA, resume, COMPILE, f"{FIT}\n{SAVE}", FIT])
    page.run_all()
    trained = weights(run)
    page.edit(1, "elu", "tanh")
    reopen(run, page, tmp_path / "s.tfnb") if reopens else page.press_button()
    assert (weights(run), page.marks()) == (trained, [])


def test_a_refresh_loads_the_checkpoint_that_an_edit_names(run):
    page = Page(run, [DATA, NET, COMPILE, SAVE, FIT, SAVE.replace("i.", "j."), FIT])
    page.run_all()
    page.edit(1, "(1)])", "(1)])\npath = 'j.weights.h5'\nmodel.load_weights(path)")
    page.press_button()
    later = weights(run)
    page.execute(FIT), page.edit(1, "'j.", "'i."), page.press_button()
    first = weights(run)
    page.execute(LOAD)
    assert first == weights(run) != later


def test_a_reopen_saves_weights_again_in_a_new_temporary_folder(run, tmp_path):
    save = "import tempfile\npath = tempfile.mkdtemp(dir='.') + '/i.weights.h5'\n"
    save += "model.save_weights(path)"
    other = NET.replace("net", "other") + "\nmodel.load_weights(path)"
    page = Page(run, [DATA, NET, save, other, COMPILE, FIT])
    page.run_all()
    trained = weights(run)
    reopen(run, page, tmp_path / "s.tfnb")
    assert (weights(run), page.marks()) == (trained, [])


OTHER = NET.replace("net", "other").replace("model =", "other =")
FIT_OTHER = "other.compile('sgd', 'mse')\nother.fit(X, Y, verbose=0)"
WHOLE = "model.fit(X, Y, verbose=0, callbacks=[keras.callbacks.ModelCheckpoint('m.keras')])"
COPIES = {
    "in a plain cell": [FIT, OTHER, "other.set_weights(model.get_weights())"],
    "in a graph cell": [FIT, f"{OTHER}\nother.set_weights(model.get_weights())"],
    "by a name": [FIT, "first = model.get_weights()", f"{OTHER}\nother.set_weights(first)"],
    "by a name, plain": [FIT, "first = model.get_weights()", OTHER, "other.set_weights(first)"],
    "by a checkpoint": [f"{FIT}\n{SAVE}", f"{OTHER}\n{LOAD.replace('model', 'other')}"],
    "by a checkpoint, plain": [f"{FIT}\n{SAVE}", OTHER, LOAD.replace("model", "other")],
    "by a model's file": [WHOLE, "%%graph other\nother = keras.models.load_model('m.keras')"],
}


@pytest.mark.parametrize(("name", "is_tuned"), some_of(COPIES, BOTH))
def test_a_copy_of_the_weights_follows_them_until_it_is_trained(run, name, is_tuned):
    page = Page(run, [DATA, NET, COMPILE, *COPIES[name], *[FIT_OTHER] * is_tuned])
    page.run_all()
    assert page.marks() == []
    tuned = weights(run, "other")
    page.run(3)
    assert page.marks()
    page.press_button()
    assert (weights(run, "other"), page.marks()) == (tuned if is_tuned else weights(run), [])


@pytest.mark.parametrize(("name", "is_tuned", "reopens"), some_of(COPIES, BOTH, BOTH))
def test_a_copy_does_not_follow_the_training_below_it(run, tmp_path, name, is_tuned, reopens):
    page = Page(run, [DATA, NET, COMPILE, *COPIES[name], *[FIT_OTHER] * is_tuned, FIT])
    page.run_all()
    copy = weights(run, "other")
    page.edit(1, "elu", "tanh")
    reopen(run, page, tmp_path / "s.tfnb") if reopens else page.press_button()
    assert (weights(run, "other"), page.marks()) == (copy, [])


def test_the_best_weights_are_loaded_again_after_a_second_fit(run):
    best = f"model.fit(X, Y, verbose=0, callbacks=[{BEST}])\n{FIT}"
    page = Page(run, [DATA, NET, COMPILE, best, LOAD])
    page.run_all(), page.run(3), page.press_button()
    refreshed = weights(run)
    page.run(4)
    assert refreshed == weights(run)


def test_a_graph_cells_checkpoint_brings_back_no_old_rate(run):
    make = f"def make():\n    {NET.partition(chr(10))[2]}\n    {COMPILE}\n    return model"
    cells = [make, "%%graph a\nmodel = make()", FIT, SAVE, f"%%graph b\nmodel = make()\n{LOAD}"]
    page = Page(run, [DATA, *cells])
    page.run_all(), page.edit(1, "0.01", "0.25"), page.press_button()
    assert float(run.names["model"].optimizer.learning_rate) == 0.25


def test_a_reopen_finds_a_fitted_base_that_the_graph_has_never_run(run, tmp_path):
    page = Page(run, [DATA, BASE, PRETRAIN, "%%graph use\ny = base(X)"])
    page.run_all()
    wanted = run("base(X).numpy()")
    reopen(run, page, tmp_path / "s.tfnb")
    np.testing.assert_allclose(tfnb.current().run(run.names["y"]), wanted, atol=1e-6)


@pytest.mark.parametrize(("old", "kept"), [("rate = 1", True), ("size = 1", False)])
def test_an_edit_restarts_a_drawn_variable_only_if_it_reaches_it(run, old, kept):
    cell = "%%graph w\nrate = 1\nsize = 1\nw = tf.Variable(np.random.randn(2) * size)\ny = w * rate"
    page = Page(run, [DATA, cell])
    page.run_all(), page.execute("w.assign([7, 8])")
    page.edit(1, old, old.replace("1", "0")), page.run(1)
    assert list(run("w.numpy()")) == ([7, 8] if kept else [0, 0])


@pytest.mark.parametrize("above", ["pass", FIT])
@pytest.mark.parametrize("setter", ["kernel.assign([[3], [3]])", "set_weights([X * 0 + 3, X[0]])"])
def test_a_refresh_follows_an_edit_of_a_line_that_sets_weights(run, above, setter):
    page = Page(run, [DATA, NET, COMPILE, above, f"model.layers[1].{setter}"])
    page.run_all(), page.edit(4, "3", "4")
    assert page.marks() == [4]
    page.press_button()
    assert run("model.layers[1].kernel.numpy().sum()") == 8


SET = "model.layers[0].set_weights([w, np.zeros(2)])"


@pytest.mark.parametrize(
    ("cells", "reopens"),
    some_of(
        [
            [
                NET,
                f"w = np.random.randn(1, 2)\n{SET}\nrate = 0.5\n{COMPILE}".replace("0.01", "rate"),
            ],
            [
                NET,
                f"w = np.random.default_rng().normal(size=(1, 2))\n{SET}\n{COMPILE}".replace(
                    "0.01", "0.5"
                ),
            ],
            [f"{NET}\nw = np.random.randn(1, 2)\n{SET}\nrate = 0.5", COMPILE],
            [
                "w = np.random.randn(1, 2)\nrate = 0.5",
                f"{NET}\n{SET}",
                COMPILE.replace("0.01", "rate"),
            ],
        ],
        [False, True],
    ),
)
def test_an_edit_beside_an_unseeded_draw_keeps_the_training(run, tmp_path, cells, reopens):
    run(UNSEEDED)
    page = Page(run, [DATA, *cells, FIT])
    page.run_all()
    trained = weights(run)
    if reopens:
        reopen(run, page, tmp_path / "s.tfnb")
    else:
        page.edit(1 + ["0.5" in text for text in cells].index(True), "0.5", "0.25")
        page.press_button()
    assert (weights(run), page.marks()) == (trained, [])


def test_a_refresh_repeats_an_unseeded_split_and_leaves_the_generator_where_it_was(run):
    run(UNSEEDED)
    page = Page(run, [DATA, "rows = np.random.permutation(50)\nvalue = rows[:9]", USE])
    page.run_all()
    rows, state = list(run.names["rows"]), np.random.get_state()
    page.edit(1, "9", "7"), page.press_button()
    assert list(tfnb.current().run(run.names["y"])) == rows[:7]
    assert np.random.get_state()[2] == state[2]
    page.run(1)
    assert list(run.names["rows"]) != rows


def test_a_reopen_keeps_an_unseeded_split(run, tmp_path):
    run(UNSEEDED)
    page = Page(run, [DATA, "rows = np.random.permutation(50)", NET])
    page.run_all()
    rows = list(run.names["rows"])
    reopen(run, page, tmp_path / "s.tfnb"), page.run(1)
    assert list(run.names["rows"]) == rows


def test_restoring_a_model_with_its_optimizer_takes_no_training_back(run):
    compiled = "opt = keras.optimizers.Adam()\nmodel.compile(opt, 'mse')"
    restore = """saved = tf.train.Checkpoint(model=model, opt=opt)
manager = tf.train.CheckpointManager(saved, 'saved', 2)
saved.restore(manager.latest_checkpoint)"""
    page = Page(run, [DATA, NET, compiled, restore, f"{FIT}\nmanager.save()", FIT])
    page.run_all()
    trained = weights(run)
    page.edit(1, "elu", "tanh"), page.press_button()
    assert (weights(run), page.marks()) == (trained, [])


def test_a_reopen_thaws_a_loaded_base_and_lowers_the_rate_as_the_cells_do(run, tmp_path):
    run(f"{DATA}\n{BASE}\nbase.save('b.keras')")
    frozen = ["base = keras.models.load_model('b.keras')", "base.trainable = False", ON_BASE]
    compiled = ["opt = keras.optimizers.SGD(0.01)", "model.compile(opt, 'mse')"]
    thawed = ["base.trainable = True", *compiled, FIT, "opt.learning_rate = 0.125", FIT]
    page = Page(run, [DATA, *frozen, *thawed])
    page.run_all()
    trained = weights(run)
    reopen(run, page, tmp_path / "s.tfnb")
    model = run.names["model"]
    assert (len(model.trainable_weights), float(model.optimizer.learning_rate)) == (4, 0.125)
    assert (weights(run), page.marks()) == (trained, [])


def test_a_weight_whose_gradient_was_zero_stays_with_the_trained_ones(run):
    lora = "model.layers[0].enable_lora(1)"  # its first step moves only one of the two factors
    page = Page(run, [DATA, NET, lora, COMPILE, FIT])
    page.run_all()
    trained = weights(run)
    page.run(1), page.refresh()
    assert weights(run) == trained
