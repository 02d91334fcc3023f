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
    scopes.current_scope = copy.copy(contents.root_scope) or variable_scope.VariableScope(False)


def _stores(graph: tf.Graph) -> tuple[Any, Any]:
    kinds = (variable_scope._VariableStore, variable_scope._VariableScopeStore)
    for key, kind in zip(_STORE_KEYS, kinds, strict=True):
        if not graph._collections.get(key):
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


@contextmanager
def _keras_attribute(name: str, value: Any) -> Iterator[None]:
    before = global_state.get_global_attribute(name)
    global_state.set_global_attribute(name, value)
    try:
        yield
    finally:
        global_state.set_global_attribute(name, before)


@contextmanager
def building(
    graph: tf.Graph,
    *,
    layer_number: Callable[[str], int],
    keras_seed: Callable[[int], int],
    op_seed: Callable[[bool], int],
    fallback_session: Any,
) -> Iterator[None]:
    """Make `graph` the default, with generated names and seeds chosen by the callbacks."""
    seed_generator.python_random = _KerasRandom()
    counters = random_seed._graph_to_seed_dict
    outer_counter, counters[graph] = counters.get(graph, 0), _OpSeed.offer(op_seed)
    # At the bottom of the stack, so that an InteractiveSession wins and may outlast the cell.
    sessions = stack._default_session_stack.stack
    sessions.insert(0, fallback_session)
    # Keras's global generator holds a variable, so it lives and dies with the cell that made it.
    generator_key = seed_generator.GLOBAL_SEED_GENERATOR
    generators = graph._collections.setdefault((generator_key,), [])
    generator = generators[-1] if generators else None
    with ExitStack() as scopes:
        scopes.callback(sessions.remove, fallback_session)
        scopes.callback(counters.__setitem__, graph, outer_counter)
        scopes.enter_context(_keras_attribute(_KERAS_NAMES, _KerasNames(layer_number)))
        scopes.enter_context(_keras_attribute("tfnb_choose_seed", keras_seed))
        scopes.enter_context(_keras_attribute(generator_key, generator))
        scopes.enter_context(graph.as_default())
        yield
        if (latest := global_state.get_global_attribute(generator_key)) not in (generator, None):
            generators.append(latest)


@contextmanager
def on_reset_default_graph(reset: Callable[[], None]) -> Iterator[None]:
    """In this thread, `reset_default_graph` calls `reset` rather than refusing."""
    graphs = ops._default_graph_stack
    graphs.is_cleared = lambda: len(graphs.stack) <= 1
    graphs.reset = reset
    try:
        yield
    finally:
        del graphs.is_cleared, graphs.reset
