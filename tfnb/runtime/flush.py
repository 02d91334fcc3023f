"""What one import into the live graph sent."""

from collections.abc import Callable, Sequence
from functools import cached_property
from html import escape
from typing import Any

from tfnb.base import html
from tfnb.base.html import folded
from tfnb.base.table import Table
from tfnb.base.text import count
from tfnb.graph.fragment import write_fragment
from tfnb.graph.record import Record
from tfnb.graph.snapshot import CONTROL

_SHOWN_NODES = 20
_SHOWN_CHARACTERS = 6000


class Flush:
    """One `TF_GraphImportGraphDefWithResults`: the fragment, and the input map that joined it on.

    `added` holds the new nodes' names. `input_map` maps each input that the fragment lacks, as
    ``"node:0"`` or ``"^node"``, to the live tensor or node that stood for it.
    """

    def __init__(self, records: Sequence[Record], name_of: Callable[[Record], str]) -> None:
        self.added = [name_of(record) for record in records]
        self._number = 0  # among the session's flushes, of which only the last are kept
        self.initialized: list[str] = []
        self.input_map: dict[str, str] = {}
        # Copies, so that a later edit neither changes this account nor is kept in memory by it.
        self._copies = {record.key: _outline(record, name_of(record)) for record in records}
        for record in records:
            copy = self._copies[record.key]
            copy.inputs = tuple((self._source(s, port, name_of), port) for s, port in record.inputs)
            copy.controls = tuple(self._source(s, CONTROL, name_of) for s in record.controls)

    def _source(self, source: Record, port: int, name_of: Callable[[Record], str]) -> Record:
        if source.key in self._copies:
            return self._copies[source.key]
        name = name_of(source)
        entry = f"^{name}" if port == CONTROL else f"{name}:{port}"
        self.input_map[entry] = entry.lstrip("^")
        return _outline(source, name)

    @cached_property
    def fragment(self) -> Any:
        """The GraphDef that was imported. The values of large constants are left out."""
        return write_fragment(list(self._copies.values()), lambda record: record.name)[0]

    def _nodes(self) -> Table:
        rows = (
            (node.name, node.op, ", ".join(node.input), record.cell, record.line)
            for node, record in zip(self.fragment.node, self._copies.values(), strict=True)
        )
        return Table("Fragment", ("name", "op", "inputs", "cell", "line"), rows)

    def to_frame(self) -> Any:
        """The fragment's nodes as a pandas DataFrame."""
        return self._nodes().to_frame()

    def _summary(self) -> str:
        mapped = count(len(self.input_map), "mapped input")
        ran = f", {count(len(self.initialized), 'initializer')} run" if self.initialized else ""
        return f"Flush: {count(len(self.added), 'node')}, {mapped}{ran}"

    def __repr__(self) -> str:
        return f"<{self._summary()}>"

    def _repr_html_(self) -> str:
        parts = [html.line(self._summary(), bold=True)]
        if self.input_map:
            columns = ("input of the fragment", "in the live graph")
            parts.append(Table("Input map", columns, self.input_map.items())._repr_html_())
        if self.added:
            text = "".join(f"node {{\n{node}}}\n" for node in self.fragment.node[:_SHOWN_NODES])
            more = "…" if len(self.added) > _SHOWN_NODES or len(text) > _SHOWN_CHARACTERS else ""
            source = f"<pre>{escape(text[:_SHOWN_CHARACTERS])}{more}</pre>"
            parts += self._nodes()._repr_html_(), folded("The fragment as a GraphDef", source)
        return "".join(parts)


def _outline(record: Record, name: str) -> Record:
    proto = record.proto
    if record.op == "Const" and proto.ByteSize() > 65536:
        proto = type(proto)(op="Const", device=proto.device, attr={"dtype": proto.attr["dtype"]})
    return Record(name, proto, record.cell, record.line)
