"""State outside the graph's nodes that building changes, and that a re-run must find as it was."""

import copy
import random
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from types import FrameType
from typing import Any, NamedTuple

import tensorflow as tf
from keras.src.backend import name_scope
from keras.src.backend.common import global_state
from keras.src.random import seed_generator
from tensorflow.python.eager import context
from tensorflow.python.framework import ops, random_seed, stack
from tensorflow.python.ops import variable_scope

from tfnb._tf.patches import Patch, patched
from tfnb.base import callers
from tfnb.errors import GraphError

_STORE_KEYS = (variable_scope._VARSTORE_KEY, variable_scope._VARSCOPESTORE_KEY)
_CACHES = ("_values", "_external_values", "_loop_enters", "_loop_exits")
_KERAS_SCOPE_ENTRY = name_scope.__enter__.__code__
_FRAMES_TO_A_SCOPE = 8
_KERAS_NAMES = "object_name_uids"


def collections(graph: tf.Graph) -> dict[Any, list[Any]]:
    """The graph's own lists, not copies."""
    return {key: items for key, items in graph._collections.items() if key not in _STORE_KEYS}


def set_collections(graph: tf.Graph, contents: Mapping[Any, list[Any]]) -> None:
    for key in collections(graph).keys() - contents.keys():
        del graph._collections[key]
    for key, items in contents.items():
        graph._collections.setdefault(key, [])[:] = items
    graph._reduced_shape_cache.clear()  # it would tie one cell's gradients to another's constants


def unfinalize(graph: tf.Graph) -> None:
    graph._unsafe_unfinalize()


class _ResetError(GraphError, AssertionError):
    """TensorFlow's own refusal is an AssertionError."""


class VariableStore(NamedTuple):
    """What `get_variable` and `variable_scope` remember."""

    variables: dict[str, Any]
    partitioned: dict[str, Any]
    scope_counts: dict[str, int]
    root_scope: Any


def variable_store(graph: tf.Graph) -> VariableStore:
    store, scopes = _stores(graph)
    return VariableStore(
        dict(store._vars),
        dict(store._partitioned_vars),
        dict(scopes.variable_scopes_count),
        copy.copy(scopes.current_scope),
    )


def set_variable_store(graph: tf.Graph, contents: VariableStore) -> None:
    store, scopes = _stores(graph)
    store._vars = dict(contents.variables)
    store._partitioned_vars = dict(contents.partitioned)
    scopes.variable_scopes_count = dict(contents.scope_counts)
    with context.graph_mode():  # a scope that is made eagerly insists on resource variables
        root = copy.copy(contents.root_scope) or variable_scope.VariableScope(False)
    scopes.current_scope = root


def _stores(graph: tf.Graph) -> tuple[Any, Any]:
    kinds = (variable_scope._VariableStore, variable_scope._VariableScopeStore)
    for key, kind in zip(_STORE_KEYS, kinds, strict=True):
        if not graph._collections.get(key):
            with context.graph_mode():
                graph._collections[key] = [kind()]
    return graph._collections[_STORE_KEYS[0]][0], graph._collections[_STORE_KEYS[1]][0]


class FlowContexts:
    """v1 conds and loops cache tensors by name, so each later cell must find them as built."""

    def __init__(self) -> None:
        self._new: set[Any] = set()
        self._as_built: dict[Any, dict[str, Any]] = {}
        self._reentered: set[Any] = set()

    def note(self, op: Any) -> None:
        flow = op._control_flow_context
        while flow is not None:
            (self._reentered if flow in self._as_built else self._new).add(flow)
            flow = flow.outer_context

    def end_cell(self) -> None:
        for flow in self._new:
            held = vars(flow)
            self._as_built[flow] = {key: copy.copy(held[key]) for key in _CACHES if key in held}
        for flow in self._reentered:
            vars(flow).update({key: copy.copy(kept) for key, kept in self._as_built[flow].items()})
        self._new, self._reentered = set(), set()


def keras_scope_site(frame: FrameType | None) -> str:
    """Where Keras is opening a name scope, if it is. It opens some on a first call only."""
    for _ in range(_FRAMES_TO_A_SCOPE):
        if frame is None:
            break
        if frame.f_code is _KERAS_SCOPE_ENTRY and (caller := frame.f_back):
            return f"@{caller.f_code.co_name}+{caller.f_lineno - caller.f_code.co_firstlineno}"
        frame = frame.f_back
    return ""


def eager_seed() -> int | None:
    seed: int | None = context.global_seed()
    return seed


class _KerasNames:
    """Answers the three questions that Keras's `uniquify` puts to its counter."""

    def __init__(self, number_for: Callable[[str], int]) -> None:
        self._number_for = number_for
        self._number = 0

    def __contains__(self, name: str) -> bool:
        self._number = self._number_for(name)
        return self._number > 0

    def __getitem__(self, name: str) -> int:
        return self._number

    def __setitem__(self, name: str, number: int) -> None:
        pass


class _KerasRandom:
    """Takes the place of the `random` module where Keras draws default seeds."""

    def randint(self, low: int, high: int) -> int:
        drawn = random.randint(low, high)  # the user's stream moves on as it would without tfnb
        choose = global_state.get_global_attribute("tfnb_choose_seed")
        return int(choose(drawn)) if choose else drawn


class _OpSeed(int):
    """TensorFlow's per-graph seed counter, whose ``+= 1`` takes this seed and offers the next."""

    next_seed: Callable[[bool], int]

    @classmethod
    def offer(cls, next_seed: Callable[[bool], int]) -> "_OpSeed":
        seed = cls(next_seed(False))
        seed.next_seed = next_seed
        return seed

    def __add__(self, step: int) -> "_OpSeed":
        self.next_seed(True)
        return self.offer(self.next_seed)


_KERAS_RANDOM = Patch(seed_generator, "python_random", lambda _: _KerasRandom())


@contextmanager
def _keras_attributes(values: Mapping[str, Any]) -> Iterator[None]:
    before = {name: global_state.get_global_attribute(name) for name in values}
    _set_keras_attributes(values)
    try:
        yield
    finally:
        _set_keras_attributes(before)


def _set_keras_attributes(values: Mapping[str, Any]) -> None:
    for name, value in values.items():
        global_state.set_global_attribute(name, value)


@contextmanager
def building(
    graph: tf.Graph,
    *,
    layer_number: Callable[[str], int],
    keras_seed: Callable[[int], int],
    op_seed: Callable[[bool], int],
    fallback_session: Any,
    reset: Callable[[], None] | None = None,
) -> Iterator[None]:
    """Make `graph` the default, with generated names and seeds chosen by the callbacks.

    `reset` answers `reset_default_graph`. Without it, only Keras's `clear_session` may ask.
    """
    counters = random_seed._graph_to_seed_dict
    outer_counter, counters[graph] = counters.get(graph, 0), _OpSeed.offer(op_seed)
    # At the bottom of the stack, so that an InteractiveSession wins and may outlast the cell.
    sessions = stack._default_session_stack.stack
    sessions.insert(0, fallback_session)
    # Keras's global generator holds a variable, so it lives and dies with the cell that made it.
    generator_key = seed_generator.GLOBAL_SEED_GENERATOR
    generators = graph._collections.setdefault((generator_key,), [])
    generator = generators[-1] if generators else None
    choosers = {_KERAS_NAMES: _KerasNames(layer_number), "tfnb_choose_seed": keras_seed}

    def keep_graph() -> None:
        if callers.caller("tensorflow").f_code.co_name != "clear_session":
            raise _ResetError("A graph cell cannot reset its own graph. Use %tfnb reset.")
        _set_keras_attributes(choosers)

    with ExitStack() as scopes:
        scopes.callback(_follow_eager_switch)
        scopes.callback(sessions.remove, fallback_session)
        scopes.callback(counters.__setitem__, graph, outer_counter)
        scopes.enter_context(patched([_KERAS_RANDOM]))
        scopes.enter_context(_keras_attributes(choosers | {generator_key: generator}))
        scopes.enter_context(_on_reset_default_graph(reset or keep_graph))
        scopes.enter_context(graph.as_default())
        yield
        if (latest := global_state.get_global_attribute(generator_key)) is not generator:
            generators.append(latest)


def _follow_eager_switch() -> None:
    """Leaving a graph turns eager execution back on, even after `disable_eager_execution`."""
    if context.default_execution_mode == context.GRAPH_MODE and not tf.inside_function():
        context.context()._thread_local_data.is_eager = False


@contextmanager
def _on_reset_default_graph(reset: Callable[[], None]) -> Iterator[None]:
    """In this thread, `reset_default_graph` calls `reset` rather than refusing."""
    graphs = ops._default_graph_stack
    outer, depth = dict(vars(graphs)), len(graphs.stack) + 1
    graphs.is_cleared = lambda: len(graphs.stack) <= depth
    graphs.reset = reset
    try:
        yield
    finally:
        for name in ("is_cleared", "reset"):
            setattr(graphs, name, outer[name]) if name in outer else delattr(graphs, name)
