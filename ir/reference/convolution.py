"""What `graph.conv` means."""

from __future__ import annotations

import numpy as np

from ...base.arrays import Array
from .. import graph, scalar_numpy


def convolve(op: graph.ConvOp, x: Array, weights: Array, shape: tuple[int, ...]) -> Array:
    """One matrix product for each tap of the window, in float64 or in the integers' own type."""
    dtype, groups = op.type.dtype, op.groups.data
    wide = np.float64 if dtype.is_float else dtype.numpy
    padded = np.pad(x.astype(wide), [(0, 0), (0, 0), *op.padding.data])
    (batch, outputs, *space), (_, channels, *window) = shape, weights.shape
    positions = int(np.prod(space))
    total = np.zeros((batch, groups, outputs // groups, positions), wide)
    for tap in np.ndindex(*window) if total.size else ():
        slides = zip(tap, space, op.strides.data, op.dilations.data, strict=True)
        under = padded[:, :, *(slice(t * gap, t * gap + (n - 1) * step + 1, step) for t, n, step, gap in slides)]
        filters = weights[:, :, *tap].astype(wide).reshape(groups, outputs // groups, channels)
        total += filters @ under.reshape(batch, groups, channels, positions)
    return scalar_numpy.cast(total.reshape(shape), dtype)
