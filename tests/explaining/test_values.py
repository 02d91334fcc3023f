"""`tfnb.values` and `edit=`, against the same edits written by hand in eager Keras."""

import os
import random

import keras
import numpy as np
import pytest
import tensorflow as tf
from keras import layers
from numpy.testing import assert_allclose

import tfnb
from tfnb.sandbox import values as kept

RNG = np.random.default_rng(0)
X = RNG.normal(size=(3, 6, 4)).astype("f4")


def close(found, wanted):
    assert np.shape(found) == np.shape(wanted)
    assert_allclose(found, wanted, atol=2e-5, rtol=1e-4)


def random_model(draw):
    """Give steps of (layer, the places of its inputs), and the model that they make."""
    keras.utils.set_random_seed(draw.randrange(1000))
    makers = [
        lambda name: layers.Dense(4, draw.choice(["relu", "tanh", "gelu", None]), name=name),
        lambda name: layers.Conv1D(4, 3, padding="same", activation="swish", name=name),
        lambda name: layers.BatchNormalization(name=name),
        lambda name: layers.LayerNormalization(name=name),
        lambda name: layers.Dropout(0.5, name=name),
        lambda name: layers.GRU(4, return_sequences=True, name=name),
        lambda name: layers.MultiHeadAttention(2, 3, name=name),
        lambda name: layers.Add(name=name),
        lambda name: keras.Sequential([layers.Dense(5), layers.Dense(4)], name=name),
    ]
    tensors, steps = [keras.Input((6, 4), name="x")], []
    for number in range(draw.randint(3, 6)):
        is_shared = steps and draw.random() < 0.2
        layer = draw.choice(steps)[0] if is_shared else draw.choice(makers)(f"step{number}")
        steps.append((layer, (len(tensors) - 1, draw.randrange(len(tensors)))))
        tensors.append(call(*steps[-1], tensors))
    return steps, keras.Model(tensors[0], tensors[-1], name="net")


def call(layer, places, tensors):
    first, second = (tensors[place] for place in places)
    if isinstance(layer, layers.MultiHeadAttention):
        return layer(first, second)
    return layer([first, second]) if isinstance(layer, layers.Add) else layer(first)


def zero_channel(a):
    a[..., 1] = 0
    return a


@pytest.mark.parametrize("seed", range(int(os.environ.get("TFNB_SEEDS", 6))))
def test_random_edits_of_random_models(seed, tmp_path):
    draw = random.Random(seed)
    steps, model = random_model(draw)
    patch = RNG.normal(size=X.shape).astype("f4")
    changes = [zero_channel, lambda a: a * 2 + 1, lambda a: a[::-1], np.tanh, patch, 0.5]
    edit = {layer.name: draw.choice(changes) for layer, _ in draw.sample(steps, 2)}
    weight = draw.choice(model.trainable_weights or [None])
    source, before = model, model.get_weights()
    if seed % 3 == 1:
        model.save(source := tmp_path / "net.keras")
    elif seed % 3 == 2:
        source = tf.function(model)
    of_weight = {} if weight is None else {weight.path: lambda w: w * 0.5 + 0.1}

    found = tfnb.values(source, X, edit=edit | of_weight)

    assert all(map(np.array_equal, before, model.get_weights()))
    for change in of_weight.values():
        weight.assign(change(weight.numpy()))
    tensors, wanted = [X], {}
    for layer, places in steps:
        value, change = call(layer, places, tensors).numpy(), edit.get(layer.name, lambda a: a)
        value = change(value) if callable(change) else np.broadcast_to(change, value.shape)
        tensors.append(value.astype("f4"))
        wanted.setdefault(layer.name, []).append(tensors[-1])
    for name, calls in wanted.items():
        close(found[name], calls[0] if len(calls) == 1 else np.stack(calls))


@pytest.fixture(scope="module")
def net():
    keras.utils.set_random_seed(0)
    x = keras.Input((6, 4), name="x")
    h = layers.MultiHeadAttention(2, 3, name="attention")(x, x)
    h, state = layers.GRU(5, return_sequences=True, return_state=True, name="gru")(h)
    h = layers.Dense(7, "relu", name="hidden")(state)
    return keras.Model(x, layers.Dense(12, name="out")(h), name="net")


def test_names(net):
    found = tfnb.values(net, X)
    assert list(found) == ["net/attention", "net/gru", "net/hidden", "net/out"]
    for key in ("out", "out/", "net/out", net.layers[-1], net.output, net, "output_0"):
        close(found[key], net(X))
    assert [one.shape for one in found["gru"]] == [(3, 6, 5), (3, 5)]
    assert "hidden" in found and "hiden" not in found and found.get("hiden") is None
    with pytest.raises(KeyError, match="Did you mean 'net/hidden'"):
        found["hiden"]
    assert list(found.to_frame()["layer"])[1:3] == ["net/gru[0]", "net/gru[1]"]
    assert found._repr_html_().count("<img") >= 5
    some = tfnb.values(net, X, ["h*", "out/kernel", net.get_layer("gru").output[1]])
    assert len(some) == 3
    close(some["kernel"], net.layers[-1].kernel)
    close(some[net.get_layer("gru").output[1]], found["gru"][1])
    with pytest.raises(KeyError, match="not among these values"):
        some["attention"]


def test_a_head_is_ablated_and_a_value_patched(net):
    def ablate(scores):
        scores[:, 1] = 0
        return scores

    found = tfnb.values(net, X, "out", edit={"attention/Softmax": ablate})
    copy = keras.models.clone_model(net)
    copy.set_weights(net.get_weights())
    kernel = copy.get_layer("attention").output_dense.kernel
    kernel.assign(kernel * np.array([1, 0], "f4")[:, None, None])
    close(found["out"], copy(X))
    other = tfnb.values(net, X[::-1], "gru")
    close(tfnb.values(net, X, "out", edit={"gru": other["gru"]})["out"], net(X[::-1]))


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (
            {"hidden": np.zeros((3, 8), "f4")},
            r"'net/hidden' must be float32\[3,7\], but is float32\[3,8",
        ),
        ({"hidden": np.zeros((3, 7), "i4")}, r"'net/hidden' must be float32.*but is int32"),
        ({"hidden": lambda a: a[0]}, r"'net/hidden' must be float32\[3,7\], but is float32\[7\]"),
        ({"hidden": lambda a: None}, "returned None"),
        ({"out/kernel": "none"}, "'out/kernel' must be float32"),
        ({"gru": lambda a: a}, "has 2 outputs"),
        ({"nothing": 0}, "no layer or tensor 'nothing'"),
    ],
)
def test_a_wrong_edit_is_refused_by_name(net, edit, message):
    with pytest.raises(tfnb.Error, match=message):
        tfnb.values(net, X, "attention", edit=edit)


def test_each_iteration_of_a_loop_and_the_inside_of_a_call():
    @tf.function
    def double(h):
        return tf.multiply(h, 2.0, name="twice") + 1

    @tf.function
    def count(x):
        for _ in tf.range(3):
            x = tf.sin(double(x), name="wave")
        return x

    x = np.array([0.1, 0.2], "f4")
    found = tfnb.values(
        count, x, ["wave", "twice"], edit={"twice": lambda a: a - 1, "wave": np.abs}
    )
    h, wanted = x, []
    for _ in range(3):
        wanted.append(h := np.abs(np.sin(h * 2)))
    close(found["wave"], wanted)
    patch = RNG.normal(size=(3, 2)).astype("f4")
    close(tfnb.values(count, x, "wave", edit={"twice": patch})["wave"], np.sin(patch + 1))
    with pytest.raises(tfnb.Error, match="has 2 iterations, and its loop 3"):
        tfnb.values(count, x, edit={"twice": patch[:2]})


def test_a_dataset_is_joined_along_its_batch_axis(net, monkeypatch):
    monkeypatch.setattr(kept, "MOST_IN_MEMORY", 500)
    many = RNG.normal(size=(11, 6, 4)).astype("f4")
    dataset = tf.data.Dataset.from_tensor_slices((many, np.arange(11))).batch(4)
    names, edit = ["*", "out/bias", "gru_cell/Tanh"], {"hidden": zero_channel}
    found, whole = (tfnb.values(net, given, names, edit=edit) for given in (dataset, many))
    assert list(found) == list(whole) and found["Tanh"].shape == (6, 11, 5)
    for name in whole:
        tf.nest.map_structure(close, found[name], whole[name])
    with pytest.raises(tfnb.Error, match="never ends"):
        tfnb.values(net, dataset.repeat())


def test_files(tmp_path):
    model = keras.Sequential(
        [keras.Input((4,)), layers.Dense(3, name="a"), layers.Dense(2, name="b")]
    )
    x = X[:, 0]
    model.export(path := tmp_path / "saved", verbose=False)
    found = tfnb.values(path, x, edit={"a": zero_channel, "b/bias": 1})
    close(found["b"], zero_channel(model.layers[0](x).numpy()) @ model.layers[1].kernel + 1)
    lite = tmp_path / "net.tflite"
    lite.write_bytes(tf.lite.TFLiteConverter.from_saved_model(str(path)).convert())
    close(tfnb.values(lite, x)["output_0"], model(x))
    with pytest.raises(tfnb.Error, match="LiteRT runs .* cannot edit a value"):
        tfnb.values(lite, x, edit={"a": 0})


def test_a_session_runs_with_edits():
    with tfnb.Session() as s:
        with s.cell("model"):
            x = tf.compat.v1.placeholder(tf.float32, [None, 4], name="x")
            first = layers.Dense(3, name="first")
            h = first(x)
            y = tf.reduce_sum(tf.tanh(h), name="y")
            total = tf.Variable(0.0, name="total")
            step = total.assign_add(y)
        feeds, plain = {x: X[0]}, s.run(h, {x: X[0]})
        found = s.run({"y": y, "both": [h, "first/"]}, feeds, edit={first: zero_channel, x: np.abs})
        wanted = zero_channel(s.run(h, {x: np.abs(X[0])}))
        close(found["both"], [wanted, wanted])
        close(found["y"], np.tanh(wanted).sum())
        close(s.fetch(h, feeds, edit={first.kernel.path: 0}).value, np.zeros((6, 3)))
        close(s.run(h, feeds), plain)
        s.run(step, feeds, edit={"y": 2})
        assert s.run(total) == 2
        with pytest.raises(tfnb.Error, match="would last"):
            s.run(step, feeds, edit={total.ref(): 5})
        close(tfnb.values(s, feeds, y, edit={h: 1})[y], 18 * np.tanh(1))
        assert s.run(total) == 2


def test_a_block_is_its_output_and_comes_after_its_layers():
    inner = keras.Input((4,))
    first, last = layers.Dense(4, name="first"), layers.Dense(4, "tanh", name="last")
    block = keras.Model(inner, last(first(inner) + inner), name="block")
    outer = keras.Input((4,))
    model, x = keras.Model(outer, block(outer) * 2, name="net"), X[0]
    found = tfnb.values(model, x)
    assert list(found) == ["net/block/first", "net/block/last", "net/block", "output_0"]
    close(found["block"], block(x))

    found = tfnb.values(model, x, edit={"block": lambda a: a * 3, "last": lambda a: a + 1})
    close(found["last"], block(x) + 1)
    close(found["block"], (block(x) + 1) * 3)
    close(found["output_0"], (block(x) + 1) * 6)


def test_each_batch_has_its_own_dropout():
    model = keras.Sequential([keras.Input((40,)), layers.Dropout(0.5, name="drop")])
    ones = tf.data.Dataset.from_tensor_slices(np.ones((6, 40), "f4")).batch(2)
    found = tfnb.values(model, ones, training=True)["drop"]
    close(found, np.concatenate([model(batch, training=True) for batch in ones]))


def test_no_gradient_goes_back_through_an_edit():
    with tfnb.Session() as s:
        with s.cell():
            low, high = tf.Variable(0.5), tf.Variable(2.0)
            with tf.GradientTape(persistent=True) as tape:
                y = tf.tanh(low * 3, name="h") * high
            steps = [one.assign_sub(tape.gradient(y, one)) for one in (low, high)]
        with pytest.raises(tfnb.Error, match="back through 'h'"):
            s.run(steps[0], edit={"h": 0.25})
        s.run(steps[1], edit={"h": 0.25})
        assert s.run([low, high]) == [0.5, 1.75]


def test_a_feed_of_a_variable_is_never_passed_over():
    with tfnb.Session() as s:
        with s.cell():
            y = 2 * (w := tf.Variable(1.0, name="w"))
        for key in ("w:0", w.ref()):
            with pytest.raises(tfnb.Error, match="edit="):
                s.run(y, {key: 5.0})
        assert s.run(y, edit={"w": 5.0}) == 10
