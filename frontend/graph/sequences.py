"""Batches of sequences of different lengths, padded to `[time, batch, ...]`."""

from __future__ import annotations

from .creation import arange
from .elementwise import INTEGER, check_kind, where
from .indexing import take_along_axis
from .scatters import positions_from_start
from .value import TensorValue
from .views import expand_dims, in_shape


def sequence_lengths(lengths: TensorValue, x: TensorValue) -> TensorValue:
    """The length of each sequence in `x`, as int64. One that is negative or too long is an error."""
    check_kind(lengths.dtype, INTEGER)
    return positions_from_start(in_shape(lengths, x.shape[1:2], "the lengths"), x.shape[0] + 1)


def reverse_sequences(x: TensorValue, lengths: TensorValue) -> TensorValue:
    """Reverse each sequence, and leave the padding after it."""
    steps, ends = arange(x.shape[0])[:, None], sequence_lengths(lengths, x)
    sources = where(steps < ends, ends - 1 - steps, steps)
    return take_along_axis(x, expand_dims(sources, range(2, x.ndim)), 0)
