"""The table of effects against the op registry, and the faults that it ends."""

import os
import re

import pytest
import tensorflow as tf
from tensorflow.core.framework.op_def_pb2 import OpList
from tensorflow.python.client import pywrap_tf_session as c_api
from tensorflow.python.ops.data_flow_ops import StagingArea

import tfnb
from tfnb.graph import effects

v1 = tf.compat.v1
OPS = OpList.FromString(c_api.TF_GetBuffer(c_api.TF_GetAllOpList())).op
ACTS = re.compile(
    r"Assign|Apply|Scatter|Enqueue|Dequeue|Unstage|Stage$|Insert|Remove|Import|^Write|^Save|Clear"
    r"|GetNext|PyFunc|Send|Recv|Rpc|^Reader(Read|Re[s])|Take|^Initialize|^Delete|^Create|Print"
)


def test_every_stateful_op_changes_state_unless_it_is_known_not_to():
    stateful = [op for op in OPS if op.is_stateful or any(a.is_ref for a in op.input_arg)]
    assert len(stateful) > 400
    for op in stateful:
        state, changes = effects.of_op(op.name)
        assert state is not effects.State.NONE and not effects.is_pure(op.name), op.name
        assert changes or state is not effects.State.UNKNOWN, op.name
        if not changes and state is not effects.State.RUN:  # such as a TensorArray's
            assert not ACTS.search(op.name), op.name
    assert effects.of_op("AnOpOfALaterRelease") == (effects.State.UNKNOWN, True)
    assert all(map(effects.is_pure, ("MatMul", "ScatterNd", "BatchDataset", "StatelessWhile")))


def test_an_initializer_with_an_effect_in_a_function_waits_for_a_run_that_needs_it(cell):
    cell(
        "queue", "q = tf.queue.FIFOQueue(5, tf.float32, [()])\nfill = q.enqueue_many([[1.0, 2.0]])"
    )
    cell.run("fill")
    cell("variable", "w, size = tf.Variable(tf.function(lambda: q.dequeue())()), q.size()")
    assert [cell.run(name) for name in ("size", "w", "size")] == [2, 1, 1]


def test_a_click_changes_nothing_without_consent(s, tmp_path):
    calls = []
    with s.cell("all"):
        area = StagingArea([tf.float32], [()])
        put, (taken,), size = area.put([tf.constant(1.0)]), area.get(), area.size()
        cached = (
            tf.data.Dataset.range(9).cache(str(tmp_path / "c")).reduce(tf.cast(0, "int64"), tf.add)
        )
        called = tf.numpy_function(lambda: calls.append(1) or 1.0, [], tf.float64, stateful=False)
        inside = tf.function(
            lambda: tf.numpy_function(
                lambda: calls.append(1) or 1.0, [], tf.float64, stateful=False
            ),
            autograph=False,
        )()
    s.run(put)
    explorer = tfnb.explore(s)
    for tensor in (taken, cached, called, inside):
        explorer.selection = tensor
        assert explorer.value is None
    explorer.selection = size
    assert (explorer.value.value, os.listdir(tmp_path), calls) == (1, [], [])
    explorer.close()


@pytest.mark.parametrize("prefix", [None, "copy"])
def test_a_batch_of_sparse_tensors(s, prefix):
    def build():
        batch = v1.train.batch([tf.SparseTensor([[0]], [1.0], [2])], 2)
        return batch.values.name, v1.get_collection("queue_runners")[-1].enqueue_ops[0].name

    if prefix:
        with tf.Graph().as_default() as graph:
            names = build()
        values, enqueue = map(s.load(graph, prefix=prefix).__getitem__, names)
    else:
        with s.cell("batch"):
            values, enqueue = build()
    s.run(enqueue), s.run(enqueue)
    assert s.run(values).tolist() == [1, 1]
