import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs CPU times by thread")
MODES = ["caller", "private:1", "shared:1", ""]


def observe(*arguments):
    command = [sys.executable, Path(__file__).with_name("thread_modes.py"), *arguments]
    environment = {k: v for k, v in os.environ.items() if "THREAD" not in k}
    done = subprocess.run(command, capture_output=True, text=True, timeout=150, env=environment)
    assert done.returncode == 0, done.stderr[-3000:]
    return json.loads(done.stdout.splitlines()[-1])


@pytest.fixture(scope="module")
def seen():
    others = ["private:1 again", "shared again", "shared:2@other pool"]
    return observe("first", *MODES, *others)


def test_caller_uses_only_the_calling_thread(seen):
    assert list(seen["busy"]["caller"]) == ["caller"]
    assert not seen["notices"]


def test_private_pools_are_bounded_and_apart(seen):
    one, other = seen["busy"]["private:1"], seen["busy"]["private:1 again"]
    assert len(one) == len(other) == 1
    assert len({"caller", *one, *other}) == 3


def test_sessions_share_a_pool_by_name(seen):
    busy = seen["busy"]
    assert len(busy["shared:1"]) == 1 and busy["shared:1"].keys() == busy["shared again"].keys()
    assert 1 <= len(busy["shared:2@other pool"]) <= 2
    assert not busy["shared:2@other pool"].keys() & {"caller", *busy["shared:1"]}
    assert "caller" not in busy["shared:1"]


@pytest.mark.parametrize("mode", MODES)
def test_timeouts_and_interrupts_keep_the_variables(seen, mode):
    kinds = ["DeadlineExceededError", "KeyboardInterrupt"] * 2
    assert seen["endings"][mode] == [[kind, count] for count, kind in enumerate(kinds, 1)]


@pytest.mark.skipif(os.cpu_count() < 2, reason="one core has no pool to spill into")
def test_a_setting_that_comes_too_late_says_so():
    late = observe("late", "caller")
    assert "TF_OVERRIDE_GLOBAL_THREADPOOL=1" in late["notices"][0]
    assert late["busy"]["caller"].keys() != {"caller"}
