"""The Python half of a panel: a state for the browser to draw, and actions that it may ask for."""

from collections.abc import Callable, Collection, Iterable
from itertools import islice
from typing import Any, TypeVar

from tfnb.widgets.exploration import Exploration

State = dict[str, Any]
Method = TypeVar("Method", bound=Callable[..., Any])

LISTED = 40  # the rows of any one list that are sent


def action(method: Method) -> Method:
    """Let the browser call this method. It can call no other."""
    vars(method)["is_action"] = True
    return method


class Panel:
    def __init__(self, exploration: Exploration) -> None:
        self.exploration = exploration

    def state(self) -> State:
        raise NotImplementedError


def name_list(names: Collection[str]) -> State:
    return {"names": list(islice(names, LISTED)), "total": len(names)}


def row_list(rows: Iterable[Any], total: int, *, most: int = LISTED) -> State:
    return {"rows": list(islice(rows, most)), "total": total}
