"""Two matmuls with a thread for each result. The tiled one loads each element once for a block, not for a thread."""

import numpy as np
from choose_device import choose_device

from fusile import DeviceContext, DType, Tensor, lang

TILE = 16


@lang.kernel
def naive(c: lang.Output, a: lang.Input, b: lang.Input) -> None:
    row, column = lang.block_idx.y * TILE + lang.thread_idx.y, lang.block_idx.x * TILE + lang.thread_idx.x
    if row < c.shape[0] and column < c.shape[1]:
        total = 0
        for k in range(a.shape[1]):
            total = lang.fma(a[row, k], b[k, column], total)
        c[row, column] = total


@lang.kernel
def tiled(c: lang.Output, a: lang.Input, b: lang.Input) -> None:
    (rows, depth), columns = a.shape, b.shape[1]
    y, x = lang.thread_idx.y, lang.thread_idx.x
    row, column = lang.block_idx.y * TILE + y, lang.block_idx.x * TILE + x
    a_tile, b_tile = lang.shared(a.dtype, [TILE, TILE]), lang.shared(b.dtype, [TILE, TILE])
    total = 0
    for start in range(0, depth, TILE):
        a_tile[y, x] = a[row, start + x] if row < rows and start + x < depth else 0
        b_tile[y, x] = b[start + y, column] if start + y < depth and column < columns else 0
        lang.barrier()  # The tiles are complete.
        for k in lang.static_range(TILE):
            total = lang.fma(a_tile[y, k], b_tile[k, x], total)
        lang.barrier()  # No thread still needs them.
    if row < rows and column < columns:
        c[row, column] = total


def main(rows: int = 70, depth: int = 50, columns: int = 90) -> dict[str, float]:
    device, rng, errors = choose_device(), np.random.default_rng(0), {}
    a, b = rng.standard_normal((rows, depth), np.float32), rng.standard_normal((depth, columns), np.float32)
    operands = [Tensor.from_numpy(x).to(device) for x in (a, b)]
    grid = lang.ceildiv(columns, TILE), lang.ceildiv(rows, TILE)
    for kernel in (naive, tiled):
        with DeviceContext(device) as ctx:
            c = ctx.enqueue_create_buffer(DType.float32, [rows, columns])
            ctx.enqueue_function(kernel, c, *operands, grid_dim=grid, block_dim=(TILE, TILE))
        errors[kernel.name] = abs(c.to_numpy() - a.astype(np.float64) @ b).max()
        print(f"{kernel.name}: the largest error is {errors[kernel.name]:.1e}")
    return errors


if __name__ == "__main__":
    main()
