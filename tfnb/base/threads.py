"""A call on a thread of its own."""

import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any


def in_background(function: Callable[..., Any], *arguments: Any) -> Future[Any]:
    """As an executor's ``submit``, but a call that never ends does not keep Python from exiting."""
    future: Future[Any] = Future()

    def work() -> None:
        try:
            future.set_result(function(*arguments))
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=work, name="tfnb-call", daemon=True).start()
    return future
