"""oneDNN, which TensorFlow turns on for some processors, renames and merges nodes."""

import json
import os
import platform
import subprocess
import sys

import pytest

SCRIPT = """
import json, numpy as np, tensorflow as tf, tfnb
s = tfnb.Session(cpus=2)
with s.cell("model"):
    x = tf.compat.v1.placeholder(tf.float32, [1, 3, 8, 8], name="x")
    with tf.device("/cpu:1"):
        w, b = tf.Variable(tf.ones([3, 3, 3, 3])), tf.Variable(tf.ones([3]))
        padded = tf.pad(tf.transpose(x, [0, 2, 3, 1]), [[0, 0], [1, 1], [1, 1], [0, 0]])
        first = tf.nn.conv2d(padded, w, 1, "VALID")
        second = tf.nn.conv2d(first, w, 1, "SAME", name="second")
        y = tf.nn.relu(tf.nn.bias_add(second, b), name="y")
    step = tf.compat.v1.train.GradientDescentOptimizer(0.1).minimize(
        tf.reduce_sum(y), colocate_gradients_with_ops=True
    )
feeds = {x: np.ones((1, 3, 8, 8))}
placed, trace = s.placement(step, feeds), s.trace(y, feeds)
[event] = [event for event in trace.events if event.node == "second"]
print(json.dumps({
    "devices": placed.devices,
    "forward": s.placement(y).devices,
    "transfers": [transfer[:4] for transfer in placed.transfers],
    "fused": list(s.optimize(y)["remap"].fused),
    "op": event.op,
    "kernel": event.kernel,
}))
"""


def probed(setting):
    environment = os.environ | {"TF_ENABLE_ONEDNN_OPTS": setting}
    return json.loads(subprocess.check_output([sys.executable, "-c", SCRIPT], env=environment))


@pytest.mark.skipif(platform.machine() != "x86_64", reason="other builds may lack oneDNN")
def test_probes_answer_alike_with_it_and_without():
    on, off = probed("1"), probed("0")
    assert (on.pop("kernel"), off.pop("kernel")) == ("_MklNativeConv2D", "Conv2D")
    assert on == off
    assert on["forward"]["second"].endswith("CPU:1") and "y" in on["fused"] and on["op"] == "Conv2D"
