"""Short digests of bytes and arrays."""

import hashlib
from collections.abc import Iterable
from typing import Any


def digest(parts: Iterable[Any]) -> bytes:
    hasher = hashlib.sha256()
    for part in parts:
        hasher.update(len(part).to_bytes(8))
        hasher.update(part)
    return hasher.digest()[:16]


def array_digest(array: Any) -> bytes:
    """Of the elements alone. An array of strings holds pointers, so its bytes would not do."""
    if array.dtype == object:
        return digest([repr(array.tolist()).encode()])
    return digest([array.ravel().view("uint8")])
