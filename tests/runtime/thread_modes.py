"""Run in a fresh process, since thread pools are process-wide. Prints what it saw as JSON."""

import json
import os
import signal
import sys
import threading
import warnings
from time import process_time

import numpy as np
import psutil
import tensorflow as tf

import tfnb


def session(threads):
    s = tfnb.Session(threads=threads)
    with s.cell("work"):
        x = tf.compat.v1.placeholder(tf.float32, [700, 700], name="x")
        tf.add_n([tf.reduce_sum(tf.tanh(x @ (x + i))) for i in range(3)], name="heavy")
        tf.Variable(0, name="count").assign_add(1, name="bump")
        tf.identity(tf.while_loop(lambda i: i > 0, lambda i: i * i, [1])[0], name="endless")
        tf.queue.FIFOQueue(1, tf.int32).dequeue(name="blocked")
    return s


def busy_threads(s):
    """The threads that did the work of some heavy runs, with their shares of the CPU time."""

    def times():
        return {t.id: t.user_time + t.system_time for t in psutil.Process().threads()}

    feeds = {"x:0": np.ones((700, 700), "f")}
    s.run("heavy:0", feeds)
    before, start = times(), process_time()
    while process_time() < start + 1.5:  # not by times(), which is itself work for the caller
        s.run("heavy:0", feeds)
    spent = {thread: time - before.get(thread, 0) for thread, time in times().items()}
    names = {threading.get_native_id(): "caller"}
    shares = {names.get(t, str(t)): time / sum(spent.values()) for t, time in spent.items()}
    return {name: share for name, share in shares.items() if share > 0.08}


def endings(s):
    """How runs that would never end do end, and the count that must outlive each."""
    seen = []
    for fetch in ("endless:0", "blocked:0"):
        for timeout in (0.2, None):
            s.run("bump")
            s.run("count:0")
            if timeout is None:
                threading.Timer(0.5, os.kill, (os.getpid(), signal.SIGINT)).start()
            try:
                s.run(fetch, timeout=timeout)
            except (KeyboardInterrupt, tf.errors.DeadlineExceededError) as error:
                seen.append([type(error).__name__, int(s.run("count:0"))])
    return seen


if sys.argv[1] == "late":
    tf.constant(1) + 1
with warnings.catch_warnings(record=True) as notices:
    warnings.simplefilter("always")
    sessions = {name: session(name.partition(" ")[0] or None) for name in sys.argv[2:]}
report = {"notices": [str(n.message) for n in notices if n.category is tfnb.Notice]}
report["busy"] = {name: busy_threads(s) for name, s in sessions.items()}
if sys.argv[1] == "first":
    report["endings"] = {name: endings(s) for name, s in sessions.items() if " " not in name}
print(json.dumps(report))
