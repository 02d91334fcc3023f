import numpy as np
import pytest
import tensorflow as tf

import tfnb
from tfnb.probes.optimize.passes import PASSES

v1 = tf.compat.v1


@pytest.fixture
def y(s):
    with s.cell("model"):
        x = v1.placeholder(tf.float32, [None, 2], name="x")
        weights = tf.add(tf.ones([2, 3]), tf.constant([1.0, 2, 3]), name="weights")
        product = tf.matmul(tf.identity(x, name="same"), weights, name="product")
        active = tf.nn.relu(tf.nn.bias_add(product, [1.0, -9, 0], name="biased"), name="active")
        return tf.negative(active, name="y")


def test_folded_fused_and_removed(s, y):
    before = s.as_graph_def()
    result = s.optimize(y)
    assert "weights" in result["constfold"].folded
    assert set(result["remap"].fused) == {"product", "biased", "active"}
    assert any("same" in one.removed for one in result)
    assert result._after.nodes["active"].cell == "model"
    assert set(tfnb.diff(result["remap"].before, result["remap"].after).removed) == set(
        result["remap"].removed
    )
    assert list(result.to_frame()["nodes left"])[-1] == len(result.after.node) == 5
    assert "BiasAdd + Relu" in result._repr_html_()
    assert len(result._overlay().steps) == len(result) + 1
    assert s.as_graph_def() == before


def test_the_result_is_the_graph_that_a_run_executes(s, y):
    metadata = v1.RunMetadata()
    with tf.Graph().as_default(), v1.Session() as plain:
        tf.import_graph_def(s.as_graph_def(), name="")
        options = v1.RunOptions(output_partition_graphs=True)
        plain.run("y:0", {"x:0": np.ones((1, 2))}, options, metadata)
    ran = {n.name for n in metadata.partition_graphs[0].node if not n.name.startswith("_")}
    assert {node.name for node in s.optimize(y).after.node} == ran | {"x"}


def test_a_changed_node_says_what_changed(s, y):
    with s.cell("more"):
        twice = tf.add(y, y, name="twice")
        z = tf.exp(tf.multiply(tf.identity(twice, name="relay"), y, name="scaled"))
    rows = [row for one in s.optimize(z) for row in one.table if row["change"] == "changed"]
    how = {row["node"]: row["how"] for row in rows}
    assert "relay:0 → twice:0" in how["scaled"] and "same:0 → x:0" in how["product"]
    assert all("→" in text or "control inputs" in text for text in how.values()), how


def test_choosing_passes(s, y):
    assert [one.name for one in s.optimize(y, passes=list(PASSES))] == list(PASSES)
    assert s.optimize(y, passes=["constfold"])._after.nodes["active"].op == "Relu"
    with pytest.raises(tfnb.Error, match="no pass 'constant_folding'. Did you mean 'constfold'"):
        s.optimize(y, passes=["pruning", "constant_folding"])


def test_a_training_step_with_a_loop_is_not_applied(s, control_flow):
    with s.cell("model"):
        w = tf.Variable(2.0)
        y = tf.while_loop(lambda i, _: i < 3, lambda i, a: (i + 1, a * w), [0, 1.0])[1]
        step = v1.train.AdamOptimizer().minimize(y)
    assert "<img" in s.optimize(step)._repr_html_()
    assert s.run(w) == 2
