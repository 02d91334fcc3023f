"""Small pieces of the sentences and the names that tfnb writes."""

from collections.abc import Container, Iterable
from difflib import get_close_matches


def count(number: int, noun: str, plural: str = "") -> str:
    """``1 node``, ``1,200 nodes``."""
    return f"{number:,} {noun if number == 1 else plural or noun + 's'}"


def listing(names: Iterable[str], most: int = 5) -> str:
    """``a, b, c and 7 more``."""
    items = list(names)
    rest = f" and {len(items) - most:,} more" if len(items) > most else ""
    return ", ".join(items[:most]) + rest


def bytes_text(size: int | None) -> str:
    if size is None:
        return "?"
    power = min(3, max(0, size.bit_length() - 1) // 10)
    return f"{size / 1024**power:,.{1 if power else 0}f} {('B', 'KiB', 'MiB', 'GiB')[power]}"


def did_you_mean(wrong: str, names: Iterable[str], most: int = 3, cutoff: float = 0.6) -> str:
    """A sentence to append, with its leading space; empty if no name is close."""
    near = get_close_matches(wrong, names, most, cutoff)
    return f" Did you mean {' or '.join(map(repr, near))}?" if near else ""


def free_name(wanted: str, *taken: Container[str]) -> str:
    """``a``, or else ``a_1``, ``a_2`` and so on."""
    name, number = wanted, 0
    while any(name in names for names in taken):
        number += 1
        name = f"{wanted}_{number}"
    return name


def claim_name(name: str, taken: set[str], suffix: str) -> str:
    """Repeat the suffix until the name is free, and add that name to `taken`."""
    while name in taken:
        name += suffix
    taken.add(name)
    return name
