"""Attention's two products for 16-bit floats, summed in float32 on the tensor cores."""

from __future__ import annotations

from typing import Any

from ....base.dtypes import DType
from ....frontend.lang import api as lang
from ...linalg.tensor_cores import swizzle_for
from ..sequences import Attention
from .staging import Stage, padded_tile
from .tiling import Tiling, each, padded, warps_for

_FRAGMENT = 16  # The side of the square that a warp loads at once.
_LARGEST_HEAD = 256  # A fragment's rows of such a result take half of the registers.


def can_multiply(problem: Attention) -> bool:
    return problem.q.dtype.bits == 16 and problem.q.dtype is problem.k.dtype is problem.v.dtype


def tiling_for_many(problem: Attention) -> Tiling:
    """A warp with two fragments of rows uses all that it loads twice. With one, loading sets the pace."""
    columns, rows = _padded(problem.value_size), lang.upper_bound(problem.most_queries * problem.group)
    if columns <= 128 and rows > 64 and problem.mask is None:
        return _tiling(problem, 4, 2 * _FRAGMENT, keys=64 if columns <= 64 else 32)
    return _tiling(problem, 4, _FRAGMENT, keys=64 if columns <= 128 else 32)


def tiling_for_few(problem: Attention) -> Tiling:
    heads = problem.group if isinstance(problem.group, int) else 1
    keys = 32 if max(_padded(problem.key_size), _padded(problem.value_size)) <= 128 else 16
    return _tiling(problem, warps_for(heads, _FRAGMENT), _FRAGMENT, keys)


def _tiling(problem: Attention, warps: int, warp_rows: int, keys: int) -> Tiling:
    """The instruction deals out each row of 8 sums as pairs to 4 lanes."""
    depth, columns = _padded(problem.key_size), _padded(problem.value_size)
    return Tiling(warps, warp_rows, across=4, keys=keys, depth=depth, columns=columns, score_lanes=2, result_lanes=2)


def _padded(size: Any) -> int:
    return padded(size, _FRAGMENT, _LARGEST_HEAD)


def shared_tile(dtype: DType, rows: int, width: int) -> lang.Tile:
    if width & (width - 1):  # A swizzle needs a power of two.
        return padded_tile(dtype, rows, width)
    return lang.swizzled(lang.shared(dtype, [rows, width]), swizzle_for(width))


class Warp:
    def __init__(self, stage: Stage, tiling: Tiling, sum_type: DType) -> None:
        self._stage, self._tiling = stage, tiling
        self._fragments_down = lang.static_range(tiling.warp_rows // _FRAGMENT)

    def add_scores(self, scores: lang.Tile) -> None:
        queries = self._tiling.warps_part(self._stage.queries)
        for d in each(self._tiling.depth // _FRAGMENT):
            left = [_load(queries, i, d) for i in self._fragments_down]
            for k in each(self._tiling.keys // _FRAGMENT):
                # A key is a row here and a column of the product, which is just how the instruction wants it.
                quarters = _load(self._stage.keys, k, d)
                _add_products(scores, k, left, [quarters[0::2], quarters[1::2]])

    def add_values(self, sums: lang.Tile, weights: lang.Tile) -> None:
        values = self._stage.values
        for k in each(self._tiling.keys // _FRAGMENT):
            # Four 8x8 matrices of sums lie in the lanes as a left factor does, so the weights stay in registers.
            left = [
                [weights[2 * i + down, 2 * k + across].astype(values.dtype) for across in (0, 1) for down in (0, 1)]
                for i in self._fragments_down
            ]
            for c in each(self._tiling.columns // _FRAGMENT):
                quarters = _load(values, k, c, transposed=True)
                _add_products(sums, c, left, [quarters[:2], quarters[2:]])


def _load(tile: lang.Tile, row: Any, column: Any, *, transposed: bool = False) -> list[lang.Scalar]:
    return lang.intrinsics.load_matrices(tile.tile((_FRAGMENT, _FRAGMENT), (row, column)), transposed=transposed)


def _add_products(sums: lang.Tile, column: Any, left: list[Any], halves: list[Any]) -> None:
    """Into one column of 16x16 fragments."""
    for i, a in enumerate(left):
        for half, b in enumerate(halves):
            upper, lower = (2 * i, 2 * column + half), (2 * i + 1, 2 * column + half)
            sums[upper], sums[lower] = lang.intrinsics.mma(a, b, [sums[upper], sums[lower]])
