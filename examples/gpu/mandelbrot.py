"""The Mandelbrot set as text, with one thread for each character."""

import numpy as np
from choose_device import choose_device

from fusile import DeviceContext, DType, lang

SHADES = " .:-=+*#%@"


@lang.kernel
def mandelbrot(steps: lang.Output, *, limit: int) -> None:
    (height, width), row, column = steps.shape, lang.block_idx.x, lang.thread_idx.x
    cx, cy = -2.1 + 2.8 * column / width, -1.2 + 2.4 * (row + 0.5) / height
    x, y, count = 0, 0, 0
    while x * x + y * y <= 4 and count < limit:
        x, y = x * x - y * y + cx, 2 * x * y + cy
        count += 1
    steps[row, column] = count


def main(height: int = 25, width: int = 78, limit: int = 45) -> np.ndarray:
    with DeviceContext(choose_device()) as ctx:
        steps = ctx.enqueue_create_buffer(DType.int32, [height, width])
        ctx.enqueue_function(mandelbrot, steps, limit=limit, grid_dim=height, block_dim=width)
    for row in steps.to_numpy():
        print("".join(SHADES[count * (len(SHADES) - 1) // limit] for count in row))
    return steps.to_numpy()


if __name__ == "__main__":
    main()
