"""The built-in rules. Importing a module enters its rules in the table."""

from tfnb.translate.rules import (
    activations,  # noqa: F401
    arithmetic,  # noqa: F401
    convolution,  # noqa: F401
    images,  # noqa: F401
    linear,  # noqa: F401
    logic,  # noqa: F401
    reductions,  # noqa: F401
    shapes,  # noqa: F401
    slicing,  # noqa: F401
    sources,  # noqa: F401
)
