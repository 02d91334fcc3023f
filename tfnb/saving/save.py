"""`Session.save` and `Session.open`."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf
from IPython import get_ipython

from tfnb._tf import loaded  # noqa: F401  (registers the gradients that loaded nodes name)
from tfnb.base.atomic import StrPath
from tfnb.base.gc import paused_collector
from tfnb.base.text import count
from tfnb.base.written import Written
from tfnb.build.collections import VisibleCollections
from tfnb.build.ledger import Change
from tfnb.core.core import Core
from tfnb.graph.kinds import VARIABLES
from tfnb.graph.protos import as_array
from tfnb.saving import archive, migrations
from tfnb.saving import file as session_file


def save(core: Core, path: StrPath) -> Written:
    target = Path(path).expanduser()
    with paused_collector():
        data, graph_def, arrays = dump(core)
        # Nodes may be placed on these devices. A target is left out: opening connects to nothing.
        settings = {"cpus": core.settings.proto().device_count.get("CPU", 1)}
        session_file.write(target, session_file.SessionFile(settings, data, graph_def, arrays))
    values = count(sum(key.endswith("/value") for key in arrays), "variable")
    return Written(target, f"{count(len(data['cells']), 'cell')}, with the values of {values}")


def open_session(new: Callable[..., Any], path: StrPath, options: Mapping[str, Any]) -> Any:
    source = Path(path).expanduser()
    with paused_collector():
        saved = session_file.read(source)
        cpus = saved.settings.get("cpus", 1)
        chosen = options["cpus"] or options["target"] or options["config"] is not None or cpus == 1
        session = new(**options if chosen else {**options, "cpus": cpus})
        try:
            data = migrations.upgraded(saved)
            restore(session._core, data, saved.graph_def, saved.arrays)
        except (*session_file.DAMAGE, tf.errors.OpError) as error:
            session.close()
            raise session_file.damaged(source, error) from error
    return session


def in_notebook() -> bool:
    return get_ipython() is not None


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
        VisibleCollections(draft)
        buffered = set(data["buffered"])
        runtime.sent.update(record.key for i, record in enumerate(records) if i not in buffered)
        for index, record in enumerate(records):
            if record.resource and f"{index}/value" in arrays:
                runtime.store.set_values({record.resource: arrays[f"{index}/value"]})
            elif record.resource and f"{index}/keys" in arrays:
                contents = arrays[f"{index}/keys"], arrays[f"{index}/values"]
                runtime.store.set_values({record.resource: contents})
