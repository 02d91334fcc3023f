"""The built-in rules. Importing a module enters its rules in the table."""

from tfnb.translate.rules import (  # noqa: F401
    activations,
    arithmetic,
    convolution,
    images,
    linear,
    logic,
    reductions,
    shapes,
    slicing,
    sources,
)
