"""What the draft's tensors and variables do in eager code, as in a plain cell.

A variable answers with the session's value. A tensor has none, and says what to do instead.
"""

import functools
from typing import Any

import numpy as np
import tensorflow as tf
from tensorflow.python.eager import context, record
from tensorflow.python.framework import ops

from tfnb.base import callers
from tfnb.errors import Error, warn

_REMEDY = "To build on it, start the cell with %%graph. For its value, use %fetch or s.run."


class NotEagerError(Error, TypeError):
    """Eager code was given a part of the graph."""

    _keras_call_info_injected = True  # or Keras would add a page about the layer's arguments


class _NoValueError(NotEagerError, AttributeError):
    pass


class _NoArrayError(NotEagerError, NotImplementedError):
    pass


def eager_function_error() -> NotEagerError:
    return NotEagerError(
        "This function uses variables or tensors of the graph, so it cannot run eagerly, nor can "
        "Keras's fit, predict and evaluate. Call the model itself, as in model(batch), or call the "
        "function in a %%graph cell and use s.run."
    )


class DraftTensor(ops.SymbolicTensor):
    __hash__ = object.__hash__

    def _refusal(self, kind: type[NotEagerError] = NotEagerError) -> NotEagerError:
        return kind(f"{self.name!r} belongs to the graph, and has no value here. {_REMEDY}")

    def __tf_tensor__(self, dtype: Any = None, name: str | None = None) -> Any:
        if context.executing_eagerly():
            raise self._refusal()
        return super().__tf_tensor__(dtype, name)

    def __getattr__(self, name: str) -> Any:
        if name == "numpy":
            raise self._refusal(_NoValueError)
        return super().__getattr__(name)

    def __array__(self, dtype: Any = None, copy: Any = None) -> Any:
        if context.executing_eagerly():
            raise self._refusal(_NoArrayError)
        return super().__array__(dtype)

    def consumers(self) -> list[Any]:
        self.graph.wrap_users(self.op)  # TensorFlow finds only consumers that have a wrapper
        return list(super().consumers())

    def set_shape(self, shape: Any) -> None:
        with self.graph._owner.refining(self):
            super().set_shape(shape)

    def __iter__(self) -> Any:
        self._disallow("Iterating over a symbolic `tf.Tensor`")

    def _disallow(self, task: str) -> None:
        if context.executing_eagerly():
            raise self._refusal()
        super()._disallow(task)

    def __eq__(self, other: Any) -> Any:
        if context.executing_eagerly():
            return self._is(other)
        return super().__eq__(other)

    def __ne__(self, other: Any) -> Any:
        if context.executing_eagerly():
            return not self._is(other)
        return super().__ne__(other)

    def _is(self, other: Any) -> bool:
        frame = callers.caller()
        by_value = isinstance(other, tf.Tensor | np.ndarray | int | float) and other is not self
        written = callers.is_users(frame.f_code.co_filename) and callers.is_comparing(frame)
        if by_value and written and not callers.branches_on_result(frame):
            warn(f"Here == only asks whether {self.name!r} is the same object. {_REMEDY}")
        return self is other


class _SessionVariable:
    """Mixed into the class of each of the draft's variables."""

    dtype: Any
    graph: Any
    name: str
    shape: Any
    trainable: bool

    def numpy(self) -> Any:
        if tf.inside_function():
            raise NotImplementedError("A variable has no value while a function is traced.")
        return self.graph._owner.read_variable(self)

    def _as_array(self, dtype: Any = None, copy: Any = None) -> Any:
        # TensorFlow would take this for a constant, and keep today's value in the graph for ever.
        by_tensorflow = callers.package_of(callers.caller("keras", "numpy")) == "tensorflow"
        if by_tensorflow and not context.executing_eagerly():
            raise NotImplementedError(f"The variable {self.name!r} is not a constant.")
        return np.asarray(self.numpy(), dtype)

    def __int__(self) -> int:
        return int(self.numpy())

    def __float__(self) -> float:
        return float(self.numpy())

    def _eager_value(self, no_copy: bool = False) -> Any:
        if self.trainable and record.could_possibly_record():
            raise NotEagerError(
                f"{self.name!r} belongs to the graph, so a tape here cannot watch it. "
                "Start the cell with %%graph."
            )
        return tf.constant(self.numpy(), self.dtype.base_dtype)

    def _eager_assign(self, value: Any, *args: Any, **kwargs: Any) -> Any:
        array = tf.convert_to_tensor(value, self.dtype.base_dtype).numpy()
        self.graph._owner.write_variable(self, array)
        return self


_EAGER_METHODS = {
    "_read_variable_op": _SessionVariable._eager_value,
    "sparse_read": lambda v, indices, name=None: tf.gather(v._eager_value(), indices),
    "gather_nd": lambda v, indices, name=None: tf.gather_nd(v._eager_value(), indices),
    "is_initialized": lambda v, name=None: tf.constant(True),
    "assign": _SessionVariable._eager_assign,
    "assign_add": lambda v, delta, *args, **kwargs: v._eager_assign(v.numpy() + delta),
    "assign_sub": lambda v, delta, *args, **kwargs: v._eager_assign(v.numpy() - delta),
    "_restore_from_tensors": lambda v, tensors: v._eager_assign(tensors["VARIABLE_VALUE"]),
}


def _by_mode(in_graph: Any, eager: Any) -> Any:
    @functools.wraps(in_graph)
    def method(*args: Any, **kwargs: Any) -> Any:
        return (eager if context.executing_eagerly() else in_graph)(*args, **kwargs)

    return method


@functools.cache
def _with_session_values(kind: type) -> type:
    methods = {
        name: _by_mode(getattr(kind, name), eager)
        for name, eager in _EAGER_METHODS.items()
        if hasattr(kind, name)
    }
    if hasattr(kind, "__array__"):  # a tf.function takes whatever has one for an array
        methods["__array__"] = _SessionVariable._as_array
    return type(kind)(kind.__name__, (_SessionVariable, kind), methods)


def answer_from_session(variable: Any) -> Any:
    if not isinstance(variable, _SessionVariable):
        kind: type = type(variable)
        variable.__class__ = _with_session_values(kind)
    return variable


def without_frozen(collection: Any, items: list[Any]) -> list[Any]:
    """Keras freezes a layer with a flag of its own, which the `tf.Variable` knows nothing of."""
    if collection != tf.compat.v1.GraphKeys.TRAINABLE_VARIABLES:
        return items
    wrappers = ((item, getattr(item, "_tfnb_keras", None)) for item in items)
    return [item for item, wrapper in wrappers if wrapper is None or wrapper.trainable]
