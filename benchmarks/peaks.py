"""Peak memory while large variables are saved or rescued, and while activations are captured.

    python -m benchmarks.peaks [MEGABYTES]

Each figure is the growth of a process of its own, from just before its variables are made.
"""

import argparse
import contextlib
import os
import resource
import signal
import subprocess
import sys
import tempfile
import threading
import time
from typing import Any

import numpy as np
import tensorflow as tf

import tfnb
from benchmarks.timing import duration, heading

v1 = tf.compat.v1


def variables(megabytes: int) -> Any:
    # Random, since Grappler would fold a constant initializer into the graph.
    made = [tf.Variable(tf.random.uniform([megabytes * 12_500])) for _ in range(20)]
    return tf.add_n([tf.reduce_sum(variable) for variable in made])


def saver(megabytes: int, folder: str) -> None:
    with v1.Session(graph=tf.Graph()) as session:
        total = variables(megabytes)
        session.run(v1.global_variables_initializer())
        session.run(total)
        v1.train.Saver().save(session, f"{folder}/plain", write_meta_graph=False)


def save(megabytes: int, folder: str) -> None:
    s = tfnb.Session()
    with s.cell():
        total = variables(megabytes)
    s.run(total)
    s.save(f"{folder}/work.tfnb")


def interrupt(megabytes: int, folder: str) -> None:
    s = tfnb.Session()
    with s.cell():
        total, blocked = variables(megabytes), tf.queue.FIFOQueue(1, tf.float32).dequeue()
    before = s.run(total)
    signal.signal(signal.SIGINT, signal.default_int_handler)
    threading.Timer(0.5, os.kill, (os.getpid(), signal.SIGINT)).start()
    with contextlib.suppress(KeyboardInterrupt):
        s.run(blocked)
    assert np.isclose(s.run(total), before)


def capture(megabytes: int, folder: str) -> None:
    """Two models, each with this many megabytes of activations in tensors of 10 MB."""

    def model(x: Any) -> Any:
        for _ in range(megabytes // 10):
            x = tf.sin(x)
        return x

    assert not tfnb.compare(model, model, np.ones(2_500_000, "float32"))


WORKS = {
    "A plain `Saver`": saver,
    "`s.save`": save,
    "An interrupt, and the next run": interrupt,
    "`tfnb.compare`, with that much of activations in each model": capture,
}


def measure(title: str, megabytes: int) -> None:
    tfnb.Session().close()
    with tempfile.TemporaryDirectory() as folder:
        before, start = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss, time.perf_counter()
        WORKS[title](megabytes, folder)
        grown = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before
        print(grown * 1024 / 1e6, time.perf_counter() - start)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("megabytes", type=int, nargs="?", default=500)
    parser.add_argument("--work", choices=WORKS)
    chosen = parser.parse_args()
    if chosen.work:
        measure(chosen.work, chosen.megabytes)
        return
    heading(f"With {chosen.megabytes:,} MB", "Peak growth", "Over the `Saver`'s", "Time")
    peaks = []
    for title in WORKS:
        command = [sys.executable, "-m", "benchmarks.peaks", str(chosen.megabytes), "--work", title]
        said = subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout
        peak, seconds = map(float, said.split())
        peaks.append(peak)
        print(f"| {title} | {peak:,.0f} MB | {peak / peaks[0]:.2f}× | {duration(seconds)} |")


if __name__ == "__main__":
    main()
