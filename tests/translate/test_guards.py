"""What TensorFlow rejects, a translation rejects too."""

import numpy as np
import pytest
import tensorflow as tf

import tfnb

v1 = tf.compat.v1


@pytest.mark.parametrize(
    ("build", "good", "bad"),
    [
        (lambda a, b: tf.add_n([a, b]), (4, 3), (1, 3)),
        (tf.nn.bias_add, (3,), (1,)),
        (lambda a, b: v1.where(a > 0, a, b), (4, 3), (1, 3)),
        (
            lambda a, b: tf.raw_ops.ClipByValue(t=a, clip_value_min=b, clip_value_max=b),
            (4, 3),
            (1, 3),
        ),
    ],
)
def test_shapes_that_do_not_broadcast(s, build, good, bad):
    with s.cell("model"):
        a, b = v1.placeholder(tf.float32, [None, 3]), v1.placeholder(tf.float32, [None] * len(good))
        y = build(a, b)
    fast, ones = s.translate(inputs=[a, b], outputs=[y]), np.ones((4, 3), "f")
    assert fast.check(ones, np.ones(good, "f"), repeats=1).error == 0
    with pytest.raises(tf.errors.InvalidArgumentError):
        s.run(y, {a: ones, b: np.ones(bad)})
    with pytest.raises(tfnb.Error, match="does not broadcast"):
        fast(ones, np.ones(bad, "f"))


def checked(x):
    with tf.control_dependencies([tf.debugging.assert_positive(x, message="too low")]):
        return x * 2


def as_v1(x):
    v1.disable_control_flow_v2()
    try:
        return checked(x)
    finally:
        v1.enable_control_flow_v2()


@pytest.mark.parametrize("build", [checked, as_v1, tf.function(checked, autograph=False)])
def test_an_assertion_is_checked_at_each_call(s, build):
    with s.cell("model"):
        x = v1.placeholder(tf.float32, [None])
        y = build(x)
    fast = s.translate(inputs=[x], outputs=[y])
    assert fast(np.array([1, 2], "f"))[0].tolist() == [2, 4]
    with pytest.raises(tfnb.Error, match="Assert.*failed"):
        fast(np.array([1, -2], "f"))


def test_one_that_cannot_be_is_dropped_with_a_notice(s):
    with s.cell("model"):
        x = v1.placeholder(tf.float32, [2, 2])
        with tf.control_dependencies([tf.Assert(tf.linalg.det(x) > 0, [x])]):
            y = x * 2
    with pytest.warns(tfnb.Notice, match="do not check"):
        fast = s.translate(inputs=[x], outputs=[y])
    assert fast(np.ones((2, 2), "f"))[0].sum() == 8
