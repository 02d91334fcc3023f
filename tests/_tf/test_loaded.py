"""What tfnb._tf.loaded, registry and sources lean on, in a plain graph."""

import pytest
import tensorflow as tf
from tensorflow.core.protobuf.control_flow_pb2 import ControlFlowContextDef

from tfnb._tf import inference, loaded, sources
from tfnb._tf.tf2.building import eagerly

v1 = tf.compat.v1


def reimported(graph):
    graph_def = graph.as_graph_def()
    for node in graph_def.node:
        if node.op in loaded.GRADIENTS:
            node.attr["_gradient_op_type"].s = loaded.GRADIENTS[node.op].encode()
    with tf.Graph().as_default() as copy:
        tf.import_graph_def(graph_def, name="")
    return copy


def test_a_variable_is_wrapped_and_a_call_is_differentiated():
    with tf.Graph().as_default() as graph:
        w = tf.Variable(3.0, name="w")
        tf.identity(tf.function(lambda: w * w, autograph=False)(), name="y")
    with reimported(graph).as_default() as copy, v1.Session() as session:
        w = loaded.variable(copy, "w", "w/Read/ReadVariableOp", "w/Assign", True)
        gradients = tf.gradients(copy.get_tensor_by_name("y:0"), w)
        session.run(w.initializer)
        assert session.run(gradients) == [6]
        assert inference.held_by(w.handle) == (("float32", ()),)


def test_a_v1_loop_with_an_array_is_differentiated():
    v1.disable_control_flow_v2()
    try:
        with tf.Graph().as_default() as graph:
            tf.identity(tf.map_fn(tf.square, tf.constant([1.0, 2.0], name="x")), name="y")
    finally:
        v1.enable_control_flow_v2()
    described = ControlFlowContextDef(
        while_ctxt=graph.get_collection("while_context")[0].to_proto()
    )
    with reimported(graph).as_default() as copy, v1.Session() as session:
        ((key, context),) = loaded.adopt_contexts(copy, [described])
        assert (key, loaded.pivots(context)[0].type) == ("while_context", "LoopCond")
        (gradient,) = tf.gradients(*map(copy.get_tensor_by_name, ("y:0", "x:0")))
        assert session.run(gradient).tolist() == [2, 4]


def test_shapes_and_constants_are_worked_out():
    with tf.Graph().as_default() as graph:
        y = tf.negative(v1.placeholder(tf.int32, [None, 2]), name="y")
        assert inference.evaluate_constant(tf.constant(2) + 1) == 3
        assert inference.evaluate_constant(y) is None
    assert inference.infer_outputs(graph.as_graph_def())["y"] == (("int32", (None, 2)),)


def test_traces_are_listed_without_making_one():
    function = tf.function(lambda: 1)
    assert sources.traces(function) == []
    with tf.Graph().as_default(), eagerly():
        assert function() == 1
    assert len(sources.traces(function)) == 1


def test_records_are_read_up_to_the_damage(tmp_path):
    path = tmp_path / "records"
    with tf.io.TFRecordWriter(str(path)) as writer:
        writer.write(b"one"), writer.write(b"two")
    path.write_bytes(path.read_bytes()[:-1])
    records = sources.records(str(path))
    assert next(records) == b"one"
    with pytest.raises(tf.errors.DataLossError):
        next(records)
