"""What a statement may change in place, to go by its text.

A run shows what it did change. This is for code that has not run: a new cell, one of a reopened
notebook, or a branch that was not taken.
"""

import ast
import builtins
import functools
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

from tfnb.graph.order import postorder
from tfnb.notebook.file_refs import is_file
from tfnb.notebook.name_refs import ONLY_LOOKS, RANDOM_STATE, TF_SEED, code_called, names_of
from tfnb.notebook.statements import statements_in

_RESHAPES_A_MODEL = re.compile(
    r"\.(add|pop|compile|build|quantize|enable_lora)\(|\.(trainable|learning_rate) [*/]?= "
)
_SETS = re.compile(r"^[\w.\[\]()'-]+\.\w+ = |learning_rate\.assign\(", re.M)
_USES_VALUES = re.compile(
    r"\.((get|set|load)_weights|fit|evaluate|predict|\w+_on_batch|assign\w*|apply\w*)\("
)
_SETS_VALUES = re.compile(r"\.((set|load)_weights|assign|restore)\(")
_WRITES = re.compile(r"\.(save\w*|export|dump|write\w*)\(")
_DELETES = re.compile(r"\b(rmtree|os\.remove|unlink|rmdir|gfile\.remove)\(|system\(f?.rm ")
_MAKES_A_FOLDER = re.compile(r"\b(makedirs|mkdir)\b")
_SEEDS = {
    RANDOM_STATE: {"seed", "set_random_seed"},
    TF_SEED: {"set_seed", "set_random_seed"},
}
_ONLY_READS_DATA = re.compile(r"fit\w*|predict\w*|evaluate|score|transform|adapt|\w+_on_batch")
_GIVES_A_PART = re.compile(r"get\w*|values|items|zip|enumerate|reversed|list|iter|[A-Z]\w*")
_DEFINITIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)


@dataclass
class _Code:
    """What some code does with its names."""

    changed: set[str] = field(default_factory=set)  # assigned into, or whose method it calls
    given: set[tuple[str, str]] = field(default_factory=set)  # to a call: its root, and the name
    called: set[str] = field(default_factory=set)
    aliases: set[tuple[str, str]] = field(default_factory=set)  # a name, and one it shares with
    own: set[str] = field(default_factory=set)  # a function's parameters and local names
    parameters: set[str] = field(default_factory=set)
    functions: dict[str, "_Code"] = field(default_factory=dict)
    source: str = ""
    binds: set[str] = field(default_factory=set)  # names, files and global states


class PossibleChanges:
    """Follows the aliases and the functions of a whole notebook."""

    def __init__(self, texts: Iterable[str], is_import: Callable[[str], bool]) -> None:
        self._is_import = is_import
        self._functions: dict[str, _Code] = {}
        self._aliases: dict[str, set[str]] = defaultdict(set)
        for text in texts:
            for code in _of_cell(text):
                self._functions |= code.functions
                for name, other in code.aliases:
                    self._aliases[name].add(other)

    def of(self, source: str) -> set[str]:
        """Give the names whose values a statement may change."""
        changed = self._changed(_read(source), ())
        return set(postorder(changed, lambda name: self._aliases.get(name, ())))

    def seeds(self, source: str) -> set[str]:
        """Give the global random states that it seeds."""
        return {name for code in self._with_callees(source) for name in code.binds & _SEEDS.keys()}

    def reshapes_a_model(self, source: str) -> bool:
        """Whether it may add a layer, freeze one, compile, or set an attribute or a rate."""
        return self._has(source, _RESHAPES_A_MODEL) or bool(_SETS.search(_read(source).source))

    def uses_values(self, source: str) -> bool:
        """Whether it runs a model, or gets, sets or trains its weights."""
        return self._has(source, _USES_VALUES)

    def sets_values(self, source: str) -> bool:
        return self._has(source, _SETS_VALUES)

    def writes_files(self, source: str) -> bool:
        bound = (name for code in self._with_callees(source) for name in code.binds)
        return any(map(is_file, bound)) or self._has(source, _WRITES)

    def clearing(self, sources: list[str]) -> set[str]:
        """Give those of a cell's statements that delete files, and make their folders anew."""
        deleting = {one for one in sources if self._has(one, _DELETES)}
        return deleting and deleting | set(filter(_MAKES_A_FOLDER.search, sources))

    def _has(self, source: str, pattern: re.Pattern[str]) -> bool:
        return any(pattern.search(code.source) for code in self._with_callees(source))

    def _with_callees(self, source: str) -> list[_Code]:
        code, known = _read(source), self._functions
        called = postorder(code.called & known.keys(), lambda k: known[k].called & known.keys())
        return [code, *(known[name] for name in called)]

    def _changed(self, code: _Code, open_calls: tuple[str, ...]) -> set[str]:
        found, harmless = set(code.changed), set(open_calls)
        for name in code.called & self._functions.keys() - set(open_calls):
            body = self._functions[name]
            inner = postorder(
                self._changed(body, (*open_calls, name)),
                lambda k: (other for one, other in body.aliases if one == k),  # noqa: B023
            )
            found.update(set(inner) - body.own)
            if body.parameters.isdisjoint(inner):
                harmless.add(name)
        # A library's function that gives a result leaves its arguments as they are.
        for callee, name in code.given:
            if not (callee in harmless or self._is_import(callee) or hasattr(builtins, callee)):
                found.add(name)
        return {name for name in found if not self._is_import(name)}


def sets_values(source: str) -> bool:
    """Whether a statement itself sets or loads weights."""
    return bool(_SETS_VALUES.search(source))


def seeded_by_calls(text: str, values: dict[str, Any]) -> set[str]:
    """Give the global random states that the functions which a cell has called may have seeded."""
    called = {name for one in statements_in(text) for name in _read(one.source).called}
    code = (one for name in called for one in code_called(values.get(name)))
    words = {word for one in code for word in one.co_names}
    return {state for state, setters in _SEEDS.items() if setters & words}


@functools.lru_cache(maxsize=4096)
def _of_cell(text: str) -> list[_Code]:
    found = (_read(statement.source) for statement in statements_in(text))
    return [code for code in found if code.functions or code.aliases]


@functools.lru_cache(maxsize=4096)
def _read(source: str) -> _Code:
    body = ast.parse(source).body
    code = _of_nodes([node for node in body if not isinstance(node, _DEFINITIONS)])
    for node in (node for node in body if isinstance(node, _DEFINITIONS)):
        inner = code.functions[node.name] = _of_nodes(node.body)
        nodes = list(ast.walk(node))
        declared = {name for one in nodes if isinstance(one, ast.Global) for name in one.names}
        inner.parameters = {one.arg for one in nodes if isinstance(one, ast.arg)}
        inner.own = (inner.parameters | inner.binds) - declared - _SEEDS.keys()
        inner.changed |= declared
    return code


def _of_nodes(body: list[ast.stmt]) -> _Code:
    names = names_of(body)
    code = _Code(source="\n".join(map(ast.unparse, body)), binds=names.defs)
    code.changed |= _SEEDS.keys() & names.optional
    for node in (node for statement in body for node in ast.walk(statement)):
        match node:
            case (
                ast.Attribute(ctx=ast.Store() | ast.Del())
                | ast.Subscript(ctx=ast.Store() | ast.Del())
            ):
                code.changed.update(_shared(node))
            case ast.AugAssign(target):
                code.changed.update(_shared(target))
            case ast.Assign([*_, ast.Name() | ast.Tuple() as target], value) | ast.For(
                target, value
            ):
                code.aliases.update((a, b) for a in _shared(target) for b in _shared(value))
            case ast.Call(ast.Name("next"), [first, *_]):
                code.changed.update(_shared(first))
            case ast.Call(function) if not ONLY_LOOKS.fullmatch(_word(function)):
                roots = set(_shared(function))
                (code.changed if isinstance(function, ast.Attribute) else code.called).update(roots)
                given = [*node.args, *(keyword.value for keyword in node.keywords)]
                for one in () if _ONLY_READS_DATA.fullmatch(_word(function)) else given:
                    code.given.update((root, name) for root in roots for name in _shared(one))
    return code


def _word(function: ast.expr) -> str:
    return str(getattr(function, "attr", None) or getattr(function, "id", ""))


def _shared(node: ast.expr | None) -> Iterator[str]:
    """Give the names with whose values an expression's value may have a part in common."""
    match node:
        case ast.Name(name):
            yield name
        case ast.Attribute(value) | ast.Subscript(value) | ast.Starred(value):
            yield from _shared(value)
        case ast.List(parts) | ast.Tuple(parts) | ast.Dict(_, parts):
            yield from (name for part in parts for name in _shared(part))
        case ast.Call(function, given) if _GIVES_A_PART.fullmatch(_word(function)):
            held = [getattr(function, "value", None), *given, *(k.value for k in node.keywords)]
            yield from (name for part in held for name in _shared(part))
