"""A line number that remembers the text in which it counts."""

import linecache
from collections.abc import Sequence
from types import FrameType

from tfnb.base.callers import source_label


class SourceLine(int):
    """`text` holds the lines of the cell or file as it ran. All of its lines share that list."""

    text: Sequence[str] = ()
    elsewhere = ""  # names that text, where it is not the source of the node's own cell

    @classmethod
    def of(cls, frame: FrameType) -> "SourceLine":
        line = cls(frame.f_lineno)
        line.text = linecache.getlines(frame.f_code.co_filename)
        return line

    @classmethod
    def in_file(cls, filename: str, number: int, *, read: bool) -> "SourceLine":
        """A path that comes from someone's model is named, but never `read`."""
        line = cls(number)
        line.text = linecache.getlines(filename) if read else ()
        line.elsewhere = source_label(filename)
        return line

    def beside(self, other: int | None) -> "SourceLine":
        """As a line of the cell itself, if `other` is one in the same text."""
        if not isinstance(other, SourceLine) or other.elsewhere or other.text is not self.text:
            return self
        line = SourceLine(self)
        line.text = self.text
        return line
