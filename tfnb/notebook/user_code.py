"""Whether a function, a class or a module is the user's own or a library's."""

import sys
import types
from typing import Any

import numpy as np

from tfnb.base import callers


def is_wrapper(function: Any) -> bool:
    """Whether a library made this function around something else, which may be the user's."""
    return "<locals>" in function.__code__.co_qualname and not _is_exported(function)


def _is_exported(function: Any) -> bool:
    module = sys.modules.get(function.__module__)
    is_library = (
        module is not None and not is_users_module(module) and module.__name__ != "__main__"
    )
    return (
        is_library and "<locals>" not in function.__qualname__ and "." not in function.__qualname__
    )


def is_users_function(thing: Any) -> bool:
    return type(thing) is types.FunctionType and callers.is_users(thing.__code__.co_filename)


def is_library_code(thing: Any) -> bool:
    """Whether it is a module, a class or a function that an import gives."""
    if issubclass(kind := type(thing), type):  # isinstance would run a proxy's own code
        return not is_users_class(thing)
    is_function = kind in (types.FunctionType, types.BuiltinFunctionType, np.ufunc)
    return issubclass(kind, types.ModuleType) or (is_function and not is_users_function(thing))


def is_users_module(module: Any) -> bool:
    path = vars(module).get("__file__")
    return isinstance(path, str) and module.__name__ != "__main__" and callers.is_users(path)


def is_users_class(kind: type) -> bool:
    module = sys.modules.get(kind.__module__)
    return kind.__module__ == "__main__" or (module is not None and is_users_module(module))
