import numpy as np
import pytest
import tensorflow as tf

from tfnb.widgets import pins

v1 = tf.compat.v1


@pytest.fixture
def line(s):
    """Each step takes w a tenth of the way from where it is to y / x."""
    with s.cell("model"):
        x, y = (v1.placeholder(tf.float32, [None], name=name) for name in "xy")
        predicted = tf.multiply(tf.Variable(0.0, name="w"), x, name="predicted")
        loss = tf.reduce_mean(tf.square(predicted - y), name="loss")
        v1.train.GradientDescentOptimizer(0.05).minimize(loss, name="step")
    return {"x:0": np.ones(1, np.float32), "y:0": np.full(1, 2, np.float32)}


def history(page):
    return [(point["step"], point["mean"]) for point in page["tensors"]["pins"][0]["points"]]


def another_cell(s):
    with s.cell():
        tf.constant(1)


def test_a_pin_keeps_its_feeds_and_its_history(s, line, page, open_page):
    s.run("loss:0", line)
    page.widget.pin("loss")
    s.run("step", line)
    line["y:0"][:] = 50
    s.run("predicted:0", {"x:0": [9]})
    page.click("loss")
    shown = page.fetch(x={"source": "zeros"}, y={"source": "typed", "text": "3"})
    assert shown["value"]["window"]["cells"] == [["9.0"]]
    another_cell(s)
    page.widget.close()
    again = open_page(s)
    again.widget.pin("loss")
    assert history(again) == [(0, 4), (1, pytest.approx(3.24))]
    s.reset()
    assert again["tensors"]["pins"] == []


def test_a_pin_follows_training_and_keeps_the_whole_run(s, line, page, monkeypatch):
    monkeypatch.setattr(pins, "HISTORY", 10)
    monkeypatch.setattr(pins, "_ALLOWANCE", 100)
    monkeypatch.setattr(pins, "_SHARE", 1e9)
    page.widget.pin("loss")
    assert "needs a feed" in page["tensors"]["pins"][0]["problem"]
    s.train("step", 30, feed_dict=line)
    steps, losses = zip(*history(page), strict=True)
    assert (steps[0], steps[-1], len(steps)) == (1, 30, 10) and max(np.diff(steps)) <= 6
    np.testing.assert_allclose(losses, 4 * 0.81 ** np.array(steps), rtol=1e-4)


def test_only_a_change_adds_a_point(s, page):
    with s.cell("model"):
        w = tf.Variable(1.0, name="w")
        tf.add(w, tf.random.uniform([]), name="noisy")
    page.widget.pin(w)
    page.widget.pin("noisy")
    s.run("noisy:0")
    another_cell(s)
    assert [len(pin["points"]) for pin in page["tensors"]["pins"]] == [1, 1]
    s.assign(w, 7)
    another_cell(s)
    assert history(page) == [(0, 1), (0, 7)]


def test_the_stop_button_reaches_the_loop_from_a_pin(s, line, page, monkeypatch):
    s.run("loss:0", line)
    page.widget.pin("loss")

    def pressed(*arguments):
        raise KeyboardInterrupt

    monkeypatch.setattr("tfnb.widgets.fetching.peek", pressed)
    with pytest.raises(KeyboardInterrupt):
        s.train("step", 30, feed_dict=line)
