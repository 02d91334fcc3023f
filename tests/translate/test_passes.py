import itertools

import numpy as np
import pytest
import tensorflow as tf

from tests.translate.cones import SEEDS, Cases
from tests.translate.generators import Draw


def convolve(x, d):
    return tf.nn.conv2d(x, d.array([3, 3, x.shape[-1], 4]) / 4, 1, "SAME")


BETWEEN = [
    lambda x, d: tf.nn.leaky_relu(x + d.array([x.shape[-1]])),
    lambda x, d: x * tf.sqrt(np.abs(d.array(d.broadcastable(x.shape[1:])))),
    lambda x, d: x + convolve(x, d)[..., :1],
    lambda x, d: tf.where(x > 0, x, tf.tanh(x)),
    lambda x, d: tf.pad(x, [[0, 0], [1, 0], [0, 2], [0, 1]], d.pick("CONSTANT", "SYMMETRIC")),
    lambda x, d: tf.concat([x, tf.nn.relu(x)], d.pick(1, 2, 3, -1)),
    lambda x, d: tf.add(*tf.split(tf.concat([x, -2 * x], 3), 2, 3)),
    lambda x, d: x[:, ::-1, :9, :3],
    lambda x, d: x - tf.reduce_mean(x, d.pick([1], [1, 2], [3], [2, 3]), keepdims=True),
    lambda x, d: tf.image.resize(x, [6, 5], d.pick("nearest", "bilinear")),
    lambda x, d: tf.nn.max_pool2d(x, 2, 1, "SAME"),
    lambda x, d: x + tf.cast(tf.shape(x)[0], tf.float32),
]


@pytest.mark.parametrize(("fold", "sink"), list(itertools.product([True, False], repeat=2)))
def test_each_pass_can_be_switched(fold, sink):
    d, cases = Draw(0), Cases("batch")

    def network(x):
        for step in BETWEEN:
            x = step(convolve(x, d), d)
        return convolve(x, d)

    cases.add(network, d.array([2, 5, 6, 3]))
    translated = cases.check(1e-4, 1e-2, fold_constants=fold, sink_transposes=sink)
    last = translated.stages[-1]
    assert len(translated.stages) == 1 + fold + sink
    assert (last.transposes == 2) if sink else (last.transposes > 2 * len(BETWEEN))
    assert any(node.op == "Sqrt" for node in last._snapshot) != fold


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("mode", ["static", "batch"])
def test_sinking_keeps_every_branch_right(mode, seed):
    d, cases = Draw(seed), Cases(mode)

    def network(image):
        x = convolve(image, d)
        outputs = [x, convolve(x + image, d), convolve(x * tf.reduce_max(image, [0, 1]), d)]
        for _ in range(3):
            x = d.pick(*BETWEEN)(x, d)
            outputs += [convolve(x, d), tf.reduce_sum(x, d.pick([1], [3], [0, 2], [1, 2]))]
        return [*outputs, tf.transpose(x, d.rng.permutation(4))]

    for _ in range(4):
        cases.add(network, d.array([2, 4, 4, 4]))
    first, *_, last = cases.check(1e-4, 1e-3).stages
    assert last.transposes < first.transposes
