"""The layers, optimizers and metrics that a cell makes or uses, and the variables that each owns.

TensorFlow's names for those variables depend on the order of the code, so they cannot say whose
a trained value is. What Keras knows of the owner can.
"""

import re
import sys
import weakref
from collections.abc import Iterator
from typing import Any, NamedTuple

import keras
import numpy as np
from keras.src.optimizers.base_optimizer import BaseOptimizer
from keras.src.utils.naming import to_snake_case

from tfnb._tf import links
from tfnb._tf.tf2 import graph_proxies
from tfnb._tf.tf2.cell_context import CellContext, eagerly, in_cells
from tfnb.base import callers

IF_TRAINED = "trained:"  # starts an alias that leads only to a trained value
LATE = IF_TRAINED + "late"  # of a weight that a cell's layer made outside any cell
_INITIALIZER = "_tfnb_initializer"
_SLOT = "_tfnb_slot"
_INNER = ("", "inner")
_SCALARS = (type(None), bool, int, float, str)
_made_in_cells: "weakref.WeakKeyDictionary[Any, tuple[str, str]]" = weakref.WeakKeyDictionary()


class OwnedVariable(NamedTuple):
    """One variable of a layer, an optimizer or a metric."""

    role: str  # "kernel", or an optimizer's "momentum"
    variable: Any  # the tf.Variable of the graph
    reference: Any  # for an optimizer's slot, the variable of the graph that it belongs to
    alias: str  # what it shares with variables that are the same, though they start otherwise


class Owner(NamedTuple):
    """A layer, an optimizer or a metric."""

    kind: str  # its class
    name: str  # empty if Keras generated it
    target: str  # what the statements that made it assign to
    models: tuple[str, ...]  # the name, or else the target, of each layer or model around it
    settings: str
    variables: list[OwnedVariable]


def note(building: CellContext, owner: Any) -> None:
    """Take in an object that the cell uses, whichever cell made it."""
    if id(owner) not in building.keras_objects and not _is_inside_sequential(owner):
        naming = _made_in_cells.get(owner) or (given_name(owner), _target())
        building.keras_objects[id(owner)] = (owner, *naming)


def made_layers(building: CellContext) -> list[Any]:
    noted = (owner for owner, _, _ in building.keras_objects.values())
    return [x for x in noted if id(x) in building.made and isinstance(x, keras.Layer)]


def is_made_in_a_cell(owner: Any) -> bool:
    return owner in _made_in_cells


def layers_at(path: list[str]) -> list[Any]:
    """Give the layers that have this path in a model that a cell made, the newest first."""
    found = [m for m in _made_in_cells if isinstance(m, keras.Model) and m.name == path[0]]
    for name in path[1:]:
        inner = (outer._flatten_layers(include_self=False, recursive=False) for outer in found)
        found = [layer for layers in inner for layer in layers if layer.name == name]
    return found[::-1]


def _is_inside_sequential(owner: Any) -> bool:
    """Whether it is the Functional that a Sequential makes anew with each layer."""
    return _made_in_cells.get(owner) is _INNER


def given_name(owner: Any) -> str:
    """Give its name, unless Keras generated that."""
    generated = re.escape(to_snake_case(type(owner).__name__)) + r"(_\d+)?"
    return "" if re.fullmatch(generated, owner.name) else str(owner.name)


def _target() -> str:
    return "/".join(callers.assignment_targets(sys._getframe()))


def owners(building: CellContext) -> list[Owner]:
    """Those that the cell has made or used so far, in that order."""
    noted = building.keras_objects
    around: dict[int, set[str]] = {}
    for outer, name, target in noted.values():
        if isinstance(outer, keras.Layer) and hasattr(outer, "_layers"):
            for inner in outer._flatten_layers(include_self=False):
                around.setdefault(id(inner), set()).add(name or f"={target}")
    return [
        Owner(
            type(owner).__name__,
            name,
            target,
            tuple(sorted(around.get(id(owner), ()))),
            settings_of(owner),
            list(_variables(building, owner)),
        )
        for owner, name, target in noted.values()
        if not isinstance(owner, keras.layers.InputLayer)
    ]


def settings_of(owner: Any) -> str:
    """Give an owner's settings as text. `get_config` may be the user's code, or missing."""
    public = ((k, v) for k, v in vars(owner).items() if k[0] != "_" and k not in ("name", "built"))
    texts = {k: _callable_text(v) if callable(v) else v for k, v in public}
    simple = (k for k, v in texts.items() if all(type(p) in _SCALARS for p in _items(v)))
    return repr([(k, texts[k]) for k in sorted(simple)])


def _callable_text(value: Any) -> str | None:
    if isinstance(value, keras.regularizers.Regularizer | keras.constraints.Constraint):
        numbers = sorted(item for item in vars(value).items() if type(item[1]) in _SCALARS)
        return f"{type(value).__name__}{numbers}"
    return getattr(value, "__name__", None)


def _items(value: Any) -> tuple[Any, ...]:
    return value if isinstance(value, tuple) else (value,)


def _variables(building: CellContext, owner: Any) -> Iterator[OwnedVariable]:
    held = vars(owner)
    lists = ("_trainable_variables", "_non_trainable_variables", "_variables")
    found = [variable for name in lists for variable in held.get(name, ())]
    found += (generator.state for generator in held.get("_seed_generators", ()))
    references = owner._trainable_variables if isinstance(owner, BaseOptimizer) else []
    settings = settings_of(owner) if isinstance(owner, BaseOptimizer) else ""
    trained = {v.path.replace("/", "_"): v for v in references if hasattr(v, "path")}
    for variable in {id(variable): variable for variable in found}.values():
        inner = graph_proxies.tf_variable(variable)
        proxy = graph_proxies.existing_proxy(building.graph, inner)
        if proxy is None or graph_proxies.is_eager_variable(proxy):
            continue
        role, reference = vars(variable).get(_SLOT) or _slot_by_name(variable, trained)
        reference = graph_proxies.existing_proxy(
            building.graph, graph_proxies.tf_variable(reference)
        )
        if reference is not None or variable is held.get("_iterations"):
            yield OwnedVariable(role, proxy, reference, settings)  # whether `fit` or a cell made it
            if proxy is not inner:
                _prefer_if_stepped(building, owner, inner)
        else:
            if proxy is inner:
                alias = vars(variable).get(_INITIALIZER, "")
            else:
                alias = drawn_by(owner, inner)
                if isinstance(owner, keras.Layer) and is_made_in_a_cell(owner):
                    alias = LATE + alias
            yield OwnedVariable(role, proxy, None, alias)


def note_initializer(building: CellContext, variable: Any, initializer: Any) -> None:
    """Keep an initializer's class and settings. Its ops vary with the version of Keras."""
    config = initializer.get_config().items()
    settings = sorted((key, value) for key, value in config if isinstance(value, int | float | str))
    settings = [one for one in settings if one[0] != "seed" or one[1] not in building.drawn_seeds]
    described = type(initializer).__name__, settings, building.graph.seed
    vars(variable)[_INITIALIZER] = IF_TRAINED + repr(described)


def _slot_by_name(variable: Any, trained: dict[str, Any]) -> tuple[str, Any]:
    """The role and the reference of a variable. Keras names a slot after the two."""
    cuts = (found.start() for found in re.finditer("_", variable.name))
    for cut in reversed(list(cuts)):
        if variable.name[:cut] in trained:
            return variable.name[cut + 1 :], trained[variable.name[:cut]]
    return _role(variable), None


def _prefer_if_stepped(building: CellContext, optimizer: Any, original: Any) -> None:
    """The state that a new optimizer has reached in a plain cell replaces the last one's."""
    link = links.original_link(building.graph, original)
    if link and link.has_just_joined and link.joins == 1:
        steps = graph_proxies.tf_variable(optimizer._iterations)
        is_eager = graph_proxies.is_eager_variable(steps)
        link.is_set |= bool((links.value_of(steps) if is_eager else link.first).any())


def _role(variable: Any) -> str:
    return "variable" if re.fullmatch(r"variable_\d+", variable.name) else str(variable.name)


def drawn_by(owner: Any, variable: Any) -> str:
    """The settings of the owner's random initializer that gives this eager variable's value."""
    with eagerly():
        now = links.value_of(variable)  # a read would fetch the session's, before origins are known
        if any(generator.state._value is variable for generator in _generators(owner)):
            unseeded = all(generator._initial_seed is None for generator in _generators(owner))
            return "seed" if unseeded and now[1] == 0 else ""
        for initializer in vars(owner).values():
            is_drawn = isinstance(getattr(initializer, "seed", None), int)
            if not (isinstance(initializer, keras.Initializer) and is_drawn):
                continue
            try:
                value = initializer(tuple(variable.shape), variable.dtype.name)
            except ValueError:  # it is for another variable, of another rank
                continue
            if np.array_equal(value, now):
                return repr((type(initializer).__name__, initializer.get_config()))
    return ""


def _generators(owner: Any) -> list[Any]:
    return list(vars(owner).get("_seed_generators", ()))


def _made(building: CellContext, original: Any, owner: Any, /, *args: Any, **kwargs: Any) -> None:
    original(owner, *args, **kwargs)
    if building.rebuilding and isinstance(owner, keras.Model):
        _made_in_cells.setdefault(owner, _INNER)
    if isinstance(owner, keras.Layer):
        name = kwargs.get("name") or next(iter(args), None) or ""
    elif isinstance(owner, keras.Operation):
        return
    else:
        name = given_name(owner)
    _made_in_cells.setdefault(owner, (name, _target()))  # a Functional is initialized twice
    building.made.add(id(owner))
    note(building, owner)


def _used(building: CellContext, original: Any, owner: Any, /, *args: Any, **kwargs: Any) -> Any:
    if hasattr(owner, "name"):
        note(building, owner)
    return original(owner, *args, **kwargs)


def _slot(
    building: CellContext,
    original: Any,
    optimizer: Any,
    reference_variable: Any,
    name: str | None = None,
    *args: Any,
    **kwargs: Any,
) -> Any:
    slot = original(optimizer, reference_variable, name, *args, **kwargs)
    vars(slot)[_SLOT] = name or "var", reference_variable
    note(building, optimizer)
    return slot


GROUPS = {
    "making layers": [
        in_cells(keras.Operation, "__init__", _made),
        in_cells(keras.Layer, "add_weight", _used),
        in_cells(keras.Sequential, "add", _used),
    ],
    "making metrics": [in_cells(keras.Metric, "__init__", _made)],
    "making optimizers": [
        in_cells(BaseOptimizer, "__init__", _made),
        in_cells(BaseOptimizer, "apply", _used),
        in_cells(BaseOptimizer, "add_variable_from_reference", _slot),
    ],
}
