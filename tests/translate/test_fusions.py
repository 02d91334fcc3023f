"""OpenVINO fuses arithmetic into the op before it, and must keep the operands in their order."""

import numpy as np
import pytest
import tensorflow as tf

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
