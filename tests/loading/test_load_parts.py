"""Weights that a checkpoint does not hold under their variables' own names."""

import numpy as np
import pytest
import tensorflow as tf
from tensorflow.core.protobuf import saved_model_pb2  # noqa: TID251
from tensorflow.python.distribute.sharded_variable import ShardedVariable  # noqa: TID251

import tfnb

v1 = tf.compat.v1
TABLE = np.arange(33, dtype="f").reshape(11, 3)


@pytest.mark.parametrize("axis", [0, 1])
def test_partitions_with_no_saver(s, tmp_path, axis):
    with tf.Graph().as_default() as graph, v1.Session() as session:
        split = v1.fixed_size_partitioner(2, axis)
        whole = tf.identity(v1.get_variable("e", [11, 3], partitioner=split), name="y")
        step = v1.train.MomentumOptimizer(1, 0.5).minimize(whole * TABLE)
        session.run(v1.global_variables_initializer())
        session.run(step)
        want, bare = (
            session.run({v.op.name: v for v in v1.global_variables()}),
            graph.as_graph_def(),
        )
        prefix = v1.train.Saver().save(session, str(tmp_path / "model"))
    loaded = s.load(bare, checkpoint=prefix)
    np.testing.assert_equal(s.run({v.op.name: v for v in loaded.variables}), want)


def test_shards_and_an_unnamed_variable_beside_an_asset(s, tmp_path):
    (tmp_path / "words.txt").write_text("red\ngreen\n")
    words = tf.lookup.TextFileInitializer(str(tmp_path / "words.txt"), tf.string, -2, tf.int64, -1)
    module = tf.Module()
    module.table, module.w = tf.lookup.StaticHashTable(words, 9), tf.Variable([1.0, 2, 3])
    module.e = ShardedVariable([tf.Variable(part, name="e") for part in np.array_split(TABLE, 3)])
    module.f = tf.function(
        lambda text: tf.nn.embedding_lookup(module.e, module.table.lookup(text)) * module.w,
        input_signature=[tf.TensorSpec([None], tf.string)],
        autograph=False,
    )
    tf.saved_model.save(module, tmp_path / "m")
    loaded = s.load(tmp_path / "m")
    assert not loaded.notices
    ends = loaded.signatures["serving_default"]
    got = s.run(ends.outputs["output_0"], {ends.inputs["text"]: ["green", "pink"]})
    np.testing.assert_equal(got, TABLE[[1, 9]] * [1, 2, 3])


def test_no_signature_and_an_ambiguous_function_are_named(s, tmp_path):
    module = tf.Module()
    module.f = tf.function(lambda x: x + 1, autograph=False)
    module.f(tf.ones(1)), module.f(tf.ones(2))
    tf.saved_model.save(module, tmp_path)
    with pytest.warns(tfnb.Notice, match="no signatures"):
        s.load(tmp_path)
    with pytest.raises(tfnb.Error, match="'lambda' fits __inference_.*, __inference_"):
        tfnb.show(tmp_path, function="lambda")


def test_a_variable_that_only_initialized_a_saved_one_is_not_called_untrained(s, tmp_path):
    """Keras before 3.16 exports the state of each seed generator so."""
    model = tf.Module()
    model.kept = tf.Variable([1.0, 2.0], name="kept")
    model.twice = tf.function(lambda: {"y": model.kept * 2}, input_signature=[])
    tf.saved_model.save(model, tmp_path, signatures=model.twice)
    with tf.Graph().as_default() as graph:
        kept, source = (
            tf.raw_ops.VarHandleOp(dtype=tf.float32, shape=[2], shared_name=name, name=name)
            for name in ("kept", "source")
        )
        value = tf.raw_ops.ReadVariableOp(resource=source, dtype=tf.float32)
        tf.raw_ops.AssignVariableOp(resource=kept, value=value, name="kept/Assign")
    path = tmp_path / "saved_model.pb"
    stored = saved_model_pb2.SavedModel.FromString(path.read_bytes())
    stored.meta_graphs[0].graph_def.node.extend(graph.as_graph_def().node[1:])
    path.write_bytes(stored.SerializeToString())
    loaded = s.load(tmp_path)
    assert not loaded.notices and [v.name for v in loaded.variables] == ["kept:0"]
    assert s.run(loaded.signatures["serving_default"].outputs)["y"].tolist() == [2, 4]
