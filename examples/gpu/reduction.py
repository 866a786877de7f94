"""Sum a vector: in each thread, then across each warp, each block, and the grid."""

import numpy as np
from choose_device import choose_device

from fusile import DeviceContext, Tensor, lang

WARP, THREADS, BLOCKS = 32, 256, 8


def warp_sum(value: lang.Scalar) -> lang.Scalar:
    """Lane 0 gets the sum."""
    for distance in (16, 8, 4, 2, 1):
        value += lang.shuffle_down(value, distance)
    return value


@lang.kernel
def vector_sum(total: lang.InOut, x: lang.Input) -> None:
    t, warps = lang.thread_idx.x, lang.block_dim.x // WARP
    own = 0
    for i in range(lang.block_idx.x * lang.block_dim.x + t, x.shape[0], lang.grid_dim.x * lang.block_dim.x):
        own += x[i]
    own, partials = warp_sum(own), lang.shared(x.dtype, [warps])
    if t % WARP == 0:
        partials[t // WARP] = own
    lang.barrier()
    if t < WARP:
        own = warp_sum(partials[t] if t < warps else 0)
        if t == 0:
            lang.atomic_add(total, 0, own)


def main(size: int = 100_000) -> int:
    device = choose_device()
    x, total = (Tensor.from_numpy(array).to(device) for array in (np.arange(size), np.zeros(1, np.int64)))
    with DeviceContext(device) as ctx:
        ctx.enqueue_function(vector_sum, total, x, grid_dim=BLOCKS, block_dim=THREADS)
    print(f"0 + 1 + ... + {size - 1} = {total.to_numpy()[0]}")
    return total.to_numpy()[0]


if __name__ == "__main__":
    main()
