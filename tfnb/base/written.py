"""What `export`, `save` and `write_events` return."""

from html import escape
from pathlib import Path

from tfnb.base import html


class Written:
    """A file or folder that was written. It can be given wherever a path is taken."""

    def __init__(self, path: Path, what: str) -> None:
        self.path = path
        self._what = what

    def __fspath__(self) -> str:
        return str(self.path)

    def __repr__(self) -> str:
        return f"Wrote {self.path.name}: {self._what}"

    def _repr_html_(self) -> str:
        return html.block(escape(repr(self)))
