"""A fed value as the array that its tensor needs."""

from typing import Any

import numpy as np
import tensorflow as tf

from tfnb.errors import FeedError
from tfnb.graph.record import Port
from tfnb.graph.snapshot import Output


class Feed:
    def __init__(self, port: Port, output: Output) -> None:
        self.port = port
        self.output = output
        self._dtype = np.dtype(tf.as_dtype(output.dtype).as_numpy_dtype)
        self._good_shape: tuple[int, ...] | None = None

    def convert(self, value: Any) -> np.ndarray:
        if type(value) is not np.ndarray or value.dtype != self._dtype or value.dtype.hasobject:
            value = self._cast(value)
        if value.shape != self._good_shape:
            if not self.output.admits(value.shape):
                raise self._refuse(f"its feed has shape {value.shape}")
            self._good_shape = value.shape
        return value

    def _refuse(self, problem: str) -> FeedError:
        return FeedError(f"{self.port[0].describe()} takes {self.output}, but {problem}.")

    def _cast(self, value: Any) -> np.ndarray:
        if tf.is_symbolic_tensor(value):
            raise self._refuse("it was fed a graph tensor. Feed a value, such as a NumPy array")
        if value is None:
            raise self._refuse("it was fed None")
        if self._dtype.hasobject:
            return self._strings(value)
        try:
            given = np.asarray(value)
            if given.dtype.kind == "c" and self._dtype.kind != "c":
                raise ValueError("the numbers are complex")
            with np.errstate(invalid="ignore"):
                array = given.astype(self._dtype)
        except (ValueError, TypeError, OverflowError) as error:
            raise self._refuse(f"its feed does not convert to that dtype: {error}") from None
        if self._dtype.kind in "iu" and given.dtype.kind in "iufO" and (array != given).any():
            altered = given[array != given].flat[0]
            raise self._refuse(f"that dtype cannot hold the {altered} in its {given.dtype} feed")
        return array

    def _strings(self, value: Any) -> np.ndarray:
        array = np.asarray(value, dtype=object)
        for item in array.flat:
            if not isinstance(item, str | bytes):
                raise self._refuse(f"its feed holds the {type(item).__name__} {item!r:.40}")
        return array
