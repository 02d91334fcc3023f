import tensorflow as tf

from tfnb._tf.grappler import grappler_pass, import_verbatim


def graph_def():
    with tf.Graph().as_default() as graph:
        tf.add(tf.constant(1, name="one"), 2, name="three")
    return graph.as_graph_def()


def test_an_import_keeps_the_device_of_a_node_whose_partner_is_absent():
    source = graph_def()
    source.node[-1].device = "/device:CPU:1"
    source.node[-1].attr["_class"].list.s.append(b"loc:@absent")
    assert import_verbatim(source).get_operation_by_name("three").device == "/device:CPU:1"


def test_one_pass_runs_alone_on_a_tiny_graph():
    def ops_after(name):
        cpu = "/job:localhost/replica:0/task:0/device:CPU:0"
        return [node.op for node in grappler_pass(graph_def(), name, ["three"], [cpu]).node]

    assert ops_after("constfold") == ["Const"]
    assert "AddV2" in ops_after("pruning")
