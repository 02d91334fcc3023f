"""Patches that keep a model from cells, and its optimizer, one with the session in eager code.

They are on for as long as those of `eager_calls.py`.
"""

import functools
import sys
import weakref
from collections.abc import Callable, Container, Iterable
from typing import Any

import keras
from keras.src.backend.common.keras_tensor import any_symbolic_tensors
from keras.src.backend.common.stateless_scope import in_stateless_scope
from keras.src.legacy.saving import legacy_h5_format
from keras.src.optimizers.base_optimizer import BaseOptimizer
from keras.src.saving import saving_lib
from tensorflow.python.eager import context

from tfnb._tf import eager_calls, late_weights, links
from tfnb._tf.eager_access import DraftTensor
from tfnb._tf.eager_calls import calls, share_all
from tfnb._tf.linked_variables import is_session_variable
from tfnb._tf.links import Link, Sync
from tfnb._tf.patches import Patch
from tfnb._tf.tf2 import graph_proxies
from tfnb._tf.tf2.cell_context import eagerly, outermost
from tfnb.base import callers

_known_syncs = weakref.WeakKeyDictionary[Any, Iterable[Sync]]()  # by model
_tried = weakref.WeakSet[Any]()  # the models that have been called once, to be built


def _originals(variables: Iterable[Any]) -> list[Link]:
    eager = filter(graph_proxies.is_eager_variable, variables)
    return [link for variable in eager for link in links.links_of(links.graph_handle(variable))]


def _variables(*owners: Any) -> list[Any]:
    return [
        graph_proxies.tf_variable(v) for owner in owners for v in getattr(owner, "variables", ())
    ]


def _syncs_of(model: Any) -> set[Sync]:
    """Of the sessions whose cells made the model's inputs or any of its variables."""
    if not (syncs := set(_known_syncs.get(model, ()))):
        inputs = vars(vars(model).get("_functional") or model).get("_inputs") or ()
        tensors = (
            proxy
            for proxy in map(graph_proxies.own_proxy, inputs)
            if isinstance(proxy, DraftTensor)
        )
        parts = (*filter(is_session_variable, _variables(model)), *tensors)
        syncs = {*map(links.sync_of, parts), *filter(None, [late_weights.sync_of(model)])}
        _known_syncs[model] = weakref.WeakSet(syncs)
    return syncs


def layers_outside(sync: Sync, but: Container[int]) -> list[str]:
    """Name the layers that eager code has put on this session's, and whose weights it lacks.

    `but` has the ids of weights that do not count.
    """
    models = [model for model, syncs in list(_known_syncs.items()) if sync in syncs]
    found = []
    for layer in (layer for model in models for layer in model._flatten_layers()):
        own = (graph_proxies.tf_variable(v) for v in layer._trainable_variables if id(v) not in but)
        eager = list(filter(graph_proxies.is_eager_variable, own))
        found += [layer.name] * bool(eager and not _originals(eager))
    return list(dict.fromkeys(found))


def _share_model(model: Any) -> set[Sync]:
    """A model that cells built has the session's weights in its layers from plain cells too."""
    if not isinstance(model, keras.Layer):
        return set()
    late_weights.note_added_weights(model)
    late_weights.adopt(model)
    syncs = _syncs_of(model)
    if any(sync.has_originals for sync in syncs):
        for link in _originals(_variables(model, getattr(model, "optimizer", None))):
            if link.sync in syncs:
                link.sync.refresh(link)
    return syncs


def _whole_model(original: Any, *, runs: bool = False, trains: bool = False) -> Any:
    @functools.wraps(original)
    def method(model: Any, *args: Any, **kwargs: Any) -> Any:
        __tracebackhide__ = True
        is_outermost = context.executing_eagerly() and not (calls.in_model or outermost())
        if not (is_outermost and (syncs := _share_model(model))):
            return original(model, *args, **kwargs)
        try:
            calls.in_model, calls.is_running = True, runs
            if runs:
                _announce(syncs, trains, functools.partial(_build, model, *args, **kwargs))
            return original(model, *args, **kwargs)
        finally:
            calls.in_model = calls.is_running = False
            for sync in syncs if trains else ():
                sync.end_training()

    return method


def _announce(syncs: set[Sync], trains: bool, build: Callable[[], None]) -> None:
    """A refresh stops a statement that would train. The model is built first, as it would be."""
    try:
        for sync in syncs:
            sync.before_call(trains)
    except BaseException:
        build()
        raise


def _build(model: Any, /, *args: Any, **kwargs: Any) -> None:
    if late_weights.sync_of(model):
        late_weights.build_for_fit(model, *args, **kwargs)
        _share_model(model)


def _model_call(original: Any) -> Any:
    """A model that makes its weights in this call must have the session's before it computes."""
    whole = _whole_model(original, runs=True)

    @functools.wraps(original)
    def call(model: Any, *args: Any, **kwargs: Any) -> Any:
        __tracebackhide__ = True
        if late_weights.sync_of(model) is None or outermost() or in_stateless_scope():
            return whole(model, *args, **kwargs)
        if not context.executing_eagerly():
            calls.traced += () if model in calls.traced else (model,)
        elif model not in _tried and not any_symbolic_tensors(args, kwargs):
            _tried.add(model)
            with keras.StatelessScope():  # which drops the call's updates
                original(model, *args, **kwargs)
            _share_model(model)
        return whole(model, *args, **kwargs)

    return call


def _part_of_model(original: Any) -> Any:
    """The user's code gets a model's weights and layers with the session's values."""

    def shared(function: Any) -> Any:
        @functools.wraps(function)
        def method(model: Any, *args: Any, **kwargs: Any) -> Any:
            is_users = callers.is_users(sys._getframe(1).f_code.co_filename)
            if is_users and context.executing_eagerly() and not (calls.in_model or outermost()):
                _share_model(model)
            return function(model, *args, **kwargs)

        return method

    if isinstance(original, property):
        return property(shared(original.fget), original.fset)
    return shared(original)


def _compile(original: Any) -> Any:
    @functools.wraps(original)
    def compile(model: Any, *args: Any, **kwargs: Any) -> Any:
        __tracebackhide__ = True
        for sync in () if outermost() else _syncs_of(model):
            sync.note_setup()
        return original(model, *args, **kwargs)

    return compile


def _optimizer_step(original: Any) -> Any:
    @functools.wraps(original)
    def apply(optimizer: Any, grads: Any, trainable_variables: Any = None) -> Any:
        __tracebackhide__ = True
        if not context.executing_eagerly():
            return original(optimizer, grads, trainable_variables)
        given = None if trainable_variables is None else list(trainable_variables)
        held = (*optimizer.variables, *(given or optimizer._trainable_variables))
        variables = list(map(graph_proxies.tf_variable, held))
        copies = map(links.copy_of, filter(is_session_variable, variables))
        syncs = {link.sync for link in share_all([*copies, *_originals(variables)])}
        for sync in syncs:
            sync.before_call(True)
        was_running = calls.is_running
        try:
            calls.is_running = True
            original(optimizer, grads, given)
        finally:
            calls.is_running = was_running
        for sync in syncs:
            sync.after_change()
        return None

    return apply


def _optimizer_build(original: Any) -> Any:
    """Slots that are made outside a cell start at zero, so the count of steps must as well."""

    @functools.wraps(original)
    def build(optimizer: Any, variables: Any) -> Any:
        steps = graph_proxies.tf_variable(optimizer._iterations)
        if is_session_variable(steps) and not (optimizer.built or outermost()):
            with eagerly():
                steps.assign(0)
        return original(optimizer, variables)

    return build


def _inherited(owner: type, name: str, wrap: Callable[[Any], Any]) -> Patch:
    """For a method that a cell patches in a base class, and so must be looked up each time."""

    def replace(found: Any) -> Any:
        @functools.wraps(found)
        def method(instance: Any, *args: Any, **kwargs: Any) -> Any:
            __tracebackhide__ = True
            return getattr(super(owner, instance), name)(*args, **kwargs)

        return wrap(method)

    return Patch(owner, name, replace)


def patches() -> list[Patch]:
    is_ours = keras.backend.backend() == "tensorflow"
    return eager_calls.PATCHES + _PATCHES if is_ours else eager_calls.PATCHES


_running = functools.partial(_whole_model, runs=True)
_training = functools.partial(_running, trains=True)
# Where `compile` is defined. On a subclass, `load_model` would take the patch for an override.
_TRAINER = next(base for base in keras.Model.__mro__ if "compile" in vars(base))
_PARTS = (
    *("weights", "trainable_weights", "non_trainable_weights", "get_layer"),
    *("variables", "trainable_variables", "non_trainable_variables"),
)
_PATCHES = [
    _inherited(keras.Model, "__call__", _model_call),
    Patch(_TRAINER, "compile", _compile),
    *(Patch(keras.Model, name, _part_of_model) for name in _PARTS),
    *(Patch(keras.Model, name, _training) for name in ("fit", "train_on_batch")),
    *(
        Patch(keras.Model, name, _running)
        for name in ("evaluate", "predict", "test_on_batch", "predict_on_batch")
    ),
    *(Patch(keras.Model, name, _whole_model) for name in ("get_weights", "export")),
    *(Patch(saving_lib, name, _whole_model) for name in ("save_model", "save_weights_only")),
    Patch(legacy_h5_format, "save_model_to_hdf5", _whole_model),
    _inherited(keras.Optimizer, "apply", _optimizer_step),
    Patch(BaseOptimizer, "build", _optimizer_build),
]
