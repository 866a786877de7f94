"""The standard operators, one family to a file. Importing a family adds it to `OPERATORS`."""

from . import (  # noqa: F401
    arithmetic,
    attention,
    blocks,
    convolution,
    einsum,
    layers,
    normalization,
    ordering,
    packed,
    pooling,
    quantization,
    reductions,
    resizing,
    sampling,
    scatters,
    sequences,
    shapes,
    signals,
)
