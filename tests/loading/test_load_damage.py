"""Damaged files load, or give a tfnb.Error and leave the session as it was. Nothing aborts."""

import random
import shutil
from pathlib import Path

import pytest
import tensorflow as tf

import tfnb
from tfnb.formats import events, read

v1 = tf.compat.v1
pytestmark = pytest.mark.filterwarnings("ignore::tfnb.Notice")


@pytest.fixture(scope="module")
def sound(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sound")
    with tf.Graph().as_default() as graph, v1.Session() as session:
        x = v1.placeholder(tf.float32, [4], name="x")
        w = tf.Variable([1.0, 2.0])
        half = tf.split(tf.reshape(x, [2, 2]), 2)[0]
        y = tf.cond(x[0] > 0, lambda: half * w, lambda: half)
        session.run(w.initializer)
        v1.saved_model.simple_save(session, str(folder / "model"), {"x": x}, {"y": y})
    (folder / "graph.pb").write_bytes(graph.as_graph_def().SerializeToString())
    (folder / "graph.pbtxt").write_text(str(v1.GraphDef(node=graph.as_graph_def().node[:9])))
    events.write(folder / "log", graph_def=graph.as_graph_def(), summaries=[], step=0)
    return folder


def damaged(data, seed):
    rng, data = random.Random(seed), bytearray(data)
    if seed % 8 == 0:
        return data[: rng.randrange(len(data))]
    for _ in range(rng.choice([1, 1, 3])):
        data[rng.randrange(len(data))] = rng.choice([0, 1, 3, 127, rng.randrange(256)])
    return data


@pytest.mark.parametrize(
    "part",
    ["graph.pb", "graph.pbtxt", "log/*", "model/*.pb", "model/*/*.index", "model/*/*.data*"],
)
def test_damaged_models(s, sound, tmp_path, part):
    folder = shutil.copytree(sound, tmp_path / "copy")
    (file,), source = folder.glob(part), folder / part.partition("/")[0]
    data, refused = file.read_bytes(), 0
    for seed in range(40):
        file.write_bytes(damaged(data, seed))
        before = s.as_graph_def()
        try:
            assert all(node.outputs is not None for node in read.snapshot(source))
            s.load(source)
        except tfnb.Error as error:
            assert str(source) in str(error), seed
            assert s.as_graph_def() == before, seed
            refused += 1
    assert refused


def test_a_damaged_session_never_gives_other_weights(tmp_path):
    data = (Path(__file__).parents[1] / "saving" / "session_v1.tfnb").read_bytes()
    for seed in range(150):
        (tmp_path / "file").write_bytes(damaged(data, seed))
        try:
            s = tfnb.Session.open(tmp_path / "file")
        except tfnb.Error as error:
            assert "file" in str(error)
            continue
        with s:
            assert s.run("w:0") == -2


ABORTS = {
    "another dtype": """node { name: "a" op: "Const" attr { key: "dtype" value { type: DT_INT32 } }
        attr { key: "value" value { tensor { dtype: DT_QINT8 tensor_shape {} } } } }""",
    "at most 65,536 outputs": """node { name: "a" op: "Unpack" input: "x"
        attr { key: "num" value { i: 2147483647 } } }""",
    "enters 2 times": """node { name: "a" op: "Merge" input: ["x", "x", "b"] }
        node { name: "b" op: "NextIteration" input: "a" }""",
}


@pytest.mark.parametrize("cause", ABORTS)
def test_damage_that_would_abort_tensorflow_is_caught_first(s, tmp_path, cause):
    x = 'node { name: "x" op: "Placeholder" attr { key: "dtype" value { type: DT_FLOAT } } }'
    (tmp_path / "g").write_text(x + ABORTS[cause])
    assert "a" in read.snapshot(tmp_path / "g").nodes
    with pytest.raises(tfnb.Error, match=cause):
        s.load(tmp_path / "g")
