"""The IPython shell around a widget, where there is one."""

import weakref
from collections.abc import Callable, Mapping
from typing import Any

from IPython import get_ipython


def namespace() -> Mapping[str, Any]:
    shell = get_ipython()
    return shell.user_ns if shell else {}


class CellWatch:
    """Knows whether a cell is running, and calls a method after each, while its owner lives."""

    def __init__(self, after: Callable[[], None]) -> None:
        self._after = weakref.WeakMethod(after)
        self._shell = get_ipython()
        self._hooks = {"pre_run_cell": self._started, "post_run_cell": self._finished}
        self.running = self._shell is not None
        for event, hook in self._hooks.items() if self._shell else ():
            self._shell.events.register(event, hook)

    def stop(self) -> None:
        for event, hook in self._hooks.items() if self._shell else ():
            self._shell.events.unregister(event, hook)
        self._shell, self.running = None, False

    def _started(self, info: Any) -> None:
        self.running = True

    def _finished(self, result: Any) -> None:
        self.running = False
        if after := self._after():
            after()
