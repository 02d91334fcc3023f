"""A line number that remembers the text in which it counts."""

import linecache
from collections.abc import Sequence
from types import FrameType


class SourceLine(int):
    """`text` holds the lines of the cell or file as it ran. All of its lines share that list."""

    text: Sequence[str] = ()

    @classmethod
    def of(cls, frame: FrameType) -> "SourceLine":
        line = cls(frame.f_lineno)
        line.text = linecache.getlines(frame.f_code.co_filename)
        return line
