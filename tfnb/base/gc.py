"""Keeping Python's cycle collector out of loops over a whole graph."""

import gc
import io
from contextlib import AbstractContextManager, nullcontext
from typing import Any


class _Pause(io.IOBase):
    """Entering and leaving run no Python, so an interrupt cannot leave the collector off."""

    __enter__: Any = staticmethod(gc.disable)
    close: Any = staticmethod(gc.enable)  # IOBase's __exit__, which is written in C, calls this


def paused_collector() -> AbstractContextManager[Any]:
    """Making many small objects would trigger one fruitless collection after another."""
    return _Pause() if gc.isenabled() else nullcontext()
