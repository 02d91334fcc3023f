import json
from xml.etree import ElementTree

import numpy as np
import pytest
import tensorflow as tf

import tfnb
from tfnb.probes.trace import values

v1 = tf.compat.v1


def test_order_devices_memory_and_values(s, tmp_path):
    with s.cell("model"):
        x = v1.placeholder(tf.float32, [None, None], name="x")
        with tf.device("/cpu:1"):
            heavy = tf.matmul(x, x, name="heavy")
        total = tf.reduce_max(heavy, name="total")
        y = tf.negative(total, name="y")
        tf.exp(x, name="unused")
    trace = s.trace({"y": y}, {x: np.ones((300, 300))})
    assert trace.result == {"y": -300}
    assert [name for name in trace.order if name in ("y", "heavy", "total")] == [
        "heavy",
        "total",
        "y",
    ]
    assert trace.devices["heavy"] == s.placement(y).devices["heavy"]
    assert trace.skipped["unused"] == "pruned"
    frame = trace.to_frame().set_index("node")
    assert frame.loc["heavy", "bytes"] >= 300 * 300 * 4
    assert frame.loc["heavy", "start_us"] + trace.times["heavy"] <= frame.loc["y", "start_us"]
    assert frame.loc["heavy", "value"] == "float32[300,300] min 300, max 300, mean 300"

    overlay = trace._overlay()
    assert "unused" in overlay.dimmed and overlay.marks["heavy"] == trace.times["heavy"] > 0
    at_total = next(step for step in overlay.steps if step.focus == "total")
    assert at_total.edge_labels["total:0"] == "300" and "y:0" not in at_total.edge_labels
    assert at_total.edge_labels["heavy:0"] == "[300,300] all 300"
    assert overlay.steps[-1].edge_labels["y:0"] == "-300"

    chrome = json.loads(trace.save(tmp_path / "run.JSON").read_text())["traceEvents"]
    devices = {e["pid"]: e["args"]["name"] for e in chrome if e["ph"] == "M"}
    [event] = [e for e in chrome if e["name"] == "heavy"]
    assert devices[event["pid"]].endswith("CPU:1") and event["dur"] == trace.times["heavy"]
    texts = [node.text for node in ElementTree.fromstring(trace._timeline).iter()]
    assert {"CPU:0", "CPU:1", "MatMul"} <= set(texts)
    with pytest.raises(tfnb.Error, match="json"):
        trace.save(tmp_path / "run.txt")


@pytest.mark.parametrize("resource", [True, False])
def test_it_is_one_real_step_and_shows_the_values_that_the_step_saw(s, resource):
    with s.cell("model"):
        w = v1.Variable(3.0, name="w", use_resource=resource)
        loss = tf.square(w, name="loss")
        with tf.control_dependencies([loss]):  # or a ref variable's update races with the loss
            step = v1.train.GradientDescentOptimizer(0.25).minimize(loss)
    trace = s.trace([step, loss])
    assert trace.result == [None, 9] and s.run(w) == 1.5
    assert trace.values["loss:0"] == "9"
    assert trace.values["loss/ReadVariableOp:0" if resource else "w/read:0"] == "3"


def test_a_dead_branch_and_the_values_of_the_taken_one(s):
    with s.cell("branch"):
        x, go = v1.placeholder(tf.float32, [], name="x"), v1.placeholder(tf.bool, [], name="go")
        no, yes = tf.raw_ops.Switch(data=x, pred=go)
        sides = [tf.exp(no, name="no"), tf.add(tf.square(yes, name="yes"), 1, name="more")]
        y = tf.negative(tf.raw_ops.Merge(inputs=sides)[0], name="y")
    trace = s.trace(y, {x: 3, go: True})
    assert trace.skipped["no"] == "dead" and "no:0" not in trace.values
    assert [trace.values[f"{name}:0"] for name in ("yes", "more", "y")] == ["9", "10", "-10"]
    other = s.trace(y, {x: 0, go: False})
    assert other.skipped["yes"] == other.skipped["more"] == "dead" and other.result == -1


def test_loops_conditionals_and_their_gradients(s, control_flow):
    with s.cell("loop"):
        x = v1.placeholder(tf.float32, [], name="x")
        start = tf.cond(x > 0, lambda: tf.cond(x > 5, lambda: x, lambda: x * x), lambda: -x)
        y = tf.while_loop(lambda i, _: i < 7, lambda i, a: (i + 1, tf.sin(a)), [0, start])[1]
        slope = tf.gradients(y, x)[0]
    trace = s.trace([y, slope], {x: 2})
    assert trace.result == s.run([y, slope], {x: 2})
    assert sum(event.op == "Sin" for event in trace.events) == 7
    assert {event.node for event in trace.events if event.op == "Sin"} <= {"while", "while/Sin"}
    assert "<img" in trace._repr_html_()


def test_edited_nodes_keep_their_names_and_text_stays_text(s):
    for text in ("old", "<b>$x$"):
        with s.cell("text"):
            y = tf.strings.join([v1.placeholder_with_default(text, []), "!"], name="y")
        trace = s.trace(y)
    assert trace.order[-1] == "y" and "__v" not in str(trace.events)
    assert "&lt;b&gt;$x$!" in trace._repr_html_() and "<b>" not in trace._repr_html_()


def test_tensors_past_the_budget_give_only_their_shape(s, monkeypatch):
    monkeypatch.setattr(values, "MOST_BYTES", 1000)
    with s.cell("big"):
        y = tf.reduce_sum(tf.random.uniform([50, 50], name="big") * 0, name="y")
    trace = s.trace(y)
    assert trace.values["big/RandomUniform:0"] == "float32[50,50]" and trace.values["y:0"] == "0"


def test_variables_stale_cells_and_fed_tensors(s):
    with s.cell("a"):
        v = tf.Variable(2.0, name="v")
        a = tf.multiply(v, 3, name="a")
    with s.cell("b"):
        b = tf.add(a, 1, name="b")
    assert s.trace("v:0").result == 2
    assert s.trace(b, {a: 10}).values["b:0"] == "11"
    with s.cell("a"):
        tf.multiply(tf.Variable(2.0, name="v"), 4, name="a")
    with pytest.warns(tfnb.StaleWarning):
        assert s.trace(b).values["retired/a:0"] == "6"
