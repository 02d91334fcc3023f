"""Press stop on `s.train` over a `tf.data` feed, at random moments, in a real kernel.

    python -m tests.stop_training [stops] [seed]

Fails if the kernel dies or hangs, or if a stop leaves it unable to train. A stop that Python drops
is pressed again, and counted. `make sweep` runs it.
"""

import collections
import itertools
import queue
import random
import sys
import tempfile
import time
from typing import Any

from jupyter_client.manager import KernelManager

PATIENCE_SECONDS = 60
SETUP = """
import gc
import numpy as np, tensorflow as tf, tfnb

s = tfnb.Session()
with s.cell("model"):
    x = tf.compat.v1.placeholder("float32", [None, 2, 2, 1], name="x")
    loss = tf.reduce_mean(tf.square(x - tf.Variable(tf.zeros(1))), name="loss")
    total = tf.reduce_sum(x, name="total")
    step = tf.compat.v1.train.GradientDescentOptimizer(0.01).minimize(loss)

MAPS = {
    "ops": lambda row: row * 2,
    "py_function": lambda row: tf.py_function(lambda r: r * 2, [row], "float32"),
    "numpy_function": lambda row: tf.numpy_function(lambda r: r * 2, [row], "float32"),
}

def pipeline(kind, parallel, prefetch):
    def feeds(row):  # each known dimension is a moment at which TensorFlow's own `next` can crash
        return {"x": tf.ensure_shape(MAPS[kind](row), row.shape)}

    rows = tf.data.Dataset.from_tensor_slices(np.arange(64, dtype="float32").reshape(16, 2, 2, 1))
    data = rows.repeat().map(feeds, parallel).batch(2)
    return data.prefetch(prefetch) if prefetch else data

def dataset(where, *options):
    if where == "eager":
        return pipeline(*options)
    with s.cell("data"):
        return pipeline(*options)

def check(data):
    assert list(s.train(step, 3, watch=total, feed_dict=data)["total"]) == [56, 184, 312]
    assert tf.executing_eagerly() and int(tf.constant(2) + 1) == 3
"""
TRAIN = "print('go', flush=True); s.train(step, 10**9, watch=loss, feed_dict=data)"
FEEDS = list(
    itertools.product(
        ("eager", "cell"), ("ops", "py_function", "numpy_function"), (None, 2), (0, 2)
    )
)


class KernelLostError(Exception):
    """The kernel has died or hung."""


class Kernel:
    def __init__(self, log: Any) -> None:
        self.manager = KernelManager()
        self.manager.start_kernel(stderr=log)
        self.client = self.manager.client()
        self.client.start_channels()
        self.client.wait_for_ready(PATIENCE_SECONDS)

    def run(self, code: str) -> None:
        self.client.execute(code, stop_on_error=False)
        reply = self._reply(PATIENCE_SECONDS)
        if reply is None:
            raise KernelLostError("hung")
        if reply["status"] != "ok":
            raise KernelLostError(f"left broken ({reply['ename']}: {reply['evalue'][:200]})")

    def stop_training(self, delay: float) -> str:
        """Start training, interrupt it after the delay, and say how it ended."""
        request = self.client.execute(TRAIN, stop_on_error=False)
        while True:
            message = self.client.get_iopub_msg(timeout=PATIENCE_SECONDS)
            if message["msg_type"] == "stream" and message["parent_header"]["msg_id"] == request:
                break
        time.sleep(delay)
        for presses in range(1, PATIENCE_SECONDS // 3):
            self.manager.interrupt_kernel()
            if reply := self._reply(3):
                ending = reply.get("ename", reply["status"])
                return ending + (f" after {presses} presses" if presses > 1 else "")
        raise KernelLostError("hung")

    def _reply(self, seconds: float) -> dict[str, Any] | None:
        deadline = time.monotonic() + seconds
        while time.monotonic() < deadline:
            try:
                return self.client.get_shell_msg(timeout=0.2)["content"]
            except queue.Empty:
                if not self.manager.is_alive():
                    raise KernelLostError("died") from None
        return None

    def close(self) -> None:
        self.client.stop_channels()
        self.manager.shutdown_kernel(now=True)


def main(stops: int = 500, seed: int = 0) -> int:
    draw, endings, lost = random.Random(seed), collections.Counter[str](), 0
    numbers = collections.deque(range(stops))
    while numbers:
        with tempfile.NamedTemporaryFile("a+") as log:
            kernel = Kernel(log)
            try:
                # A kernel's own stderr goes through a thread, which dies with it.
                kernel.run(f"import faulthandler; faulthandler.enable(open({log.name!r}, 'a'))")
                kernel.run(SETUP)
                while numbers:
                    number = numbers.popleft()
                    feed = FEEDS[number % len(FEEDS)]
                    try:
                        kernel.run(f"data = dataset(*{feed})")
                        ending = kernel.stop_training(
                            draw.uniform(0, draw.choice((0.005, 0.2, 0.2)))
                        )
                        # Old tracebacks are left to pile up, as in a notebook, and then freed.
                        kernel.run("gc.collect()" if draw.random() < 0.1 else "")
                        kernel.run("check(data)")
                        endings[ending] += 1
                    except KernelLostError as error:
                        lost += 1
                        endings[str(error)] += 1
                        log.seek(0)
                        print(f"Stop {number} of {feed}: {error}\n{log.read()}", flush=True)
                        break
            finally:
                kernel.close()
    for ending, count in endings.most_common():
        print(f"{count:5} {ending}")
    return 1 if lost else 0


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:])))
