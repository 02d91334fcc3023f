"""Interrupts, timeouts, compaction, threads and runs apart."""

import os
import signal
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import tensorflow as tf

import tfnb
from tests.cells import namespace
from tfnb._tf import logs
from tfnb.runtime import small_runs

STATE = """
v = tf.Variable(1.0, name='v'); r = v1.Variable([b'a\\0'], use_resource=False)
fixed = tf.lookup.StaticHashTable(tf.lookup.KeyValueTensorInitializer([1], [10]), -1)
mutable = tf.lookup.experimental.MutableHashTable(tf.string, tf.int32, -1)
full, empty = tf.queue.FIFOQueue(5, tf.int32), tf.queue.FIFOQueue(5, tf.int32, [()], name='empty')
item = v1.data.make_one_shot_iterator(tf.data.Dataset.range(9)).get_next()
change = [v.assign(5.0), r.assign([b'b\\0']), mutable.insert(['k'], [3]), full.enqueue(8), item]
found = fixed.lookup(tf.constant(1)), mutable.lookup(tf.constant('k'))
look = [v, r[0], *found, full.dequeue(), item]
wait, wait_many, put = empty.dequeue(), empty.dequeue_many(2, name='many'), empty.enqueue(4)
forever = tf.while_loop(lambda i: i >= 0, lambda i: i * 1, [tf.cast(v, tf.int32)])
"""
AFTER_CHANGE = [5, b"b\0", 10, 3, 8, 1]


def interrupted(cell, name):
    timer = threading.Timer(1.0, os.kill, (os.getpid(), signal.SIGINT))
    timer.start()
    try:
        with pytest.raises(KeyboardInterrupt) as caught:
            cell.s.run(cell[name], timeout=60)
    finally:
        timer.cancel()
    return str(caught.value)


@pytest.mark.parametrize("blocked", ["wait", "forever"])
def test_interrupt_keeps_variables_tables_queues_and_iterators(cell, blocked):
    cell("state", STATE)
    cell.run("change")
    assert "No state was lost" in interrupted(cell, blocked)
    assert cell.run("look") == AFTER_CHANGE
    cell.run("put")
    assert cell.run("wait") == 4  # no abandoned dequeue has eaten it


def test_interrupt_names_what_it_loses(cell):
    cell("state", STATE + "noise = tf.random.uniform([], seed=1, name='noise')")
    cell.run("noise")
    message = interrupted(cell, "wait_many")
    assert "elements that many had taken" in message and "seeded noise" in message


SHUFFLED = """
shuffled = tf.queue.RandomShuffleQueue(9, 4, tf.int32, [()], name='shuffled')
some, more = shuffled.enqueue_many([[1, 2, 3]]), shuffled.enqueue_many([[4, 5]])
one, close, rest = shuffled.dequeue(), shuffled.close(), shuffled.dequeue_up_to(9)
"""


def test_a_shuffle_queue_below_its_minimum_outlasts_an_interrupt(cell):
    cell("state", STATE + SHUFFLED)
    cell.run("some")
    assert "No state was lost" in interrupted(cell, "wait")
    cell.run("more")  # so it is still open
    cell.run("close")
    assert sorted(cell.run("rest")) == [1, 2, 3, 4, 5]


def test_an_interrupt_names_the_shuffle_queue_that_it_was_waiting_for(cell):
    cell("state", STATE + SHUFFLED)
    cell.run("change")
    cell.run("some")
    assert "State lost: shuffled." in interrupted(cell, "one")
    assert cell.run("look") == AFTER_CHANGE


@pytest.mark.parametrize("blocked", ["wait", "forever"])
def test_timeout(s, cell, blocked):
    cell("state", STATE)
    cell.run("change")
    with pytest.raises(tf.errors.DeadlineExceededError):
        s.run(cell[blocked], timeout=0.2)
    assert cell.run("look") == AFTER_CHANGE


def test_retired_constants_are_dropped_and_state_is_carried_over(s, cell):
    cell("state", STATE)
    cell.run("change")
    first_graph, tensors = s._core.runtime.live, []
    for number in range(25):
        cell("big", f"big = tf.constant(np.arange(250_000.0) + {number}); top = big[0]")
        tensors.append(cell["big"])
        assert cell.run("top") == number
    assert first_graph.closed
    assert cell.run("look") == AFTER_CHANGE
    with pytest.raises(tfnb.Error, match="older than the undo history"):
        s.run(tensors[0])
    s.undo()
    assert s.run(tensors[-2])[0] == 23


def test_a_seeded_stream_inside_a_function_goes_on_while_constants_retire(cell):
    source = "noise = tf.function(lambda: tf.random.uniform([], seed=1))()"
    names = namespace()
    with tf.Graph().as_default(), tf.compat.v1.Session() as plain:
        exec(source, names)
        stream = [plain.run(names["noise"]) for _ in range(6)]
    cell("noise", source)
    for number, drawn in enumerate(stream):
        cell("big", f"top = tf.constant(np.arange(1e6) + {number})[0]")
        assert [cell.run("top"), cell.run("noise")] == [number, drawn]
    assert len(set(stream)) == 6


def test_threads_share_one_session(s, cell):
    cell("count", "n = v1.Variable(0, use_resource=False); up = n.assign_add(1, use_locking=True)")

    def work(number):
        for step in range(15):
            with s.cell(f"cell {number}"):
                value = tf.Variable(step) + number
            assert s.run([value, cell["up"]])[0] == step + number

    with ThreadPoolExecutor(3) as pool:
        list(pool.map(work, range(3)))
    assert cell.run("n") == 45


def test_a_blocked_run_does_not_hold_up_other_threads(s, cell):
    cell("state", STATE)
    with ThreadPoolExecutor(1) as pool:
        waiting = pool.submit(s.run, cell["wait"], timeout=60)
        cell("later", "put_later = empty.enqueue(6)")
        cell.run("put_later")
        assert waiting.result() == 6


def test_a_run_apart_sees_current_variables_and_leaves_streams_alone(s, cell, monkeypatch):
    monkeypatch.setattr(small_runs, "LARGE_GRAPH_NODES", 0)
    source = "v = tf.Variable([1.0]); up = v.assign_add([1.0]); y = v * 2\n"
    cell("a", source + "noise = tf.random.uniform([], seed=3)")
    with tf.Graph().as_default(), tf.compat.v1.Session() as plain:
        noise = tf.random.uniform([], seed=3)
        stream = [plain.run(noise) for _ in range(3)]
    for step, drawn in enumerate(stream, start=1):
        cell(None, "z = y + 1; noisy = noise * 1")
        np.testing.assert_equal([cell.run("y"), cell.run("z")], [[2 * step], [2 * step + 1]])
        assert cell.run("noisy") == drawn
        cell.run("up")
    assert len(s._core.runtime._small_runs._graph) > 0


@pytest.mark.parametrize(
    ("source", "apart"),
    [
        ("v.assign(v * 2 + x)", True),
        ("[u + 1, v.assign(u * x), u * x]", True),
        ("v.assign(v + x, read_value=False)", True),
        ("v.assign(x)", True),
        ("v.assign(v + x) * 2", False),
        ("v.assign_add(x)", True),
        ("[x * 2, v.assign_sub(x * 2)]", True),
        ("v.assign_add(x + 0 * tf.random.uniform([]), read_value=False)", True),
        ("v.assign_add(x + tf.random.uniform([], seed=1))", False),
        ("[v.assign(v + x), u.assign(u * x)]", False),
    ],
)
def test_an_assignment_apart_does_what_plain_tensorflow_does(s, cell, monkeypatch, source, apart):
    monkeypatch.setattr(small_runs, "LARGE_GRAPH_NODES", 0)
    source = (
        f"x = v1.placeholder('float32', [1]); v, u = map(tf.Variable, ([1.], [5.]))\ny={source}"
    )
    cell("a", source)
    names = namespace()
    with tf.Graph().as_default(), tf.compat.v1.Session() as plain:
        exec(source, names)
        plain.run(tf.compat.v1.global_variables_initializer())
        for step in range(3):
            got = cell.run("y", x=[step + 2])
            np.testing.assert_equal(got, plain.run(names["y"], {names["x"]: [step + 2]}))
            if step == 0:
                (plan,) = s._core.runner._resolved.values()
                assert (plan.prepared.credit is not None) == apart
            np.testing.assert_equal(cell.run("v"), plain.run(names["v"]))


def test_a_run_that_is_cut_off_leaves_no_log(s, cell, capfd):
    cell("m", "endless = tf.while_loop(lambda i: i > 0, lambda i: [i * 1], [1])")
    cell("q", "blocked = tf.queue.FIFOQueue(1, tf.float32).dequeue()")
    for name in ("endless", "blocked"):
        with pytest.raises(tf.errors.DeadlineExceededError):
            s.run(cell[name], timeout=0.05)
    with logs.quiet_cancelling():
        os.write(2, b"W0000 queue_base.cc:287] q: Skipping cancelled dequeue attempt\nkept\n")
    assert capfd.readouterr().err == "kept\n"
