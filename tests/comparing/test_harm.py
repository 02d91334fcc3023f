"""The agreement of a rounded model, and which layer costs it most."""

import keras
import numpy as np
import pytest
import tensorflow as tf
from keras import layers

import tfnb
from tests.comparing.formats import in_form, lite, translation

interpreter = pytest.importorskip("ai_edge_litert.interpreter")
X = np.random.default_rng(0).normal(size=(200, 16)).astype("float32")
NAMES = ("one", "two", "three", "four", "head")


def net(plant=None, where=1, dtype=None):
    """Each plant leaves the float model's function as it was, or nearly."""
    keras.utils.set_random_seed(0)
    hidden = [layers.Dense(32, "relu", name=name, dtype=dtype) for name in NAMES[:-1]]
    head = layers.Dense(10, name="head", dtype=dtype)
    model = keras.Sequential([keras.Input((16,)), *hidden, head], name="net")
    weights = model.get_weights()
    kernel, bias, after = weights[2 * where : 2 * where + 3]
    if plant == "outlier":  # a unit that is large, and that nothing reads
        bias[0], after[0] = 40, 0
    if plant == "weight":  # a large weight on a unit that is never active
        weights[2 * where - 1][0], kernel[0] = -100, 20
    if plant == "offset":
        weights[2 * where + 3] -= 500 * after.sum(0)
        bias += 500
    model.set_weights(weights)
    return model


def rounded(value, low, high):
    step = (max(high, 0) - min(low, 0)) / 255
    return np.round(np.clip(value, low, high) / step) * step


def harm_by_a_plain_loop(model, x, calibration=X):
    def run(x, only=None):
        ranges = []
        for index, layer in enumerate(model.layers):
            kernel, bias = layer.get_weights()
            steps = abs(kernel).max(0) / 127
            x = x @ (np.round(kernel / steps) * steps if index == only else kernel) + bias
            x = layer.activation(x).numpy() if index < 4 else x
            ranges.append((x.min(), x.max()))
            x = rounded(x, *calibrated[index]) if index == only else x
        return x, ranges

    calibrated = run(calibration)[1]
    errors = (run(x, index)[0] - run(x)[0] for index in range(5))
    return {f"net/{n}": np.sqrt(np.mean(e**2)) for n, e in zip(NAMES, errors, strict=True)}


@pytest.mark.parametrize(
    ("plant", "where", "reason"), [("outlier", 1, "An outlier"), ("weight", 2, "A coarse weight")]
)
def test_the_most_harmful_layer_is_that_of_a_plain_loop(tmp_path, plant, where, reason):
    model = net(plant, where)
    path = lite(model, tmp_path, X, "int8")
    found, wanted = tfnb.compare(model, path, X), harm_by_a_plain_loop(model, X)
    worst = max(wanted, key=wanted.get)
    assert next(iter(found.harm)) == worst == f"net/{NAMES[where]}"
    assert found.harm[worst] == pytest.approx(wanted[worst], rel=0.25)
    assert reason in found._repr_html_()
    assert found._overlay().focus.startswith(worst)
    assert next(iter(tfnb.compare(path, model, X).harm)) == worst


def test_each_layer_answers_for_its_own_clipping_though_its_input_is_clipped(tmp_path):
    model = net()
    found = tfnb.compare(model, lite(model, tmp_path, X / 3, "int8"), X).harm
    wanted = harm_by_a_plain_loop(model, X, X / 3)
    assert {name: found[name] for name in wanted} == pytest.approx(wanted, rel=0.1)


def test_a_dataset_gives_the_agreement_and_the_examples_that_changed_most(tmp_path):
    model = net()
    path = lite(model, tmp_path, X[:20] / 3, "int8")  # calibrated on too little
    found = tfnb.compare(model, path, tf.data.Dataset.from_tensor_slices((X, X[:, 0])).batch(64))
    ours = model(X).numpy()
    lone = interpreter.Interpreter(str(path))
    lone.resize_tensor_input(lone.get_input_details()[0]["index"], X.shape)
    lone.allocate_tensors()
    lone.set_tensor(lone.get_input_details()[0]["index"], X)
    lone.invoke()
    theirs = lone.get_tensor(lone.get_output_details()[0]["index"])
    changed = ours.argmax(1) != theirs.argmax(1)
    assert found and found.agreement == pytest.approx(1 - changed.mean()) and changed.any()
    assert "A clipped range" in found._repr_html_()
    number = int((abs(ours - theirs).max(1) * changed).argmax())
    overlay = found._overlay()
    assert overlay.step_names[0] == f"example {number}"
    shown = overlay.at(0).values(f"{found.table.rows[-1][0]}:0")
    np.testing.assert_allclose(shown["a"], ours[[number]], atol=1e-5)
    np.testing.assert_allclose(shown["b"], theirs[[number]], atol=1e-5)


@pytest.mark.parametrize("form", ["keras", "openvino"])
def test_half_precision_suffers_where_there_is_an_offset(form):
    model = net("offset", 1)
    if form == "keras":
        half = net("offset", 1, "mixed_float16")
    else:
        pytest.importorskip("openvino")
        half = translation(model, precision="bf16")
    found = tfnb.compare(model, half, X)
    if not any(found.harm.values()) or max(found.harm.values()) < 1e-3:
        pytest.skip("this processor has no bfloat16")
    assert next(iter(found.harm)) in ("net/two", "net/three")  # which make and take the offset
    assert "An offset" in found._repr_html_()


def test_a_fault_in_a_late_batch_alone_is_found():
    x = np.ones((10, 3), "float32")
    x[8, 1] = 7
    batches = tf.data.Dataset.from_tensor_slices(x).batch(3)
    found = tfnb.compare(lambda x: tf.nn.relu(x) * 2, lambda x: tf.nn.relu6(x) * 2, batches)
    assert found.first == "Relu" and found.agreement == 1
    assert found.harm == {"Relu": pytest.approx(2 / 27**0.5), "mul": 0, "x": 0}
    with pytest.raises(tfnb.Error, match="never ends"):
        tfnb.compare(tf.abs, tf.abs, batches.repeat())


@pytest.mark.parametrize("kind", ["int8", "dynamic"])
def test_a_file_from_before_more_training_differs(kind, tmp_path):
    model = net()
    model.get_layer("head").bias.assign(np.full(10, 0.1))
    path, kernel = lite(model, tmp_path, X, kind), model.get_layer("two").kernel
    kernel.assign(kernel * 1.05)
    assert "two" in tfnb.compare(model, path, X).first
    kernel.assign(kernel / 1.05)
    model.get_layer("head").bias.assign(np.full(10, 0.05))
    assert tfnb.compare(model, path, X).first


def test_a_folded_factor_near_one_is_no_difference_and_another_slope_is(tmp_path):
    keras.utils.set_random_seed(0)
    stack = [layers.Dense(64, "relu"), layers.Dense(32), norm := layers.BatchNormalization()]
    model = keras.Sequential(
        [keras.Input((16,)), *stack, leak := layers.LeakyReLU(0.3), layers.Dense(1)]
    )
    norm.gamma.assign(np.linspace(0.98, 1.02, 32))
    path = lite(model, tmp_path, X, "int8")
    assert not tfnb.compare(model, path, X)
    leak.negative_slope = 0.2
    assert "Leaky" in tfnb.compare(model, path, X).first


def test_int8_rounding_hides_no_similar_activation_or_rescaling(tmp_path):
    def build(scale=1 / 255, offset=0.0, activation="gelu"):
        keras.utils.set_random_seed(0)
        stack = [
            layers.Rescaling(scale, offset),
            layers.Conv2D(8, 3),
            layers.BatchNormalization(
                gamma_initializer=keras.initializers.Constant(4), name="norm"
            ),
            layers.Activation(activation, name="act"),
            layers.Conv2D(8, 3, activation="relu"),
            layers.GlobalAveragePooling2D(),
        ]
        return keras.Sequential([keras.Input((8, 8, 3)), *stack, layers.Dense(1)])

    x = np.random.default_rng(0).uniform(0, 255, (32, 8, 8, 3)).astype("f4")
    path = lite(build(), tmp_path, x, "int8")
    assert not tfnb.compare(build(), path, x)
    for activation in ("silu", "relu", "mish"):
        assert "/act/" in tfnb.compare(build(activation=activation), path, x).first
    assert "/norm/" in tfnb.compare(build(scale=1 / 240), path, x).first
    assert tfnb.compare(path, build(offset=0.03), x)


def test_a_bias_that_was_zero_at_the_export_differs_once_it_is_not(tmp_path):
    model = net()
    path = lite(model, tmp_path, X, "dynamic")
    model.get_layer("two").bias.assign(np.full(32, 0.001))
    assert "only one has the bias 'net/two/bias'" in str(tfnb.compare(model, path, X))


@pytest.mark.parametrize("kind", ["int8", "float16"])
def test_a_change_in_a_transformer_block_shows_in_either_order(tmp_path, kind):
    def build(activation="relu", adds=True, bias=0.1):
        keras.utils.set_random_seed(0)
        x = layers.Dense(16)(start := keras.Input((8, 16)))
        h = layers.Conv1D(16, 1, activation=activation)(layers.LayerNormalization()(x))
        h = layers.Conv1D(16, 1, bias_initializer=keras.initializers.Constant(bias))(h)
        pooled = layers.GlobalAveragePooling1D()(h + x if adds else h)
        return keras.Model(start, layers.Dense(1)(pooled))

    x = np.random.default_rng(0).normal(size=(32, 8, 16)).astype("f4")
    path = lite(build(), tmp_path, x, kind)
    assert not tfnb.compare(build(), path, x)
    assert tfnb.compare(path, build("gelu"), x)
    assert tfnb.compare(build(adds=False), path, x) and tfnb.compare(build(bias=0), path, x)


def test_a_tanh_that_only_one_model_has_is_a_difference_even_near_zero(tmp_path):
    def build(activation):
        keras.utils.set_random_seed(0)
        stack = [layers.Dense(64, activation), layers.Dense(32, "relu"), layers.Dense(1)]
        return keras.Sequential([keras.Input((16,)), *stack])

    path = lite(build("tanh"), tmp_path, X / 9, "int8")
    assert not tfnb.compare(build("tanh"), path, X / 9)
    assert tfnb.compare(build(None), path, X / 9)


def test_a_regression_and_independent_labels_choose_no_class():
    def pair(activation):
        for bias in ([2, 2.05], [2.05, 2]):
            model = keras.Sequential([keras.Input((16,)), layers.Dense(2, activation)])
            model.set_weights([np.zeros((16, 2)), np.array(bias)])
            model.compile(loss="mse")
            yield model

    assert tfnb.compare(*pair(None), X).agreement is None
    assert tfnb.compare(*pair("sigmoid"), X).agreement == 1


def test_no_layer_past_a_real_difference_is_blamed(tmp_path):
    def block(epsilon, training=None):
        keras.utils.set_random_seed(0)
        x = keras.Input((4, 4))
        h = layers.LayerNormalization(epsilon=epsilon, name="norm")(layers.Dense(8)(x))
        h += layers.Dense(8)(layers.Dense(16, "gelu")(h))
        h = layers.Dropout(0.3, name="drop")(h, training=training)
        return keras.Model(x, layers.Dense(3, "softmax")(layers.Flatten()(h)), name="net")

    x = X[:32].reshape(-1, 4, 4)
    for other, culprit in ((lite(block(0.1), tmp_path, x), "norm"), (block(1e-6, True), "drop")):
        (first, harm), (_, second), *_ = tfnb.compare(block(1e-6), other, x).harm.items()
        assert first == f"net/{culprit}" and second < harm / 100


def test_keras_own_int8_weights_count_as_the_numbers_that_they_stand_for():
    copy, other = net(), net()
    other.get_layer("two").kernel.assign(other.get_layer("two").kernel * 1.5)
    copy.quantize("int8"), other.quantize("int8")
    assert not tfnb.compare(net(), copy, X[:16])
    assert tfnb.compare(net(), other, X[:16]).first == "net/two/kernel"
    coarse = net("outlier")
    coarse.quantize("int8")
    found = tfnb.compare(net("outlier"), coarse, X, rtol=0.05)
    assert found.first.startswith("net/three/") and "e+0" not in str(found), str(found)


def test_keras_own_int8_attention_raises_no_alarm():
    keras.utils.set_random_seed(0)
    x = keras.Input((4, 4))
    h = layers.Flatten()(x + layers.MultiHeadAttention(2, 3)(x, x))
    model = keras.Model(x, layers.Dense(2, name="dense_1")(h))
    copy = keras.models.clone_model(model)
    copy.set_weights(model.get_weights()), copy.quantize("int8")
    for found in (tfnb.compare(model, copy, X.reshape(-1, 4, 4)), tfnb.compare(model, copy)):
        assert not found, str(found)


def test_a_fixed_batch_size_is_no_obstacle(tmp_path):
    model = keras.Sequential([keras.Input((16,), batch_size=1), layers.Dense(3)])
    assert tfnb.compare(model, lite(model, tmp_path, X[:1]), X[:4]).agreement == 1


@pytest.mark.parametrize(
    ("shape", "units", "activation", "loss"),
    [
        ((16,), 1, None, "binary_crossentropy"),
        ((2, 2, 4), 1, "sigmoid", "binary_crossentropy"),
        ((2, 2, 4), 3, None, "sparse_categorical_crossentropy"),
    ],
)
def test_the_loss_tells_that_an_output_decides(tmp_path, shape, units, activation, loss):
    x, answers = X.reshape(-1, *shape), []
    a, b = (keras.Sequential([keras.Input(shape), layers.Dense(units, activation)]) for _ in "ab")
    for scores in (a(x).numpy(), b(x).numpy()):
        answers.append(scores.argmax(-1) if units > 1 else scores > 0.5 * bool(activation))
    a.compile(loss=loss), a.save(tmp_path / "a.keras")
    for pair in ((a, b), (b, tmp_path / "a.keras")):
        assert tfnb.compare(*pair, x).agreement == pytest.approx(np.mean(np.equal(*answers)))


@pytest.mark.parametrize(
    ("shape", "activation"), [((4,), None), ((6, 6, 4), None), ((6, 6, 4), "sigmoid")]
)
@pytest.mark.parametrize("outlier", [1, 25])
def test_a_logit_or_a_mask_with_no_loss_gets_no_false_all_clear(
    tmp_path, shape, activation, outlier
):
    keras.utils.set_random_seed(0)
    x = np.random.default_rng(0).normal(size=(400, *shape)).astype("float32")
    model = keras.Sequential([keras.Input(shape), layers.Dense(1, activation)])
    calibration = np.concatenate([x, x[:20] * outlier])
    found = tfnb.compare(model, in_form("int8", model, tmp_path, calibration), x)
    assert found.agreement is None
    assert bool(found) == ("of its decisions change" in str(found)) == (outlier > 1), str(found)


@pytest.mark.parametrize("outlier", [1, 80])
def test_an_offset_hides_no_ruined_regression(tmp_path, outlier):
    keras.utils.set_random_seed(0)
    head = layers.Dense(1, bias_initializer=keras.initializers.Constant(20))
    model = keras.Sequential([keras.Input((16,)), head])
    model.compile(loss="mse")
    path = lite(model, tmp_path, np.concatenate([X, X[:20] * outlier]), "int8")
    rising = X[np.argsort(model(X).numpy().ravel())]  # so that one batch hardly varies
    for inputs in (X, tf.data.Dataset.from_tensor_slices(rising).batch(20)):
        found = tfnb.compare(model, path, inputs)
        assert ("of the output's standard deviation" in str(found)) <= bool(found) == (outlier > 1)


def test_the_background_hides_no_change_of_a_small_mask(tmp_path):
    keras.utils.set_random_seed(0)
    x = np.random.default_rng(0).normal(size=(400, 6, 6, 4)).astype("float32")
    head = layers.Dense(1, bias_initializer=keras.initializers.Constant(-2.5))
    model = keras.Sequential([keras.Input(x.shape[1:]), head])
    assert 0.005 < np.mean(model(x) > 0) < 0.05
    assert not tfnb.compare(model, lite(model, tmp_path, x, "int8"), x)
    assert tfnb.compare(model, lite(model, tmp_path, np.concatenate([x, x * 12]), "int8"), x)


@pytest.mark.parametrize("activation", ["softmax", None])
def test_a_faithful_classifier_raises_no_alarm_on_many_examples(tmp_path, activation):
    x = np.random.default_rng(0).normal(size=(2000, 16)).astype("float32")
    for seed in range(4):
        keras.utils.set_random_seed(seed)
        hidden = layers.Dense(16, "relu"), layers.Dense(3, activation)
        model = keras.Sequential([keras.Input((16,)), *hidden])
        found = tfnb.compare(model, lite(model, tmp_path, x, "int8"), x)
        assert not found and 0.97 < found.agreement < 1, str(found)
