"""Add two vectors, with one thread for each element."""

import numpy as np
from choose_device import choose_device

from fusile import DeviceContext, DType, Tensor, lang

THREADS = 256


@lang.kernel
def vector_add(out: lang.Output, a: lang.Input, b: lang.Input) -> None:
    i = lang.block_idx.x * lang.block_dim.x + lang.thread_idx.x
    if i < out.shape[0]:
        out[i] = a[i] + b[i]


def main() -> np.ndarray:
    device, size = choose_device(), 1000
    a, b = (Tensor.from_numpy(np.arange(size, dtype=np.float32) * scale).to(device) for scale in (1, 10))
    with DeviceContext(device) as ctx:
        out = ctx.enqueue_create_buffer(DType.float32, [size])
        ctx.enqueue_function(vector_add, out, a, b, grid_dim=lang.ceildiv(size, THREADS), block_dim=THREADS)
    print(out.to_numpy()[:5], "...")
    return out.to_numpy()


if __name__ == "__main__":
    main()
