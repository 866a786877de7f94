"""The left-hand matrix as 16-bit integers, so that it can meet the weights' codes in integer dot products."""

from __future__ import annotations

from typing import Any

from ...base.dtypes import DType
from ...frontend.lang import api as lang
from ..linalg.product import Matrix

_LARGEST_CODE = 32767
# Its scale is the smallest normal float. A smaller one would lose bits, and its reciprocal would overflow.
_SMALLEST_PEAK = 2.0**-111
# Adding it rounds a float to an integer, which then lies in the lowest bits of the sum.
_ROUNDER = 1.5 * 2**23
# Fewer elements are rounded sooner than another thread could be told about them.
_ELEMENTS_PER_TASK = 4096


class RoundedRows:
    """Each group of a row is `scale * code`, with its largest element at ±32767.

    Unless there is only one row, spare rows repeat the last, for a register tile that hangs over the end.
    """

    def __init__(self, x: Matrix, group: int, *, spare_rows: int, with_sums: bool) -> None:
        self.x, self.group = x, group
        count, depth = x.shape
        self.pairs = lang.scratch(DType.int32, [count + spare_rows, depth // 2])  # Two codes in each.
        self.scales = lang.scratch(DType.float32, [count + spare_rows, depth // group])
        self.sums = lang.scratch(DType.float32, self.scales.shape) if with_sums else None  # Of codes.
        rows = lang.select(count > 1, count + spare_rows, count)
        per_task = lang.ceildiv(_ELEMENTS_PER_TASK, max(depth, 1))
        for task in lang.parallel_range(lang.ceildiv(rows, per_task)):
            for row in range(task * per_task, min((task + 1) * per_task, rows)):
                source = lang.opaque(min(row, count - 1))
                for number in range(depth // group):
                    self._round(source, row, number)

    def _round(self, source: Any, row: Any, number: Any) -> None:
        lanes = lang.target().lanes(4)
        starts = [number * self.group + start for start in lang.static_range(0, self.group, lanes)]
        vectors = [self.x[source, start + lang.lanes(lanes)] for start in starts]
        # As integers, magnitudes keep their order and NaN is the largest, which is far cheaper than a float maximum.
        magnitudes = lang.maximum(*[abs(vector).bitcast(DType.int32) for vector in vectors])
        peak = lang.reduce_lanes(magnitudes, lang.maximum).bitcast(DType.float32)
        scale = lang.select(peak < _SMALLEST_PEAK, _SMALLEST_PEAK, peak) * (1 / _LARGEST_CODE)
        codes = [lang.fma(vector, 1 / scale, _ROUNDER).bitcast(DType.int32).astype(DType.int16) for vector in vectors]
        for start, vector in zip(starts, codes, strict=True):
            self.pairs[row, start // 2 + lang.lanes(lanes // 2)] = lang.regroup(vector, DType.int32)
        self.scales[row, number] = scale
        if self.sums is not None:
            total = lang.reduce_lanes(sum(vector.astype(DType.int32) for vector in codes), lambda a, b: a + b)
            self.sums[row, number] = total

    def pair(self, row: Any, k: Any, lanes: int) -> Any:
        """The codes at `k` and `k + 1`, repeated to fill a vector."""
        return lang.regroup(lang.splat(self.pairs[row, k // 2], DType.int32, lanes), DType.int16)
