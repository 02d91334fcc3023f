"""A whole session as plain data: cells, graph, buffer, and the contents of variables and tables."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from tfnb.build import archive
from tfnb.build.ledger import Change
from tfnb.build.surroundings import Surroundings
from tfnb.graph.kinds import VARIABLES
from tfnb.graph.protos import as_array
from tfnb.workflows.core import Core


def dump(core: Core) -> tuple[dict[str, Any], Any, dict[str, np.ndarray]]:
    """Data for JSON, a GraphDef, and arrays. Nothing is flushed or initialized."""
    with core.changing("save"), core.lock:
        runtime, records = core.runtime, archive.archived_records(core.draft)
        with core.draft.graph.as_default():  # a variable will not describe itself in eager mode
            data, graph_def = archive.dump(core.draft, records)
        data["buffered"] = [i for i, record in enumerate(records) if record.key not in runtime.sent]
        holders = {r.resource: i for i, r in enumerate(records) if r.resource}
        arrays = {}
        for resource, value in runtime.store.values(holders).items():
            index = holders[resource]
            if resource.handle.op in VARIABLES:
                arrays[f"{index}/value"] = as_array(value)
            else:
                arrays[f"{index}/keys"], arrays[f"{index}/values"] = map(as_array, value)
        return data, graph_def, arrays


def restore(core: Core, data: Mapping[str, Any], graph_def: Any, arrays: Mapping[str, Any]) -> None:
    """Fill an empty session from what `dump` gave."""
    with core.changing("open"), core.lock:
        draft, ledger, runtime = core.draft, core.ledger, core.runtime
        records = archive.restore_records(draft, data, graph_def)
        cells = [archive.restore_cell(saved, records) for saved in data["cells"]]
        ledger.commit(Change("open", {cell.name: cell for cell in cells}), undoable=False)
        for cell, saved in zip(cells, data["cells"], strict=True):
            ledger.cells[cell.name] = replace(cell, residue=archive.restore_residue(draft, saved))
            runtime.initializers.waiting.update(dict.fromkeys(cell.initializers))
        Surroundings(draft)
        buffered = set(data["buffered"])
        runtime.sent.update(record.key for i, record in enumerate(records) if i not in buffered)
        for index, record in enumerate(records):
            if record.resource and f"{index}/value" in arrays:
                runtime.store.set_values({record.resource: arrays[f"{index}/value"]})
            elif record.resource and f"{index}/keys" in arrays:
                contents = arrays[f"{index}/keys"], arrays[f"{index}/values"]
                runtime.store.set_values({record.resource: contents})
