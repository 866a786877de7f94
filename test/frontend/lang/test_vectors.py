"""Explicit vectors whose lanes change width."""

import numpy as np
import pytest

from fusile import DType, FusileError, TensorType, lang
from support import assert_same, random_array, run

LANE_COUNTS = (2, 4, 8, 16, 32, 64)


def test_dot_pairs_adds_neighbouring_products_at_every_width():
    @lang.op("pair_sums", shape=lambda a, b: TensorType(DType.int32, [len(LANE_COUNTS), 32]))
    def pair_sums(out: lang.Output, a: lang.Input, b: lang.Input) -> None:
        for row, count in enumerate(LANE_COUNTS):
            for start in range(0, 64, count):
                at = start + lang.lanes(count)
                out[row, start // 2 + lang.lanes(count // 2)] = lang.dot_pairs(lang.intrinsics.hold(a[at]), b[at])

    a, b = random_array(64, DType.int16), random_array(64, DType.int16, seed=1)
    a[:2] = b[:2] = -32768
    expected = (a.astype(np.int64) * b).reshape(32, 2).sum(-1).astype(np.int32)
    assert_same(run(pair_sums, a, b), np.tile(expected, (len(LANE_COUNTS), 1)))


@pytest.mark.parametrize("dtype", [DType.uint8, DType.float16, DType.float32, DType.int64])
def test_regroup_keeps_the_bits(dtype):
    count = 32 // dtype.itemsize

    @lang.op("regrouped", shape=lambda x: TensorType(dtype, [count]))
    def regrouped(out: lang.Output, x: lang.Input) -> None:
        out[lang.lanes(count)] = lang.regroup(x[lang.lanes(8)], dtype)

    x = np.arange(32, dtype=np.uint8).view(np.int32)
    assert_same(run(regrouped, x), x.view(dtype.numpy))


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda x: lang.regroup(x[0], DType.uint8), "regroup takes explicit vectors"),
        (lambda x: lang.regroup(x[lang.lanes(2)], DType.int64), "2 lanes of i16 do not make a vector of i64"),
        (lambda x: lang.regroup(x[lang.lanes(8)] > 0, DType.uint8), "do not make a vector"),
        (lambda x: lang.dot_pairs(x[lang.lanes(8)], 3), "dot_pairs takes explicit vectors"),
        (lambda x: lang.dot_pairs(x[lang.lanes(8)], x[lang.lanes(4)]), "two int16 vectors of one length"),
    ],
)
def test_mistakes_are_named(mistake, message):
    @lang.op("mistaken", shape=lambda x: x)
    def mistaken(out: lang.Output, x: lang.Input) -> None:
        mistake(x)

    with pytest.raises(FusileError, match=message):
        run(mistaken, np.zeros(8, np.int16))
