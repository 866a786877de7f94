"""The product with quantized weights on a GPU. A thread decodes a short run of one row's weights at a time.

A few rows of `x` meet each run in registers. More rows take the tiled matmul, and runs go to its shared memory.
"""

from __future__ import annotations

import operator
from dataclasses import replace
from typing import Any

from ...base.dtypes import DType
from ...base.limits import WARP_SIZE
from ...frontend.lang import api as lang
from ..linalg import grouped
from ..linalg.gpu import with_best_tiling
from ..linalg.product import Matrices, Matrix, Product
from ..linalg.staging import Encoded
from .formats import BlockOfRow, Format
from .weights import QuantizedGroups, Weights

# In every encoding, this many neighbours share their scales. A warp's runs are then two or three lines of the cache.
_RUN = 8
# Up to this many rows, a tile would be half empty, and there would be too few tiles to keep the memory busy.
_FEW_ROWS = 8
# With one column, a warp would load four to seven times as many bytes of `x` as of weights.
_ROWS_OF_WARP, _COLUMNS_OF_WARP = 4, 2
_WARPS = 4
# Adding a small integer to this float's bits adds it to the float. A conversion takes four times as long.
_CARRIER, _CARRIER_BITS = 1.5 * 2**23, 0x4B400000


def multiply_on_gpu(out: lang.Ref, x: lang.Ref, blocks: lang.Ref, stored: Format) -> None:
    product = _Product(out, x, _Weights(blocks, stored))
    if product.rows == 1:
        _multiply_by_warps(product, 1)
    elif product.rows <= _FEW_ROWS or product.depth == 0:
        _multiply_by_warps(product, _ROWS_OF_WARP)
    else:
        with_best_tiling(product, lambda kernel, tiling: tiling.launch(kernel, product))


def multiply_groups_on_gpu(out: lang.Ref, x: lang.Ref, blocks: lang.Ref, offsets: lang.Ref, stored: Format) -> None:
    if x.shape[1] == 0:  # There is no run to decode.
        lang.foreach(out, lambda _: 0)
    else:
        grouped.multiply_groups_on_gpu(QuantizedGroups(out, x, _Weights(blocks, stored), offsets, is_packed=False))


def _multiply_by_warps(product: _Product, height: int) -> None:
    """A warp reads whole rows of the weights, and sums a small tile of the result. What hangs over repeats the last."""
    grid = lang.ceildiv(product.columns, _WARPS * _COLUMNS_OF_WARP), lang.ceildiv(product.rows, height)

    def multiply_tile() -> None:
        matrices, lane, (strip, band) = product.matrices(0), lang.thread_idx.x, lang.unravel(lang.block_idx.x, grid)
        top, left = lang.opaque(band * height), lang.opaque((strip * _WARPS + lang.thread_idx.y) * _COLUMNS_OF_WARP)
        totals = lang.local(DType.float32, [height, _COLUMNS_OF_WARP, _RUN])
        places, run = height * _COLUMNS_OF_WARP, lang.lanes(_RUN)
        for place in lang.unrolled_range(places, by=places):
            totals[*divmod(place, _COLUMNS_OF_WARP), run] = 0
        for number in range(lane, product.depth // _RUN, WARP_SIZE):
            for j in lang.unrolled_range(_COLUMNS_OF_WARP, by=_COLUMNS_OF_WARP):
                weights = product.weights.run(min(left + j, product.columns - 1), lang.opaque(number))
                for i in lang.unrolled_range(height, by=height):
                    elements = matrices.a(min(top + i, product.rows - 1), number * _RUN + run)
                    totals[i, j, run] = lang.fma(elements, weights, totals[i, j, run])
        # Each lane stores one element, so an epilogue runs for all of them at once.
        own = lang.cast(0, DType.float32)
        for place in lang.unrolled_range(places, by=places):
            total = lang.reduce_lanes(totals[*divmod(place, _COLUMNS_OF_WARP), run], operator.add)
            for distance in (16, 8, 4, 2, 1):
                total += lang.shuffle_xor(total, distance)
            own = lang.select(lane == place, total, own)
        i, j = divmod(lane, _COLUMNS_OF_WARP)
        if i < height and top + i < product.rows and left + j < product.columns:
            matrices.store(top + i, left + j, own)

    lang.launch(multiply_tile, grid_dim=grid[0] * grid[1], block_dim=(WARP_SIZE, _WARPS))


class _Weights(Weights, Encoded):
    def run(self, column: Any, number: Any) -> Any:
        """A column's elements from `number * _RUN` on, as a vector, exactly as `graph.decode` gives them."""
        start, first = self.stored.locate(number * _RUN)
        block = _BlockInPairs(self.blocks, (*self.batch, column), start)
        scaling = self.stored.scaling(block, first // self.stored.GROUP)
        scaling = replace(scaling, zero=_CARRIER + (0 if scaling.zero is None else scaling.zero))
        codes = self.stored.code(block.widened, first)
        return scaling((codes + _CARRIER_BITS).bitcast(DType.float32))

    def decode_into(self, stage: lang.Tile, step: Any, tile: Any) -> None:
        """Neighbouring threads take neighbouring columns, which share no bank. Those past the end repeat the last."""
        depth, width = stage.shape
        run, column = divmod(lang.thread_idx.x, width)
        if run < depth // _RUN:
            source, number = min(tile * width + column, self.shape[1] - 1), lang.opaque(step * (depth // _RUN) + run)
            stage[run * _RUN + lang.lanes(_RUN), column] = self.run(source, number)


class _BlockInPairs(BlockOfRow):
    """Blocks start at even addresses and no better, so two bytes are the most that one load can take."""

    def widened(self, at: Any, dtype: DType) -> Any:
        """A whole run of bytes, as int32, on which a GPU needs the fewest instructions."""
        run = lang.local(DType.int32, [_RUN])
        for k in lang.static_range(0, _RUN, 2):
            run[k + lang.lanes(2)] = self.byte(at + k + lang.lanes(2)).bitcast(dtype)
        return run[lang.lanes(_RUN)]

    def halfword(self, at: Any) -> Any:
        pair = self.byte(at + lang.lanes(2)).astype(DType.uint16)
        return lang.reduce_lanes(pair, lambda low, high: low | high << 8)


class _Product(Product):
    def __init__(self, out: lang.Ref, x: lang.Ref, weights: Any) -> None:
        super().__init__(out, x, weights, is_packed=False)
        self.weights: _Weights = weights

    def matrices(self, batch: Any) -> Matrices:
        left, result = (Matrix(tensor, (), self.row_shape) for tensor in (self.a, self.out))
        return Matrices(left, self.weights, result, self.sum_type)
