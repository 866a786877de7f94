"""Turn a colour picture grey, on a grid in two dimensions."""

import numpy as np
from choose_device import choose_device

from fusile import DeviceContext, DType, Tensor, lang

BLOCK = (16, 16)
WEIGHTS = (0.299, 0.587, 0.114)  # Of red, green and blue, as in ITU-R BT.601.


@lang.kernel
def grayscale(gray: lang.Output, colour: lang.Input) -> None:
    column = lang.block_idx.x * lang.block_dim.x + lang.thread_idx.x
    row = lang.block_idx.y * lang.block_dim.y + lang.thread_idx.y
    if row < gray.shape[0] and column < gray.shape[1]:
        channels = [colour[row, column, channel].astype(DType.float32) for channel in lang.static_range(3)]
        gray[row, column] = lang.round(sum(x * weight for x, weight in zip(channels, WEIGHTS, strict=True)))


def main(height: int = 45, width: int = 70) -> tuple[np.ndarray, np.ndarray]:
    device = choose_device()
    picture = np.random.default_rng(0).integers(0, 256, (height, width, 3), np.uint8)
    with DeviceContext(device) as ctx:
        gray = ctx.enqueue_create_buffer(DType.uint8, [height, width])
        grid = lang.ceildiv(width, BLOCK[0]), lang.ceildiv(height, BLOCK[1])
        ctx.enqueue_function(grayscale, gray, Tensor.from_numpy(picture).to(device), grid_dim=grid, block_dim=BLOCK)
    print(f"The first pixel, {picture[0, 0]}, became {gray.to_numpy()[0, 0]}.")
    return picture, gray.to_numpy()


if __name__ == "__main__":
    main()
