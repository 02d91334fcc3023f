"""Calls to a cluster, which TensorFlow would let wait for ever on an absent or frozen worker.

Each call runs on a thread of its own. While it lasts the workers are pinged, so that a slow step is
told from a dead worker; ``operation_timeout_in_ms`` would end both alike.
"""

import math
import threading
import time
import weakref
from collections.abc import Callable
from concurrent.futures import wait
from typing import Any

import tensorflow as tf

from tfnb._tf import messages
from tfnb.base.text import listing
from tfnb.base.threads import in_background
from tfnb.errors import ClusterError
from tfnb.runtime.config import Settings

_PING_SECONDS = 6  # for an answer
_PAUSE_SECONDS = 2  # between pings
_CLOSE_SECONDS = 2
_EXTEND_SECONDS = 60
_REMEDY = (
    "The graph is kept. Once the cluster is up, run again; if a worker was restarted, call "
    "s.reconnect() first."
)


class Cluster:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._tasks: list[str] = []  # once known

    def call(self, function: Callable[..., Any], *arguments: Any, **options: Any) -> Any:
        """Wait for as long as the workers answer."""
        return self._await(lambda: function(*arguments, **options), math.inf)

    def extend(self, function: Callable[..., Any], *arguments: Any) -> Any:
        """As `call`, for sending new nodes: a cluster takes them only once no run is under way."""
        return self._await(lambda: function(*arguments), time.monotonic() + _EXTEND_SECONDS)

    def _await(self, work: Callable[[], Any], deadline: float) -> Any:
        if not self._tasks:
            self.check()
        outcome = in_background(work)
        while not wait([outcome], _PAUSE_SECONDS).done:
            if time.monotonic() > deadline:
                raise ClusterError(
                    f"{self._settings.target} took no new nodes for {_EXTEND_SECONDS} s: an "
                    "earlier run is still under way. Run again when it ends, or call s.reconnect()."
                )
            health = in_background(self.check)
            wait([outcome, health], return_when="FIRST_COMPLETED")
            if not outcome.done():
                health.result()
        try:
            return outcome.result()
        except (tf.errors.UnavailableError, tf.errors.AbortedError) as error:
            cause = messages.on_one_line(error.message)
            raise ClusterError(
                f"A worker of {self._settings.target} was lost or restarted. {_REMEDY} "
                f"TensorFlow says: {cause[:200]}"
            ) from None

    def check(self) -> None:
        """Raise ClusterError unless every worker answers."""
        pings = {task: in_background(self._ping, task) for task in ("", *self._tasks)}
        wait(pings.values(), _PING_SECONDS + 1)
        silent = [task for task, ping in pings.items() if not ping.done() or ping.exception()]
        if silent:
            named = 1 < len(silent) < len(pings)  # if the target is silent, so are all behind it
            who = listing(silent[1:]) if named else "the target, or one of its workers"
            raise ClusterError(
                f"No answer within {_PING_SECONDS} s from {who} ({self._settings.target}): it is "
                f"absent, killed or frozen. {_REMEDY}"
            )
        self._tasks = pings[""].result()

    def _ping(self, task: str) -> list[str]:
        config = self._settings.proto()
        config.operation_timeout_in_ms = _PING_SECONDS * 1000
        if task:
            config.device_filters[:] = [task]
        with tf.compat.v1.Session(self._settings.target, tf.Graph(), config) as session:
            session.run(tf.no_op())
            return sorted({d.name.partition("/device:")[0] for d in session.list_devices()})


def closer(owner: object, session: Any) -> Callable[[], Any]:
    """A function that closes a remote session. It is also called when `owner` or Python ends.

    Closing waits for every worker. So a thread holds the session, lest a destructor close it, and
    is left behind if a worker does not answer.
    """
    wanted = threading.Event()
    closing = in_background(lambda: wanted.wait() and session.close())

    def close() -> None:
        wanted.set()
        wait([closing], _CLOSE_SECONDS)

    return weakref.finalize(owner, close)
