"""A drawing shows the threads that a kernel really has, and the conflicts that NVIDIA's rules give."""

from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest

from fusile import DeviceContext, DType, FusileError, Tensor, lang
from fusile.lang import Layout, Swizzle
from fusile.profiling import draw_layout
from support import gpu

F16, F32 = DType.float16, DType.float32
DOWN = Layout.row_major((32, 1))


@pytest.mark.parametrize(
    "threads", [Layout.row_major((8, 4)), Layout((16, 2), (1, 16)), Layout(((2, 2), 8), ((16, 1), 2))]
)
def test_the_owners_are_those_of_distribute(threads):
    @lang.kernel
    def sign(out: lang.Output) -> None:
        own = lang.tile(out, (16, 16), (0, 0)).vectorize(2).distribute(threads, lang.thread_idx.x)
        for i in range(own.shape[0]):
            for j in range(own.shape[1]):
                own[i, j] = lang.thread_idx.x

    signed = Tensor.from_numpy(np.zeros((16, 16), np.int32)).to(gpu())
    with DeviceContext(gpu()) as context:
        context.enqueue_function(sign, signed, grid_dim=1, block_dim=32)
    drawing = draw_layout(Layout.row_major((16, 16)), threads, F16, lanes=2)
    assert drawing.owners == signed.to_numpy()[:, ::2].tolist()
    labels = [each.text for each in ElementTree.fromstring(drawing.svg).findall("{*}text")]
    assert labels[2::2] == [str(thread) for row in drawing.owners for thread in row]


@pytest.mark.parametrize(
    ("memory", "threads", "dtype", "options", "ways"),
    [
        (Layout.row_major((32, 32)), Layout.row_major((1, 32)), F32, {}, 1),
        (Layout.row_major((32, 32)), DOWN, F32, {}, 32),
        (Layout((32, 32), (33, 1)), DOWN, F32, {}, 1),
        (Layout.row_major((32, 32)), DOWN, F32, {"swizzle": Swizzle(5, 0, 5)}, 1),
        (Layout.row_major((32, 2)), DOWN, F32, {}, 2),
        (Layout.row_major((32, 2)), DOWN, F32, {"lanes": 2}, 1),
        (Layout.row_major((1, 32)), Layout.row_major((1, 32)), DType.int8, {}, 1),  # Four threads share each word.
        (Layout.row_major((32, 64)), DOWN, F16, {"lanes": 8}, 8),
        (Layout.row_major((32, 64)), DOWN, F16, {"lanes": 8, "swizzle": Swizzle(3, 3, 3)}, 1),
    ],
)
def test_bank_conflicts(memory, threads, dtype, options, ways):
    drawing = draw_layout(memory, threads, dtype, **options)
    assert drawing.ways == ways and ("#f19c94" in drawing.svg) == (ways > 1)


@pytest.mark.parametrize(
    ("memory", "options", "message"),
    [
        ((8, 8), {}, "memory must be a static Layout"),
        (Layout.row_major((8, 8)), {"lanes": 3}, "a vector has 1, 2, 4, 8 or 16 bytes"),
        (Layout((8, 8), (1, 8)), {"lanes": 2}, "not one aligned run"),
        (Layout.row_major((128, 128)), {}, "at most 4096 vectors"),
        (Layout.row_major((8, 8)), {"swizzle": 3}, "must be a Swizzle"),
    ],
)
def test_mistakes(memory, options, message):
    with pytest.raises(FusileError, match=message):
        draw_layout(memory, DOWN, F32, **options)


@pytest.mark.parametrize(("name", "swizzle"), [("plain", None), ("swizzled", Swizzle(3, 3, 3))])
def test_the_tutorials_pictures_are_current(name, swizzle):
    drawing = draw_layout(Layout.row_major((16, 64)), Layout((16, 2), (1, 16)), F16, lanes=8, swizzle=swizzle)
    assert (Path(__file__).parents[2] / f"docs/banks-{name}.svg").read_text() == drawing.svg
