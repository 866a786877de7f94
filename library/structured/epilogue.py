"""From a warpgroup's sums to the result, through whatever has been fused into the store."""

from __future__ import annotations

from typing import Any

from ...base.dtypes import DType
from ...base.limits import GPU_ALIGNMENT, WARP_SIZE
from ...frontend.lang import api as lang
from .roles import Roles

_ROWS = 16  # Of a warp.
_LINE_BYTES = 128


class EpilogueWriter:
    """A thread's pairs are scattered, so each warp turns them into whole lines in a little shared memory of its own.

    They are rounded to `dtype`, the op's own, on the way. Then they are stored by coordinate, in vectors of 16 bytes,
    so an epilogue fuses, and reads its own operands in whole lines too.
    """

    def __init__(self, roles: Roles, dtype: DType) -> None:
        self._width = _LINE_BYTES // dtype.itemsize
        self._memory = lang.intrinsics.swizzled_shared(dtype, [roles.consumer_warps, _ROWS, self._width])
        self._warps = roles.consumer_warps

    def write(self, destination: lang.Tile, sums: lang.Tile) -> None:
        """Store a `warpgroup_matrix` in a tile of 64 rows, but for what lies past its edges."""
        warp, lane = divmod(lang.thread_idx.x, WARP_SIZE)
        staged = self._memory.tile((_ROWS, self._width), (warp % self._warps, 0, 0))
        lanes = GPU_ALIGNMENT // staged.dtype.itemsize
        lines = lang.Layout.row_major((WARP_SIZE * lanes // self._width, self._width // lanes))
        columns: Any = destination.shape[1]
        for part in range(lang.ceildiv(columns, self._width)):
            # A branch for each part keeps the sums in registers, with only one copy of the epilogue's code.
            for known in lang.static_range(lang.ceildiv(columns, self._width)):
                if part == known:
                    _stage(staged, sums, known * self._width // 8, lane)
            lang.warp_barrier()
            target = destination.tile((_ROWS, self._width), (warp % 4, part))
            to, source = (tile.vectorize(lanes).distribute(lines, lane) for tile in (target, staged))
            lang.copy(to, source)
            lang.warp_barrier()


def _stage(staged: lang.Tile, sums: lang.Tile, first: int, lane: Any) -> None:
    """As many of the pairs from column `first` on as there are, and as fit."""
    sizes: Any = staged.shape[1] // 8, sums.shape[1] - first  # pyright: ignore
    squares = min(sizes) // 2 if staged.dtype.bits == 16 else 0
    for square in lang.static_range(squares):
        pairs = [sums[down, first + 2 * square + across] for across in (0, 1) for down in (0, 1)]
        lang.intrinsics.store_matrices(staged.tile((_ROWS, _ROWS), (0, square)), pairs)
    own = staged.vectorize(2).distribute(lang.Layout.row_major((8, 4)), lane)
    for column in lang.static_range(2 * squares, min(sizes)):
        own[0, column], own[1, column] = sums[0, first + column], sums[1, first + column]
