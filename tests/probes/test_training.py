from xml.etree import ElementTree

import numpy as np
import pytest
import tensorflow as tf

import tfnb
from tfnb.probes.charts import curves

v1 = tf.compat.v1


@pytest.fixture
def model(s):
    with s.cell("model"):
        goal = v1.placeholder_with_default(0.0, [], name="goal")
        w = tf.Variable(8.0, name="w")
        loss = tf.square(w - goal, name="loss")
        v1.summary.scalar("double", 2 * loss)
        v1.summary.histogram("spread", w)
        merged = v1.summary.merge_all()
        tf.stack([loss, loss], name="pair")
        return v1.train.GradientDescentOptimizer(0.25).minimize(loss), merged


def test_scalars_and_summaries(s, model):
    step, merged = model
    history = s.train(step, 4, watch=["loss", merged])
    assert history.to_dict("list") == {"loss": [64, 16, 4, 1], "double": [128, 32, 8, 2]}
    assert s.run("w:0") == 0.5 and history.index.name == "step"


def test_feeds(s, model):
    by_function = s.train(model[0], 3, watch={"g": "goal:0"}, feed_dict=lambda i: {"goal:0": i})
    assert list(by_function["g"]) == [0, 1, 2]
    batches = ({"goal:0": value} for value in (5, 6, 7))
    assert list(s.train(model[0], 2, watch="goal", feed_dict=batches)["goal"]) == [5, 6]
    with pytest.warns(tfnb.Notice, match="ran out after 1 of 2"):
        assert list(s.train(model[0], 2, watch="goal", feed_dict=batches)["goal"]) == [7]


def test_a_pipeline_that_ends(s):
    with s.cell("data"):
        element = v1.data.make_one_shot_iterator(tf.data.Dataset.range(3)).get_next(name="n")
    with pytest.warns(tfnb.Notice, match="ran out"):
        assert list(s.train(element, 10, watch=element)["n"]) == [0, 1, 2]


def test_bad_arguments_take_no_step_and_an_interrupt_keeps_the_rows(s, model):
    for steps, watch in [(1, "pair"), (-1, None), (1.5, None), (1, "nothing")]:
        with pytest.raises(tfnb.Error):
            s.train(model[0], steps, watch=watch)
    assert s.run("w:0") == 8

    def feeds():
        yield {}
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt) as stop:
        s.train(model[0], 5, watch="loss", feed_dict=feeds())
    assert list(stop.value.history["loss"]) == [64]


def test_a_long_curve_is_small_and_keeps_its_spike():
    values = np.zeros(100_000)
    values[12_345], values[50_000] = 1, np.nan
    svg = curves(
        {"<a>": values, "flat": [3], "huge": [1e308, -1e308], "none": [np.nan]}, len(values)
    )
    assert len(svg) < 20_000 and "not finite at step 50,000" in svg
    line = ElementTree.fromstring(svg).find(".//{*}polyline").get("points").split()
    assert len({point.split(",")[1] for point in line}) == 2
