"""Drawing tokens. The kept set comes from a sort, and the draws are those that `library/nn/sample.py` explains."""

from __future__ import annotations

import itertools
from collections.abc import Sequence

import numpy as np

from ...base import sampling
from ...base.arrays import Array
from ...base.errors import FusileError
from ...base.splitmix import random_bits
from .. import graph
from ..locations import describe


def sample(op: graph.SampleOp, operands: Sequence[Array]) -> Array:
    tokens: list[int] = []
    for row, (narrow, key, temperature, top_k, top_p) in enumerate(zip(*operands, strict=True)):
        logits = narrow.astype(np.float64)
        for holds, problem in (
            (0 <= temperature < np.inf, sampling.BAD_TEMPERATURE),
            (top_k >= 0, sampling.BAD_TOP_K),
            (0 <= top_p <= 1, sampling.BAD_TOP_P),
            (not np.isnan(logits).any(), sampling.NOT_A_NUMBER),
            ((logits > -np.inf).any(), sampling.NOTHING_TO_DRAW),
        ):
            if not holds:
                raise FusileError(f"{describe(op)}: {sampling.in_row(problem).format(row)}")
        tokens.append(_draw(_weights(logits, temperature, top_k), key, top_p) if temperature else int(logits.argmax()))
    return np.array(tokens, np.int64)


def _weights(logits: Array, temperature: float, top_k: int) -> Array:
    exponents = np.where(logits == logits.max(), 0, (logits - logits.max()) / temperature)
    least = np.sort(logits)[-top_k] if 0 < top_k < len(logits) else -np.inf
    return np.where((logits >= least) & (exponents >= sampling.LEAST_EXPONENT), np.exp(exponents), 0)


def _draw(weights: Array, key: np.uint64, top_p: float) -> int:
    left = np.pad(weights, (0, -len(weights) % sampling.COLUMNS)).reshape(-1, sampling.COLUMNS)
    for attempt in itertools.count():
        stream = random_bits(key, np.uint64(attempt))
        column = _winner(left.sum(axis=0), stream, 0)
        line = _winner(left[:, column], stream, sampling.COLUMNS)
        left = np.where(left > left[line, column], left, 0)
        if not left.any() or left.sum() < top_p * weights.sum() or top_p == 1:
            return line * sampling.COLUMNS + column
    raise AssertionError


def _winner(weights: Array, stream: np.uint64, first: int) -> int:
    bits = random_bits(stream, np.arange(first, first + len(weights), dtype=np.uint64))
    return int(np.argmax(weights / -np.log1p(-((bits >> 33) + 0.5) * 2.0**-31)))
