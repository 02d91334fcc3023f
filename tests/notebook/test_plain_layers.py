"""The layers that plain cells put on the graph's keep their weights."""

import warnings

import pytest

import tfnb
from tests.notebook.page import Page
from tests.notebook.test_possible_changes import reopen
from tests.notebook.test_trained_values import COMPILE, DATA, FIT, NET, some_of, weights

TRUNK = "%%graph trunk\nx = keras.Input((1,))\nh = Dense(2)(x)\ntrunk = keras.Model(x, h)"


HEAD_CELL = "model = keras.Model(x, Dense(1)(keras.layers.BatchNormalization()(h)))"


@pytest.mark.parametrize(
    ("cells", "how"),
    some_of(
        [
            [TRUNK, HEAD_CELL],
            [TRUNK, "model = keras.Sequential([trunk, Dense(1)])"],
            [TRUNK, "top = Dense(1)", "model = keras.Model(x, top(h))"],
            [TRUNK, HEAD_CELL, HEAD_CELL + "  # another"],
            [NET, "model.add(Dense(3))", "model.add(Dense(1))"],
        ],
        ["button", "by hand", "twice"],
    ),
)
def test_a_reopen_finds_the_layers_of_plain_cells(run, tmp_path, cells, how, monkeypatch):
    page = Page(run, [DATA, *cells, COMPILE, FIT])
    page.run_all()
    trained, press = weights(run), page.press_button
    if how == "by hand":
        monkeypatch.setattr(
            page, "press_button", lambda: [page.run(i + 1) for i in range(len(cells))]
        )
    if how == "twice":  # saved again before any cell has run
        monkeypatch.setattr(page, "press_button", lambda: None)
        reopen(run, page, tmp_path / "s.tfnb")
        monkeypatch.setattr(page, "press_button", press)
    with warnings.catch_warnings(action="error", category=tfnb.Notice):
        reopen(run, page, tmp_path / "s.tfnb")
    assert weights(run) == trained


def test_a_plain_cells_layer_that_was_edited_since_the_save_says_so(run, tmp_path, monkeypatch):
    page = Page(run, [DATA, TRUNK, HEAD_CELL, COMPILE, FIT])
    page.run_all()
    trained = weights(run)
    page.edit(2, "Dense(1)", "Dense(4)"), monkeypatch.setattr(page, "press_button", lambda: None)
    reopen(run, page, tmp_path / "s.tfnb")
    assert "Starts afresh, as this plain cell" in page.refresh()
    page.edit(2, "Dense(4)", "Dense(1)"), page.refresh()
    assert weights(run) == trained


@pytest.mark.parametrize(
    ("cells", "how"),
    some_of(
        [
            [NET, "model.add(Dense(3))", "model.add(Dense(1))"],
            [TRUNK.replace("(2)", "(2, 'elu')"), HEAD_CELL],
        ],
        ["button", "by hand", "width and back"],
    ),
)
def test_the_layers_of_plain_cells_keep_their_weights_through_an_edit(run, cells, how):
    page = Page(run, [DATA, *cells, COMPILE, FIT])
    page.run_all()
    trained = weights(run)
    if how == "width and back":
        page.edit(1, "Dense(2", "Dense(5"), page.press_button(), page.edit(1, "Dense(5", "Dense(2")
    page.edit(1, "elu", "tanh")
    [page.run(i + 1) for i in range(len(cells))] if how == "by hand" else page.press_button()
    assert weights(run) == trained


def test_an_up_to_date_plain_cell_makes_new_layers_as_it_does_eagerly(run):
    page = Page(run, [DATA, TRUNK, HEAD_CELL, COMPILE, FIT])
    page.run_all()
    first = weights(run)
    assert "Starts afresh" in page.run(2) and "Starts afresh" not in page.run(2)
    assert weights(run) != first


NAMED = "z = Dense(3, name='wide')(h)\nmodel = keras.Model(x, Dense(1)(z))"


ONES = "model.layers[-1].set_weights([np.ones((3, 1)), np.zeros(1)])"


def split_and_run(page):
    upper, lower = NAMED.split("\n")
    page.edit(2, NAMED, upper), page.run(2), page.insert(3, lower), page.run(3)


def cut_and_paste(page):
    text = page.delete(2)["text"]
    page.sync(), page.insert(2, text), page.run(2)


@pytest.mark.parametrize(
    ("cells", "change"),
    [
        (["top = Dense(1)", "model = keras.Model(x, top(h))"], None),
        ([NAMED, ONES], None),
        ([NAMED], cut_and_paste),
        ([NAMED], split_and_run),
        ([NAMED], lambda page: page.split(2, *NAMED.split("\n"))),
        ([NAMED], lambda page: page.edit(2, "z = ", "%%graph head\nz = ")),
    ],
)
def test_a_plain_cells_head_keeps_its_weights_wherever_its_code_goes(run, cells, change):
    page = Page(run, [DATA, TRUNK, *cells, COMPILE, FIT])
    page.run_all()
    trained = weights(run)
    change(page) if change else page.edit(1, "Dense(2)", "Dense(2, 'tanh')")
    page.press_button()
    assert (weights(run), page.marks()) == (trained, [])


def test_a_plain_cells_head_follows_an_edit_of_its_initializer(run):
    head = "model = keras.Model(x, Dense(1, bias_initializer=keras.initializers.Constant(5))(h))"
    page = Page(run, [DATA, TRUNK, head])
    page.run_all(), page.edit(2, "5", "7"), page.press_button()
    assert weights(run)[-1] == 7


@pytest.mark.parametrize("reopens", [False, True])
@pytest.mark.parametrize("cells", [[NET.replace("Dense(2", "Dense(3")], [TRUNK, NAMED]])
def test_an_edited_line_sets_all_of_its_weights(run, tmp_path, monkeypatch, reopens, cells):
    page = Page(run, [DATA, *cells, ONES, COMPILE, FIT])
    page.run_all()
    if reopens:
        monkeypatch.setattr(page, "press_button", lambda: None)
        reopen(run, page, tmp_path / "s.tfnb")
    page.edit(len(cells) + 1, "np.ones", "2 * np.ones"), page.refresh()
    assert weights(run)[-4:] == [2, 2, 2, 0]


def test_a_call_of_a_model_that_is_edited_away_leaves_no_mark(run):
    page = Page(run, [DATA, TRUNK, "%%graph use\ny = trunk(x)"])
    page.run_all(), page.edit(2, "trunk(x)", "h + 1"), page.run(2)
    assert page.marks() == []


TOP = "top = Dense(1)\nmodel = keras.Model(x, top(h))"


FILL = "top.set_weights([np.full((2, 1), k), np.zeros(1)])"


@pytest.mark.parametrize("cells", [[TOP, FILL], [f"{TOP}\n{FILL}"]])
def test_a_heads_set_weights_follows_its_data_and_takes_back_no_training(run, cells):
    page = Page(run, [DATA, TRUNK, "k = 1", *cells, COMPILE, FIT])
    page.run_all()
    trained = weights(run)
    page.edit(1, "Dense(2)", "Dense(2, 'tanh')"), page.press_button()
    assert weights(run) == trained
    page.edit(2, "1", "5"), page.run(2)
    assert page.marks()
    page.press_button()
    assert weights(run) == [*trained[:-3], 5, 5, 0]


def test_an_edited_assign_in_a_heads_cell_sets_that_weight_alone(run):
    page = Page(run, [DATA, TRUNK, f"{TOP}\ntop.bias.assign([4])", COMPILE, FIT])
    page.run_all()
    trained = weights(run)
    page.edit(2, "[4]", "[9]"), page.press_button()
    assert weights(run) == [*trained[:-1], 9]


def test_a_head_follows_an_initial_value_that_changed_after_the_save(run, tmp_path):
    fill = "k = 1.0\ndef fill(shape, dtype):\n    return tf.fill(shape, k)"
    page = Page(
        run, [DATA, TRUNK, fill, TOP.replace("Dense(1", "Dense(1, kernel_initializer=fill")]
    )
    page.run_all(), page.edit(2, "1.0", "4.0")
    reopen(run, page, tmp_path / "s.tfnb")
    assert weights(run)[-3:] == [4, 4, 0]


HEADS = """heads = {}
for k in ('elu', 'tanh'):
    m = keras.Sequential([trunk, Dense(3, k), Dense(1)])
    m.compile('sgd', 'mse')
    heads[k] = m"""


@pytest.mark.parametrize("how", ["base", "reopen", "insert"])
def test_heads_from_a_loop_keep_their_own_weights(run, tmp_path, how):
    def values():
        return [run(f"heads['{k}'].get_weights()[2].tolist()") for k in ("elu", "tanh")]

    page = Page(run, [DATA, TRUNK, HEADS, f"for model in heads.values():\n    {FIT}"])
    page.run_all()
    trained = values()
    page.edit(*((2, "('elu'", "('relu', 'elu'") if how == "insert" else (1, "(2)", "(2, 'elu')")))
    reopen(run, page, tmp_path / "s.tfnb") if how == "reopen" else page.press_button()
    assert (values(), page.marks()) == (trained, [])


MAKE = """def head(kind):
    return keras.Sequential([trunk, Dense(3, kind, name='wide'), Dense(1, name='out')])"""


@pytest.mark.parametrize(
    ("make", "models"),
    [
        ("found = [head(k) for k in ('elu', 'tanh')]", "found"),
        (
            "found = [{'k': k, 'm': head('elu')} for k in ('elu', 'tanh')]",
            "[r['m'] for r in found]",
        ),
    ],
)
def test_reordered_heads_take_their_weights_along(run, make, models):
    values = f"[m.get_weights()[-2].tolist() for m in {models}]"
    page = Page(run, [DATA, TRUNK, MAKE, make])
    page.run_all()
    before = run(values)
    page.edit(3, "'elu', 'tanh'", "'tanh', 'elu'"), page.press_button()
    assert run(values) == before[::-1]


def test_the_heads_of_a_cross_validation_follow_an_edit_of_the_trunk(run):
    steps = ["for k in range(2):", "model = head('elu')", COMPILE, FIT, "found.append(model)"]
    folds = "\n    ".join(steps)
    values = "[m.get_weights()[-2].tolist() for m in found]"
    page = Page(run, [DATA, TRUNK, MAKE, "found = []", folds])
    page.run_all()
    trained = run(values)
    page.edit(1, "(2)", "(2, 'tanh')"), page.press_button()
    assert (run(values), page.marks()) == (trained, [])
    assert run("found[-1] is model and found[0].layers[0] is trunk")


def test_a_new_cell_takes_no_weights_that_were_saved_for_another(run, tmp_path, monkeypatch):
    page = Page(run, [DATA, TRUNK, MAKE, "model = head('elu')"])
    page.run_all()
    saved = weights(run)
    monkeypatch.setattr(page, "press_button", lambda: [page.run(1), page.run(2)])
    reopen(run, page, tmp_path / "s.tfnb")
    page.insert(3, "other = head('elu')"), page.run(3), page.refresh()
    assert weights(run) == saved != weights(run, "other")
