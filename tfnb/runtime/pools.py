"""What is known of the thread pools that TensorFlow keeps for the whole process."""

import os
from functools import cache

import tensorflow as tf

from tfnb.errors import GraphError

_OVERRIDE = "TF_OVERRIDE_GLOBAL_THREADPOOL"
_TELLTALE_THREADS = 16
_shared_sizes: dict[str, int] = {}


def default_size() -> int:
    return min(4, os.cpu_count() or 1)


def shared_size(name: str, size: int | None) -> int:
    """The size of a named pool, which its first user fixes."""
    fixed = _shared_sizes.setdefault(name, size or default_size())
    if size not in (None, fixed):  # TensorFlow would silently run such a session in the caller
        raise GraphError(
            f"The shared pool {name!r} already has {fixed} threads and cannot have {size}. Leave "
            f"the size out to join it, or name another pool: threads='shared:{size}@other'."
        )
    return fixed


def intra_op_can_be(size: int) -> bool:
    """Whether a new session that asks for `size` threads within each op will get that many."""
    if _sessions_own_their_pools():
        return True
    fixed = tf.config.threading.get_intra_op_parallelism_threads()
    return str(fixed or os.environ.get("TF_NUM_INTRAOP_THREADS")) == str(size)


@cache
def _sessions_own_their_pools() -> bool:
    """Ask for an intra-op pool per session, and see whether it was in time.

    TensorFlow reads the variable once, on making its first device, and does not tell what it read.
    """
    import psutil

    config = tf.compat.v1.ConfigProto(
        intra_op_parallelism_threads=_TELLTALE_THREADS, device_count={"GPU": 0}
    )
    config.session_inter_op_thread_pool.add(num_threads=1)
    earlier = os.environ.get(_OVERRIDE)
    os.environ[_OVERRIDE] = "1"
    try:
        before = psutil.Process().num_threads()
        with tf.compat.v1.Session(graph=tf.Graph(), config=config):
            return bool(psutil.Process().num_threads() - before >= _TELLTALE_THREADS)
    finally:
        if earlier is None:
            del os.environ[_OVERRIDE]
        else:
            os.environ[_OVERRIDE] = earlier
