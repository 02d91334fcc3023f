"""One refresh: which cell runs next. `%tfnb refresh` and the toolbar button both follow this."""

from collections.abc import Hashable, Sequence
from contextlib import ExitStack

from tfnb.core.core import Core
from tfnb.notebook.scope import Entry

_MOST_PASSES = 3


class Refresh:
    """Goes through the cells that are due from top to bottom. All of it is one step for undo.

    A cell can make one above it stale, as by freeing a name. So there is another pass if need be.
    """

    def __init__(self, core: Core) -> None:
        self.ran: list[Hashable] = []
        self._in_this_pass: set[Hashable] = set()
        self._due_at_start: list[set[Hashable]] = []  # of each pass
        self._joint = ExitStack()
        self._joint.enter_context(core.as_one_change("the refresh"))

    def next(self, due: Sequence[Entry]) -> Entry | None:
        keys = {entry.key for entry in due}
        if not self._due_at_start or keys <= self._in_this_pass:
            if keys in self._due_at_start or len(self._due_at_start) == _MOST_PASSES:
                return None
            self._due_at_start.append(keys)
            self._in_this_pass = set()
        return next((entry for entry in due if entry.key not in self._in_this_pass), None)

    def note(self, key: Hashable) -> None:
        """That cell is running."""
        self._in_this_pass.add(key)
        self.ran.append(key)

    def close(self) -> None:
        self._joint.close()
