"""The Mandelbrot set: an op with no inputs, whose loop runs for a different time at each pixel.

The code is written for one pixel. The compiler runs a vector of pixels at once, and masks those that have escaped.
Saves mandelbrot.png, or the file that you name.
"""

import sys

import numpy as np
from PIL import Image

from fusile import DType, Graph, InferenceSession, TensorType, lang

LEFT, TOP, SPAN = -2.2, -1.2, 3.2  # The picture's corner and its width, in the complex plane.


@lang.op("mandelbrot", shape=lambda height, width, limit: TensorType(DType.int32, [height, width]))
def mandelbrot(out: lang.Output, *, height: int, width: int, limit: int) -> None:
    """How many steps of `z = z * z + c` keep `z` within 2 of the origin, up to `limit`."""

    def steps_to_escape(pixel: tuple[lang.Index, ...]) -> lang.Scalar:
        row, column = (lang.cast(coordinate, DType.float32) for coordinate in pixel)
        cx, cy = LEFT + column * (SPAN / width), TOP + row * (SPAN / width)
        x, y, steps = 0, 0, np.int32(0)
        while x * x + y * y <= 4 and steps < limit:
            x, y = x * x - y * y + cx, 2 * x * y + cy
            steps += 1
        return steps

    lang.foreach(out, steps_to_escape)


def main(path: str = "mandelbrot.png") -> None:
    limit = 200
    graph = Graph("mandelbrot", lambda: mandelbrot(height=768, width=1024, limit=limit), [])
    steps = InferenceSession().load(graph).execute()[0].to_numpy()
    glow = np.where(steps == limit, 0, np.log1p(steps) / np.log1p(limit))
    Image.fromarray((255 * glow[..., None] ** [2.0, 1.3, 0.7]).astype(np.uint8)).save(path)
    print(f"Saved {path}. {np.mean(steps == limit):.0%} of its pixels never escaped.")


if __name__ == "__main__":
    main(*sys.argv[1:])
