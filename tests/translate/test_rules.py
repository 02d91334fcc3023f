"""Every rule against TensorFlow's kernels."""

import numpy as np
import pytest
import tensorflow as tf

import tfnb
from tests.translate.cones import SEEDS, Cases, cone_of
from tests.translate.generators import GENERATORS, Draw
from tfnb.translate import supported_ops
from tfnb.translate.bridge import Bridge
from tfnb.translate.table import RULES

MODES = ["static", "batch", "constant"]
# These read a variable or are a graph's edge, and have tests of their own.
NOT_GENERATED = {
    "Assert",
    *("Placeholder", "NoOp", "Variable", "VariableShape", "ReadVariableOp"),
    *("VarHandleOp", "VariableV2", "ResourceGather", "ResourceGatherNd"),
}


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("generate", GENERATORS)
def test_rules_match_tensorflow(generate, mode, seed):
    cases = Cases(mode)
    generate(cases.add, Draw([seed, MODES.index(mode)]))
    cases.check(rtol=2e-5, atol=2e-5)


def test_the_oldest_kind_of_variable_and_a_control_edge():
    with tf.Graph().as_default():
        old = tf.raw_ops.Variable(shape=[2], dtype=tf.float32, name="old")
        with tf.control_dependencies([tf.no_op()]):
            y = tf.square(old)
    assert Bridge(cone_of([], [y], {"old": np.float32([2, 3])})).check(repeats=1).error == 0
    with pytest.raises(tfnb.Error, match="'old'.*no value"):
        Bridge(cone_of([], [y]))


def test_every_rule_has_generated_cases():
    cases = Cases()
    for generate in GENERATORS:
        generate(cases.add, Draw(0))
    built_in = {op for op in supported_ops() if RULES[op].build.__module__.startswith("tfnb.")}
    assert built_in - cases.ops() <= NOT_GENERATED
    assert len(built_in) >= 100
