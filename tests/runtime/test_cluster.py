import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

# With its own process ids too, so that no worker can outlive the test.
ISOLATED = ["unshare", "--map-root-user", "--net", "--pid", "--fork", "--kill-child"]


@pytest.fixture(scope="module")
def seen():
    if not shutil.which("unshare") or subprocess.run([*ISOLATED, "true"]).returncode:
        pytest.skip("cannot make a network namespace, and TensorFlow's server listens everywhere")
    command = [*ISOLATED, sys.executable, Path(__file__).with_name("cluster_story.py")]
    environment = {k: v for k, v in os.environ.items() if not k.lower().endswith("_proxy")}
    done = subprocess.run(command, capture_output=True, text=True, timeout=240, env=environment)
    assert done.returncode == 0, done.stderr[-4000:]
    return json.loads(done.stdout.splitlines()[-1])


def test_the_notebook_runs_across_tasks(seen):
    assert seen["value"] == 30
    devices = [f"/job:worker/replica:0/task:{task}/device:CPU:0" for task in (1, 0)]
    assert seen["placed"] == seen["traced"] == devices
    assert ["scaled:0", "float32[2]", "worker:1/CPU:0", "worker:0/CPU:0", 8] in seen["transfers"]
    assert seen["nan"] == "root" and seen["optimized"]


def test_two_sessions_do_not_share_variables(seen):
    assert seen["apart"] == [-5, [2, 11]]


def test_a_timeout_and_an_interrupt_keep_the_variables(seen):
    assert seen["timeout"]["type"] == "DeadlineExceededError"
    assert seen["interrupt"]["type"] == "KeyboardInterrupt"
    assert seen["after interrupt"] == [2, 11]


@pytest.mark.parametrize("fault", ["absent", "frozen", "killed"])
def test_a_lost_worker_is_a_clear_error(seen, fault):
    assert seen[fault]["type"] == "ClusterError", seen[fault]
    assert "grpc://127.0.0.1:2221" in seen[fault]["text"] and "reconnect" in seen[fault]["text"]
    assert seen[fault]["s"] < 20  # the stated 10 s, with room for a busy machine


def test_recovery(seen):
    assert "/job:worker/replica:0/task:1" in seen["frozen"]["text"]
    assert seen["thawed"] == [2, 11]
    weights, [notice] = seen["reconnected"]
    assert weights == [2, 10] and "far" in notice and "near" not in notice
    assert seen["close"]["type"] is None
