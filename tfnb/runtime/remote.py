"""Calls to a cluster, which TensorFlow would let wait for ever on an absent or frozen worker.

Each call runs on a thread of its own. While it lasts the workers are pinged, so that a slow step is
told from a dead worker; ``operation_timeout_in_ms`` would end both alike.
"""

from collections.abc import Callable
from concurrent.futures import wait
from typing import Any

import tensorflow as tf

from tfnb.errors import ClusterError
from tfnb.graph.table import listing
from tfnb.runtime.background import in_background
from tfnb.runtime.config import Settings

_PING_SECONDS = 6  # for an answer
_PAUSE_SECONDS = 2  # between pings
_REMEDY = (
    "The graph is kept. Once the cluster is up, run again; if a worker was restarted, call "
    "s.reconnect() first."
)


class Cluster:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._tasks: list[str] = []  # once known

    def call(self, function: Callable[..., Any], *arguments: Any, **options: Any) -> Any:
        if not self._tasks:
            self.check()
        outcome = in_background(lambda: function(*arguments, **options))
        while not wait([outcome], _PAUSE_SECONDS).done:
            health = in_background(self.check)
            wait([outcome, health], return_when="FIRST_COMPLETED")
            if not outcome.done():
                health.result()
        try:
            return outcome.result()
        except (tf.errors.UnavailableError, tf.errors.AbortedError) as error:
            cause = error.message.removeprefix("Graph execution error:").strip().partition("\n")[0]
            raise ClusterError(
                f"A worker of {self._settings.target} was lost or restarted. {_REMEDY} "
                f"TensorFlow says: {cause[:300]}"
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
            return sorted({d.name.partition("/device:")[0] for d in session.list_devices()})
