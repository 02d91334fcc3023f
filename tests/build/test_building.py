"""Ordinary TensorFlow in cells, the buffer, merging and flushes."""

import collections

import keras
import numpy as np
import pandas as pd
import pytest
import tensorflow as tf

import tfnb

v1 = tf.compat.v1


def names(s):
    return [node.name for node in s.as_graph_def().node]


def test_flush_imports_only_new_nodes_and_maps_their_inputs(s):
    with s.cell("a"):
        x = v1.placeholder(tf.float32, [None], name="x")
        gate = tf.no_op(name="gate")
        tf.constant(7, name="unrelated")
    frame = s.buffer.to_frame()
    assert list(frame.name) == ["x", "gate", "unrelated"] and set(frame.cell) == {"a"}
    assert list(frame.line.diff()[1:]) == [1, 1]
    assert s.flush().input_map == {} and len(s.buffer) == 0
    with s.cell("b"), tf.control_dependencies([gate]):
        y = tf.square(x, name="y")
    flush = s.flush()
    assert flush.added == ["y"] and set(flush.input_map) == {"x:0", "^gate"}
    assert list(flush.fragment.node[0].input) == ["x", "^gate"]
    assert "^gate" in flush._repr_html_()
    assert s.run(y, {x: [3]}) == [9]
    assert tf.executing_eagerly()


def test_a_node_can_be_sent_after_those_in_its_scope(s):
    with s.cell():
        total = tf.constant(1) + 2
    assert (s.run("add/y:0"), s.run(total)) == (2, 3)


def test_equal_pure_ops_merge_and_feeding_one_leaves_the_other(s):
    with s.cell():
        x = v1.placeholder(tf.float32, [], name="x")
        a = x + 1
    with s.cell():
        b = x + 1
        total = tf.square(a) + 10 * tf.square(b)
    assert "add_1" not in names(s) and "Square_1" not in names(s)
    assert s.run(["add:0", "add_1:0", total], {x: 1}) == [2, 2, 44]
    assert s.run([a, b, total], {x: 1, a: 5}) == [5, 2, 65]
    assert s.run([a, b, total], {x: 1, b: 5}) == [2, 5, 254]
    assert s.run(total, {x: 1}) == 44


def test_stateful_ops_placeholders_and_other_names_never_merge(s):
    with s.cell():
        v = v1.Variable(0, use_resource=False)
        steps = [v1.assign_add(v, 1, use_locking=True) for _ in range(2)]
        noise = [tf.random.uniform([]) for _ in range(2)]
        holes = [v1.placeholder(tf.int32) for _ in range(2)]
        tf.constant(1.5, name="p"), tf.constant(1.5, name="q")
    s.run(steps)
    assert s.run(v) == 2
    assert len(set(s.run(noise))) == 2
    assert s.run(holes, dict(zip(holes, [1, 2], strict=True))) == [1, 2]
    assert {"p", "q"} <= set(names(s))


def test_initializers_run_once_in_dependency_order(s):
    with s.cell():
        a = tf.Variable(2.0, name="a")
        b = tf.Variable(a * 3, name="b")
        bump = a.assign_add(5.0)
    assert s.run(b) == 6
    s.run(bump)
    with s.cell():
        c = v1.get_variable("c", initializer=a + b, use_resource=False)
        keys = tf.lookup.KeyValueTensorInitializer(["k"], [4])
        found = tf.lookup.StaticHashTable(keys, -1).lookup(tf.constant(["k", "z"]))
    assert s.run([a, c, "b:0"]) == [7, 13, 6]
    assert list(s.run(found)) == [4, -1]


def test_initializer_that_needs_a_feed_says_so_and_blocks_nothing_else(s):
    with s.cell("fed"):
        start = v1.placeholder(tf.float32, [], name="start")
        v, other = tf.Variable(start, name="v"), tf.Variable(1.0)
    with pytest.warns(tfnb.Notice, match="needs a feed for 'start'"):
        s.flush()
    assert s.run(other) == 1
    with pytest.raises(tfnb.Error, match="initializer of 'v'.*feed for 'start'"):
        s.run(v)
    s.run(v.initializer, {start: 4})
    assert s.run(v) == 4


def build_training(cell, kind):
    keras.utils.set_random_seed(3)
    with cell():
        x = v1.placeholder(tf.float32, [None, 3], name="x")
        model = keras.Sequential([keras.layers.Dense(4, "tanh"), keras.layers.Dense(1)])
        y = model(x)
    with cell():
        loss = tf.reduce_mean(tf.square(y - 1))
    with cell():
        weights = [w.value for w in model.trainable_weights]
        if kind == "v1":
            step = v1.train.AdamOptimizer(0.05).minimize(loss, var_list=weights)
        else:
            optimizer, gradients = keras.optimizers.Adam(0.05), tf.gradients(loss, weights)
            step = tf.function(
                lambda: (optimizer.apply(gradients, model.trainable_weights), 0)[1]
            )()
    return x, loss, step


@pytest.mark.parametrize("kind", ["v1", "keras"])
def test_training_across_cells_matches_plain_tensorflow(s, kind):
    data = np.arange(6.0).reshape(2, 3)
    graph = tf.Graph()
    x, loss, step = build_training(graph.as_default, kind)
    with v1.Session(graph=graph) as plain:
        plain.run(v1.global_variables_initializer())
        want = [(plain.run(step, {x: data}), plain.run(loss, {x: data}))[1] for _ in range(2)]
    x, loss, step = build_training(s.cell, kind)
    got = [(s.run(step, {x: data}), s.run(loss, {x: data}))[1] for _ in range(2)]
    assert want[0] != want[1]
    np.testing.assert_allclose(got, want, rtol=1e-5)


def test_data_queues_summaries_functions_devices_and_colocation():
    with tfnb.Session(cpus=2) as s:
        with s.cell():
            item = v1.data.make_one_shot_iterator(tf.data.Dataset.range(2).map(lambda n: n * 5))
            item = item.get_next()
            queue = tf.queue.FIFOQueue(2, tf.int64)
            with tf.device("/cpu:1"):
                v = v1.Variable(2.0, use_resource=False, name="v")
        s.flush()
        with s.cell():
            put, take = queue.enqueue(item), queue.dequeue()
            with v1.colocate_with(v):
                near = tf.function(lambda t: t * t)(v) + 1
            v1.summary.scalar("near", near)
            merged = v1.summary.merge_all()
        s.run(put), s.run(put)
        assert [s.run(take), s.run(take)] == [0, 5]
        with pytest.raises(tf.errors.OutOfRangeError, match="IteratorGetNext.*line"):
            s.run(put)
        assert v1.Summary.FromString(s.run(merged)).value[0].simple_value == 5
        assert s._core.snapshot().nodes[near.op.name].colocated == ("v",)


def test_run_takes_what_session_run_takes(s):
    Pair = collections.namedtuple("Pair", "left right")
    with s.cell():
        x = v1.placeholder(tf.float32, [None, 2], name="x")
        words = v1.placeholder(tf.string, [None])
        sparse = v1.sparse_placeholder(tf.int32)
        ragged = v1.ragged.placeholder(tf.int32, 1, [])
        fetches = {
            "pair": Pair(tf.reduce_sum(x), [x, tf.no_op(), "x:0"]),
            "text": tf.strings.reduce_join(words),
            "sparse": tf.sparse.reorder(sparse),
            "ragged": ragged + 1,
        }
    got = s.run(
        fetches,
        {
            "x:0": pd.DataFrame({"a": [1, 2], "b": [3.0, 4.0]}),
            words: pd.Series(["a", "é"]),
            sparse: ([[1], [0]], [7, 8], [2]),
            ragged: v1.ragged.constant_value([[1], [2, 3]]),
        },
    )
    assert got["pair"].left == 10 and isinstance(got["pair"].left, np.float32)
    assert got["pair"].right[1] is None and got["pair"].right[2].tolist() == [[1, 3], [2, 4]]
    assert got["text"] == "aé".encode()
    assert got["sparse"].values.tolist() == [8, 7]
    assert got["ragged"].to_list() == [[2], [3, 4]]
    assert s.run([]) == []


@pytest.mark.parametrize(
    ("fetch", "feeds", "message"),
    [
        (
            "logits:0",
            {},
            r"feed for 'x' \(Placeholder, cell 'model', line \d+\) of type int32\[\?,2",
        ),
        ("logits:0", {"x:0": [1, 2]}, r"'x' \(.*line \d+\) takes int32\[\?,2\].*shape \(2,\)"),
        ("logits:0", {"x:0": [["a", "b"]]}, "does not convert"),
        ("logits:0", {"x:0": [[1.5, 2]]}, "cannot hold the 1.5"),
        ("logits:0", {"x:0": [[2**40, 2]]}, "cannot hold"),
        ("logist:0", {}, "Did you mean 'logits'"),
        ("logits:3", {}, "has 1 output"),
        (None, {}, "not a tensor"),
    ],
)
def test_mistakes_get_short_messages(s, fetch, feeds, message):
    with s.cell("model"):
        tf.negative(v1.placeholder(tf.int32, [None, 2], name="x"), name="logits")
    with pytest.raises(tfnb.Error, match=message) as caught:
        s.run(fetch, feeds)
    assert len(str(caught.value)) < 250


def test_a_fetched_array_is_the_callers_own(s):
    with s.cell():
        v, old = tf.Variable([1.0]), v1.Variable([1.0], use_resource=False)
        constant, step = tf.constant([1.0]), old.assign_add([1.0])
    first = s.run([v, constant, old])
    first[0][0] = first[1][0] = 9
    s.run(step)
    assert [*s.run([v, constant]), first[2]] == [[1], [1], [1]]


def test_an_error_inside_a_function_names_the_call(s):
    with s.cell("model"):
        x = v1.placeholder(tf.float32)
        y = tf.function(lambda t: tf.reshape(t, [7]))(x)
    with pytest.raises(tf.errors.InvalidArgumentError, match="PartitionedCall, cell 'model'"):
        s.run(y, {x: [1]})


def test_failed_flush_loses_nothing(s, monkeypatch):
    from tfnb._tf import capi

    with s.cell("good"):
        v = tf.Variable(3.0)
    waiting, real = len(s.buffer), capi.import_fragment

    def spoil(graph, fragment, input_map):
        fragment.node[-1].input.append("nowhere")
        return real(graph, fragment, input_map)

    with monkeypatch.context() as patch:
        patch.setattr(capi, "import_fragment", spoil)
        with pytest.raises(tfnb.Error, match="refused.*cell 'good'"):
            s.flush()
    assert len(s.buffer) == waiting == len(s.flush().added)
    assert s.run(v) == 3


def test_values_can_be_had_inside_the_cell_that_builds_them(s):
    for expected in (3, 6):
        with s.cell("all"):
            v = tf.Variable(0, name="v")
            step = v.assign_add(1)
            for _ in range(3):
                s.run(step)
            assert (v * 1).eval() == expected


def test_closed_and_reset_sessions_refuse_old_tensors(s):
    with s.cell():
        x = tf.constant(1, name="x")
    s.reset()
    assert names(s) == []
    with pytest.raises(tfnb.Error, match="another graph"):
        s.run(x)
    s.close()
    with pytest.raises(tfnb.Error, match="closed"):
        s.run("x:0")
