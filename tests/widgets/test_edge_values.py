import base64
import re

import numpy as np
import tensorflow as tf

from tfnb.view.colours import ORANGE, RED

v1 = tf.compat.v1


def edges(page):
    view = page.widget._hub.exploration.view()
    return {edge.tensor.node: edge for edge in view.edges if edge.tensor}


def test_every_edge_has_its_value_and_the_dead_and_the_nan_stand_out(s, page, tmp_path):
    with s.cell("model"):
        x, other = (v1.placeholder(tf.float32, [], name=name) for name in ("x", "other"))
        w = tf.Variable(2.0, name="w")
        scaled = tf.multiply(w, x, name="scaled")
        tf.add(tf.nn.relu(scaled, name="dead"), tf.sqrt(scaled, name="bad"), name="sum")
        tf.exp(tf.add(scaled, other, name="unfed"))
        tf.sin(tf.cos(w.assign_add(1.0), name="after"))
    s.run("scaled:0", {x: -3})
    page.ask("values.switch")
    shown = {name: (edge.label, edge.alarm) for name, edge in edges(page).items()}
    assert [shown[name] for name in ("x", "scaled", "dead", "bad", "unfed", "after")] == [
        *[("-3", None), ("-6", None), ("0", ORANGE), ("nan", RED)],
        *[("float32[]", None)] * 2,
    ]
    assert "= nan" in page["drawing"]["svg"]
    state = page["graph"]["values"]
    assert state["unfed"] == ["other:0"] and "would change state" in state["text"]
    assert s.run(w) == 2

    page.click("unfed")
    page.fetch(x={"source": "typed", "text": "2"}, other={"source": "typed", "text": "1"})
    assert (edges(page)["unfed"].label, edges(page)["bad"].label) == ("5", "2")
    assert ">5<" in page.widget.save(tmp_path / "view.svg").read_text()
    page.ask("values.switch")
    assert edges(page)["bad"].label == "float32[]"


def test_a_thumbnail_is_the_tensor_and_all_share_one_draw(s, page):
    photo = np.random.default_rng(0).integers(256, size=(1, 9, 12, 3)).astype(np.float32)
    photo[0, 0, 0] = 0, 255, 0
    with s.cell("model"):
        tf.sin(tf.identity(v1.placeholder(tf.float32, photo.shape, name="x"), name="photo"))
        tf.exp(tf.negative(tf.abs(tf.random.uniform([]), name="drawn"), name="negated"))
    s.run("photo:0", {"x:0": photo})
    page.ask("values.switch")
    assert edges(page)["negated"].label == "-" + edges(page)["drawn"].label
    png = base64.b64decode(re.search(r'base64,([^"]+)', page["drawing"]["svg"])[1])
    assert (tf.io.decode_png(png).numpy() == photo[0]).all()
