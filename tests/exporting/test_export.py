"""What is written must work in plain TensorFlow."""

import keras
import numpy as np
import pytest
import tensorflow as tf
from google.protobuf import text_format

import tfnb

v1 = tf.compat.v1
X = np.array([[1, 2], [3, -4]], "f")


def run_frozen(path, fetches, feeds):
    graph_def = v1.GraphDef()
    if path.suffix.lower() == ".pbtxt":
        text_format.Parse(path.read_text(), graph_def)
    else:
        graph_def.ParseFromString(path.read_bytes())
    assert not {"VarHandleOp", "VariableV2"} & {node.op for node in graph_def.node}
    with tf.Graph().as_default(), v1.Session() as session:
        tf.import_graph_def(graph_def, name="")
        return session.run(fetches, feeds)


def loop(x, w):
    return tf.while_loop(lambda i, y: i < 2, lambda i, y: (i + 1, y * tf.gather(w, i)), (0, x))[1]


def v1_loop(x, w):
    v1.disable_control_flow_v2()
    try:
        return tf.cond(x[0, 0] > 0, lambda: loop(x, w) + w, lambda: x - w)
    finally:
        v1.enable_control_flow_v2()


def table(x, w):
    lookup = tf.lookup.StaticHashTable(tf.lookup.KeyValueTensorInitializer([1, 2], [5.0, 6.0]), 0.0)
    return lookup.lookup(tf.cast(x, tf.int32)) * w


MODELS = {
    "dense": lambda x, w: keras.layers.Dense(3)(x * w),
    "loop": loop,
    "v1 loop": v1_loop,
    "cond": lambda x, w: tf.cond(x[0, 0] > 0, lambda: loop(x, w), lambda: x - w),
    "case": lambda x, w: tf.switch_case(tf.cast(x[0, 0], tf.int32), [lambda: x, lambda: x * w]),
    "call": lambda x, w: tf.function(
        lambda: tf.function(lambda: x * w)() + tf.gather_nd(w, [[1]])
    )(),
    "table": table,
}


@pytest.mark.parametrize(
    ("model", "resource"),
    [*((name, True) for name in MODELS), ("dense", False), ("v1 loop", False)],
)
def test_trained_weights_reach_plain_tensorflow(s, tmp_path, model, resource):
    with s.cell("model"):
        x = v1.placeholder(tf.float32, [None, 2], name="x")
        w = v1.Variable([1.0, 2.0], name="w", use_resource=resource)
        y = tf.identity(MODELS[model](x, w), name="y")
    with s.cell("train"):
        step = v1.train.GradientDescentOptimizer(0.1).minimize(y, var_list=[w])
    s.run(step, {x: X})
    want = s.run(y, {x: X})
    for name in ("m.pb", "m.PBTXT", "saved"):
        s.export(tmp_path / name, inputs={"features": x}, outputs={"score": y})
    np.testing.assert_allclose(run_frozen(tmp_path / "m.pb", "y:0", {"x:0": X}), want)
    np.testing.assert_allclose(run_frozen(tmp_path / "m.PBTXT", "score:0", {"features:0": X}), want)
    loaded = tf.saved_model.load(str(tmp_path / "saved"))
    got = loaded.signatures["serving_default"](features=tf.constant(X))["score"]
    np.testing.assert_allclose(got, want)
    with tf.Graph().as_default(), v1.Session() as session:
        v1.saved_model.load(session, ["serve"], str(tmp_path / "saved"))
        np.testing.assert_allclose(session.run("y:0", {"x:0": X}), want)


def test_any_tensor_may_be_an_input_and_keys_win_over_names(s, tmp_path):
    with s.cell("model"):
        _, half = tf.split(v1.placeholder(tf.float32, [4]), 2)
        w = tf.Variable(2.0)
        z = tf.negative(tf.multiply(half, w, name="y"))
    s.export(tmp_path / "m.pb", inputs={"x": half}, outputs={"y": z, "weight": w})
    got = run_frozen(tmp_path / "m.pb", ["y:0", "weight:0"], {"x:0": [1, 2]})
    assert (got[0].tolist(), got[1]) == ([-2, -4], 2)


def test_what_cannot_be_exported_is_named_and_the_old_file_stays(s, tmp_path):
    with s.cell("model"):
        x, other = v1.placeholder(tf.float32, name="x"), v1.placeholder(tf.float32, name="other")
        w = tf.Variable(1.0, name="w")
        cases = {
            "also need 'other'": x + other,
            "Cannot freeze 'w'": w.assign_add(x) + 0,
            "calls Python": v1.py_func(abs, [x], tf.float32),
            "no value": tf.no_op(),
        }
    path = tmp_path / "m.pb"
    path.write_text("old")
    for cause, output in cases.items():
        with pytest.raises(tfnb.Error, match=cause):
            s.export(path, inputs={"x": x}, outputs={"y": output})
    with pytest.raises(tfnb.Error, match="other files"):
        s.export(tmp_path, outputs={"y": x})
    with pytest.raises(tfnb.Error, match="suffix"):
        s.export(tmp_path / "m.onnx", outputs={"y": x})
    assert [file.read_text() for file in tmp_path.iterdir()] == ["old"]
    assert s.run(w) == 1


def test_a_saved_model_is_replaced(s, tmp_path):
    with s.cell("model"):
        y = v1.placeholder(tf.float32, [], name="x") * (w := tf.Variable(1.0))
        grow = w.assign_add(1.0)
    for _ in range(2):
        s.run(grow)
        s.export(tmp_path / "v1.0", outputs=y)
    loaded = tf.saved_model.load(str(tmp_path / "v1.0"))
    assert loaded.signatures["serving_default"](x=tf.constant(2.0))["mul"] == 6


def test_events_hold_the_graph_and_the_summaries(s, tmp_path):
    with s.cell("model"):
        x = v1.placeholder(tf.float32, name="x")
        v1.summary.scalar("twice", 2 * x)
    s.write_events(tmp_path)
    for step in (1, 2):
        s.write_events(tmp_path, feed_dict={x: step}, step=step)
    logged = [
        e for path in sorted(tmp_path.iterdir()) for e in v1.train.summary_iterator(str(path))
    ]
    points = [(e.step, v.tag, v.simple_value) for e in logged for v in e.summary.value]
    assert points == [(1, "twice", 2), (2, "twice", 4)]
    assert v1.GraphDef.FromString(logged[1].graph_def) == s.as_graph_def()
    accumulator = pytest.importorskip("tensorboard.backend.event_processing.event_accumulator")
    board = accumulator.EventAccumulator(str(tmp_path)).Reload()
    assert [point.value for point in board.Scalars("twice")] == [2, 4]
    assert [node.name for node in board.Graph().node] == s.topological_order()
