"""`Session.save` and `Session.open`."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import tensorflow as tf
from IPython import get_ipython

from tfnb._tf import loaded  # noqa: F401  (registers the gradients that loaded nodes name)
from tfnb.formats import session_file
from tfnb.formats.atomic import StrPath
from tfnb.graph.collector import paused_collector
from tfnb.graph.table import count
from tfnb.workflows import archiving, migrations
from tfnb.workflows.core import Core
from tfnb.workflows.written import Written


def save(core: Core, path: StrPath) -> Written:
    target = Path(path).expanduser()
    with paused_collector():
        data, graph_def, arrays = archiving.dump(core)
        # Nodes may be placed on these devices. A target is left out: opening connects to nothing.
        settings = {"cpus": core.settings.proto().device_count.get("CPU", 1)}
        session_file.write(target, session_file.Saved(settings, data, graph_def, arrays))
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
            archiving.restore(session._core, data, saved.graph_def, saved.arrays)
        except (*session_file.DAMAGE, tf.errors.OpError) as error:
            session.close()
            raise session_file.damaged(source, error) from error
    return session


def in_notebook() -> bool:
    return get_ipython() is not None
