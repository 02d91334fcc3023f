"""The questions that a check asks of a student's work. A bad answer raises `Unsolved`."""

import warnings
from collections.abc import Callable, Mapping
from dataclasses import replace
from types import MappingProxyType
from typing import Any

import numpy as np
import tensorflow as tf

from tfnb.base.text import listing
from tfnb.course.closeness import MOST_SHOWN, is_numeric, mismatch, text
from tfnb.course.hints import NO_ANSWER, Hint, Unsolved, describe, require
from tfnb.course.node_names import NodeFinder
from tfnb.errors import Notice
from tfnb.graph import order
from tfnb.graph.snapshot import Node, Ref
from tfnb.sandbox.run import SandboxRun
from tfnb.session import Session

_SECONDS = 5  # after which a loop is taken to be endless
Values = Mapping[str, Any]  # by the name of a node
_NONE: Values = MappingProxyType({})


class Work:
    """A student's work, as a check sees it. Nodes inside functions count like any others.

    Attributes:
        session: the student's.
        answer: what the student gave to `check` after the exercise's name.
    """

    def __init__(self, session: Session, answer: Any = None) -> None:
        self.session, self.answer = session, answer
        self._names = NodeFinder(session._core)

    def node(self, name: str) -> Node:
        """Give the node of this name, or the last one of a layer or a scope of this name."""
        return self._names.find(name)[0]

    def needs(self, name: str) -> list[Node]:
        """Give a node and all that it depends on."""
        flat = self._names.inside.snapshot
        start = self._source(name).node if self._gives_value(name) else self.node(name).name
        return [flat.nodes[each] for each in order.ancestors(flat, [start])]

    def ops(self, name: str) -> list[str]:
        """The op of each node that `needs` gives."""
        return [node.op for node in self.needs(name)]

    def variables(self) -> dict[str, np.ndarray]:
        """The value that each variable has now."""
        names = self._names.variables
        with self.session._core.run_log.unrecorded(), warnings.catch_warnings():
            warnings.simplefilter("ignore", Notice)  # other cells may be stale
            return dict(self.session.run({name: f"{name}:0" for name in names}))

    def value(self, name: str, feeds: Values = _NONE, *, variables: Values = _NONE) -> Any:
        """What a node gives, on a copy of the graph in which `variables` have these values."""
        return self._on_copy(SandboxRun.results, name, str(self._source(name)), feeds, variables)[0]

    def changes(
        self, name: str, feeds: Values = _NONE, *, variables: Values = _NONE
    ) -> dict[str, Any]:
        """The new value of each variable that one run of a node changes, on such a copy."""
        target = str(self._source(name)) if self._gives_value(name) else self.node(name).name
        return dict(self._on_copy(SandboxRun.variables_after, name, target, feeds, variables))

    def expect(
        self, name: str, feeds: Values, wanted: Any, hint: Hint = "", *, variables: Values = _NONE
    ) -> None:
        """Require a node's value to be close to `wanted`. A hint may be a function of the value."""
        found, wanted = np.asarray(self.value(name, feeds, variables=variables)), np.asarray(wanted)
        given = {**variables, **feeds}
        if not (problem := mismatch(found, wanted, given.values())):
            return
        shown = [f"{key} = {text(one)}" for key, one in given.items() if np.size(one) <= MOST_SHOWN]
        lead = f"With {' and '.join(shown)}, " if shown else "On a test input, " if given else ""
        needed = {node.name for node in self.needs(name)}
        unused = [key for key in variables if self._names.variable(key).name not in needed]
        unused += [key for key in feeds if self._names.find(key)[0].name not in needed]
        note = f" It does not use {listing(unused)}." if unused else ""
        is_comparable = found.shape == wanted.shape and is_numeric(found)
        advice = hint if isinstance(hint, str) else hint(found) if is_comparable else ""
        raise Unsolved(f'{lead}"{name}" {problem}.{note} {advice}'.rstrip())

    def call(self, *arguments: Any, function: Any = None) -> Any:
        """Call the answer, or one of its methods. What it raises becomes the hint."""
        function = self.answer if function is None else function
        require(callable(function), NO_ANSWER)
        try:
            return function(*arguments)
        except Unsolved:
            raise
        except (Exception, SystemExit) as error:  # the student's own code ran
            raise Unsolved(f"Your code raises {describe(error)}") from None

    def _require_current_answer(self) -> None:
        for name, value in self.session._core.failed.defs.items():
            require(
                value is None or value is not self.answer,
                f"The cell that defines {name} raised an error when it last ran. Repair that "
                "cell, and run it again.",
            )

    def _gives_value(self, name: str) -> bool:
        node = self.node(name)
        return bool(node.outputs or self._read_after(node))

    def _source(self, name: str) -> Ref:
        node, port = self._names.find(name)
        require(self._gives_value(name), f'"{name}" is a {node.op}, which gives no value.')
        return Ref(node.name, port) if node.outputs else Ref(self._read_after(node)[0])

    def _read_after(self, node: Node) -> list[str]:
        """``assign_add(name=...)`` names the write, and returns a read that waits for it."""
        raw = self._names.inside.raw
        users = (raw.nodes[name] for name in raw.consumers.get(node.name, ()))
        reads = (user for user in users if user.op == "ReadVariableOp")
        return [read.name for read in reads if read.inputs[:1] == node.inputs[:1]]

    def _on_copy(
        self, run: Callable[..., Any], name: str, fetch: str, feeds: Values, variables: Values
    ) -> Any:
        core = self.session._core
        inputs = ((self._names.find(key, is_input=True), value) for key, value in feeds.items())
        fed = {str(Ref(node.name, port)): value for (node, port), value in inputs}
        changed = dict(self._variable_value(key, value) for key, value in variables.items())
        cone = core.cone(fetch, fed)
        changed = {key: value for key, value in changed.items() if key in cone.values}
        try:
            cone = replace(cone, values={**cone.values, **changed})
            return run(SandboxRun(cone, core.settings.proto(), timeout=_SECONDS))
        except tf.errors.DeadlineExceededError:
            raise Unsolved(f'"{name}" still ran after {_SECONDS} s. Does its loop end?') from None

    def _variable_value(self, name: str, value: Any) -> tuple[str, np.ndarray]:
        """Give a variable's own name and `value` in its dtype, if it can hold that value."""
        own = self._names.variable(name).name
        (dtype, shape), wanted = self._names.spec_of(own), np.asarray(value)
        require(
            shape.is_compatible_with(wanted.shape),
            f'The variable "{name}" has the shape {shape.rank and shape.as_list() or []}, and '
            f"should have {list(wanted.shape)}.",
        )
        held = wanted.astype(dtype.as_numpy_dtype)
        require(
            dtype.is_floating or not is_numeric(wanted) or not mismatch(held, wanted),
            f'The variable "{name}" is {dtype.name}, which cannot hold the values of the check.',
        )
        return own, held
