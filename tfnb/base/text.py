"""Small pieces of the sentences that tfnb writes."""

from collections.abc import Iterable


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
