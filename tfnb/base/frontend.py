"""The explorer's script and style, which both its widget and a saved page hold."""

import re
from functools import cache
from graphlib import TopologicalSorter
from importlib.resources import files
from importlib.resources.abc import Traversable

_STATIC = files("tfnb") / "widgets" / "static"
_IMPORT = re.compile(r'^import \{[^}]*\} from "\./(.+)";\n', re.MULTILINE)
_EXPORT = re.compile(r"^export (?!default)", re.MULTILINE)


@cache
def script() -> str:
    return joined(_STATIC)


@cache
def style() -> str:
    return "".join(_sources(_STATIC, ".css").values())


def joined(folder: Traversable) -> str:
    """A folder's modules as one, since such a script has no address to import others from."""
    sources = _sources(folder, ".js")
    needs = {name: _IMPORT.findall(source) for name, source in sources.items()}
    whole = "".join(sources[name] for name in TopologicalSorter(needs).static_order())
    return _EXPORT.sub("", _IMPORT.sub("", whole))


def _sources(folder: Traversable, suffix: str) -> dict[str, str]:
    found = sorted((file for file in folder.iterdir() if file.name.endswith(suffix)), key=str)
    return {file.name: file.read_text("utf-8") for file in found}
