"""The matmul for 16-bit floats on sm_90a.

    producer:   TMA --> [ a b | a b | a b | a b ] --> consumers: wgmma --> epilogue --> out

Each of two consumers sums 64 rows of the block's tile. The two blocks of a cluster take tiles one below the other, so
each fetches only half of the slice of `b` that they share.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from ...frontend.lang import api as lang
from ..structured import EpilogueWriter, Ring, Roles, TileScheduler
from . import tensor_cores
from .product import Product

_ROLES = Roles(consumers=2)
_CONSUMER_ROWS, _ROWS = 64, 128
_DEPTH = 64  # Of a slice: a row of `a` is one swizzled line.
_MOST_STAGES = 6
# What the epilogue and the barriers take.
_OTHER_SHARED_BYTES = 18 * 1024


def can_multiply(product: Product) -> Any:
    """A bool where the sizes are known well enough, and otherwise a run-time value."""
    if not lang.intrinsics.has_wgmma() or not tensor_cores.can_multiply(product) or not lang.can_launch():
        return False
    tests = [*map(lang.intrinsics.suits_tma, (product.a, product.b), _shapes(product))]
    tests.append(product.depth <= tensor_cores.LONGEST_SUM)
    tests.append(product.rows > _CONSUMER_ROWS)  # Or half of the tensor cores' work would be on padding.
    return False if any(test is False for test in tests) else all(tests)


def _shapes(product: Product) -> list[Any]:
    return [(product.batches, product.rows, product.depth), (product.batches, product.depth, product.columns)]


def multiply(product: Product) -> None:
    tiling = _Tiling.choose(product)
    down, across = lang.ceildiv(product.rows, _ROWS), lang.ceildiv(product.columns, tiling.columns)
    tiles = TileScheduler(product.batches, down, across, tiling.blocks)
    lang.launch(_multiply_tiles, product, tiling, tiles, grid_dim=tiles.grid_dim, block_dim=_ROLES.threads)


@dataclass(frozen=True)
class _Tiling:
    columns: int
    blocks: int

    @staticmethod
    def choose(product: Product) -> _Tiling:
        """The widest that is more than half filled, and that gives most multiprocessors a tile."""
        down = lang.upper_bound(product.batches * lang.ceildiv(product.rows, _ROWS))
        width = lang.upper_bound(product.columns)

        def suits(columns: int) -> bool:
            return 2 * width > columns and 4 * down * width / columns >= 3 * lang.target().multiprocessors

        columns = next((columns for columns in (256, 128) if suits(columns)), 64)
        return _Tiling(columns, blocks=2 if columns > 64 and lang.upper_bound(product.rows) > _ROWS else 1)

    @property
    def stages(self) -> int:
        room = lang.target().shared_bytes - _OTHER_SHARED_BYTES
        return min(room // ((_ROWS + self.columns) * _DEPTH * 2), _MOST_STAGES)


def _multiply_tiles(product: Product, tiling: _Tiling, tiles: TileScheduler) -> None:
    shapes, steps = [(_ROWS, _DEPTH), (_DEPTH, tiling.columns)], lang.ceildiv(product.depth, _DEPTH)
    ring = Ring(_ROLES, tiling.stages, product.a.dtype, shapes, blocks=tiling.blocks)
    writer = EpilogueWriter(_ROLES, product.out.dtype)
    left, right = map(lang.intrinsics.tensor_map, (product.a, product.b), _shapes(product))

    def produce() -> None:
        for turn in range(tiles.turns):
            batch, row, column = tiles.place(turn)
            for step, stage in ring.filling(steps):
                a, b = ring.tiles(stage)
                lang.intrinsics.tma_load(a, lang.tile(left, shapes[0], (batch, row, step)))
                lang.intrinsics.tma_load(b, lang.tile(right, shapes[1], (batch, step, column)), blocks=tiling.blocks)

    def consume(number: Any) -> None:
        for turn in range(tiles.turns):
            sums = lang.intrinsics.warpgroup_matrix(product.sum_type, tiling.columns)
            for _, stage in ring.using(steps):
                a, b = ring.tiles(stage)
                lang.intrinsics.wgmma(sums, a.tile((_CONSUMER_ROWS, _DEPTH), (number, 0)), b)
                lang.intrinsics.wait_for_wgmma(sums)
            batch, row, column = tiles.place(turn)
            at = row * _ROLES.consumers + number, column
            writer.write(lang.tile(product.matrices(batch).result, (_CONSUMER_ROWS, tiling.columns), at), sums)

    _ROLES.run(produce, consume)
