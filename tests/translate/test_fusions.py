"""OpenVINO fuses arithmetic into the op before it, and must keep operands whole and in order."""

import itertools

import numpy as np
import pytest
import tensorflow as tf

from tests.translate.cones import Cases
from tests.translate.generators import BINARY, BITWISE, DIVISIONS, FLOAT_BINARY, UNARY, Draw, kernel

RNG = np.random.default_rng(0)
IMAGE = RNG.uniform(0.5, 1.5, (2, 4, 4, 8)).astype("float32")
FILTER = RNG.uniform(0.1, 0.2, (1, 1, 8, 8)).astype("float32")
PER_CHANNEL = RNG.uniform(1, 2, 8).astype("float32")
HOSTS = {
    "mean": lambda x: tf.reduce_mean(x * x, -1, keepdims=True),
    "spatial sum": lambda x: tf.reduce_sum(x, [1, 2]) / 16,
    "matmul": lambda x: tf.reshape(x, [-1, 8]) @ FILTER[0, 0],
    "convolution": lambda x: tf.nn.conv2d(x, FILTER, 1, "SAME"),
    "pool": lambda x: tf.nn.avg_pool2d(x, 2, 2, "VALID"),
    "resize": lambda x: tf.image.resize(x, [8, 8]),
}
TAILS = {
    "rsqrt": lambda y: tf.math.rsqrt(y + 1e-3),
    "reciprocal": tf.math.reciprocal,
    "scalar over": lambda y: 3 / y,
    "vector over": lambda y: PER_CHANNEL / y,
    "scalar minus": lambda y: 3 - y,
    "vector minus": lambda y: PER_CHANNEL - y,
    "power of": lambda y: 3.0**y,
    "floor over": lambda y: 7.3 // y,
    "less": lambda y: tf.cast(tf.less(1.1, y), tf.float32),
}


@pytest.mark.parametrize("batch", [2, None])
@pytest.mark.parametrize("host", HOSTS)
def test_a_constant_first_operand_stays_first(s, host, batch):
    with s.cell():
        # An input for each, since a shared host has several consumers and is not fused.
        inputs = [tf.compat.v1.placeholder(tf.float32, [batch, 4, 4, 8]) for _ in TAILS]
        outputs = [tail(HOSTS[host](x)) for x, tail in zip(inputs, TAILS.values(), strict=True)]
    got = s.translate(inputs=inputs, outputs=outputs)(*[IMAGE] * len(inputs))
    wanted = s.run(outputs, dict.fromkeys(inputs, IMAGE))
    pairs = zip(TAILS, got, wanted, strict=True)
    assert [name for name, a, b in pairs if not np.allclose(a, b, 1e-4, 1e-5)] == []


@pytest.mark.parametrize("mode", ["static", "batch"])
def test_a_nan_or_an_infinity_is_seen_after_each_host(mode):
    cases = Cases(mode)
    tests = [tf.math.is_nan, tf.math.is_inf, tf.math.is_finite]
    for host, test, odd in itertools.product(HOSTS, tests, [np.nan, np.inf]):
        if host != "resize":  # which neighbours an infinity spoils there is not defined
            image = IMAGE.copy()
            image[0, 1, 1, 2] = odd
            cases.add(lambda x, host, test=test: test(HOSTS[host](x)), image, host=host)
    cases.check()


@pytest.mark.parametrize("mode", ["static", "batch"])
@pytest.mark.parametrize("careful", [False, True])
def test_an_operand_can_be_read_again_after_each_op(mode, careful):
    """Fused ops share registers, and which ones an op spoils depends on the CPU."""

    def reread(*inputs, name, index):
        operands = [x + x for x in inputs]
        return tf.cast(kernel(name)(*operands), inputs[0].dtype) + operands[index]

    cases = Cases(mode)
    reals = np.float32([0.11, -0.23, 0.37, 0.9, -1.3, 2.1, np.nan, np.inf, -np.inf, 0.61, 0])
    whole = np.arange(1, 12, dtype="int32")
    for name in UNARY:
        cases.add(reread, reals, name=name, index=0)
    for names, values in [(FLOAT_BINARY, reals), (BINARY + BITWISE + DIVISIONS, whole)]:
        for name, index in itertools.product(names, range(2)):
            cases.add(reread, values, np.roll(values, 2), name=name, index=index)
    cases.check(careful=careful)


@pytest.mark.parametrize("mode", ["static", "batch"])
def test_channels_that_are_shuffled_before_a_convolution(mode):
    def gathered(x, order):
        return tf.gather(x, order, axis=3)

    def joined(x, order):
        parts = tf.split(x, 4, 3)
        return tf.concat([parts[index] for index in order], 3)

    d, cases = Draw(0), Cases(mode)
    weights = d.array([3, 3, 4, 2])
    for shuffle, order in itertools.product([gathered, joined], itertools.permutations(range(4))):
        cases.add(
            lambda x, order, f=shuffle: tf.nn.conv2d(f(x, order) * 2, weights, 1, "SAME"),
            d.array([1, 3, 3, 4]),
            order=order,
        )
    cases.check(1e-4, 1e-4)
