import numpy as np
import pytest
import tensorflow as tf

import tfnb
from tfnb.graph.snapshot import Snapshot
from tfnb.probes.placement.place import explain
from tfnb.runtime.scratch import unoptimized

v1 = tf.compat.v1


def cpu(index):
    return f"/job:localhost/replica:0/task:0/device:CPU:{index}"


def plain_partitions(s, fetch, feeds):
    """Devices and (sender, from, to) of a real run in plain TensorFlow."""
    metadata = v1.RunMetadata()
    config = unoptimized(v1.ConfigProto(device_count={"CPU": 3}))
    with tf.Graph().as_default() as graph, v1.Session(config=config) as plain:
        tf.import_graph_def(s.as_graph_def(), name="")
        plain.run([op for op in graph.get_operations() if op.name.endswith("/Assign")])
        plain.run(fetch, feeds, v1.RunOptions(output_partition_graphs=True), metadata)
    nodes = [node for part in metadata.partition_graphs for node in part.node]
    sends = [node.attr for node in nodes if node.op == "_Send"]
    return {node.name: node.device for node in nodes}, sorted(
        (
            send["tensor_name"].s.decode().split("_", 2)[2].removeprefix("_arg_")[:4],
            send["send_device"].s.decode(),
            send["recv_device"].s.decode(),
        )
        for send in sends
    )


def test_devices_and_transfers_are_those_of_a_real_run(s):
    with s.cell("model"):
        x = v1.placeholder(tf.float32, [None, 4], name="feed")
        with tf.device("/cpu:1"):
            w = tf.Variable(np.ones((4, 2), "f"), name="w")
            hidden = tf.matmul(x, w, name="hidden")
            first = tf.no_op(name="first")
        with tf.device("/cpu:2"), tf.control_dependencies([first]):
            y = tf.reduce_sum(hidden, name="total")
    feeds = {"feed:0": np.ones((5, 4))}
    placed = s.placement(y, feeds)
    devices, sends = plain_partitions(s, "total:0", feeds)
    assert {n: d for n, d in placed.devices.items() if n != "feed"}.items() <= devices.items()
    assert {"w", "hidden", "first", "total"} <= placed.devices.keys()
    assert sorted((t.tensor.lstrip("^")[:4], *t[1:3]) for t in placed.transfers) == sends
    sizes = {t.tensor: t.bytes for t in placed.transfers}
    assert sizes == {"feed:0": 80, "hidden:0": 40, "^first": 0, "total:0": 4}
    assert "total" in placed.partitions[cpu(2)]
    assert list(placed.transfers.to_frame()["to"]) == ["CPU:1", "CPU:2", "CPU:2", "CPU:0"]
    assert "recv hidden:0" in placed.partitioned.svg
    assert s.placement(y).transfers[0].bytes is None  # without a feed, the batch size is unknown


def test_nothing_runs(s, tmp_path, control_flow):
    @tf.function
    def write(value):
        tf.io.write_file(str(tmp_path / "inner"), "text")
        return value + 1

    with s.cell("effects"), tf.device("/cpu:1"):
        count = tf.Variable(0, name="count")
        queue = tf.queue.FIFOQueue(5, tf.int32, shapes=[[]])
        noise = tf.random.uniform([], seed=1)
        element = v1.data.make_one_shot_iterator(tf.data.Dataset.range(9)).get_next()
        endless = tf.while_loop(lambda i: i > 0, lambda i: write(i) * 0 + 1, [tf.constant(1)])
        effects = [count.assign_add(1), queue.enqueue(1), queue.dequeue(), noise, element, endless]
        effects += [write(count + 1), tf.io.write_file(str(tmp_path / "outer"), "text")]
        size = queue.size()
    assert s.placement(effects).devices["count"] == cpu(1)
    assert s.run([count, size, element]) == [0, 0, 0]
    assert not list(tmp_path.iterdir())
    with tf.Graph().as_default(), v1.Session() as plain:
        assert s.run(noise) == plain.run(tf.random.uniform([], seed=1))


def test_a_variable_stays_where_it_was_initialized(s):
    with s.cell("a"):
        v = tf.Variable(1.0, name="v")
    s.flush()
    with s.cell("b"), tf.device("/cpu:2"):
        bump = tf.raw_ops.AssignAddVariableOp(resource=v.handle, value=1.0, name="bump")
    placed = s.placement(bump)
    assert placed.devices["bump"] == s.trace(bump).devices["bump"] == cpu(0)
    assert placed.reasons == {"bump": "colocation with v"}
    assert placed._overlay().notes["bump"]["requested device"] == "CPU:2"


def test_soft_placement_and_its_absence(s):
    with tfnb.Session(config=v1.ConfigProto(allow_soft_placement=True)) as soft:
        for session in (s, soft):
            with session.cell("far"), tf.device("/cpu:7"):
                tf.constant(1.0, name="lost")
        assert soft.placement("lost:0").reasons == {"lost": "soft placement: there is no CPU:7"}
    with pytest.raises(tfnb.Error, match="'lost' .*cell 'far'.*CPU:0, CPU:1, CPU:2"):
        s.placement("lost:0")


def test_a_missing_kernel_is_told_from_a_missing_device():
    with tf.Graph().as_default() as graph, tf.device("/gpu:0"):
        tf.strings.lower("A", name="lower")
    available = [cpu(0), cpu(0).replace("CPU", "GPU")]
    reasons = explain(
        Snapshot.from_graph_def(graph.as_graph_def()), {"lower": cpu(0)}, available, {}
    )
    assert reasons == {"lower": "no kernel for StringLower on GPU"}


def test_sizes_that_depend_on_values_or_lie_in_bodies(s, control_flow):
    def body(i, row):
        with tf.device("/cpu:2"):
            return i + 1, tf.square(row, name="far")

    with s.cell("sizes"):
        x = v1.placeholder(tf.float32, [None], name="x")
        with tf.device("/cpu:1"):
            distinct = tf.unique(x, name="distinct").y
        looped = tf.while_loop(lambda i, _: i < 2, body, [0, x])[1]
    feeds = {x: [1, 1, 2, 3, 3]}
    assert [t.bytes for t in s.placement(distinct, feeds).transfers] == [20, 12]
    sizes = [t.bytes for t in s.placement(looped, feeds).transfers]
    assert sizes.count(20) == 2 and None not in sizes


def test_equal_nodes_are_sent_once(s):
    with s.cell("twins"):
        x = v1.placeholder(tf.float32, [2], name="x")
        with tf.device("/cpu:1"):
            a, b = tf.exp(x), tf.exp(x)
        total = a + b
    placed = s.placement(total)
    assert placed.devices["Exp"] == placed.devices["Exp_1"] == cpu(1)
    assert len(placed.transfers) == 2
