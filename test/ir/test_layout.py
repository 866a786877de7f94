"""The layout algebra's laws, at every coordinate of random layouts."""

import itertools
import random

import numpy as np

from fusile import DType, FusileError, TensorType, dim
from fusile.ir.constants import Constant, pack
from fusile.ir.expr import substitute
from fusile.ir.layout import Layout, Swizzle

SEEDS = range(200)


def injective_layout(rng, sizes=(1, 2, 4, 8), gaps=(1, 1, 2)):
    """Modes in a random order of strides, nested at random, and sometimes with gaps."""
    shape = [rng.choice(sizes) for _ in range(rng.randint(1, 4))]
    stride, filled = [0] * len(shape), 1
    for mode in rng.sample(range(len(shape)), len(shape)):
        stride[mode] = filled * rng.choice(gaps)
        filled = stride[mode] * shape[mode]
    if len(shape) > 2 and rng.random() < 0.5:
        return Layout((tuple(shape[:2]), *shape[2:]), (tuple(stride[:2]), *stride[2:]))
    return Layout(tuple(shape), tuple(stride))


def offsets_by_counting(layout):
    """The definition, without the layout's own evaluation: count through the digits, the first one fastest."""
    sizes, strides = zip(*layout.pairs, strict=True)
    return [int(np.dot(digits[::-1], strides)) for digits in itertools.product(*map(range, sizes[::-1]))]


def test_evaluation_and_coalescing_follow_the_definition():
    for seed in SEEDS:
        layout = injective_layout(random.Random(seed), sizes=(1, 2, 3, 5))
        expected = offsets_by_counting(layout)
        assert list(layout.offsets()) == list(layout.coalesce().offsets()) == expected
        assert (layout.size, layout.cosize) == (len(expected), max(expected) + 1)
        by_axis = itertools.product(*map(range, layout.extents[::-1]))
        assert [layout(*at[::-1]) for at in by_axis] == expected
        pairs = layout.coalesce().pairs
        assert all(size * stride != following for (size, stride), (_, following) in itertools.pairwise(pairs))


def test_composition_applies_one_after_the_other():
    composed = 0
    for seed in range(600):
        rng = random.Random(seed)
        outer, inner = injective_layout(rng), injective_layout(rng, sizes=(1, 2, 4))
        if inner.cosize <= outer.size:
            composed += 1
            result = outer.compose(inner)
            assert result.extents == inner.extents
            assert list(result.offsets()) == [outer(index) for index in inner.offsets()]
    assert composed > 100


def test_composition_is_right_or_refused_for_odd_sizes():
    outcomes = set()
    for seed in range(1500):
        rng = random.Random(seed)
        outer = injective_layout(rng, sizes=(2, 3, 4, 6))
        inner = Layout((rng.randint(1, 4), rng.randint(1, 4)), (rng.randint(0, 6), rng.randint(0, 6)))
        if inner.cosize <= outer.size:
            try:
                result = outer.compose(inner)
            except FusileError:
                outcomes.add("refused")
                continue
            outcomes.add("composed")
            assert list(result.offsets()) == [outer(index) for index in inner.offsets()], (outer, inner)
    assert outcomes == {"composed", "refused"}


def test_a_layout_and_its_complement_fill_the_range_once():
    for seed in SEEDS:
        rng = random.Random(seed)
        layout = injective_layout(rng, sizes=(1, 2, 3, 4))
        total = max(size * stride for size, stride in layout.pairs) * rng.choice([1, 2, 3])
        both = Layout.of_modes([layout, layout.complement(total)])
        assert sorted(both.offsets()) == list(range(total))


def test_division_regroups_the_same_offsets_with_the_tile_first():
    for seed in SEEDS:
        rng = random.Random(seed)
        layout, tile = injective_layout(rng, sizes=(4, 8)), Layout(rng.choice([1, 2]), rng.choice([1, 2]))
        divided = layout.divide(tile)
        assert sorted(divided.offsets()) == sorted(layout.offsets())
        assert list(divided.modes[0].offsets()) == [layout(index) for index in tile.offsets()]


def test_division_by_axis_gives_the_tiles_of_a_matrix():
    matrix = np.arange(6 * 8).reshape(6, 8)
    rows, columns = Layout.row_major([6, 8]).divide([Layout(3, 1), Layout(4, 1)]).modes
    for i, j, tile_row, tile_column in itertools.product(range(3), range(4), range(2), range(2)):
        assert rows(i, tile_row) + columns(j, tile_column) == matrix[tile_row * 3 + i, tile_column * 4 + j]


def test_a_product_holds_disjoint_copies():
    for seed in SEEDS:
        rng = random.Random(seed)
        block, copies = injective_layout(rng, sizes=(1, 2, 4)), injective_layout(rng, sizes=(1, 2), gaps=(1,))
        product = block.product(copies)
        assert product.modes[0] == block
        assert len(set(product.offsets())) == block.size * copies.size


def test_a_swizzle_is_its_own_inverse_and_spreads_a_column_over_banks():
    swizzle = Swizzle(3, 3, 3)
    assert [swizzle(swizzle(offset)) for offset in range(1024)] == list(range(1024))
    tile = swizzle.after(Layout.row_major([8, 64]))
    assert sorted(tile(row, 0) % 64 // 8 for row in range(8)) == list(range(8))


def test_column_panels_pack_with_zero_padding_and_work_symbolically():
    matrix = np.arange(1, 3 * 5 + 1, dtype=np.int32).reshape(3, 5)
    layout = Layout.column_panels([3, 5], 4)
    storage = pack(matrix, layout)
    np.testing.assert_array_equal(storage, np.pad(matrix, [(0, 0), (0, 3)]).reshape(3, 2, 4).swapaxes(0, 1).ravel())
    np.testing.assert_array_equal(Constant(storage).elements(TensorType(DType.int32, [3, 5], layout=layout)), matrix)
    symbolic = Layout.column_panels([dim("k"), dim("n")], 4)
    assert substitute(symbolic(2, 4), {dim("k").atom: 3, dim("n").atom: 5}) == layout(2, 4) == 20


def test_column_panels_in_bands():
    matrices = np.arange(1, 2 * 5 * 6 + 1, dtype=np.int32).reshape(2, 5, 6)
    by_digit = np.pad(matrices, [(0, 0), (0, 1), (0, 2)]).reshape(2, 2, 3, 2, 4)
    np.testing.assert_array_equal(
        pack(matrices, Layout.column_panels([2, 5, 6], 4, 3)), by_digit.swapaxes(2, 3).ravel()
    )
