"""The standard operators, one family to a file. Importing a family adds it to `OPERATORS`."""

from . import (  # noqa: F401
    arithmetic,
    convolution,
    layers,
    normalization,
    ordering,
    pooling,
    reductions,
    scatters,
    shapes,
)
