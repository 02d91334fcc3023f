"""A session on two real workers. Prints what it saw as JSON.

TensorFlow's server listens on every interface, so this refuses to run where there is any but
loopback: test_cluster.py starts it in a network namespace of its own.
"""

import faulthandler
import fcntl
import json
import multiprocessing
import os
import signal
import socket
import struct
import threading
import time
import warnings

import tensorflow as tf

import tfnb

assert [name for _, name in socket.if_nameindex()] == ["lo"], "not in a private network"
ADDRESSES = ["127.0.0.1:2221", "127.0.0.1:2222"]


class Worker:
    """Forked before any gRPC or device exists, which saves importing TensorFlow again."""

    def __init__(self, task):
        context = multiprocessing.get_context("fork")
        self._go, self._up = context.Event(), context.Event()
        self.process = context.Process(target=self._serve, args=(task,), daemon=True)
        self.process.start()

    def _serve(self, task):
        self._go.wait()
        server = tf.distribute.Server({"worker": ADDRESSES}, job_name="worker", task_index=task)
        self._up.set()
        server.join()

    def start(self):
        self._go.set()
        assert self._up.wait(60)

    def send_signal(self, number):
        os.kill(self.process.pid, number)


def loopback_up():
    set_interface_flags, up = 0x8914, 1
    with socket.socket() as handle:
        fcntl.ioctl(handle, set_interface_flags, struct.pack("16sH22x", b"lo", up))


def failure(action):
    began = time.monotonic()
    try:
        action()
    except BaseException as error:
        return {"type": type(error).__name__, "text": str(error), "s": time.monotonic() - began}
    return {"type": None}


def story(first, second, spare):
    seen, s = {}, tfnb.Session(target=f"grpc://{ADDRESSES[0]}")
    with s.cell("model"):
        x = tf.compat.v1.placeholder(tf.float32, [None], name="x")
        with tf.device("/job:worker/task:0"):
            near = tf.Variable(1.0, name="near")
        with tf.device("/job:worker/task:1"):
            far = tf.Variable(10.0, name="far")
            scaled = tf.multiply(x, far, name="scaled")
            blocked = tf.queue.FIFOQueue(1, tf.int32).dequeue()
        with tf.device("/job:worker/task:0"):
            y = tf.reduce_sum(scaled * near, name="y")
        step = [near.assign_add(1), far.assign_add(1)]

    def weights():
        return [float(value) for value in s.run([near, far])]

    first.start()
    seen["absent"] = failure(weights)
    second.start()
    seen["value"] = float(s.run(y, {x: [1, 2]}))
    s.run(step)
    with s.cell("later"):
        root = tf.sqrt(-y, name="root")
    placed, trace = s.placement(y, {x: [1, 2]}), s.trace(y, {x: [1, 2]})
    seen["placed"] = [placed.devices["scaled"], placed.devices["y"]]
    seen["transfers"] = placed.transfers.to_frame().values.tolist()
    seen["traced"] = [trace.devices["scaled"], trace.devices["y"]]
    seen["nan"] = s.find_nan(root, {x: [1]}).node
    seen["optimized"] = "scaled" in [node.name for node in s.optimize(y).after.node]
    with tfnb.Session(target=f"grpc://{ADDRESSES[0]}") as other:
        with other.cell("model"), tf.device("/job:worker/task:1"):
            tf.Variable(-5.0, name="far")
        seen["apart"] = [float(other.run("far:0")), weights()]

    seen["timeout"] = failure(lambda: s.run(blocked, timeout=2.5))  # outlasts a ping
    threading.Timer(0.5, os.kill, (os.getpid(), signal.SIGINT)).start()
    seen["interrupt"] = failure(lambda: s.run(blocked))
    seen["after interrupt"] = weights()

    second.send_signal(signal.SIGSTOP)
    seen["frozen"] = failure(weights)
    second.send_signal(signal.SIGCONT)
    seen["thawed"] = weights()

    second.process.kill()
    second.process.join()
    seen["killed"] = failure(weights)
    spare.start()
    with warnings.catch_warnings(record=True) as notices:
        warnings.simplefilter("always")
        s.reconnect()
    seen["reconnected"] = [weights(), [str(notice.message) for notice in notices]]

    left_open = tfnb.Session(target=f"grpc://{ADDRESSES[0]}")  # must not keep Python from exiting
    with left_open.cell("one"):
        tf.constant(1, name="one")
    left_open.run("one:0")
    tfnb.current(left_open)
    first.send_signal(signal.SIGSTOP)
    seen["close"] = failure(s.close)
    return seen


loopback_up()
workers = [Worker(task) for task in (0, 1, 1)]
faulthandler.dump_traceback_later(150, exit=True)  # a hang shows where it is
try:
    print(json.dumps(story(*workers)), flush=True)
finally:
    for worker in workers:
        worker.process.kill()
