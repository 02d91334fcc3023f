"""Finds the node that an exercise means by a name, or says how the student can make it."""

import re
from collections.abc import Iterator
from functools import cached_property

import tensorflow as tf

from tfnb.base.text import listing
from tfnb.core.core import Core
from tfnb.course.hints import Unsolved, require
from tfnb.errors import NotFoundError
from tfnb.graph import kinds, order
from tfnb.graph.inside import Inside
from tfnb.graph.snapshot import Node, Ref


class NodeFinder:
    """The names of a student's graph, for the length of one check."""

    def __init__(self, core: Core) -> None:
        self._core = core
        self._asked: dict[str, Node | None] = {}

    @cached_property
    def inside(self) -> Inside:
        return self._core.inside()

    @cached_property
    def variables(self) -> list[str]:
        return [n.name for n in self.inside.raw if n.op in kinds.VARIABLES and n.state != "retired"]

    @cached_property
    def _named(self) -> dict[str, Node]:
        flat = self.inside.snapshot
        later = self.inside.sites.by_later_name.items()
        named = {name: flat.nodes[site.name] for name, site in later if site.name in flat.nodes}
        named |= {name: node for node in flat for name in (node.name, *node.merged)}
        return {name: node for name, node in named.items() if node.state != "retired"}

    def find(self, name: str, *, is_input: bool = False) -> tuple[Node, int]:
        """Give the node and the port of a node's, a tensor's, a layer's or a scope's name."""
        bare, port = Ref.parse(name)
        if bare in self._named:
            found: tuple[Node, int] | None = self._named[bare], port
        else:
            found = self._output_of_layer(bare) or self._end_of_scope(bare)
        self._asked[bare] = found[0] if found else None
        if found is None:
            raise Unsolved(_how_to_make(bare, is_input))
        self._require_current(found[0])
        return found

    def variable(self, name: str) -> Node:
        """Give the variable of this name."""
        name = name.removesuffix(":0")
        node = self._asked[name] = self._named.get(name)
        if node is None or node.name not in self.variables:
            scope, _, own = name.rpartition("/")
            others = f", only {listing(self.variables)}" if self.variables else ""
            require(
                own != "bias" or f"{scope}/kernel" not in self.variables,
                f'The layer "{scope}" has no bias. Make it without use_bias=False.',
            )
            raise Unsolved(
                f'There is no variable named "{name}"{others}. Make one with name="{own}"'
                f"{_in_scope(scope)}."
            )
        self._require_current(node)
        return node

    def spec_of(self, variable: str) -> tuple[tf.DType, tf.TensorShape]:
        """Give the dtype and the shape that a variable's values must have."""
        attrs = self._named[variable].attrs
        return tf.as_dtype(attrs["dtype"].type), tf.TensorShape(attrs["shape"].shape)

    def notes(self) -> Iterator[str]:
        """Say where the student may have meant another node by a name that the check used."""
        told: set[tuple[str | None, int | None]] = set()
        for name, node in self._asked.items():
            meant = self._namesake(name, node)
            if meant and (meant[1].cell, meant[1].line) not in told:
                told.add((meant[1].cell, meant[1].line))
                yield _about_namesake(name, node, *meant)
        if None in self._asked.values() and (failed := sorted(self._core.failed.cells)):
            yield f"A cell that raises adds no nodes, and {listing(map(repr, failed))} did so."

    def _require_current(self, node: Node) -> None:
        if failed := self._core.failed.cells:
            for cell in (one.cell for one in self._ancestors(node)):
                require(
                    cell not in failed,
                    f"The cell {cell!r} raised an error when it last ran, so the graph does not "
                    "hold what it says. Repair that cell, and run it again.",
                )
        require(
            node.state != "stale",
            f"The cell {node.cell!r} is stale: something that it uses has changed since it ran. "
            "Run it again. If a cell that it needs is stale too, run %tfnb refresh.",
        )

    def _ancestors(self, node: Node) -> list[Node]:
        flat = self.inside.snapshot
        return [flat.nodes[name] for name in order.ancestors(flat, [node.name])]

    def _output_of_layer(self, name: str) -> tuple[Node, int] | None:
        try:
            record, port = self._core.lookup.port(name)
        except NotFoundError:
            return None
        node = self._named.get(self._core.lookup.short_name(record))
        return (node, port) if node else None

    def _end_of_scope(self, scope: str) -> tuple[Node, int] | None:
        """``tf.norm(name=...)`` names a scope, whose last op gives the result."""
        raw = self.inside.raw
        held = {name for name in self._named if name.startswith(f"{scope}/")} & raw.nodes.keys()
        ends = [name for name in held if held.isdisjoint(raw.consumers.get(name, ()))]
        return (self._named[ends[0]], 0) if len(ends) == 1 else None

    def _namesake(self, name: str, node: Node | None) -> tuple[str, Node] | None:
        """Find an op or a scope that asked for `name` and got another, with its last node."""
        parts = [rf"{re.escape(part)}(_\d+)?" for part in name.split("/")]
        patterns = ["/".join(parts), *([rf"(.+/)?{parts[-1]}"] if node is None else [])]
        # A Keras layer's ops have a numbered scope of their own, and are no rivals to it.
        own = [node.name] if node else []
        for pattern in (re.compile(rf"({one})(/|$)") for one in patterns):
            taken = {name, *(m[1] for m in map(pattern.match, own) if m)}
            found = [(m[1], n) for key, n in self._named.items() if (m := pattern.match(key))]
            if others := [one for one in found if one[0] not in taken and one[1] is not node]:
                return others[-1]
        return None


def _in_scope(scope: str) -> str:
    return f' inside with tf.name_scope("{scope}")' if scope else ""


def _how_to_make(name: str, is_input: bool) -> str:
    scope, _, own = name.rpartition("/")
    if is_input:
        remedy = f'give your input name="{own}"{_in_scope(scope)}.'
    else:
        remedy = (
            f'give your last op name="{own}"{_in_scope(scope)}. If that has no effect, as with '
            f"tf.gradients, wrap its result{' there' * bool(scope)} in "
            f'tf.identity(..., name="{own}").'
        )
    return f'The graph has no node named "{name}". Run the cell that makes it, or {remedy}'


def _place(node: Node) -> str:
    return f"the cell {node.cell!r}" + (f", line {node.line}" if node.line else "")


def _about_namesake(name: str, node: Node | None, other_name: str, other: Node) -> str:
    theirs = f'"{other_name}" of {_place(other)}'
    if node and node.op in kinds.PLACEHOLDERS:
        return (
            f'The check feeds "{name}" of {_place(node)}, not {theirs}. Delete the second input, '
            "and build on the first."
        )
    if node:
        return (
            f'The check looked at "{name}" of {_place(node)}, not at {theirs}. A second op that '
            "asks for a name gets a number after it. If the second is your answer, take the name "
            "off the first, and run its cell and then yours."
        )
    if re.sub(r"_\d+(?=/|$)", "", other_name) == name:
        return (
            f"There is {theirs}. An op or a scope gets such a number if its name was taken "
            "before, by this cell or another. Ask for each name once, open each scope once, and "
            "run the cells again."
        )
    return f"There is {theirs}. A scope puts its own name in front of each name that is made in it."
