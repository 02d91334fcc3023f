"""A session's functions, interned by content: generated names differ from run to run."""

import re
from collections.abc import Callable, Container, Iterable, Mapping
from typing import Any

from tfnb.base.source_line import SourceLine
from tfnb.base.text import free_name
from tfnb.graph.digests import digest
from tfnb.graph.fingerprint import content
from tfnb.graph.kinds import calls_functions
from tfnb.graph.order import postorder
from tfnb.graph.protos import copied, function_attrs
from tfnb.graph.snapshot import Lines

_COUNTERS = re.compile(r"(?<=^_make_dataset).*|_\d+")


class Library:
    def __init__(self) -> None:
        self.functions: dict[str, Any] = {}
        self.gradients: dict[str, str] = {}
        self._by_content: dict[bytes, str] = {}
        self._lines: dict[str, tuple[Lines, str]] = {}  # whom to ask, and under what name

    def adopt(
        self,
        proto: Any,
        lookup: Callable[[str], Any | None],
        gradient_of: Callable[[str], str | None],
        known: dict[str, str],
        lines: Lines,
    ) -> None:
        """Intern the functions that a NodeDef calls, and point it at this library's names.

        The three functions describe its own library; `known` remembers the renaming.
        """

        def new(names: Iterable[str | None]) -> list[str]:
            return [name for name in names if name and name not in known and lookup(name)]

        def needs(name: str) -> list[str]:
            return new([*_called_in(lookup(name)), gradient_of(name)])

        for name in postorder(new(called_by(proto)), needs):
            known[name] = self._intern(
                renamed_function(lookup(name), name, lambda callee: known.get(callee, callee)),
                known.get(gradient_of(name) or ""),
            )
            self._lines[known[name]] = lines, name
        rename_calls(proto, lambda callee: known.get(callee, callee))

    def lines(self, function: str) -> Mapping[str, SourceLine]:
        ask, name = self._lines.get(function, (None, ""))
        return ask(name) if ask else {}

    def restore(self, function: Any, gradient: str | None) -> None:
        """Hold a function under its own name, as a saved session did."""
        self._hold(function, gradient, _key(function, gradient))

    def _hold(self, function: Any, gradient: str | None, key: bytes) -> None:
        name = function.signature.name
        self._by_content.setdefault(key, name)
        self.functions[name] = function
        if gradient:
            self.gradients[name] = gradient

    def _intern(self, function: Any, gradient: str | None) -> str:
        key = _key(function, gradient)
        if key not in self._by_content:
            function.signature.name = free_name(function.signature.name, self.functions)
            self._hold(function, gradient, key)
        return self._by_content[key]

    def used_by(self, protos: Iterable[Any]) -> list[str]:
        """The functions that the NodeDefs call, directly or not, callees first."""

        def held(names: Iterable[str | None]) -> list[str]:
            return [name for name in names if name is not None and name in self.functions]

        if not self.functions:
            return []
        roots = held(name for proto in protos for name in called_by(proto))
        return postorder(
            roots, lambda name: held([*_called_in(self.functions[name]), self.gradients.get(name)])
        )


def called_by(proto: Any) -> list[str]:
    """Names that may be functions. An old graph calls one by using its name as the op."""
    if not calls_functions(proto.op):
        return []
    return [proto.op, *(function.name for function in function_attrs(proto))]


def callees(proto: Any, functions: Container[str]) -> list[str]:
    """Those of `functions` that a NodeDef calls."""
    return [name for name in called_by(proto) if name in functions]


def rename_calls(proto: Any, rename: Callable[[str], str]) -> None:
    if calls_functions(proto.op):
        proto.op = rename(proto.op)
        for function in function_attrs(proto):
            function.name = rename(function.name)


def renamed_function(function: Any, name: str, rename: Callable[[str], str]) -> Any:
    copy = copied(function)
    copy.signature.name = name
    for node in copy.node_def:
        rename_calls(node, rename)
    return copy


def _called_in(function: Any) -> list[str]:
    return [name for node in function.node_def for name in called_by(node)]


def _key(function: Any, gradient: str | None) -> bytes:
    """Arguments count by position, since captures are named after counters."""
    signature = function.signature
    names = [arg.name for arg in signature.input_arg] + [node.name for node in function.node_def]
    position = {name: str(index) for index, name in enumerate(names)}

    def edge(text: str) -> str:
        name, _, output = text.lstrip("^").partition(":")
        return f"{position.get(name, name)}:{output}"

    facts: list[Any] = [
        _COUNTERS.sub("", signature.name),
        gradient,
        signature.is_stateful,
        # Grappler checks a function's recorded shapes against each caller's, even unused ones.
        [
            (arg.type, arg.type_attr, [held.SerializeToString() for held in arg.handle_data])
            for arg in (*signature.input_arg, *signature.output_arg)
        ],
        sorted(
            (index, attrs.attr["_output_shapes"].SerializeToString())
            for index, attrs in function.arg_attr.items()
            if "_output_shapes" in attrs.attr
        ),
        [edge(function.ret.get(arg.name, "")) for arg in signature.output_arg],
        sorted(map(edge, function.control_ret.values())),
        sorted(
            (name, value.SerializeToString(deterministic=True))
            for name, value in function.attr.items()
            if not name.endswith("_function_name")
        ),
    ]
    for node in function.node_def:
        data = [edge(text) for text in node.input if not text.startswith("^")]
        controls = sorted(edge(text) for text in node.input if text.startswith("^"))
        facts.append((node.name, content(node), data, controls))
    return digest([repr(facts).encode()])
