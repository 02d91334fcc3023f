"""Checkpoints, SavedModels and objects in memory: their weights, and training on from them."""

import shutil

import keras
import numpy as np
import pytest
import tensorflow as tf

import tfnb

v1 = tf.compat.v1
pytestmark = pytest.mark.filterwarnings("ignore::tfnb.Notice")
X = np.array([[1, 2, 3], [0, 1, -1]], "f")


def save_v1(folder, *, version=2, resource=True, width=2, sharded=False):
    """A MetaGraph whose Saver uses keys of its own, with a partitioned variable. Gives y."""
    folder.mkdir(exist_ok=True)
    with tf.Graph().as_default(), v1.Session() as session:
        x = v1.placeholder(tf.float32, [None, 3], name="x")
        split = v1.fixed_size_partitioner(2) if version == 2 else None
        w = v1.get_variable("w", [3, width], partitioner=split, use_resource=resource)
        b = v1.get_variable("b", [width], use_resource=resource, trainable=False)
        y = tf.add(x @ w, b, name="y")
        v1.summary.scalar("level", tf.reduce_mean(y))
        saver = v1.train.Saver({"kernel": w, "bias": b}, write_version=version, sharded=sharded)
        session.run(v1.global_variables_initializer())
        saver.save(session, str(folder / "model.ckpt"), global_step=7)
        return session.run(y, {x: X})


@pytest.mark.parametrize(("version", "sharded"), [(1, False), (1, True), (2, False)])
def test_a_checkpoint_is_found_however_it_is_named(s, tmp_path, version, sharded):
    want = save_v1(tmp_path / "first", version=version, sharded=sharded)
    folder = (tmp_path / "first").rename(tmp_path / "moved [1]")
    meta = folder / "model.ckpt-7.meta"
    some_file = max(path for path in folder.glob("model*") if path != meta)
    ways = [(folder, None), (meta, None), (meta, folder), (meta, some_file), (some_file, None)]
    for number, (source, checkpoint) in enumerate(ways):
        h = s.load(source, prefix=f"m{number}", checkpoint=checkpoint)
        np.testing.assert_allclose(s.run(h["y:0"], {h["x:0"]: X}), want, rtol=1e-6)
    assert s.load(meta, checkpoint=False).untrained


def test_a_wrong_or_damaged_checkpoint_is_refused(s, tmp_path):
    save_v1(tmp_path / "a")
    save_v1(tmp_path / "wide", version=1, width=5)
    other = tf.train.Checkpoint(v=tf.Variable(1.0)).save(tmp_path / "other" / "c")
    cut = shutil.copytree(tmp_path / "a", tmp_path / "cut")
    next(cut.glob("*.data-*")).write_bytes(b"1234")
    for checkpoint, cause in [
        (tmp_path / "wide", "another version"),
        (other, "another model"),
        (cut, "damaged"),
    ]:
        with pytest.raises(tfnb.Error, match=cause):
            s.load(tmp_path / "a", checkpoint=checkpoint)
    assert s.cells == []


def test_an_object_based_checkpoint_is_matched_by_variable_name(s, tmp_path):
    saved = tf.train.Checkpoint(anything=tf.Variable(5.0, name="w")).save(tmp_path / "c")
    with tf.Graph().as_default() as graph:
        tf.Variable(0.0, name="w"), tf.Variable(1.0, name="new")
    h = s.load(graph.as_graph_def(), checkpoint=saved)
    assert (s.run(h.variables), h.untrained) == ([5, 1], ["new"])


@pytest.mark.parametrize(("resource", "optimizer"), [(True, "v1"), (False, "v1"), (True, "keras")])
def test_a_metagraph_trains_on(s, tmp_path, resource, optimizer):
    want = save_v1(tmp_path, version=1, resource=resource)
    h = s.load(tmp_path, prefix="m")
    assert [v.name for v in h.trainable_variables] == ["m/w:0"]
    with s.cell("train"):
        loss = tf.reduce_sum(h["y:0"] ** 2)
        if optimizer == "v1":
            step = v1.train.AdamOptimizer(0.01).minimize(loss)
        else:
            step = keras_step(loss, h.trainable_variables)
    assert s.run(loss, {"m/x:0": X}) == pytest.approx((want**2).sum())
    for _ in range(3):
        s.run(step, {"m/x:0": X})
    trained = s.run(loss, {"m/x:0": X})
    assert trained < (want**2).sum()
    s.load(tmp_path, prefix="m")
    assert (s.stale, s.run(loss, {"m/x:0": X})) == ([], trained)
    assert [row["tag"] for row in s.summaries()] == ["level"]


def keras_step(loss, variables):
    optimizer, gradients = keras.optimizers.Adam(0.01), tf.gradients(loss, variables)
    return tf.function(lambda: (optimizer.apply(gradients, variables), 0)[1], autograph=False)()


class Model(tf.Module):
    """Variables in nested calls and in a loop, with an asset and a mutable table."""

    def __init__(self, vocabulary):
        self.w = tf.Variable([1.0, 2.0, 3.0])
        self.fixed = tf.Variable(0.5, trainable=False)
        index = tf.lookup.TextFileIndex
        lines = tf.lookup.TextFileInitializer(
            vocabulary, tf.string, index.WHOLE_LINE, tf.int64, index.LINE_NUMBER
        )
        self.words = tf.lookup.StaticHashTable(lines, -1)
        self.bonus = tf.lookup.experimental.MutableHashTable(tf.string, tf.float32, 0.0)
        self.bonus.insert(["b"], [10.0])

    @tf.function(autograph=False)
    def pick(self, word):
        return tf.gather(self.w, self.words.lookup(word)) + self.bonus.lookup(word)

    @tf.function(input_signature=[tf.TensorSpec([None], tf.string)], autograph=False)
    def serve(self, word):
        def turn(i, y):
            return i + 1, y * self.fixed * tf.reduce_sum(self.w)

        return {"y": tf.while_loop(lambda i, y: i < 2, turn, (0, self.pick(word)))[1]}


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    folder = tmp_path_factory.mktemp("saved")
    (folder / "words.txt").write_text("a\nb\nc\n")
    model = Model(str(folder / "words.txt"))
    tf.saved_model.save(model, folder / "model", model.serve)
    (folder / "words.txt").unlink()
    return model, folder / "model"


@pytest.mark.parametrize("way", ["path", "pruned", "function", "restored"])
def test_a_tf2_model_gives_its_values_and_gradients(s, saved, way):
    model, path = saved
    words = np.array([b"b", b"c"], object)
    with tf.GradientTape() as tape:
        want = model.serve(words)["y"]
    source = {"function": model.serve, "restored": tf.saved_model.load(path)}.get(way, path)
    h = s.load(source, prefix="m", outputs="serving_default" if way == "pruned" else None)
    inputs, outputs = h.signatures["serving_default"]
    feeds = {inputs["word"]: words}
    np.testing.assert_allclose(s.run(outputs["y"], feeds), want)
    assert not h.notices
    for _ in range(2):
        with s.cell("gradient"):
            (gradient,) = tf.gradients(outputs["y"], v1.trainable_variables())
            gradient = tf.convert_to_tensor(gradient)
    want_gradient = tf.convert_to_tensor(tape.gradient(want, model.w))
    np.testing.assert_allclose(s.run(gradient, feeds), want_gradient)
    assert s.stale == []


@pytest.mark.parametrize("name", ["frozen.pb", "frozen.pbtxt", "saved"])
def test_a_tf2_model_is_exported_again_after_training(s, saved, tmp_path, name):
    inputs, outputs = s.load(saved[1]).signatures["serving_default"]
    with s.cell("train"):
        step = v1.train.GradientDescentOptimizer(0.01).minimize(outputs["y"])
    feeds = {inputs["word"]: ["b", "c"]}
    s.run(step, feeds)
    written = s.export(tmp_path / name, inputs=inputs, outputs=outputs)
    with tfnb.Session() as other:
        h = other.load(written)
        word, y = ("word:0", "y:0") if "." in name else (inputs["word"].name, outputs["y"].name)
        got = other.run(h[y], {h[word]: ["b", "c"]})
    np.testing.assert_allclose(got, s.run(outputs["y"], feeds))
    if name == "saved":
        serve = tf.saved_model.load(str(written.path)).signatures["serving_default"]
        np.testing.assert_allclose(serve(word=tf.constant(["b", "c"]))["y"], got)


def test_a_keras_model_comes_with_its_current_weights(s):
    layers = [keras.Input((3,), name="x"), keras.layers.Dense(4), keras.layers.BatchNormalization()]
    model = keras.Sequential([*layers, keras.layers.Dropout(0.5), keras.layers.Dense(1)])
    model.layers[0].trainable = False
    for _ in range(2):
        model.set_weights([np.random.rand(*w.shape) for w in model.get_weights()])
        h = s.load(model)
        (y,) = h.signatures["serving_default"].outputs.values()
        np.testing.assert_allclose(s.run(y, {h["x:0"]: X}), model(X), rtol=1e-5)
    assert len(h.trainable_variables) == len(model.trainable_variables) == 4
    with s.cell("auto"):
        inner = s.load(model, prefix="inner", input_map={"x": tf.constant(X)})
    np.testing.assert_allclose(s.run(inner["Identity:0"]), model(X), rtol=1e-5)


def test_sessions_come_with_their_current_weights(s):
    with tfnb.Session() as other:
        with other.cell("model"):
            w = tf.Variable(1.0, name="w")
            grow = w.assign_add(1.0)
        other.run(grow)
        a = s.load(other, prefix="a")
    with tf.Graph().as_default(), v1.Session() as plain:
        plain.run(tf.Variable(1.0, name="w").assign(7.0))
        b = s.load(plain, prefix="b")
    assert s.run(a.trainable_variables + b.trainable_variables) == [2, 7]


def test_gradients_pass_through_a_v1_loop_with_a_cond_and_an_array(s):
    v1.disable_control_flow_v2()
    try:
        with tf.Graph().as_default(), v1.Session() as plain:
            x = v1.placeholder(tf.float32, [3], name="x")
            each = tf.map_fn(lambda t: tf.cond(t > 0, lambda: t * t, lambda: 3 * t), x)
            y = tf.reduce_sum(each, name="y")
            meta = v1.train.export_meta_graph()
            want = plain.run(tf.gradients(y, x), {x: X[1]})
    finally:
        v1.enable_control_flow_v2()
    h = s.load(meta, prefix="m")
    with s.cell("gradient"):
        gradients = tf.gradients(h["y:0"], h["x:0"])
    np.testing.assert_allclose(s.run(gradients, {h["x:0"]: X[1]}), want)


def test_copies_of_a_v2_loop_are_differentiated_in_different_ways(s):
    with tf.Graph().as_default() as graph:
        x, w = v1.placeholder(tf.float32, [], name="x"), tf.Variable(2.0)

        def turn(i, y):
            return i + 1, tf.cond(y > 0, lambda: y * w, lambda: y)

        tf.identity(tf.while_loop(lambda i, y: i < 3, turn, (0, x))[1], name="y")
    a, b = (s.load(graph.as_graph_def(), prefix=prefix) for prefix in "ab")
    for _ in range(2):
        with s.cell("gradients"):
            both = tf.gradients(a["y:0"], a["x:0"]) + tf.gradients(b["y:0"], b.variables)
        assert (s.run(both, {"a/x:0": 1, "b/x:0": 1}), s.stale) == ([8, 12], [])
