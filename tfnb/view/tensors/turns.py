"""One turn of a value that a loop gave: an array with an axis for each loop, or nested lists."""

from collections.abc import Sequence
from typing import Any, NamedTuple


class Turn(NamedTuple):
    position: int
    turns: int


def at_turn(value: Any, loops: int, wanted: Sequence[int]) -> tuple[Any, list[Turn]]:
    """Outermost loop first. A loop that made no turn has no value, and ends the list."""
    found = []
    for position in [*wanted, *[0] * loops][:loops]:
        turns = len(value)
        found.append(Turn(max(min(position, turns - 1), 0), turns))
        if not turns:
            return None, found
        value = value[found[-1].position]
        if value is None:  # a branch that this turn did not take
            break
    return value, found
