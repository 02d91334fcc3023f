"""Runs of ops that OpenVINO's compiler recognises and rewrites, and near misses of them."""

import numpy as np
import pytest
import tensorflow as tf

import tfnb
from tests.translate.cones import SEEDS, Cases, translate
from tests.translate.generators import Draw

nn = tf.nn
EDGES = [[0, 0], [1, 2], [2, 1], [0, 0]]
FILTER = Draw(0).array([3, 3, 4, 4]) / 4


def attend(x, mask):
    q = tf.transpose(x, [0, 2, 1, 3])
    return nn.softmax(tf.matmul(q, q, transpose_b=True) * 0.3 + mask) @ q


def standardise(x, axes, epsilon):
    centred = x - tf.reduce_mean(x, axes, keepdims=True)
    return centred / tf.sqrt(tf.reduce_mean(centred**2, axes, keepdims=True) + epsilon)


PATTERNS = [
    lambda x: nn.max_pool2d(tf.pad(x, EDGES), 3, 2, "VALID"),
    lambda x: nn.avg_pool2d(tf.pad(x, EDGES), 3, 2, "VALID"),
    lambda x: nn.avg_pool2d(tf.pad(x, EDGES), 3, 1, "SAME"),
    lambda x: nn.conv2d(tf.pad(x, EDGES), FILTER, 2, "SAME"),
    lambda x: nn.conv2d(tf.pad(x, EDGES, constant_values=1), FILTER, 1, "VALID"),
    lambda x: nn.conv2d(x * [1, -2, 0, 3] + 1, FILTER, 1, "SAME") * [2, 0, -1, 1] + x,
    lambda x: nn.depthwise_conv2d(x, FILTER[..., :1], [1] * 4, "SAME") + x,
    lambda x: nn.conv2d(x, FILTER, 1, "SAME") + tf.reduce_mean(x, [1, 2], keepdims=True),
    lambda x: tf.maximum(x, 0.2 * x),
    lambda x: tf.maximum(x, 2 * x),
    lambda x: tf.maximum(x, -x),
    lambda x: nn.relu(x) - 0.3 * nn.relu(-x),
    lambda x: tf.minimum(tf.maximum(x, 1), -1),
    lambda x: tf.maximum(tf.minimum(x, -1), 1),
    lambda x: nn.relu(tf.minimum(x, -1)),
    lambda x: x * nn.relu6(x + 3) * 0.1667,
    lambda x: nn.relu6(x + 3) / 6.0005,
    lambda x: x * tf.sigmoid(1.7 * x),
    lambda x: x * tf.tanh(nn.softplus(x)),
    lambda x: nn.gelu(x),
    lambda x: nn.gelu(x, approximate=True),
    lambda x: 0.5 * x * (1 + tf.math.erf(x / 1.4135)),
    lambda x: tf.floor(x + 0.5),
    lambda x: nn.l2_normalize(x, -1, epsilon=4.0),
    lambda x: standardise(x, [1, 2], 0.1),
    lambda x: standardise(x, [3], 0.1),
    lambda x: standardise(x, [0, 2], 0.1),
    lambda x: tf.reduce_max(tf.reduce_max(x, 1), 1),
    lambda x: tf.reduce_mean(tf.reduce_sum(x, 2), [1, 2]),
    lambda x: tf.concat(tf.split(x, 2, 3)[::-1], 3),
    lambda x: tf.concat([x[..., 2:], x[..., :2]], 1),
    lambda x: x[:, ::-1][:, 1:][:, ::2],
    lambda x: tf.gather(x, [0, 1, 2, 3], axis=2),
    lambda x: 0.5 * x * (1 + tf.tanh(0.7979 * (x + 0.044 * x**3))),
    lambda x: x * (0.5 * (1 + tf.tanh(0.7975 * (x + 0.044 * x**3)))),
    lambda x: tf.where(x > 0, x, 0.0) + tf.zeros_like(x),
    lambda x: attend(x, np.triu(np.full((6, 6), -1e9, "float32"), 1)),
    lambda x: attend(x, np.triu(np.full((6, 6), -np.inf, "float32"), 0)),
    lambda x: tf.exp(x) / tf.reduce_sum(tf.exp(x), -1, keepdims=True),
]


@pytest.mark.parametrize("mode", ["static", "image"])
def test_patterns(mode):
    cases, x = Cases(mode), Draw(1).array([2, 6, 6, 4])
    for index, pattern in enumerate(PATTERNS):
        cases.add(lambda x, index, pattern=pattern: pattern(x), x, index=index)
    cases.check(atol=1e-5)


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("mode", ["static", "batch"])
def test_random_runs_of_ops(mode, seed):
    d, cases = Draw(seed), Cases(mode)
    steps = [
        *(nn.relu, nn.relu6, nn.elu, tf.tanh, tf.sigmoid, tf.abs, tf.negative, nn.softmax),
        lambda x: x + d.array(d.broadcastable(x.shape[1:])),
        lambda x: x * d.array(d.broadcastable(x.shape[1:])),
        lambda x: d.array(d.broadcastable(x.shape[1:])) - x,
        lambda x: tf.maximum(x, d.array([])),
        lambda x: x @ d.array([x.shape[-1], d.int(1, 4)]),
        lambda x: nn.conv2d(x, d.array([*d.ints(1, 2, 2), x.shape[-1], 2]), d.int(1, 2), "SAME"),
        lambda x: nn.avg_pool2d(x, 2, 1, "SAME"),
        lambda x: tf.transpose(x, [0, *d.rng.permutation(3) + 1]),
        lambda x: tf.reshape(x, [-1, *d.rng.permutation(x.shape[1:])]),
        lambda x: tf.reduce_mean(x, d.int(1, 3), keepdims=True),
        lambda x: tf.reduce_max(x, d.int(1, 3), keepdims=True) - x,
        lambda x: tf.pad(x, [[0, 0], *(d.ints(0, 1, 2) for _ in range(3))]),
        lambda x: tf.concat([x, x * 2], d.int(1, 3)),
        lambda x: tf.tile(x, [1, *d.ints(1, 2, 3)]),
        lambda x: x[:, -2:, ::-1],
        lambda x: tf.tile(x[:1], [tf.shape(x)[0], 1, 1, 2]),
        lambda x: tf.broadcast_to(x[:, :1, :, :1], [tf.shape(x)[0], 2, x.shape[2], d.pick(1, 8)]),
        lambda x: tf.broadcast_to(x[:, :, :1], tf.shape(x)),
        lambda x: tf.gather(x, [0, 0], axis=d.int(1, 3)),
        lambda x: tf.split(tf.concat([x, -x], 3), 2, 3)[d.int(0, 1)],
        lambda x: tf.cumsum(x, d.int(0, 3)),
        lambda x: tf.math.top_k(x, 1).values,
        lambda x: tf.pad(x, [[0, 0], [1, 0], [0, 1], [1, 1]], "SYMMETRIC"),
        lambda x: nn.depth_to_space(tf.concat([x, -x, x, x], 3), 2),
        lambda x: nn.max_pool2d(x, 2, 2, "SAME"),
        lambda x: tf.image.resize(x, [3, 2]),
        lambda x: tf.stack([x, -x], d.int(1, 4))[..., 0],
    ]

    def run(x):
        for _ in range(4):
            x = d.pick(*steps)(x)
        return x

    for _ in range(25):
        cases.add(run, d.array([d.int(1, 2), *d.ints(1, 4, 3)]))
    cases.check(1e-4, 1e-4)


@pytest.mark.parametrize(
    "build",
    [
        lambda x: x + [1.0, 2.0],
        lambda x: tf.unstack(x, 2),
        lambda x: tf.split(x, 2),
        lambda x: tf.reshape(x, [2, -1]),
        lambda x: tf.squeeze(x, 0),
        lambda x: tf.ensure_shape(x, [2]),
        lambda x: tf.math.top_k(x, 4),
        lambda x: x[3],
    ],
)
def test_a_size_that_tensorflow_rejects_is_rejected(build):
    translated = translate(build, ("float32", [None]))
    with pytest.raises(tfnb.Error):
        translated([1, 2, 3])
