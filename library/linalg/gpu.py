"""Matrix multiplication on a GPU: the choice of kernel, and the two that need no tiles."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from ...frontend.lang import api as lang
from . import register_tiles, tensor_cores
from .product import Product, dot
from .staging import Tiling

# With so few multiplications in a batch, or in a row, even the smallest tile would be nearly empty.
_TINY_PRODUCT, _TINY_ROW = 1024, 64
# With fewer blocks, over a quarter of a large GPU's multiprocessors would be idle.
_ENOUGH_BLOCKS = 96
# For one row, a block has a warp across the columns, and this many warps that share out the depth.
_WARP, _WARPS_FOR_ONE_ROW = 32, 16


def multiply_on_gpu(product: Product) -> None:
    if not lang.can_launch() or _is_tiny(product):
        _element_by_element(product)
    elif isinstance(product.rows, int) and product.rows == 1:
        _vector_times_matrix(product)
    else:
        with_best_tiling(product, lambda kernel, tiling: tiling.launch(kernel, product))


def _is_tiny(product: Product) -> bool:
    per_row = product.depth * product.columns
    return lang.upper_bound(per_row) <= _TINY_ROW or lang.upper_bound(product.rows * per_row) <= _TINY_PRODUCT


def with_best_tiling(product: Product, launch: Callable[[Callable[..., None], Tiling], None]) -> None:
    """The first tiling that suits the sizes, or else the last. Each costs compile time, so at most two are built."""
    kernel = tensor_cores if tensor_cores.can_multiply(product) else register_tiles
    *larger, smallest = kernel.tilings(product)
    verdicts = [(tiling, _suits(tiling, product)) for tiling in larger]
    best, suits = next((verdict for verdict in verdicts if verdict[1] is not False), (smallest, True))
    if suits:
        launch(kernel.multiply_block, best)
    else:
        launch(kernel.multiply_block, smallest)


def _suits(tiling: Tiling, product: Product) -> Any:
    """A bool where the sizes are known well enough, and otherwise a run-time value."""
    tests = [2 * product.rows > tiling.rows, 2 * product.columns > tiling.columns]
    tests.append(tiling.block_count(product) >= _ENOUGH_BLOCKS)
    if tiling.most_depth is not None:
        tests.append(product.depth <= tiling.most_depth)
    return False if any(test is False for test in tests) else all(tests)


def _element_by_element(product: Product) -> None:
    """A thread for each element. In code that is already one thread's, that thread computes them all."""
    shape = (product.batches, product.rows, product.columns)

    def compute(batch: Any, row: Any, column: Any) -> None:
        matrices = product.matrices(batch)
        total = dot(lambda k: (matrices.a(row, k), matrices.b(k, column)), product.depth, product.sum_type)
        matrices.store(row, column, total)

    for element in lang.parallel_range(product.batches * product.rows * product.columns):
        compute(*lang.unravel(element, shape))


def _vector_times_matrix(product: Product) -> None:
    strips = lang.ceildiv(product.columns, _WARP)

    def multiply_strip() -> None:
        batch, strip = lang.unravel(lang.block_idx.x, (product.batches, strips))
        lane, warp = lang.thread_idx.x, lang.thread_idx.y
        matrices, column = product.matrices(batch), strip * _WARP + lane
        parts = lang.shared(product.sum_type, [_WARPS_FOR_ONE_ROW, _WARP])

        def factors(turn: Any) -> tuple[Any, Any]:
            k = turn * _WARPS_FOR_ONE_ROW + warp
            return matrices.a(0, k), matrices.b(k, column)

        if column < product.columns:
            parts[warp, lane] = dot(factors, lang.ceildiv(product.depth - warp, _WARPS_FOR_ONE_ROW), product.sum_type)
        lang.barrier()
        if warp == 0 and column < product.columns:
            matrices.store(0, column, sum(parts[each, lane] for each in lang.static_range(_WARPS_FOR_ONE_ROW)))

    lang.launch(multiply_strip, grid_dim=product.batches * strips, block_dim=(_WARP, _WARPS_FOR_ONE_ROW))
