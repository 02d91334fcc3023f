"""Takes back a learning rate, another scalar or `adapt`'s statistics, once no line sets it.

Other weights stay as they were set, since they may be all that is left of some training.
"""

from collections.abc import Hashable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from tfnb._tf import object_kinds
from tfnb._tf.tf2 import graph_proxies
from tfnb.core.core import Core
from tfnb.errors import GraphError
from tfnb.notebook.assignments import STATISTICS, Assignment, rates_near, rates_of, targets_in
from tfnb.notebook.scope import CellRun, NameScope


@dataclass
class _Hyperparameter:
    variable: Any
    initial: Any
    last: Assignment | None = None  # the one in effect


class Hyperparameters:
    """The variables that are not trained, and that a notebook's cells have assigned."""

    def __init__(self, names: dict[str, Any], core: Core) -> None:
        self._names, self._core, self._variables = names, core, core.variables
        self._known: dict[Hashable, _Hyperparameter] = {}

    def _find(self, target: str, is_in_graph: bool) -> Hashable | None:
        """The key of the variable that this expression stands for now."""
        try:
            found = eval(target, self._names)
        except Exception:  # it is not defined yet, or is a local name of a function
            return None
        is_variable = isinstance(found, keras.Variable | tf.Variable)
        if not (is_variable and (_is_scalar(found) or target.endswith(STATISTICS))):
            return None
        variable = graph_proxies.tf_variable(found)
        variable = self._variables.in_graph(variable) if is_in_graph else variable
        try:
            is_eager = graph_proxies.is_eager_variable(variable)
            key = id(variable) if is_eager else self._variables.holder_of(variable).identity
            if key not in self._known:
                initial = object_kinds.initial_value(variable)
                initial = self._read(variable) if initial is None else initial
                self._known[key] = _Hyperparameter(variable, initial)
        except GraphError:  # of another session, or with no value yet
            return None
        self._known[key].variable = variable
        return key

    def _read(self, variable: Any) -> Any:
        if graph_proxies.is_eager_variable(variable):
            return variable.numpy()
        return self._variables.read(variable, is_reported=False)

    def note_initial_values(self, text: str, *, is_in_graph: bool) -> None:
        """Call this before a cell runs."""
        paths = (target.path for target in targets_in(text, self._names))
        for path in (*paths, *rates_near(text, self._names)):
            self._find(path, is_in_graph)

    def assigned_by(self, text: str, *, is_in_graph: bool) -> Iterator[Assignment]:
        """Call this after a cell has run."""
        for target in targets_in(text, self._names):
            if (key := self._find(target.path, is_in_graph)) is not None:
                held = self._known[key]
                held.last = Assignment(target, key, self._read(held.variable), is_in_graph)
                yield held.last

    @contextmanager
    def keeping_rates(self, names: Iterable[str]) -> Iterator[None]:
        """Leave the learning rates of these models as they are now."""
        with self._core.unreported():
            keys = (self._find(path, False) for path in rates_of(names, self._names))
            held = [self._known[key].variable for key in keys if key is not None]
            rates = list(map(self._read, held))
        yield
        with self._core.unreported():
            for variable, rate in zip(held, rates, strict=True):
                variable.assign(rate)

    def forget(self, assignments: Iterable[Assignment]) -> None:
        for assignment in assignments:
            self._known.pop(assignment.key, None)

    def follow(self, scope: NameScope) -> list[str]:
        """Take back those that deleted lines set. Says what that changed."""
        if self._core.is_building:
            return []
        runs = sorted((e.run for e in scope.entries if e.run), key=lambda run: run.time)
        with self._core.unreported():
            return list(self._apply(one for run in runs for one in run.assignments))

    def take_back_factors(self, last: CellRun, scope: NameScope) -> None:
        """A line such as ``rate *= 0.1`` must start from what the other cells set."""
        if any(one.target.is_relative for one in last.assignments):
            last.assignments = [one for one in last.assignments if not one.target.is_relative]
            self.follow(scope)

    def _apply(self, standing: Iterable[Assignment]) -> Iterator[str]:
        """Give each variable the last of these values, or its initial one. Says what that changed.

        One that anything else has set since, as a callback does, stays as it is.
        """
        latest = {assignment.key: assignment for assignment in standing}
        for key, held in list(self._known.items()):
            last, now = held.last, latest.get(key)
            held.last = now
            if last is now or (either := last or now) is None:
                continue
            old, new = (one.value if one else held.initial for one in (last, now))
            is_due = (
                not np.array_equal(old, new)
                and self._find(either.target.path, either.is_in_graph) == key
            )
            if is_due and np.array_equal(self._read(held.variable), old):
                held.variable.assign(new)
                what = "as it was" if np.ndim(new) else f"{new:g} again"
                why = ", since the line that set it is gone" * bool(last)
                yield f"{either.target.path} is {what}{why}."


def _is_scalar(variable: Any) -> bool:
    is_float = tf.as_dtype(variable.dtype).is_floating
    return is_float and variable.shape == () and not variable.trainable
