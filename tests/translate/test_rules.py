"""Every rule against TensorFlow's kernels."""

import pytest

from tests.translate.cones import SEEDS, Cases
from tests.translate.generators import GENERATORS, Draw
from tfnb.translate import supported_ops

MODES = ["static", "batch", "constant"]
# These read a variable or are a graph's edge, and test_bridge.py covers them.
NOT_GENERATED = {
    *("Placeholder", "PlaceholderV2", "NoOp", "HostConst", "VariableShape", "ReadVariableOp"),
    *("VarHandleOp", "Variable", "VariableV2", "ResourceGather", "ResourceGatherNd"),
}


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("generate", GENERATORS)
def test_rules_match_tensorflow(generate, mode, seed):
    cases = Cases(mode)
    generate(cases.add, Draw([seed, MODES.index(mode)]))
    cases.check(rtol=2e-5, atol=2e-5)


def test_every_rule_has_generated_cases():
    cases = Cases()
    for generate in GENERATORS:
        generate(cases.add, Draw(0))
    assert set(supported_ops()) - cases.ops() <= NOT_GENERATED
    assert len(supported_ops()) >= 100
