"""The toolbar button gives what Restart and Run All gives, with the trained weights."""

import pytest
from playwright.sync_api import expect

from tests.browser.test_extension import CHAIN, START, button, expect_marks

IMPORTS = "import dataclasses, keras\nfrom keras import layers"
STEM = "%%graph stem\ninputs = keras.Input((4,))\nx = layers.Dense(4, name='first')(inputs)"
DROP = "%%graph drop\nx = layers.Dropout(0.5, seed=1)(x)"
MIDDLE = "%%graph middle\nx = layers.Dense(4, activation='relu')(x)"
HEAD = "%%graph head\nmodel = keras.Model(inputs, layers.Dense(2)(x))"
TRAINING = """%%graph training
with tf.GradientTape() as tape:
    loss = tf.reduce_mean(model(inputs, training=True) ** 2)
weights = model.trainable_weights
step = keras.optimizers.SGD(0.1).apply(tape.gradient(loss, weights), weights)"""
NET = [STEM, DROP, MIDDLE, HEAD, TRAINING]
ADDED = [
    "%%graph stem\ninputs = keras.Input((4,))\nmodel = keras.Sequential([inputs])",
    "%%graph middle\nmodel.add(layers.Dense(4, activation='relu', name='first'))",
    "%%graph head\nmodel.add(layers.Dense(2))",
    TRAINING,
]
SKIP = "%%graph skip\nskip = layers.Dense(4, activation='relu')(x)"
RESIDUAL = [STEM, SKIP, MIDDLE, "%%graph join\nx = layers.Add()([x, skip])", HEAD, TRAINING]
CONFIG = "@dataclasses.dataclass\nclass Config:\n    name: str\nconfig = Config(name='relu')"
CONFIGURED = [CONFIG, STEM, MIDDLE.replace("'relu'", "config.name"), HEAD, TRAINING]
LOOP = "for x, y in [(np.ones((2, 4)), 0)]:\n    s.run(step, {inputs: x})"
# The layers' settings with the position of each one's input, and the ops that the step needs.
STATE = """(
    [({**l.get_config(), 'name': 0}, [model.layers.index(t._keras_history[0])
        for t in l._inbound_nodes[-1].input_tensors if t._keras_history[0] in model.layers])
     for l in model.layers].__repr__(),
    ' '.join(sorted(s.describe(name).op for name in s.ancestors(step))),
)"""
WEIGHTS = "[float(w.numpy().sum()) for w in model.get_layer('first').weights + model.weights[-2:]]"


def edit(index, old, new):
    def act(notebook, texts):
        notebook.edit(index + 2, texts[index].replace(old, new))
        notebook.run(index + 2)

    return act


def insert(index, text):
    def act(notebook, texts):
        notebook.on_cell(index + 1, "insert-cell-below")
        notebook.edit(index + 2, text)
        notebook.run(index + 2)

    return act


def rerun(index):
    return lambda notebook, texts: notebook.run(index + 2)


@pytest.mark.parametrize(
    ("texts", "acts"),
    [
        pytest.param(NET, [edit(1, "0.5", "0.1")], id="a dropout rate"),
        pytest.param(NET, [insert(3, DROP.replace("drop", "more"))], id="a new dropout"),
        pytest.param(NET, [rerun(0), edit(2, "relu", "tanh")], id="the first cell ran again"),
        pytest.param(ADDED, [edit(1, "relu", "tanh")], id="model.add"),
        pytest.param(RESIDUAL, [edit(1, "relu", "tanh")], id="a skip connection"),
        pytest.param(NET, [insert(1, "%%graph\nx = layers.Dense(4)(x)")], id="a new layer"),
        pytest.param([*NET, LOOP], [edit(2, "relu", "tanh")], id="a loop took x"),
        pytest.param(CONFIGURED, [edit(0, "relu", "tanh")], id="a config"),
    ],
)
def test_the_button_gives_what_run_all_gives(notebook, shoot, texts, acts):
    for text in (IMPORTS, *texts):
        notebook.execute(text)
    notebook.evaluate("[s.run(step, {inputs: np.ones((2, 4))}) for _ in range(3)]")
    before, trained = notebook.evaluate(STATE), notebook.evaluate(WEIGHTS)
    expect_marks(notebook, "")
    for act in acts:
        act(notebook, texts)
    expect(button(notebook, "run-stale")).to_contain_text("stale")
    shoot("marked")
    button(notebook, "run-stale").click()
    expect_marks(notebook, "")
    expect(notebook.page.locator(".jp-Notebook")).not_to_contain_text("stale", ignore_case=True)
    refreshed = notebook.evaluate(STATE)
    assert refreshed != before and notebook.evaluate(WEIGHTS) == trained
    notebook.run_all()  # its first cell resets the session
    assert notebook.evaluate(STATE) == refreshed
    expect_marks(notebook, "")


def test_outputs_follow_a_refresh_after_a_page_reload(notebook):
    for source in CHAIN:
        notebook.execute(source)
    notebook.edit(1, CHAIN[0].replace("2", "5"))
    notebook.run(1)
    expect(notebook.output(3)).to_contain_text("This cell is stale")
    notebook.reload()
    notebook.execute("%tfnb refresh")
    for index in (1, 2, 3):
        expect(notebook.output(index)).not_to_contain_text("stale", ignore_case=True)
    expect(notebook.output(3).locator("img")).to_be_visible()


def test_a_move_a_deletion_and_a_split_are_marked(notebook):
    for source in ("k = 2", "%%graph a\nh = tf.constant(k)\nside = h + 1", "%%graph b\nh = h * 3"):
        notebook.execute(source)
    expect_marks(notebook, "")
    notebook.on_cell(3, "move-cell-up")
    expect_marks(notebook, "2 stale, 3 stale")
    notebook.on_cell(2, "move-cell-down")
    notebook.split(2, line=2)
    notebook.run(2)
    expect_marks(notebook, "3 headless")
    assert "add %%graph" in notebook.cell(3).locator(".tfnb-mark").get_attribute("title")
    notebook.delete(1)
    expect_marks(notebook, "1 stale, 2 headless")


def test_after_a_restart_and_an_open_the_button_finds_the_weights(lab):
    notebook = lab.create("reopened.ipynb", [START, IMPORTS, *NET, LOOP, "s.save('work.tfnb')"])
    notebook.run_all()
    trained = notebook.evaluate(WEIGHTS)
    notebook.restart()
    notebook.edit(4, MIDDLE.replace("middle", "block"))
    notebook.run(0)
    notebook.execute("s = tfnb.Session.open('work.tfnb')")
    expect_marks(notebook, ", ".join(f"{index} unrun" for index in range(1, 7)))
    button(notebook, "run-stale").click()
    expect_marks(notebook, "")
    assert notebook.evaluate(WEIGHTS) == trained
    assert notebook.evaluate("s.cells") == "['stem', 'drop', 'block', 'head', 'training']"
    notebook.close()
