import pytest
import tensorflow as tf

from tfnb._tf.capi import op_def
from tfnb.graph import calls
from tfnb.graph.snapshot import Ref, Snapshot


@pytest.mark.parametrize("op", sorted(calls.CALLERS))
def test_the_table_agrees_with_the_op_registry(op):
    call, definition = calls.CALLERS[op], op_def(op)
    assert set(call.functions) == {a.name for a in definition.attr if "func" in a.type}
    assert definition.input_arg[call.skipped].type_list_attr == call.input_types
    assert definition.output_arg[0].type_list_attr == call.output_types


def test_the_input_that_chooses_a_branch_reaches_no_argument():
    with tf.Graph().as_default() as graph:
        x = tf.compat.v1.placeholder(tf.float32, [], name="x")
        tf.cond(x > 0, lambda: x + 1, lambda: x - 1, name="choice")
    snapshot = Snapshot.from_graph_def(graph.as_graph_def())
    node = snapshot.nodes["choice"]
    branches = [snapshot.functions[name] for name in calls.functions_of(node.proto)]
    given = [list(calls.arguments(branch, node.op, node.inputs).values()) for branch in branches]
    assert given == [[Ref("x")], [Ref("x")]]
    assert calls.argument_index(node.op, node.inputs.index(Ref("x"))) == 0
