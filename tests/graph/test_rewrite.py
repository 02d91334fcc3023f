import pytest
import tensorflow as tf

from tfnb.graph import edit, rewrite
from tfnb.graph.snapshot import Output, Ref, Snapshot


def graph(*nodes):
    return Snapshot({}).with_nodes(nodes)


def test_a_cut_gives_a_later_output_a_placeholder_of_its_own():
    split = edit.new_node("split", "Unpack", [Ref("x")], T=tf.float32, num=2)._replace(cell="c")
    total = edit.new_node("total", "AddV2", [Ref("split"), Ref("split", 1)], T=tf.float32)
    row = Output("float32", (3,))
    cut, moved = rewrite.cut(graph(split, total), {Ref("split"): row, Ref("split", 1): row})
    assert moved == {Ref("split", 1): Ref("split/output_1")}
    assert cut.nodes["total"].inputs == (Ref("split"), Ref("split/output_1"))
    for node in (cut.nodes["split"], cut.nodes["split/output_1"]):
        assert (node.op, node.inputs, node.outputs, node.cell) == ("Placeholder", (), (row,), "c")


def test_merged_nodes_leave_their_names_with_the_one_that_stays():
    a, b = (edit.constant(name, 1.0, tf.float32) for name in "ab")
    total = edit.new_node("total", "AddV2", [Ref("a"), Ref("b")], ["b"], T=tf.float32)
    merged = rewrite.merge(graph(b, a, total), {"b": "a"})
    assert {node.name: node.merged for node in merged} == {"a": ("b",), "total": ()}
    assert merged.nodes["total"].sources == ("a", "a", "a")


def test_only_pruning_drops_colocation_with_nodes_that_go():
    whole = graph(edit.new_node("a", "NoOp"), edit.new_node("b", "NoOp")._replace(colocated=("a",)))
    assert [node.colocated for node in rewrite.upstream(whole, ["b"])] == [("a",)]
    assert [node.colocated for node in rewrite.prune(whole, ["b"], {})] == [()]


@pytest.mark.parametrize(
    ("op", "key", "before", "loaded", "reopened"),
    [
        (
            "PyFunc",
            "token",
            b"pyfunc_0",
            b"lost_pyfunc_0",
            b"a_python_function_of_an_earlier_process__re_run_its_cell",
        ),
        (
            "IdentityN",
            "_gradient_op_type",
            b"CustomGradient-7",
            b"CustomGradientLeftInPython",
            b"CustomGradient_of_an_earlier_process__re_run_its_cell",
        ),
    ],
)
def test_the_sentinels_for_lost_python_code(op, key, before, loaded, reopened):
    proto = tf.compat.v1.NodeDef(op=op, attr={key: edit.attr_value(before)})
    assert rewrite.disowning(proto, foreign=True) == {key: loaded}
    rewrite.disown_python(proto)
    assert proto.attr[key].s == reopened
