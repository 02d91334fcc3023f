"""The passes over a translated model, in the order in which they run."""

from collections.abc import Callable
from typing import Any

from tfnb.translate.backend import ov_passes
from tfnb.translate.provenance import Provenance
from tfnb.translate.sinking import count_transposes, sink_transposes

Pass = Callable[[Any, Provenance], Any]


def fold_constants(model: Any, provenance: Provenance) -> Any:
    manager = ov_passes.Manager()
    manager.register_pass(ov_passes.ConstantFolding())
    manager.run_passes(model)
    provenance.repair(model)
    return model


def sink_if_better(model: Any, provenance: Provenance) -> Any:
    """A transpose that is sunk into several branches, and meets no inverse there, multiplies."""
    sunk = model.clone()  # shares the weights
    sink_transposes(sunk, provenance)
    return sunk if count_transposes(sunk) <= count_transposes(model) else model


# The option that switches it, then its title and the pass.
PASSES: dict[str, tuple[str, Pass]] = {
    "fold_constants": ("constants folded", fold_constants),
    "sink_transposes": ("transposes sunk", sink_if_better),
}
