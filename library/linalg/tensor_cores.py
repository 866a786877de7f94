"""The GPU matmul for 16-bit floats. Each warp sums a tile in float32 on the tensor cores."""

from __future__ import annotations

from typing import Any

from ...base.dtypes import DType
from ...frontend.lang import api as lang
from .product import Product
from .staging import Block, Sums, Tiling

_WARP = 32
_FRAGMENT = 16  # The side of the square that a warp loads at once.
_LANES = 8  # Of a vector of 16 bytes.
_STAGES = 4
# The lane that holds each pair of an 8x8 matrix of sums.
_LANES_OVER_PAIRS = lang.Layout.row_major((8, 4))
# The instruction rounds once for 16 products, so a sum of this length loses less than one rounding to float16.
LONGEST_SUM = 16384


def can_multiply(product: Product) -> bool:
    is_narrow = product.a.dtype is product.b.dtype in (DType.float16, DType.bfloat16)
    return is_narrow and product.sum_type is DType.float32


def tilings(product: Product) -> list[Tiling]:
    """From the largest, whose warps each sum 64x64: all that the registers hold, for the fewest loads."""

    def tiling(rows: int, columns: int, warps: tuple[int, int], most_depth: int | None = None) -> Tiling:
        fits = _STAGES * (rows + columns) * 64 * product.a.dtype.itemsize <= lang.target().shared_bytes
        threads = warps[0] * warps[1] * _WARP
        return Tiling(
            rows, columns, 64 if fits else 32, _STAGES, _LANES, lang.Layout.row_major(warps), threads, most_depth
        )

    smaller = [tiling(128, 128, (2, 4), LONGEST_SUM), tiling(64, 64, (2, 2))]
    # Misaligned rows are copied through registers, for which the largest has no room.
    is_misaligned = any(isinstance(size, int) and size % _LANES != 0 for size in (product.depth, product.columns))
    return smaller if is_misaligned else [tiling(128, 256, (2, 4), LONGEST_SUM), *smaller]


def multiply_block(product: Product, tiling: Tiling, first_block: lang.Index = 0) -> None:
    block, warp = Block(product, tiling, first_block), _Warp(tiling)
    own = block.result.tile(warp.shape, warp.at).vectorize(2).distribute(_LANES_OVER_PAIRS, lang.thread_idx.x % _WARP)
    sums = Sums(own, DType.float32, 2, block.steps, None if tiling.most_depth else LONGEST_SUM // tiling.depth)
    turns = tiling.depth // _FRAGMENT
    for step in lang.pipelined_range(block.steps, depth=tiling.stages):
        a, b = block.load_slices(step, _swizzled_shared)
        lang.barrier()
        # Fragments are loaded one turn ahead of their use, so the tensor cores need not wait.
        fragments = warp.load(a, b, 0)
        for turn in lang.unrolled_range(turns, by=turns):
            following = warp.load(a, b, turn + 1) if turn + 1 < turns else fragments
            _add_products(sums.running, *fragments)
            fragments = following
        sums.end_step(step)
    sums.store()


def swizzle_for(width: int) -> lang.Swizzle:
    """It spreads the same vector of eight neighbouring rows, which a warp loads at once, over all 32 banks."""
    bits = (width // _LANES).bit_length() - 1  # Those that number a row's vectors.
    return lang.Swizzle(bits=min(bits, 3), base=3, shift=max(bits, 3))


def _swizzled_shared(dtype: DType, shape: list[int]) -> lang.Tile:
    return lang.swizzled(lang.shared(dtype, shape), swizzle_for(shape[-1]))


class _Warp:
    def __init__(self, tiling: Tiling) -> None:
        down, across = map(int, tiling.workers.extents)
        self.shape = (tiling.rows // down, tiling.columns // across)
        self.at = divmod(lang.thread_idx.x // _WARP, across)

    def load(self, a: lang.Tile, b: lang.Tile, k: lang.Index) -> tuple[list[Any], list[Any]]:
        """The warp's fragments at one depth of the slices: 16x16 ones down `a`, and 16x8 ones across `b`."""
        (rows, columns), (row, column), square = self.shape, self.at, (_FRAGMENT, _FRAGMENT)
        a, b = a.tile((rows, _FRAGMENT), (row, k)), b.tile((_FRAGMENT, columns), (k, column))
        load = lang.intrinsics.load_matrices
        left = [load(a.tile(square, (i, 0))) for i in lang.static_range(rows // _FRAGMENT)]
        right = [load(b.tile(square, (0, j)), transposed=True) for j in lang.static_range(columns // _FRAGMENT)]
        return left, [half for pairs in right for half in (pairs[:2], pairs[2:])]


def _add_products(sums: lang.Tile, left: list[Any], right: list[Any]) -> None:
    for i, a in enumerate(left):
        for j, b in enumerate(right):
            upper, lower = (2 * i, j), (2 * i + 1, j)
            sums[upper], sums[lower] = lang.intrinsics.mma(a, b, [sums[upper], sums[lower]])
