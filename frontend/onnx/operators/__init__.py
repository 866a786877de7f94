"""The standard operators, one family to a file. Importing a family adds it to `OPERATORS`."""

from . import (  # noqa: F401
    arithmetic,
    layers,
    normalization,
    pooling,
    reductions,
    shapes,
)
