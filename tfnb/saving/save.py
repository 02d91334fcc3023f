"""`Session.save` and `Session.open`."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf
from IPython import get_ipython

from tfnb._tf import (
    eager_models,
    loaded,  # noqa: F401  (registers the gradients that loaded nodes name)
)
from tfnb.base.atomic import StrPath
from tfnb.base.gc import paused_collector
from tfnb.base.text import count, listing
from tfnb.base.written import Written
from tfnb.core import contents
from tfnb.core.core import Core
from tfnb.errors import warn
from tfnb.saving import archive, migrations
from tfnb.saving import file as session_file


def save(core: Core, path: StrPath) -> Written:
    target = Path(path).expanduser()
    with paused_collector():
        data, graph_def, arrays = dump(core)
        variables, layers = sum(key.endswith("/value") for key in arrays), core.layers_to_save()
        data["eager_layers"], weights = archive.dump_layers(layers)
        data["draws"] = core.draws_to_save()
        arrays |= weights
        # Nodes may be placed on these devices. A target is left out: opening connects to nothing.
        settings = {"cpus": core.settings.proto().device_count.get("CPU", 1)}
        session_file.write(target, session_file.SessionFile(settings, data, graph_def, arrays))
    saved = {id(weight) for one in layers for layer in one.layers for weight in layer.weights}
    if outside := eager_models.layers_outside(core.variables.eager, saved):
        warn(
            f"Not saved, as no cell holds them: the weights of {listing(outside)}. Make "
            "these layers in a cell, or keep them with model.save_weights."
        )
    values = count(variables + len(weights), "variable")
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
            session._core.saved_layers += archive.restore_layers(data["eager_layers"], saved.arrays)
            session._core.saved_draws += data["draws"]
        except (*session_file.DAMAGE, tf.errors.OpError) as error:
            session.close()
            raise session_file.damaged(source, error) from error
    return session


def in_notebook() -> bool:
    return get_ipython() is not None


def dump(core: Core) -> tuple[dict[str, Any], Any, dict[str, np.ndarray]]:
    return contents.read(core, archive.dump)


def restore(core: Core, data: Mapping[str, Any], graph_def: Any, arrays: Mapping[str, Any]) -> None:
    """Fill an empty session from what `dump` gave."""
    found = archive.restore(data, graph_def, arrays)
    contents.fill(core, found, lambda graph, i: archive.restore_residue(graph, data["cells"][i]))
