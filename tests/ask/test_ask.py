import numpy as np
import pytest
import tensorflow as tf

import tfnb

v1 = tf.compat.v1


@pytest.fixture
def w(s):
    with s.cell("model"):
        x = v1.placeholder(tf.float32, [None, 3], name="x")
        with tf.name_scope("net/dense"):
            w = tf.Variable(np.ones((3, 2), "f"), name="w")
        y = tf.matmul(x, w, name="y")
        left, right = tf.split(y, 2, axis=1, name="halves")
        v1.summary.histogram("left", left)
        tf.negative(right, name="z")
        tf.constant("<b>", name="text")
    return w


def test_a_node_is_described_by_its_op_def(s, w):
    info = s.describe("y:0")
    assert info.op_def.name == "MatMul" and "Multiply the matrix" in info.doc
    assert info.inputs.rows[0] == ("a", "x:0", "float32", (None, 3))
    assert (info.attrs["transpose_a"], info.attrs["T"]) == (False, tf.float32)
    assert [row["argument"] for row in s.describe("halves").outputs] == ["output[0]", "output[1]"]
    assert s.describe(w).op == "VarHandleOp"
    assert all(name in s.describe(name)._repr_html_() for name in s.topological_order())


def test_shapes_are_read_and_refined(s, w):
    assert (s.shape("y").as_list(), s.shape(w), s.shape("net/dense/w")) == (
        [None, 2],
        [3, 2],
        [3, 2],
    )
    s.run("y:0", {"x:0": np.ones((1, 3))})
    assert s.set_shape("x", [5, None]) == [5, 3]
    assert str(s._core.snapshot().nodes["x"].outputs[0]) == "float32[5,3]"
    with pytest.raises(tfnb.Error, match="shape"):
        s.run("y:0", {"x:0": np.ones((1, 3))})
    with pytest.raises(tfnb.Error, match="'x'.*cannot be refined"):
        s.set_shape("x", [6, 3])


def test_handles_tell_what_they_hold(s, w):
    with s.cell("state"):
        queue = tf.queue.FIFOQueue(1, [tf.int32, tf.string], [[2], []])
    assert s.handle_data(w) == s.handle_data("net/dense/w") == [tf.TensorSpec([3, 2])]
    assert s.handle_data(queue.queue_ref) == [
        tf.TensorSpec([2], tf.int32),
        tf.TensorSpec([], tf.string),
    ]
    with pytest.raises(tfnb.Error, match="not a handle"):
        s.handle_data("y")


def test_constants_are_evaluated_without_a_run(s, w):
    with s.cell("more"):
        known = tf.range(3) * tf.raw_ops.Shape(input=tf.zeros([4]))
        unknown = [tf.random.uniform([]), v1.placeholder_with_default(1, []) + 1]
    assert s.constant_value(known).tolist() == [0, 4, 8]
    assert [s.constant_value(tensor) for tensor in (*unknown, "y", w)] == [None] * 4
    assert s.flushes == []


def test_neighbours_and_order(s, w):
    ancestors = s.ancestors("y")
    assert set(ancestors) == {"x", "net/dense/w", "y/ReadVariableOp"}
    assert s.consumers("halves:1") == ["z"]
    assert set(s.consumers("halves")) == {"z", "left"}
    assert s.consumers("x", indirect=True)[:2] == ["y", "halves"]
    place = {name: index for index, name in enumerate(s.topological_order())}
    assert all(place[source] < place[n.name] for n in s._core.snapshot() for source in n.sources)


def test_tables(s, w):
    nodes = s.nodes().to_frame().set_index("name")
    assert tuple(nodes.loc["y", ["op", "outputs", "cell"]]) == ("MatMul", "float32[?,2]", "model")
    assert [row[:5] for row in s.variables().rows] == [("net/dense/w", "float32", (3, 2), 6, True)]
    scopes = s.scopes().to_frame().set_index("scope")
    assert tuple(scopes.loc["net"]) == (1, nodes.index.str.startswith("net/").sum(), 1, 6)
    assert s.summaries().rows[0][:4] == ("left:0", "HistogramSummary", "left", "halves:0")
