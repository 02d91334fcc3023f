"""Every match on the text of TensorFlow's errors. tests/_tf/test_messages.py provokes each one."""

import re

_NODE = re.compile(r"\{\{(?:node|colocation_node) ([^}]+)\}\}")
_NOISE = re.compile(
    r"\s*\[\[.*?\]\]|\{\{function_node [^}]+\}\} ?|\n?Colocation Debug Info.*", re.S
)


def nodes_blamed(message: str) -> list[str]:
    return _NODE.findall(message)


def without_markup(message: str) -> str:
    return _NODE.sub(r"\1", _NOISE.sub("", message)).strip()


def dead_fetch(message: str) -> int | None:
    """The position of a fetch that lay in a branch that was not taken."""
    found = re.search(r"Retval\[(\d+)\] does not have value", message)
    return int(found[1]) if found else None


def is_uninitialized(message: str) -> bool:
    """Of an iterator that was never given its dataset."""
    return "not been initialized" in message


def contradicts_recorded_shapes(message: str) -> bool:
    return "_output_shapes attribute" in message


def import_blames(message: str, name: str) -> bool:
    return f"'{name}'" in message


def unplaceable(message: str) -> tuple[str, str] | None:
    """The node that no device can take, and the sentence that says why."""
    found = re.search(r"Cannot assign a device for operation '?([^:' ]+).*", message)
    return (found[1], found[0].partition(" Make sure")[0]) if found else None


def on_one_line(message: str) -> str:
    """A session's error, without the heading that `Session.run` puts above it."""
    return " ".join(message.removeprefix("Graph execution error:").split())


def hides_interrupt(error: BaseException) -> bool:
    """An interrupt that arrives inside pybind11 comes out as an error of another kind."""
    return "KeyboardInterrupt" in f"{error}{error.__cause__!r}"


def cause_in_run(error: BaseException) -> str:
    """`Session.run` buries a kernel's own message in a page of text, and chains the original."""
    while isinstance(error.__context__, type(error)):
        error = error.__context__
    return str(getattr(error, "message", error))
