"""A LiteRT model as it was read. Nothing here needs the extra."""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from tfnb.graph.snapshot import Ref, Snapshot


class Quantization(NamedTuple):
    """A stored integer q stands for ``scale * (q - zero_point)``: one pair, or one a channel."""

    scale: np.ndarray
    zero_point: np.ndarray
    axis: int

    def real(self, stored: np.ndarray) -> np.ndarray:
        scale, zero_point = self._along(stored)
        return np.asarray(scale * (stored - zero_point), np.float32)

    def steps(self, real: np.ndarray) -> np.ndarray:
        """Rounded, but not yet clipped to a dtype."""
        scale, zero_point = self._along(real)
        return np.asarray(np.round(real / scale) + zero_point)

    def _along(self, array: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        axis = min(self.axis, array.ndim - 1)  # old files give a bias its filter's axis
        shape = [-1 if one == axis else 1 for one in range(array.ndim)]
        return self.scale.reshape(shape), self.zero_point.reshape(shape)


@dataclass(eq=False)
class LiteModel:
    """One signature of a file. The subgraphs that its ops call lie under those ops' names."""

    label: str
    data: bytes
    snapshot: Snapshot = Snapshot({})
    signature: str | None = None
    subgraph: int = 0
    inputs: dict[str, str] = field(default_factory=dict)  # key to tensor, in the file's order
    outputs: dict[str, str] = field(default_factory=dict)
    numbers: dict[Ref, int] = field(default_factory=dict)  # of the tensors outside any body
    names: dict[Ref, str] = field(default_factory=dict)  # the file's own, which may repeat
    quantization: dict[Ref, Quantization] = field(default_factory=dict)

    def name_of(self, name: str) -> str:
        """The snapshot's name for a tensor that is given by the file's."""
        if Ref.parse(name).node in self.snapshot.nodes:
            return name
        return next((str(ref) for ref, own in self.names.items() if own == name), name)
