"""The Python functions behind py_func tokens and custom gradients."""

from typing import Any

from tensorflow.python.framework import ops
from tensorflow.python.ops import script_ops


def py_func(token: str) -> Any:
    found = script_ops._py_funcs._funcs.get(token)
    return getattr(found, "_func", found)


def custom_gradient(name: str) -> Any:
    try:
        return ops.gradient_registry.lookup(name)
    except LookupError:
        return None


def register(function: Any) -> str:
    """A token for PyFunc nodes, valid for as long as the caller holds the function."""
    return str(script_ops._py_funcs.insert(function))
