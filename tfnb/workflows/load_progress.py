"""A line in the notebook that says what a long load is doing. A quick one shows nothing."""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from IPython import get_ipython
from IPython.display import display

QUIET_SECONDS = 2.0


@contextmanager
def progress(title: str) -> Iterator[Callable[[str], None]]:
    """Gives a function to call with the name of each stage."""
    stages = ["reading"]
    if not hasattr(get_ipython(), "kernel"):
        yield stages.append
        return
    done, start = threading.Event(), time.monotonic()

    def report() -> None:
        if done.wait(QUIET_SECONDS):
            return
        line = display({"text/plain": f"{title}…"}, raw=True, display_id=True)
        while not done.is_set():
            seconds = time.monotonic() - start
            line.update({"text/plain": f"{title}: {stages[-1]}… {seconds:.0f} s"}, raw=True)
            done.wait(0.5)
        line.update({"text/plain": " "}, raw=True)  # JupyterLab ignores an empty update

    reporter = threading.Thread(target=report, daemon=True)
    reporter.start()
    try:
        yield stages.append
    finally:
        done.set()
        reporter.join()
