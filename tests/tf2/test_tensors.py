"""``==``, and KerasTensors as tensors of the graph."""

import keras
import numpy as np
import pytest
import tensorflow as tf
from numpy.testing import assert_allclose, assert_array_equal

import tfnb
from tests.cells import namespace

pytestmark = pytest.mark.filterwarnings("error::tfnb.Notice")
A, B = np.array([1, 2, 3], "i4"), np.array([1, 0, 3], "i4")
OPERANDS = {
    "tensors": "a, b = tf.constant(A) + 0, tf.constant(B) + 0",
    "variables": "a, b = tf.Variable(A), tf.Variable(B)",
    "keras": "a, b = keras.Input((), dtype='int32'), keras.Input((), dtype='int32')",
    "eager": "",
}


@pytest.mark.parametrize("kind", OPERANDS)
def test_equality_is_element_wise(cell, kind):
    use = (
        "import operator\n"
        "y = [a == b, a != b, a == 2, 2 != a, a == B, operator.eq(a, b), tf.constant(B) == a,"
        " tf.function(lambda p, q: p == q)(a, b),"
        " tf.cond(tf.reduce_all(a == a), lambda: a != b, lambda: a == b)]"
    )
    eager = namespace() | {"a": tf.constant(A), "b": tf.constant(B), "A": A, "B": B}
    cell.names |= eager
    exec(use, eager)
    cell("operands", OPERANDS[kind]), cell("use", use)
    got = cell.run("y", **({"a": A, "b": B} if kind == "keras" else {}))
    assert_array_equal(got, eager["y"])


def test_searching_and_branching_go_by_identity(cell, s):
    cell("made", "a, b, w = tf.constant(1), tf.constant('b'), tf.Variable(1.0)")
    report = cell(
        "search",
        "items = [b, w, a]\nassert a in items and w not in [a, b] and items.index(a) == 2\n"
        "assert {a: 1, b: 2}[b] == 2 and not (a == None) and a != 'text'\nitems.remove(a)\n"
        "assert not [v for v in v1.trainable_variables() if v != w]",
    )
    assert repr(report) == "Cell search: no nodes"
    with pytest.warns(tfnb.Notice, match="Line 1 branches"):
        cell("branch", "assert a != b")
    with pytest.raises(TypeError, match="bool"):
        cell("value", "if a == 1: pass")
    with pytest.warns(tfnb.Notice, match="%%graph"):
        exec("same = a == b", cell.names)


def test_any_keras_tensor_can_be_fed_and_fetched(cell, s):
    source = """
keras.utils.set_random_seed(0)
words = keras.Input((5,), dtype="int32", name="words")
embedded = keras.layers.Embedding(9, 4, mask_zero=True)(words)
sequence, state = keras.layers.GRU(3, return_sequences=True, return_state=True)(embedded)
pooled = keras.layers.GlobalAveragePooling1D()(sequence)
head = keras.Sequential()
head.add(keras.Input((3,)))
for width in (4, 2, 2): head.add(keras.layers.Dense(width))
out = keras.ops.softmax(head(pooled + state * 2)[:, ::-1])
wanted = [embedded, sequence, state, pooled, out]
"""
    eager, words = namespace(), np.array([[1, 2, 0, 0, 0], [3, 4, 5, 6, 0]])
    exec(source, eager)
    cell("model", source)
    want = keras.Model(eager["words"], eager["wanted"])(words)
    for got, expected in zip(cell.run("wanted", words=words), want, strict=True):
        assert_allclose(got, expected, atol=1e-6)
    head, ones = cell["head"], np.ones((1, 3))
    assert_allclose(s.run(head.outputs[0], {head.inputs[0]: ones}), eager["head"](ones), atol=1e-6)
    assert s.run(head.layers[0].output, {head.inputs[0]: ones}).shape == (1, 4)
    dense = [row["op"] for row in s.nodes() if "dense" in row["name"]]
    assert dense.count("BiasAdd") == 2 * 3  # `add` builds no layer twice
    assert s.fetch(cell["out"], {"words": words}).shape == (2, 2)
    assert s.shape(cell["pooled"]) == (None, 3)
    assert repr(cell("model", source)) == "Cell model: unchanged"


def test_sparse_and_ragged_inputs(cell):
    cell(
        "inputs",
        "a, b = keras.Input((3,), sparse=True), keras.Input((None,), ragged=True)\n"
        "y = [keras.layers.Dense(1, kernel_initializer='ones')(a), b * 2]",
    )
    sparse = tf.compat.v1.SparseTensorValue([[0, 1]], [4.0], [1, 3])
    dense, ragged = cell.run("y", a=sparse, b=tf.compat.v1.ragged.constant_value([[1.0], [2, 3]]))
    assert (dense.tolist(), ragged.to_list()) == ([[4]], [[2], [4, 6]])


def test_the_outputs_of_an_eager_model_can_be_built_on(cell, s):
    x = keras.Input((2,), name="x")
    cell.names["base"] = base = keras.Model(x, keras.layers.Dense(3)(x))
    with pytest.raises(tfnb.Error, match="%%graph"):
        s.run(base.output)
    cell("head", "y = keras.layers.ReLU()(base.output)")
    ones = np.ones((1, 2))
    assert_allclose(s.run(cell["y"], {x: ones}), np.maximum(base(ones), 0), rtol=1e-6)


def test_a_model_that_fails_on_real_tensors_is_still_made(cell):
    with pytest.warns(tfnb.Notice, match="'lambda'.*not in the graph"):
        cell(
            "model",
            "x = keras.Input((2,))\n"
            "y = keras.layers.Lambda(lambda t: 1 / 0, output_shape=(2,))(x)\n"
            "model = keras.Model(x, keras.layers.Dense(1)(y))",
        )
    assert cell["model"].count_params() == 3


def test_a_list_of_keras_tensors_is_a_tensor(cell):
    cell(
        "m",
        """
a, b = (keras.Input(batch_shape=(), name=name) for name in "ab")
y = tf.norm([a, b]) + tf.reduce_sum([[a, 1.0], [b, a * b]])""",
    )
    assert cell.run("y", a=3, b=4) == 25


@pytest.mark.parametrize("name", ["multiply", "divide", "pow", "math.multiply"])
def test_arithmetic_takes_a_keras_tensor_beside_a_keras_variable(s, name):
    with s.cell():
        x = keras.Input(batch_shape=())
        y = eval(f"tf.{name}")(x, keras.Variable(3.0))
    assert s.run(y, {x: 2}) == pytest.approx(float(eval(f"tf.{name}")(2.0, 3.0)))
