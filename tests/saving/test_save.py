import json
import zipfile
from pathlib import Path

import keras
import numpy as np
import pytest
import tensorflow as tf

import tfnb
from tests.saving import keras_cells

v1 = tf.compat.v1
pytestmark = pytest.mark.filterwarnings("ignore::tfnb.Notice")

# Written once, from `build` and three training steps. Every later tfnb must open it.
VERSION_1 = Path(__file__).parent / "session_v1.tfnb"


def build(s):
    with s.cell("model"):
        x = v1.placeholder(tf.float32, [], name="x")
        w = tf.Variable(1.0, name="w")
        y = tf.identity(tf.function(lambda: w * x, autograph=False)(), name="y")
        tf.Variable([b"a\0", b""], name="words", trainable=False)
    with s.cell("train"):
        return v1.train.GradientDescentOptimizer(0.5).minimize(y, name="step")


def test_a_file_of_version_1_opens_and_trains_on():
    with tfnb.Session.open(VERSION_1) as s:
        assert (s.cells, s.run("y:0", {"x:0": 2})) == (["model", "train"], -4)
        assert s.run("words:0").tolist() == [b"a\0", b""]
        s.run(build(s), {"x:0": 2})
        assert (s.stale, s.run("w:0")) == ([], -3)


def test_values_of_every_kind_and_the_buffer_come_back(tmp_path):
    values = [
        *(
            np.array([[1, 0]]).astype(t.as_numpy_dtype)
            for t in (tf.bfloat16, tf.bool, tf.complex64)
        ),
        *(np.array(2**63 + 1, np.uint64), np.zeros((0, 2)), np.array(b"\xff\0", object)),
        *(np.array([np.nan, -np.inf], "f2"), np.zeros((2, 0), object)),
    ]
    with tfnb.Session(cpus=2) as s:
        with s.cell("state"), tf.device("/cpu:1"):
            names = [tf.Variable(tf.constant(v, tf.as_dtype(v.dtype))).name for v in values]
            table = tf.lookup.experimental.MutableHashTable(tf.string, tf.int64, -1)
            insert, found = table.insert("k", 5), table.lookup("k").name
        s.run(insert), s.flush()
        with s.cell("later"):
            tf.constant(1, name="waiting")
        s.save(tmp_path / "a")
        want = s.run(names)
    with tfnb.Session.open(tmp_path / "a") as s:
        assert len(s.buffer) == 1
        s.save(tmp_path / "b")
    with tfnb.Session.open(tmp_path / "b") as s:
        assert list(map(repr, s.run(names))) == list(map(repr, want))
        assert s.run(found) == 5


def test_loading_again_after_an_open_finds_the_trained_weights(s, tmp_path):
    module = tf.Module()
    module.w = tf.Variable(2.0)
    call = tf.function(lambda x: module.w * x, input_signature=[tf.TensorSpec([])], autograph=False)
    tf.saved_model.save(module, tmp_path / "model", call)

    def cells(s):
        inputs, outputs = s.load(tmp_path / "model").signatures["serving_default"]
        with s.cell("train"):
            step = v1.train.GradientDescentOptimizer(1.0).minimize(outputs["output_0"])
        s.run(step, {inputs["x"]: 3})
        return s.run(outputs["output_0"], {inputs["x"]: 1})

    assert cells(s) == -1
    s.save(tmp_path / "session")
    with tfnb.Session.open(tmp_path / "session") as opened:
        assert (cells(opened), opened.stale) == (-4, [])


def rewritten(path, change):
    with zipfile.ZipFile(VERSION_1) as old, zipfile.ZipFile(path, "w") as new:
        index = json.loads(old.read("session.json"))
        change(index)
        for name in old.namelist():
            new.writestr(name, json.dumps(index) if name == "session.json" else old.read(name))


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda path: None, "No such file"),
        (lambda path: path.touch(), "empty"),
        (lambda path: path.write_text("version https://git-lfs.github.com/spec/v1"), "Git LFS"),
        (lambda path: path.write_bytes(b"\x80\x04pickle"), "not a saved session"),
        (lambda path: path.write_bytes(VERSION_1.read_bytes()[:-30]), "truncated"),
        (lambda path: rewritten(path, lambda index: index.update(version=99)), "version 99"),
        (lambda path: rewritten(path, lambda index: index["session"]["nodes"].pop()), "damaged"),
    ],
)
def test_a_bad_file_is_named_with_the_cause(tmp_path, make, cause):
    make(tmp_path / "bad")
    with pytest.raises(tfnb.Error, match=f"bad.*{cause}"):
        tfnb.Session.open(tmp_path / "bad")


@pytest.mark.parametrize("version", [1, 2, 3, 4, "4_hosted", 5])
def test_rerunning_keras_cells_finds_the_weights_of_each_version(version):
    tf.random.set_seed(None)  # as when the files were written
    with tfnb.Session.open(Path(__file__).parent / f"keras_v{version}.tfnb") as s:
        names = [row["name"] + ":0" for row in s.variables()]
        trained, nodes = s.run(names), {row["name"] for row in s.nodes()}
        cell = keras_cells.run_all(s)
        assert all(map(np.array_equal, s.run(names), trained)) and not s.stale
        assert {name for name in nodes if name.endswith("/MatMul") and "grad" not in name} <= set(
            s.topological_order()
        )
        cell("weights", keras_cells.CELLS["weights"].replace("0.5", "0.25"))
        assert s.run("net/hidden/kernel:0").max() == 0.25


def test_a_keras_2_file_that_version_2_loaded_keeps_what_was_trained(monkeypatch):
    monkeypatch.chdir(Path(__file__).parent)
    with tfnb.Session.open("keras_2_v2.tfnb") as s:
        trained = {row["name"] + ":0": s.run(row["name"] + ":0") for row in s.variables()}
        loaded = s.load("keras_2.h5")
        np.testing.assert_equal({v.name: s.run(v) for v in loaded.variables}, trained)
        assert trained["net/head/bias:0"] == 1


def test_a_save_names_the_layers_that_only_a_plain_cell_holds(tmp_path):
    with tfnb.Session() as s:
        with s.cell():
            x = keras.Input((2,))
            features = keras.layers.Dense(2, name="base")(x)
        model = keras.Model(x, keras.layers.Dense(1, name="head")(features))
        model.compile("sgd", "mse")
        model.train_on_batch(np.ones((1, 2)), np.ones((1, 1)))
        with pytest.warns(tfnb.errors.Notice, match="Not saved.*the weights of head\\."):
            s.save(tmp_path / "a.tfnb")
