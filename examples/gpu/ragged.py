"""Find the largest element of each of a list of matrices. One compiled kernel serves any number, of any shapes."""

import numpy as np
from choose_device import choose_device

from fusile import DeviceContext, Tensor, lang


@lang.kernel
def largest_of_each(largest: lang.InOut, matrices: list[lang.Input]) -> None:
    matrix, own = matrices[lang.block_idx.x], -np.inf
    for position in range(lang.thread_idx.x, matrix.size, lang.block_dim.x):
        own = max(own, matrix[lang.unravel(position, matrix.shape)])
    lang.atomic_max(largest, lang.block_idx.x, own)


def main() -> tuple[list[np.ndarray], np.ndarray]:
    device, rng = choose_device(), np.random.default_rng(0)
    arrays = [rng.standard_normal(shape, np.float32) for shape in ((1, 1), (3, 50), (40, 7))]
    matrices = [Tensor.from_numpy(array).to(device) for array in arrays]
    largest = Tensor.from_numpy(np.full(len(arrays), -np.inf, np.float32)).to(device)
    with DeviceContext(device) as ctx:
        ctx.enqueue_function(largest_of_each, largest, matrices, grid_dim=len(matrices), block_dim=64)
    for array, value in zip(arrays, largest.to_numpy(), strict=True):
        print(f"{array.shape}: {value:.3f}")
    return arrays, largest.to_numpy()


if __name__ == "__main__":
    main()
