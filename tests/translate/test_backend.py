"""OpenVINO's telemetry stays off, and the process is left as it was found."""

import os
import subprocess
import sys

SCRIPT = """
import importlib.util, os, sys
sys.path.insert(0, sys.argv[1])
import tensorflow as tf
import tfnb

def state():
    names = [name for name in sys.modules if name.startswith("openvino_telemetry")]
    return names, [name for name in os.environ if "TELEMETRY" in name]

before = state()
sys.modules["openvino"] = None
try:
    import tfnb.translate
except tfnb.Error:
    del sys.modules["openvino"]
assert "openvino" not in sys.modules and state() == before

with tfnb.Session() as s:
    with s.cell("model"):
        x = tf.compat.v1.placeholder(tf.float32, [2], name="x")
        y = tf.nn.relu(x)
    translated = s.translate(inputs=[x], outputs=[y])
    translated([1, -1])
    translated.save(os.path.join(sys.argv[1], "model.xml"))
assert state() == before
assert importlib.util.find_spec("openvino_telemetry").origin.startswith(sys.argv[1])
print("done")

import openvino_telemetry as own
importlib.reload(tfnb.translate.backend)
assert sys.modules["openvino_telemetry"] is own
"""


def test_only_the_user_imports_the_telemetry_package(tmp_path):
    # This stands in front of the real package, which so cannot run even if tfnb fails to hide it.
    (tmp_path / "openvino_telemetry.py").write_text("print('imported')")
    env = {name: value for name, value in os.environ.items() if "TELEMETRY" not in name}
    command = [sys.executable, "-c", SCRIPT, str(tmp_path)]
    done = subprocess.run(command, capture_output=True, text=True, env=env)
    assert done.returncode == 0, done.stderr
    assert done.stdout.split() == ["done", "imported"]
