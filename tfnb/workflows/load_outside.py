"""The session's tensors and operations that a loaded model is attached to."""

from typing import Any

import tensorflow as tf

from tfnb._tf import registry
from tfnb._tf.capi import graph_element
from tfnb.build.open_cell import OpenCell
from tfnb.errors import GraphError, NotFoundError
from tfnb.formats.mapping import Target
from tfnb.formats.model import Model
from tfnb.graph.record import Port, Record
from tfnb.graph.snapshot import Output
from tfnb.workflows.core import Core
from tfnb.workflows.requests import locate_node, value_of_variable


def name_in_model(key: Any) -> str:
    name = key if isinstance(key, str) else getattr(key, "name", None)
    if not isinstance(name, str):
        raise GraphError(f"Give a name in the model, such as 'x:0', not {key!r}.")
    return name


class Outside:
    def __init__(self, core: Core, cell: OpenCell, model: Model) -> None:
        self.ports: dict[str, Port] = {}
        self._core, self._cell, self._model = core, cell, model

    def node(self, thing: Any) -> str:
        return self._alias(self._locate(thing, "control_dependencies")[0], 0)

    def target(self, key: Any, value: Any) -> Any:
        """A Target for something in the graph; data is passed through."""
        element = graph_element(value)
        if not (isinstance(element, str | tf.Operation) or tf.is_symbolic_tensor(element)):
            return value
        draft, entry = self._core.draft, f"input_map[{name_in_model(key)!r}]"
        record, port = self._locate(value, entry)
        if record.op == "VarHandleOp" and not self._wants_handle(name_in_model(key)):
            record, port = value_of_variable((record, 0), self._core.runtime.store.helpers)
            if record.cell is None:
                raise GraphError(f"{entry}: map a read of this variable, not its handle.")
        outputs, port = draft.current_outputs(record), port or 0
        if not outputs:
            return Target(self._alias(record, 0))
        held = registry.held_by(draft.op(record).outputs[0]) if record.op == "VarHandleOp" else ()
        shown = f"{record.name}:{port}"
        return Target(
            self._alias(record, port),
            port,
            outputs[port],
            Output(*held[0]) if held else None,
            shown,
        )

    def _wants_handle(self, key: str) -> bool:
        name = key.lstrip("^").partition(":")[0]
        node = next((n for n in self._model.graph_def.node if n.name == name), None)
        dtype = node.attr["dtype"].type if node and "dtype" in node.attr else None
        return node is None or node.op == "VarHandleOp" or dtype == tf.resource.as_datatype_enum

    def _locate(self, thing: Any, entry: str) -> tuple[Record, int | None]:
        try:
            record, port = locate_node(self._core.draft, thing)
        except NotFoundError as error:
            raise NotFoundError(f"{entry}: {error}") from None
        if record.cell == self._cell.replaces and record not in self._cell.lines:
            raise GraphError(
                f"{entry}: {record.describe()} belongs to the cell that this load replaces. "
                "For a second copy, give another prefix."
            )
        return record, port

    def _alias(self, record: Record, port: int) -> str:
        # No node can have this name, so a node of the model may share the record's own.
        alias = f"{record.name} {record.key}"
        self.ports[alias] = record, 0
        self.ports[f"{alias}:{port}"] = record, port
        return alias
