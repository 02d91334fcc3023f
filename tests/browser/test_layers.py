"""A trained model and a SavedModel, as a student meets them: docked, and in a small window."""

import io
import os
import re

import numpy as np
import pytest
from PIL import Image
from playwright.sync_api import expect

from tests.browser.test_explorer import Explorer

DATA = """import keras
X = np.random.default_rng(0).normal(size=(8, 12, 12, 1)).astype("f4")
Y, one = np.arange(8) % 2, X[0]"""
MODEL = """%%graph model
keras.utils.set_random_seed(0)
x = tf.compat.v1.placeholder(tf.float32, [None, 12, 12, 1], name="x")
h = keras.layers.Conv2D(6, 3, activation="relu", name="conv")(x * 0.001)
h = keras.layers.Flatten(name="flat")(keras.layers.MaxPool2D(name="pool")(h))
hidden = keras.layers.Dense(8, "tanh", name="hidden")(h)
last = keras.layers.Dense(2, name="out")
logits = last(hidden)
tf.nn.relu(-tf.abs(logits), name="dead");"""
STEP = """%%graph step
labels = tf.compat.v1.placeholder(tf.int64, [None], name="labels")
loss = tf.reduce_mean(tf.nn.sparse_softmax_cross_entropy_with_logits(labels, logits), name="loss")
bias = last.bias.value
slope = tf.gradients(loss, bias)[0] - 0.3 * np.eye(2, dtype="f4")[0]
step = bias.assign_sub(slope, read_value=False)"""
# The other two are run with TFNB_SEEDS.
SETTINGS = [("docked", "Dark"), ("inline", "Light"), ("docked", "Light"), ("inline", "Dark")]


@pytest.fixture(params=SETTINGS[: 4 if os.environ.get("TFNB_SEEDS") else 2], ids="-".join)
def explore(request, notebook):
    """Opens an explorer, named `e`, in a window 1,024 pixels wide."""
    place, theme = request.param
    notebook.page.set_viewport_size({"width": 1024, "height": 800})
    notebook.theme(theme)

    def explore(arguments=""):
        code = f"e = tfnb.explore({arguments}dock={place == 'docked'})\ne"
        return Explorer(
            notebook, code if place == "inline" else code + ";", docked=place == "docked"
        )

    explore.is_dark = theme == "Dark"
    yield explore
    notebook.execute("e.close()")
    notebook.theme("Light")
    notebook.page.set_viewport_size({"width": 1280, "height": 800})


def brightness(locator):
    return np.median(np.asarray(Image.open(io.BytesIO(locator.screenshot())).convert("L")))


def test_a_model_from_its_first_picture_to_its_training(notebook, explore, shoot):
    notebook.execute(DATA)
    picture = notebook.execute(MODEL).locator("img")
    assert picture.bounding_box()["height"] <= 800
    assert (brightness(picture) < 80) == explore.is_dark
    notebook.execute(STEP)
    explorer = explore()
    panel, keyboard = explorer.panel, notebook.page.keyboard

    # A layer gives its output, and an array that lacks the batch axis can feed it.
    explorer.find("conv")
    explorer.expect_selected("s:conv")
    panel.get_by_label("Feed x:0").select_option("variable:one")
    explorer.button("Fetch").click()
    expect(panel.locator(".tx-type")).to_have_text("float32[1,10,10,6]")
    expect(panel).to_contain_text(re.compile(r"own scale, with peaks of 0\.00"))
    assert brightness(panel.locator("canvas.tx-grid")) > 20
    shoot("maps")
    explorer.button("kernel").click()
    expect(panel.locator(".tx-type")).to_have_text("float32[3,3,1,6]")
    expect(panel.locator("canvas.tx-grid")).to_be_visible()

    # Enter in an index box shows that index.
    explorer.button("Output").click()
    explorer.button("Table").click()
    panel.get_by_label(re.compile("Index of axis")).last.fill("4")
    keyboard.press("Enter")
    expect(panel.get_by_label(re.compile("Slide axis")).last).to_have_value("4")

    explorer.button("Values").click()
    expect(explorer.root.locator(".tfnb-edge image").first).to_be_attached()
    expect(explorer.root.locator(".tx-legend")).to_contain_text("all zero")
    shoot("values")
    explorer.button("Values").click()

    # A pin follows training, and keeps its feeds through a run with others.
    notebook.execute("feeds = {x: X, labels: Y}; s.run(loss, feeds); e.selection = 'loss'")
    panel.get_by_label("Feed x:0").or_(panel.get_by_title("Change the feeds")).first.wait_for()
    explorer.button("Pin").click()
    notebook.execute("s.train(step, 5, feed_dict=feeds); s.run(logits, {x: X[::-1] * 900});")
    expected = float(notebook.evaluate("float(s.run(loss, feeds))"))
    assert float(panel.locator(".tx-latest").inner_text()) == pytest.approx(expected, rel=1e-3)
    expect(panel.get_by_label("History")).to_contain_text("step")
    points = panel.locator(".tx-history circle").count()
    notebook.execute("pass")
    explorer.settle()
    assert panel.locator(".tx-history circle").count() == points > 1
    shoot("pin")

    # One tab shows at a time, and a line of code lights up its nodes.
    explorer.find("hidden")
    explorer.tab("Inspector")
    expect(explorer.root.locator(".tx-page.tx-tensors")).to_be_hidden()
    panel.locator(".tx-line", has_text="Conv2D").click()
    expect(explorer.box("s:hidden")).to_have_class(re.compile("tx-faint"))
    expect(explorer.box("s:conv")).not_to_have_class(re.compile("tx-faint"))
    shoot("code")

    explorer.find("loss")
    explorer.stage.press("h")
    expect(explorer.root.locator(".tx-trail")).to_contain_text("needed by loss")
    expect(explorer.box("n:dead")).to_have_count(0)
    explorer.stage.press("Backspace")

    # Real placement marks a part, and the rest stays in reach.
    explorer.find("conv/Relu")
    explorer.tab("Devices")
    explorer.button("Real placement").click()
    expect(panel.locator("section", has_text="Real devices")).to_be_visible()
    explorer.find("labels")
    explorer.expect_selected("n:labels")
