"""What the ops on quantized weights mean."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from ...base.arrays import Array
from ...base.encodings import Encoding
from .. import graph


def run_encoded(op: graph.EncodedOp, operands: Sequence[Array]) -> Array:
    weights = Encoding.named(op.encoding.data).decode(np.ascontiguousarray(operands[-1]))
    if isinstance(op, graph.DecodeOp):
        return weights
    return (operands[0].astype(np.float64) @ weights.astype(np.float64).T).astype(np.float32)
