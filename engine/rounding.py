"""How far rounding alone can move a graph's results.

No fixed tolerance can say: a sum that cancels has few right digits, and the argmax of two near sums has none. So the
graph runs many times with each rounding pushed a little at random, and every element shows how far it moves.
"""

from __future__ import annotations

import functools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from xdsl.ir import Operation

from ..base.arrays import Array
from ..base.dtypes import DType
from ..ir import graph
from ..ir.expr import Symbol
from ..ir.interpreter import Interpreter, RunCustom
from ..ir.reference.quantized import decoded, times_transpose
from ..ir.scalar_table import primitive_of

_EXACT = {"negative", "abs", "copysign", "maximum", "minimum", "floor", "ceil", "trunc", "round", "fmod"}
_LONG_SUM = 4  # A matmul adds its terms one after another, so its roundings pile up.


class Jittery(Interpreter):
    """An interpreter whose arithmetic is off by about a unit in the last place. Casts and comparisons stay exact."""

    def __init__(self, sizes: Mapping[Symbol, int], run_custom: RunCustom, seed: int) -> None:
        super().__init__(sizes, run_custom)
        self._rng = np.random.default_rng(seed)

    def run_scalar(self, op: Operation, operands: Sequence[Array]) -> Array:
        result, found = np.asarray(super().run_scalar(op, operands)), primitive_of(op)
        if found is None or found[0].name in _EXACT or not _is_float(result):
            return result
        # In another order, a sum rounds other partial sums, which are as large as its terms.
        is_sum = found[0].name in ("add", "subtract")
        scale = np.maximum(*map(_magnitude, operands)) if is_sum else 0
        # Masks and counts are exact in any order. Pushed, `(1 - mask) * -1e38` would drown everything else.
        is_exact = functools.reduce(np.logical_and, map(_is_small_integer, (*operands, result)))
        return np.where(is_exact, result, self._pushed(result, _epsilon(result.dtype) * scale))

    def run(self, op: Operation, operands: Sequence[Array]) -> Sequence[Array]:
        results = super().run(op, operands)
        if not isinstance(op, graph.AnchorOp):
            return results
        with np.errstate(all="ignore"):
            error = 0.0
            if isinstance(op, graph.ProductOp) and op.type.dtype.is_float:
                magnitudes = self._product_of_magnitudes(op, operands)
                error = _LONG_SUM * _epsilon(op.type.dtype.accumulator.numpy) * _magnitude(magnitudes)
            elif isinstance(op, graph.AttentionOp):
                (magnitudes,) = super().run(op, [*operands[:2], _magnitude(operands[2]), *operands[3:]])
                error = _LONG_SUM * _epsilon(op.type.dtype.accumulator.numpy) * _magnitude(magnitudes)
            return [self._pushed(result, error) if _is_float(result) else result for result in results]

    def _product_of_magnitudes(self, op: graph.ProductOp, operands: Sequence[Array]) -> Array:
        if isinstance(op, graph.DecodedMatmulOp):
            x, blocks, *offsets = operands
            return times_transpose(op, _magnitude(x), _magnitude(decoded(op, blocks)), *offsets)
        return super().run(op, [*map(_magnitude, operands)])[0]

    def _pushed(self, exact: Array, error: Array | float) -> Array:
        """Move each element by about `error`, or by its own precision if that is more."""
        wide = exact.astype(np.float64)
        least = float(_finfo(exact.dtype).smallest_subnormal) * (wide != 0)
        reach = np.maximum(np.maximum(error, least), _epsilon(exact.dtype) * np.abs(wide))
        push = reach * self._rng.uniform(-2, 2, wide.shape)
        return np.where(np.isfinite(push) & (push != 0), wide + push, wide).astype(exact.dtype)


def distance(first: Array, second: Array) -> Array:
    """Zero where elements are the same, with all NaNs alike, and never zero elsewhere: not even from 0 to -0."""
    with np.errstate(all="ignore"):
        a, b = first.astype(np.float64), second.astype(np.float64)
        if not _is_float(first):
            return np.where(first == second, 0.0, np.maximum(np.abs(a - b), 1))
        same = ((a == b) & (np.signbit(a) == np.signbit(b))) | (np.isnan(a) & np.isnan(b))
        gap = np.where(np.isnan(a - b), np.inf, np.abs(a - b))
        return np.where(same, 0.0, np.maximum(gap, np.finfo(np.float64).smallest_subnormal))


def _is_float(array: Array) -> bool:
    return DType.of(array.dtype).is_float


def _is_small_integer(array: Array) -> Array:
    size = _magnitude(array)
    return (size == np.floor(size)) & (size * size * _epsilon(array.dtype) <= 1)


def _magnitude(array: Array) -> Array:
    return np.abs(np.asarray(array).astype(np.float64))


def _epsilon(dtype: np.dtype[np.generic]) -> float:
    return float(_finfo(dtype).eps)


def _finfo(dtype: np.dtype[np.generic]) -> Any:
    import ml_dtypes  # It takes as long to import as the whole compiler, and `fusile-opt` seldom needs it.

    return ml_dtypes.finfo(dtype)
