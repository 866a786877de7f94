"""Blend two images. A string parameter picks the mode at compile time, so a kernel holds only that mode's code.

Saves the modes side by side as blend.png, or under the name that you give.
"""

import sys

import numpy as np
from PIL import Image

from fusile import DType, Graph, InferenceSession, TensorType, TensorValue, lang, ops

MODES = {
    "multiply": lambda below, above: below * above,
    "screen": lambda below, above: 1 - (1 - below) * (1 - above),
    "overlay": lambda below, above: 2 * below * above if below < 0.5 else 1 - 2 * (1 - below) * (1 - above),
    "darken": min,
    "difference": lambda below, above: abs(below - above),
}


def blend_type(below: TensorType, above: TensorType, *, mode: str) -> TensorType:
    if mode not in MODES:
        raise ValueError(f"there is no mode {mode!r}; use one of {', '.join(MODES)}")
    if below != above:
        raise ValueError(f"the images differ: {below} and {above}")
    return below


@lang.op("blend", shape=blend_type)
def blend(out: lang.Output, below: lang.Input, above: lang.Input, *, mode: str) -> None:
    """Channels run from 0 to 1."""
    lang.foreach(out, lambda index: MODES[mode](below[index], above[index]))


def all_modes(below: TensorValue, above: TensorValue) -> list[TensorValue]:
    return [ops.astype(ops.round(blend(below, above, mode=mode) * 255), DType.uint8) for mode in MODES]


def main(path: str = "blend.png") -> None:
    y, x = np.mgrid[0:1:256j, 0:1:256j].astype(np.float32)
    gradient = np.stack([x, y, 1 - x], axis=-1)
    rings = np.stack([0.5 + 0.5 * np.cos(np.hypot(x - 0.5, y - 0.5) * 40)] * 3, axis=-1)
    image = TensorType(DType.float32, ["height", "width", 3])
    model = InferenceSession().load(Graph("blend", all_modes, [image, image]))
    Image.fromarray(np.hstack([result.to_numpy() for result in model.execute(gradient, rings)])).save(path)
    print(f"Saved {path}: {', '.join(MODES)}")


if __name__ == "__main__":
    main(*sys.argv[1:])
