"""Writing a `.tflite` file, by way of a SavedModel and TensorFlow's converter."""

import re
import tempfile
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from tfnb.base import atomic, processes
from tfnb.base.ipython import progress
from tfnb.base.text import listing
from tfnb.errors import GraphError
from tfnb.exporting import saved_model
from tfnb.exporting.freeze import ChangedVariableError
from tfnb.exporting.frozen import Served, frozen
from tfnb.graph.snapshot import Snapshot

_CONVERTER = Path(__file__).with_name("lite_process.py")
_LOOPS = (
    " A recurrent layer must be outside any branch, and built for a fixed batch size: use "
    "keras.Input(batch_size=1), or s.load(model, inputs=tf.TensorSpec([1, ...]))."
)


def write(path: Path, served: Served, config: Any) -> None:
    with suppress(ChangedVariableError):  # LiteRT has variables too
        served = replace(served, snapshot=frozen(served))
    with progress("Converting"), tempfile.TemporaryDirectory() as folder:
        saved_model.write(Path(folder, "model"), served, config)
        try:
            answer = processes.call(_CONVERTER, str(Path(folder, "model")))
        except processes.CrashError as error:
            raise GraphError(f"Cannot export to {path}: the converter crashed, {error}") from None
    if not isinstance(answer, bytes):
        message, refused = answer
        raise GraphError(f"Cannot export to {path}. {_refusal(message, refused, served.snapshot)}")
    atomic.write(path, answer)


def _refusal(message: str, refused: list[tuple[str, list[str], str]], snapshot: Snapshot) -> str:
    nodes: dict[str, dict[str, None]] = {}
    for op, places, _ in refused:
        names = [place.partition("@")[0] for place in places]
        found = [snapshot.nodes[name].describe() for name in names if name in snapshot.nodes]
        own = found or [repr(name) for name in names if not name.endswith(":")]
        if op and op != "tf.Const":  # a constant is refused only with its user
            nodes.setdefault(op.removeprefix("tf."), {}).update(dict.fromkeys(own[:1]))
    if not nodes:
        said = re.findall(r"error: (.*)", message) or message.strip().splitlines()
        return f"The converter says: {listing(dict.fromkeys(said), 3)[:600]}"
    lines = "".join(f"\n  {op}: {listing(where, 3)}" for op, where in nodes.items())
    remedy = "Choose inputs and outputs around them, or export a SavedModel."
    return f"The converter refuses these ops:{lines}\n{remedy}" + _LOOPS * ("TensorList" in lines)
