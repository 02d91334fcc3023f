"""Replacing attributes of TensorFlow and Keras for a while, safely among threads."""

import threading
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any, NamedTuple

_INHERITED = object()
_lock = threading.Lock()
_users: Counter["Patch"] = Counter()
_originals: dict["Patch", Any] = {}


class Patch(NamedTuple):
    """Other threads see the replacement too, so it must pass their calls on unchanged."""

    owner: Any  # a class or a module
    name: str
    replace: Callable[[Any], Any]  # from the original to its replacement


@contextmanager
def patched(patches: Iterable[Patch]) -> Iterator[None]:
    """The first thread to enter applies each patch, and the last to leave takes it back."""
    with ExitStack() as applied:
        for patch in patches:
            _apply(patch)
            applied.callback(_take_back, patch)
        yield


def _apply(patch: Patch) -> None:
    with _lock:
        if not _users[patch]:
            replacement = patch.replace(getattr(patch.owner, patch.name))
            _originals[patch] = vars(patch.owner).get(patch.name, _INHERITED)
            setattr(patch.owner, patch.name, replacement)
        _users[patch] += 1


def _take_back(patch: Patch) -> None:
    with _lock:
        _users[patch] -= 1
        if not _users[patch]:
            if (original := _originals.pop(patch)) is _INHERITED:
                delattr(patch.owner, patch.name)
            else:
                setattr(patch.owner, patch.name, original)
