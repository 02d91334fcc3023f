"""Random graphs with shared nodes and mixed dtypes, where OpenVINO fuses what it finds."""

import numpy as np
import pytest
import tensorflow as tf

from tests.translate.cones import SEEDS, Cases, cone_of, sketch
from tests.translate.generators import Draw
from tfnb.translate.bridge import Bridge

nn, tm = tf.nn, tf.math
GRAPHS = 16
UNARY = [
    *(nn.relu, nn.relu6, nn.elu, nn.selu, nn.softplus, nn.softsign, nn.leaky_relu, nn.silu),
    *(nn.softmax, nn.log_softmax, tf.tanh, tf.sigmoid, tf.abs, tf.negative, tf.square, tf.sin),
    *(tf.atan, tm.erf),
    # Their steps lie away from 0 and 1, where a saturated value may round either way.
    *(lambda x: tf.floor(x + 0.37), lambda x: tf.round(x + 0.13), lambda x: tf.sign(x - 0.13)),
    lambda x: tf.exp(tf.tanh(x)),
    lambda x: tf.sqrt(x * x + 1),
    lambda x: tm.rsqrt(tf.abs(x) + 0.5),
    lambda x: tm.reciprocal(tf.abs(x) + 0.5),
    lambda x: tm.log(tf.sigmoid(x) + 0.1),
    lambda x: x**2,
    lambda x: x**3,
    lambda x: 1.5 ** tf.tanh(x),
    lambda x: (tf.abs(x) + 1) ** -0.5,
    lambda x: tf.clip_by_value(x, -1.0, 0.5),
    lambda x: tf.cast(tf.cast(tf.tanh(x) * 50.5, tf.int32) * 3 - 1, tf.float32),
    lambda x: tf.cast(7 - tf.cast(tf.tanh(x) * 50.5, tf.int32) // 4, tf.float32),
    lambda x: tf.cast(tf.cast(tf.tanh(x) * 300.5, tf.int32) % 7, tf.float32),
    lambda x: tf.cast(tf.cast(tf.cast(tf.tanh(x) * 300.5, tf.int32), tf.uint8), tf.float32),
]
BINARY = [
    *(tf.add, tf.subtract, tf.multiply, tf.maximum, tf.minimum, tm.squared_difference) * 2,
    lambda a, b: a / (tf.abs(b) + 0.5),
    lambda a, b: a / (b * b + 1),
    lambda a, b: (tf.abs(a) + 1) ** tf.tanh(b),
    lambda a, b: tf.where(a < b, a, b * 2),
    lambda a, b: tf.where(a >= 0.3, b, 1.5),
    lambda a, b: tf.cast(a > b, tf.float32),
    lambda a, b: tf.cast(tf.logical_or(a <= 0.1, tf.logical_not(b > 0.2)), tf.float32) * a,
    lambda a, b: tm.divide_no_nan(a, tf.round(b + 0.13)),
]


def hosts(d):
    """Ops that OpenVINO fuses with their neighbours. Each result broadcasts with its input."""

    def weights(*shape):
        return d.array(shape) / 3

    def norm(x):
        size = [x.shape[-1]]
        statistics = d.array(size), d.array(size), d.array(size), np.abs(d.array(size)) + 0.1
        return tf.compat.v1.nn.fused_batch_norm(x, *statistics, is_training=False)[0]

    def reduce(x):
        how = d.pick(tf.reduce_mean, tf.reduce_sum, tf.reduce_max, tf.reduce_min)
        return how(x, d.pick([1], [2], [3], [1, 2], [1, 2, 3]), keepdims=True)

    def parts(x):
        axis = d.int(1, 3)
        pieces = d.pick(
            tf.split(x, x.shape[axis], axis), tf.split(x, [1, -1], axis)[: x.shape[axis]]
        )
        return tf.concat(
            [
                d.pick(tf.identity, tf.identity, nn.relu)(pieces[i])
                for i in d.rng.permutation(len(pieces))
            ],
            axis,
        )

    def padded(x):
        edges = [[0, 0], *(d.ints(0, 2, 2) for _ in range(2)), [0, 0]]
        window = [1 + sum(pair) for pair in edges[1:3]]
        x = tf.pad(x, edges, constant_values=d.pick(0, 0, -1.5))
        if d.flag():
            return d.pick(nn.avg_pool2d, nn.max_pool2d)(x, window, 1, "VALID")
        return nn.conv2d(x, weights(*window, x.shape[-1], x.shape[-1]), 1, "VALID")

    def there_and_back(x):
        order = [0, *d.rng.permutation(3) + 1]
        between = d.pick(*UNARY, lambda y: y * d.array(y.shape[-1:]), reduce)
        return tf.transpose(between(tf.transpose(x, order)), np.argsort(order))

    def flat(x):
        rows = tf.reshape(x, [-1, x.shape[-1]]) @ weights(x.shape[-1], x.shape[-1])
        return tf.reshape(rows + d.array(x.shape[-1:]), [-1, *x.shape[1:]])

    def grown(x):
        (height, width, channels), way = x.shape[1:], d.int(0, 3)
        if way == 0:
            sizes = [tf.shape(x)[0], 2 * height, 2 * width, channels]
            x = nn.conv2d_transpose(x, weights(3, 3, channels, channels), sizes, 2)
        elif way == 1:
            x = nn.depth_to_space(x @ weights(channels, 4 * channels), 2)
        else:
            x = tf.image.resize(x, [2 * height, 2 * width], d.pick("nearest", "bilinear"))
        x = tf.ensure_shape(d.pick(tf.identity, *UNARY)(x), [None, 2 * height, 2 * width, channels])
        return (
            x[:, 1::2, ::-2]
            if d.flag()
            else nn.conv2d(x, weights(1, 1, channels, channels), 2, "SAME")
        )

    return [
        *(reduce, reduce, norm, parts, padded, there_and_back, flat, grown),
        lambda x: nn.conv2d(x, weights(2, 2, x.shape[-1], x.shape[-1]), 1, "SAME", dilations=2),
        lambda x: tf.einsum("nhwc,cd->nhwd", x, weights(x.shape[-1], x.shape[-1])),
        lambda x: tf.gather(x, d.ints(0, x.shape[1] - 1, x.shape[1]), axis=1),
        lambda x: x @ weights(x.shape[-1], x.shape[-1]),
        lambda x: weights(x.shape[2], x.shape[2]) @ x,
        lambda x: tf.matmul(x, x, transpose_b=True) @ x / 9,
        lambda x: nn.conv2d(x, weights(*d.ints(1, 3, 2), x.shape[-1], x.shape[-1]), 1, "SAME"),
        lambda x: nn.depthwise_conv2d(x, weights(3, 3, x.shape[-1], 1), [1] * 4, "SAME"),
        lambda x: nn.avg_pool2d(x, 2, 1, "SAME"),
        lambda x: nn.max_pool2d(tf.tanh(x), 2, 1, "SAME"),
        lambda x: nn.bias_add(x, d.array([x.shape[-1]])),
        lambda x: tf.cumsum(x, d.int(1, 3)),
        lambda x: tf.reverse(x, [d.int(1, 3)]),
        lambda x: tf.gather(x, d.rng.permutation(x.shape[3]), axis=3),
        lambda x: tf.transpose(nn.softmax(tf.transpose(x, [0, 3, 1, 2])), [0, 2, 3, 1]),
    ]


def random_graph(d, *inputs):
    made = list(inputs)

    def earlier():
        return made[-1] if d.int(0, 2) else d.pick(*made)

    for _ in range(d.int(3, 8)):
        x, kind = earlier(), d.pick(0, 1, 1, 2, 3)
        if kind == 0:
            made.append(d.pick(*UNARY)(x))
        elif kind == 1:
            made.append(d.pick(*hosts(d))(x))
        else:
            channels = [x.shape[-1]]
            shape = d.pick([], [], channels, d.broadcastable(x.shape[1:]))
            other = d.pick(*made) if kind == 2 else tf.constant(d.array(shape))
            made.append(d.pick(*BINARY)(*((x, other) if d.flag() else (other, x))))
    return made[-1:] + [earlier()] * (d.int(0, 3) == 0)


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("mode", ["static", "batch"])
def test_random_graphs(mode, seed):
    d, cases = Draw([seed, len(mode)]), Cases(mode)
    for _ in range(GRAPHS):
        shape = [d.int(1, 2), *d.ints(1, 5, 2), d.pick(1, 3, 4, 8, 17)]
        cases.add(lambda *inputs: random_graph(d, *inputs), d.array(shape), d.array(shape))
    config = tf.compat.v1.ConfigProto()
    config.graph_options.rewrite_options.disable_meta_optimizer = True
    with tf.compat.v1.Session(graph=cases.graph, config=config) as session:
        wanted = session.run(cases.outputs, cases.feeds)
        # What a nudge of the inputs changes, as at a step of floor, rounding may change too.
        nudged = [
            session.run(cases.outputs, {k: nudge(d, v) for k, v in cases.feeds.items()})
            for _ in range(8)
        ]
    got = Bridge(cone_of(list(cases.feeds), cases.outputs))(*cases.feeds.values())
    faults = []
    for output, actual, expected, *others in zip(cases.outputs, got, wanted, *nudged, strict=True):
        allowed = 1e-4 * (1 + np.abs(expected)) + 2 * np.abs(np.subtract(others, expected)).max(0)
        if actual.shape != expected.shape or not (np.abs(actual - expected) <= allowed).all():
            faults.append(f"{output.name}: {sketch(output, 6)}")
    assert faults == []


def nudge(d, array):
    return array + 1e-5 * d.array(array.shape)
