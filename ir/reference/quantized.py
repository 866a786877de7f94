"""What the ops on quantized weights mean."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from ...base.arrays import Array
from ...base.encodings import Encoding
from .. import graph
from .ragged import multiply_groups


def run_encoded(op: graph.EncodedOp, operands: Sequence[Array]) -> Array:
    if isinstance(op, graph.DecodeOp):
        return decoded(op, operands[0])
    x, blocks, *offsets = operands
    return times_transpose(op, x, decoded(op, blocks), *offsets)


def decoded(op: graph.EncodedOp, blocks: Array) -> Array:
    return Encoding.named(op.encoding.data).decode(np.ascontiguousarray(blocks))


def times_transpose(op: graph.EncodedOp, x: Array, weights: Array, offsets: Array | None = None) -> Array:
    if offsets is not None:
        return multiply_groups(op, x, weights.mT, offsets)
    return (x.astype(np.float64) @ weights.astype(np.float64).T).astype(np.float32)
