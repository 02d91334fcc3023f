"""The line of the user's code at which an op was built."""

import functools
import os
import sysconfig
from collections.abc import Mapping
from types import FrameType
from typing import Any

from tfnb.build.open_cell import LineFinder

_LIBRARIES = (
    *(sysconfig.get_path(kind) + os.sep for kind in ("stdlib", "purelib", "platlib")),
    os.path.dirname(os.path.dirname(__file__)) + os.sep,
    "<frozen",
)


@functools.cache
def _is_users(filename: str) -> bool:
    generated = "site-packages" in filename or "__autograph_generated" in filename
    return not (generated or filename.startswith(_LIBRARIES))


def innermost_user_line(frame: FrameType | None) -> int | None:
    while frame is not None:
        if _is_users(frame.f_code.co_filename):
            return frame.f_lineno
        frame = frame.f_back
    return None


def line_in_notebook_cell(namespace: Mapping[str, Any]) -> LineFinder:
    """Finds lines of the running cell only, not of functions that other cells defined."""

    def find(frame: FrameType | None) -> int | None:
        innermost: dict[str, int] = {}
        while frame is not None:
            if frame.f_globals is namespace:
                line = innermost.setdefault(frame.f_code.co_filename, frame.f_lineno)
                if frame.f_code.co_name == "<module>":
                    return line
            frame = frame.f_back
        return None

    return find
