"""One node, with its op's definition and documentation."""

import inspect
from html import escape
from typing import Any

import tensorflow as tf

from tfnb._tf.capi import op_def
from tfnb.formats.outputs import argument_types, dims, dtype_name
from tfnb.graph.record import Record
from tfnb.graph.snapshot import Output
from tfnb.graph.table import Table
from tfnb.workflows.core import Core

_LONGEST_VALUE = 120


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
        draft, proto = core.draft, record.proto
        self.name, self.op, self.device = record.name, record.op, proto.device
        self.cell, self.line = record.cell, record.line
        self.op_def = op_def(record.op) or draft.library.functions[record.op].signature
        self.doc = inspect.getdoc(getattr(tf.raw_ops, record.op, None) or _undocumented) or ""
        self.controls = [source.name for source in record.controls]
        defaults = {
            a.name: a.default_value for a in self.op_def.attr if a.HasField("default_value")
        }
        given = {**defaults, **proto.attr}
        self.attrs = {name: _plain(given[name]) for name in sorted(given)}
        self._title = record.describe()

        def table(title: str, arguments: Any, ports: list[tuple[Record, int]]) -> Table:
            groups = argument_types(arguments, proto, self.op_def) or []
            names = [
                f"{arg.name}[{index}]" if arg.number_attr or arg.type_list_attr else arg.name
                for arg, group in zip(arguments, groups, strict=False)
                for index in range(len(group))
            ]
            rows = (
                (name, f"{source.name}:{port}", *draft.current_outputs(source)[port])
                for name, (source, port) in zip(names, ports, strict=False)
            )
            return Table(title, ("argument", "tensor", "dtype", "shape"), rows)

        own = [(record, port) for port in range(len(draft.outputs(record)))]
        self.inputs = table("Inputs", self.op_def.input_arg, list(record.inputs))
        self.outputs = table("Outputs", self.op_def.output_arg, own)

    def _attribute_table(self) -> Table:
        kinds = {attr.name: attr.type for attr in self.op_def.attr}
        rows = ((name, kinds.get(name, ""), _brief(value)) for name, value in self.attrs.items())
        return Table("Attributes", ("name", "type", "value"), rows)

    def __repr__(self) -> str:
        return f"<Node {self._title}>"

    def _repr_html_(self) -> str:
        tables = (self.inputs, self.outputs, self._attribute_table())
        facts = {"Device": self.device, "Runs after": ", ".join(self.controls[:20])}
        parts = [f"<div><b>{escape(self._title)}</b></div>"]
        parts += (f"<div>{name}: {escape(fact)}</div>" for name, fact in facts.items() if fact)
        parts += (table._repr_html_() for table in tables if table.rows)
        if self.doc:
            summary = escape(self.doc.partition("\n")[0])
            parts.append(
                f"<details><summary>{summary}</summary><pre>{escape(self.doc)}</pre></details>"
            )
        return f'<div class="tex2jax_ignore mathjax_ignore">{"".join(parts)}</div>'


def _undocumented() -> None:
    pass


_FIELDS: dict[str, Any] = {
    "type": lambda number: tf.as_dtype(number),
    "shape": tf.TensorShape,
    "func": lambda function: function.name,
}


def _plain(value: Any) -> Any:
    """As `tf.Operation.get_attr` gives it: a tensor stays a TensorProto."""
    field = value.WhichOneof("value")
    if field == "list":
        held = value.list.ListFields()
        return [_converted(kind.name, item) for kind, items in held for item in items]
    return _converted(field, getattr(value, field)) if field else None


def _converted(field: str, item: Any) -> Any:
    return _FIELDS[field](item) if field in _FIELDS else item


def _brief(value: Any) -> str:
    if isinstance(value, list):
        text = f"[{', '.join(map(_brief, value[:_LONGEST_VALUE]))}]"
    elif isinstance(value, bytes):
        text = repr(value[:_LONGEST_VALUE].decode(errors="replace"))
    elif hasattr(value, "tensor_shape"):
        text = str(Output(dtype_name(value.dtype), dims(value.tensor_shape)))
    else:
        text = value.name if isinstance(value, tf.DType) else str(value)
    return text if len(text) <= _LONGEST_VALUE else text[:_LONGEST_VALUE] + "…"
