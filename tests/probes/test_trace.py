import json
from xml.etree import ElementTree

import keras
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
    assert {event.node for event in trace.events if event.op == "Sin"} == {"while/Sin"}
    assert trace.values["while/Sin:0"].startswith("float32[7]")
    assert "<img" in trace._repr_html_()


def test_edited_nodes_keep_their_names_and_text_stays_text(s):
    for text in ("old", "<b>$x$"):
        with s.cell("text"):
            y = tf.strings.join([v1.placeholder_with_default(text, []), "!"], name="y")
        trace = s.trace(y)
    assert trace.order[-1] == "y" and "__v" not in str(trace.events)
    assert "&lt;b&gt;$x$!" in trace._repr_html_() and "<b>" not in trace._repr_html_()


def test_tensors_past_the_budget_have_their_values_from_a_copy(s, monkeypatch):
    monkeypatch.setattr(values, "MOST_BYTES", 1000)
    with s.cell("big"):
        y = tf.reduce_max(tf.exp(tf.random.uniform([50, 50]), name="big"), name="y")
    trace = s.trace(y)
    assert f"max {trace.values['y:0']}," in trace.values["big:0"]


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


def test_an_inner_op_has_its_own_name_time_and_value(s):
    @tf.function
    def inner(z):
        return tf.reduce_max(tf.matmul(z, z, name="mm"), name="most")

    with s.cell("model"):
        x = v1.placeholder(tf.float32, [None, None], name="x")
        y = inner(x) + inner(x * 2)
        tf.matmul(x, x, name="mm")
    trace = s.trace(y, {x: np.ones((64, 64))})
    assert trace.skipped["mm"] == "pruned" and "mm" not in trace.order
    for call, value in (("PartitionedCall", 64), ("PartitionedCall_1", 256)):
        assert trace.times[call] >= trace.times[f"{call}/mm"] > 0
        assert f"max {value}," in trace.values[f"{call}/mm:0"]


def test_inner_values_follow_the_draws_of_the_run_and_effects_happen_once(s):
    with s.cell("model"):
        count = tf.Variable(0.0, name="count")

        @tf.function
        def f(z):
            own = tf.exp(tf.random.uniform([]), name="own")
            return tf.add(z, count.assign_add(1), name="sum") * 1, own + 1

        fetches = f(tf.random.uniform([]))
    trace = s.trace(fetches)
    assert float(trace.values["sum:0"]) == pytest.approx(trace.result[0], rel=1e-3)
    assert trace.values["own:0"] == "float32[]" and s.run(count) == 1


def test_time_by_layer_slowest_first_and_the_picture_agrees(s):
    with s.cell("model"):
        x = v1.placeholder(tf.float32, [None, 8], name="x")
        sizes = [8] * 14 + [900, 900]
        y = keras.Sequential(
            [keras.layers.Dense(n, "tanh", name=f"d{i}") for i, n in enumerate(sizes)], name="net"
        )(x)
    trace = s.trace(y, {x: np.ones((64, 8))})
    frame, overlay = trace.to_frame(), trace._overlay()
    assert len(frame) > 40 and frame["time_us"].is_monotonic_decreasing
    assert dict(zip(frame["node"], frame["time_us"], strict=True)) == overlay.marks
    by_layer = overlay.tables[0].to_frame().set_index("layer")["time_us"]
    assert by_layer.is_monotonic_decreasing and {f"net/d{i}" for i in range(16)} <= {
        *by_layer.index
    }
    assert by_layer.sum() == pytest.approx(sum(event.duration for event in trace.events), abs=2)
    assert repr(by_layer.index[0]) in trace._sentence


def test_the_timeline_has_send_and_recv(s):
    with s.cell("model"):
        x = v1.placeholder(tf.float32, [], name="x")
        with tf.device("/cpu:1"):
            far = tf.exp(x, name="far")
        with tf.device("/cpu:0"):
            y = tf.sin(far)
    trace = s.trace(y, {x: 1})
    moves = [(event.op, event.device[-1]) for event in trace.events if event.is_transfer]
    assert {("_Send", "0"), ("_Recv", "1"), ("_Send", "1"), ("_Recv", "0")} <= set(moves)
    assert "Send and Recv" in trace._timeline and "<path" in trace._timeline
