"""One node, with its op's definition and documentation."""

from collections.abc import Sequence
from html import escape

from tfnb.base import html
from tfnb.base.table import Table
from tfnb.core.core import Core
from tfnb.graph.protos import as_python, with_defaults
from tfnb.graph.record import Port, Record
from tfnb.graph.signatures import Slot, input_slots, output_slots, signature_of
from tfnb.view.attributes import attribute_text, documentation


class NodeInfo:
    """What a node is.

    Attributes:
        name, op, device, cell, line: as in the graph.
        op_def: the op's OpDef.
        doc: the op's documentation.
        inputs, outputs: tables that pair each argument of the OpDef with its tensor.
        controls: the names of the nodes that must run first.
        attrs: each attribute's value, defaults included.
    """

    def __init__(self, core: Core, record: Record) -> None:
        lookup, proto, functions = core.lookup, record.proto, core.lookup.functions
        self.name, self.op, self.device = record.name, record.op, proto.device
        self.cell, self.line = record.cell, record.line
        self.op_def = signature_of(record.op, functions)
        self.doc = documentation(record.op)
        self.controls = [source.name for source in record.controls]
        self._attrs = dict(sorted(with_defaults(proto, self.op_def).items()))
        self.attrs = {name: as_python(value) for name, value in self._attrs.items()}
        self._title = record.describe()

        def table(title: str, slots: list[Slot], ports: Sequence[Port]) -> Table:
            rows = (
                (slot.label, f"{source.name}:{port}", *lookup.outputs(source)[port])
                for slot, (source, port) in zip(slots, ports, strict=False)
            )
            return Table(title, ("argument", "tensor", "dtype", "shape"), rows)

        own = [(record, port) for port in range(len(lookup.outputs(record)))]
        self.inputs = table("Inputs", input_slots(proto, functions), record.inputs)
        self.outputs = table("Outputs", output_slots(proto, functions), own)

    def _attribute_table(self) -> Table:
        types = {declared.name: declared.type for declared in self.op_def.attr}
        rows = ((name, types.get(name, ""), attribute_text(v)) for name, v in self._attrs.items())
        return Table("Attributes", ("name", "type", "value"), rows)

    def __repr__(self) -> str:
        return f"<Node {self._title}>"

    def _repr_html_(self) -> str:
        tables = (self.inputs, self.outputs, self._attribute_table())
        facts = {"Device": self.device, "Runs after": ", ".join(self.controls[:20])}
        parts = [html.line(self._title, bold=True)]
        parts += (html.line(f"{name}: {fact}") for name, fact in facts.items() if fact)
        parts += (table._repr_html_() for table in tables if len(table))
        if self.doc:
            summary = self.doc.partition("\n")[0] or "Documentation"
            parts.append(html.folded(summary, f"<pre>{escape(self.doc)}</pre>"))
        return html.block(*parts)
