import numpy as np
import pytest
import tensorflow as tf

import tfnb
from tests.view.graphs import built, graph_def, placeholder
from tfnb.graph import functions
from tfnb.graph.diff import compare
from tfnb.graph.snapshot import Ref, Snapshot


def model(scale=2.0, inner=tf.sin, device="", swap=False):
    def build():
        x, y = placeholder("x"), placeholder("y")
        with tf.device(device):
            difference = tf.subtract(*((y, x) if swap else (x, y)), name="difference")
        scaled = difference * scale
        tf.cond(x[0, 0] > 0, lambda: tf.function(lambda v: inner(v))(scaled), lambda: y)

    return build


def test_order_and_function_names_do_not_matter():
    first, second = graph_def(model()), graph_def(model())
    nodes = list(second.node)[::-1]
    a, b = (
        Snapshot.from_graph_def(first),
        Snapshot.from_graph_def(type(second)(node=nodes, library=second.library)),
    )
    assert not a.functions.keys() & b.functions.keys()
    assert not compare(a, b)


@pytest.mark.parametrize(
    ("change", "node", "reason"),
    [
        ({"scale": 3.0}, "mul/y", "value 2.0 → 3.0"),
        ({"inner": tf.cos}, "cond", "then_branch differs"),
        ({"device": "/cpu:0"}, "difference", "device none → /device:CPU:0"),
        ({"swap": True}, "difference", "input 0 x:0 → y:0, input 1 y:0 → x:0"),
    ],
)
def test_each_change_is_laid_at_its_node(change, node, reason):
    assert compare(built(model()), built(model(**change))).reasons == {node: reason}


def test_added_and_removed():
    found = compare(built(lambda: tf.sin(placeholder())), built(lambda: tf.cos(placeholder())))
    assert (found.added, found.removed, found.changed) == (["Cos"], ["Sin"], [])


def test_defaults_and_tensor_encodings_do_not_matter():
    def build():
        tf.matmul(placeholder(), tf.constant(np.ones((4, 4), "float32"), name="w"), name="y")

    full, stripped = graph_def(build), graph_def(build)
    del stripped.node[2].attr["transpose_a"]
    stripped.node[1].attr["value"].tensor.CopyFrom(tf.make_tensor_proto(1.0, shape=[4, 4]))
    assert not compare(Snapshot.from_graph_def(full), Snapshot.from_graph_def(stripped))


def test_a_body_numbers_the_ports_of_each_result():
    @tf.function
    def top(values):
        return tf.math.top_k(values, 2).indices + tf.cast(tf.split(values, 2, 1)[1], tf.int32)

    snapshot = built(lambda: top(placeholder()))
    (name,) = functions.called(snapshot, snapshot.nodes["PartitionedCall"]).values()
    body = functions.body(snapshot, name)
    assert body.nodes["add"].inputs[0] == Ref("TopKV2", 1)
    assert body.nodes["Cast"].inputs == (Ref("split", 1),)
    assert body.output(Ref("TopKV2", 1)).dtype == "int32"
    assert [node.op for node in body if node.op.startswith("_")] == ["_Arg", "_Retval"]
    with pytest.raises(tfnb.Error, match=f"no function 'top'. Try {name}"):
        functions.body(snapshot, "top")
