"""TensorFlow still calls the draft's overrides of its private API, where the draft relies on it."""

import tensorflow as tf
from tensorflow.python.framework import auto_control_deps

from tfnb._tf import draft_ops

v1 = tf.compat.v1


def test_a_scoped_export_lists_nodes_through_nodes_by_id(cell):
    cell("a", "with tf.name_scope('m'): x = tf.constant(1, name='x'); tf.abs(x, name='dropped')")
    cell("a", "with tf.name_scope('m'): x = tf.constant(2, name='x')")
    cell("b", "meta = v1.train.export_meta_graph(export_scope='m')")
    # TensorFlow's own table still holds the first x and the dropped node.
    (node,) = cell["meta"].graph_def.node
    assert (node.name, node.attr["value"].tensor.int_val) == ("x", [2])


def test_an_import_returns_ops_through_get_operation_by_tf_operation(cell):
    with tf.Graph().as_default() as source:
        tf.constant(1, name="c")
    cell.names["source"] = source.as_graph_def()
    cell("a", "tf.constant(0, name='first')")
    for _ in range(2):  # the second op's physical name is one that no lookup by name knows
        cell("b", "(op,) = tf.import_graph_def(source, return_elements=['c'], name='m')")
        assert isinstance(cell["op"], tf.Operation) and cell["op"].name == "m/c"
        assert cell.s.run(cell["op"].outputs[0]) == 1


def test_automatic_dependencies_are_reported_through_add_control_inputs(s):
    with s.cell("a"):
        graph, v = v1.get_default_graph(), tf.Variable(1.0)
        with auto_control_deps.AutomaticControlDependencies():
            first = tf.raw_ops.AssignVariableOp(resource=v.handle, value=2.0)
            second = tf.raw_ops.AssignAddVariableOp(resource=v.handle, value=3.0)
            graph.changed.pop(second, None)
        assert second.control_inputs == [first]
        assert second in graph.changed


def test_an_imports_dependencies_are_reported_through_add_control_inputs(s):
    with tf.Graph().as_default() as source:
        tf.no_op(name="late")
    with s.cell("a"):
        graph, gate = v1.get_default_graph(), tf.no_op(name="gate")
        with tf.control_dependencies([gate]):
            (op,) = tf.import_graph_def(source.as_graph_def(), return_elements=["late"])
        assert op.control_inputs == [gate]
        assert op in graph.changed


def test_a_forwarded_tensor_is_wired_fed_and_fetched_through_as_tf_output(s):
    with s.cell("a"):
        graph = v1.get_default_graph()
        original, copy = tf.constant(1, name="original"), tf.constant(2, name="copy")
        rewired = tf.negative(tf.constant(3))
        draft_ops.forward(copy.op, original.op)
        made = tf.negative(copy)
        rewired.op._update_input(0, copy)
        for tensor in (made, rewired):
            assert draft_ops.input_names(tensor.op) == [("original", 0)]
        with v1.Session(graph=graph) as session:
            assert session.run(copy) == 1
            assert session.run(made, {copy: 5}) == -5
