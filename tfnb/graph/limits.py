"""How large a model may be. Past a limit, reading stops before the costly work."""

from tfnb.errors import FileError

MAX_BYTES = 2**31 - 1  # protobuf's own
MAX_TEXT_BYTES = 256 * 2**20  # protobuf parses text in Python, at about 1 MB a second
MAX_NODES = 2_000_000
MAX_CONSTANT_BYTES = 2**34  # once a repeated value is spelled out
MAX_NESTING = 100  # of messages in a file, and of functions that call functions


def check_nodes(number: int, label: str) -> None:
    if number > MAX_NODES:
        raise FileError(f"{label} has {number:,} nodes; the limit is {MAX_NODES:,}.")


def check_bytes(number: int, label: str) -> None:
    if number > MAX_BYTES:
        raise FileError(
            f"{label} takes {number:,} bytes; a protobuf holds at most 2 GB. "
            "Keep large weights in variables, as a SavedModel does."
        )
