"""Each text that tfnb looks for in an error, provoked in plain TensorFlow."""

import signal

import pytest
import tensorflow as tf

from tfnb._tf import capi, messages

v1 = tf.compat.v1


def failure(build):
    with (
        tf.Graph().as_default(),
        v1.Session() as session,
        pytest.raises(tf.errors.OpError) as caught,
    ):
        fetches = [tensor.name for tensor in build()]
        session._extend_graph()
        capi.make_callable(session, [], fetches, [], None)()
    return caught.value.message


def run_failure(build):
    with (
        tf.Graph().as_default(),
        v1.Session() as session,
        pytest.raises(tf.errors.OpError) as caught,
    ):
        session.run(build())
    return caught.value


def test_the_node_to_blame():
    message = failure(lambda: [tf.debugging.check_numerics(tf.random.normal([]) / 0, "", "bad")])
    assert messages.nodes_blamed(message) == ["bad"]
    assert messages.without_markup(message).endswith("Inf values")


def test_the_heading_of_a_sessions_error():
    error = run_failure(lambda: tf.debugging.check_numerics(tf.random.normal([]) / 0, ""))
    assert error.message.startswith("Graph execution error:")
    assert messages.on_one_line(error.message).startswith("Detected at node")


def test_a_dead_fetch():
    error = run_failure(
        lambda: [tf.raw_ops.Switch(data=1, pred=v1.placeholder_with_default(True, []))[0]]
    )
    assert messages.dead_fetch(error.message) == 0


def test_an_iterator_without_a_dataset():
    def position():
        handle = v1.data.make_initializable_iterator(tf.data.Dataset.range(2))._iterator_resource
        return [tf.raw_ops.SerializeIterator(resource_handle=handle)]

    assert messages.is_uninitialized(failure(position))


def test_a_node_that_cannot_be_placed():
    def build():
        with tf.device("/cpu:7"):
            return [tf.constant(1, name="far")]

    name, sentence = messages.unplaceable(failure(build))
    assert name == "far" and "CPU:7" in sentence and "Make sure" not in sentence


def test_a_refused_import():
    with tf.Graph().as_default() as graph:
        tf.constant([1, 2], name="pair")
    graph_def = graph.as_graph_def(add_shapes=True)
    graph_def.node[0].attr["_output_shapes"].list.shape[0].dim[0].size = 3
    with pytest.raises(tf.errors.OpError) as caught:
        capi.import_fragment(tf.Graph(), graph_def, {})
    assert messages.contradicts_recorded_shapes(caught.value.message)
    assert messages.import_blames(caught.value.message, "pair")


def test_an_interrupt_during_a_run_is_one_or_is_recognized():
    previous = signal.signal(signal.SIGPROF, signal.default_int_handler)
    with tf.Graph().as_default(), v1.Session() as session:
        slow = tf.while_loop(lambda i: i < 300_000, lambda i: i + 1, [0])
        call = capi.make_callable(session, [], [tf.nest.flatten(slow)[0].name], [], None)
        try:
            with pytest.raises((KeyboardInterrupt, RuntimeError, SystemError)) as caught:
                signal.setitimer(signal.ITIMER_PROF, 0.02)
                call()
        finally:
            signal.setitimer(signal.ITIMER_PROF, 0)
            signal.signal(signal.SIGPROF, previous)
    assert caught.type is KeyboardInterrupt or messages.hides_interrupt(caught.value)
