"""`einsum` and its relatives against NumPy's."""

import re

import numpy as np
import pytest

from fusile import DType, FusileError, ops
from support import assert_same, graph_of, interpreted, load, outputs, random_array

EQUATIONS = {
    "->": [()],
    "ii": [(3, 3)],
    "bA": [(2, 3)],
    "...ii->...i": [(2, 3, 3)],
    "i, j": [(2,), (3,)],
    "i,i": [(4,), (4,)],
    ",ij->j": [(), (2, 3)],
    "ij,jk": [(2, 0), (0, 3)],
    "ij,ij->ji": [(2, 1), (2, 3)],
    "bhqd,bhkd->bhqk": [(2, 3, 4, 5), (2, 3, 6, 5)],
    "...ij,...jk": [(2, 1, 3, 4), (5, 4, 2)],
    "a...b,b...->...a": [(2, 3, 4, 5), (5, 4)],
    "abc,cbd,e->da": [(2, 3, 4), (4, 3, 5), (6,)],
    "ij,ij,ij->i": [(2, 3)] * 3,
    "iji,jk,kl,lm->mi": [(2, 3, 2), (3, 4), (4, 5), (5, 2)],
}


@pytest.mark.parametrize("equation", EQUATIONS)
def test_einsum_of_wrapping_integers_is_exact(equation):
    arrays = [random_array(shape, DType.int32, seed) for seed, shape in enumerate(EQUATIONS[equation])]
    (actual,) = interpreted(graph_of(lambda *xs: ops.einsum(equation, *xs), *arrays), *arrays)
    assert_same(actual, np.einsum(equation, *arrays))


@pytest.mark.long
def test_relatives_on_symbolic_sizes():
    def forward(space, x, y):
        return [
            space.einsum("ibk,kjb->bij", x, y),
            space.tensordot(x, y, axes=([1, 2], [2, 0])),
            space.vecdot(x, x[0], axis=-2),
            space.roll(x, (1, -7, 2), axis=(0, 2, 0)),
            space.roll(y, 4),
        ]

    def arrays(n, m):
        return random_array((n, 3, m)), random_array((m, 2, 3), seed=1)

    model = load(graph_of(lambda *xs: forward(ops, *xs), *arrays(1, 1), shapes=[["n", 3, "m"], ["m", 2, 3]]))
    for sizes in [(1, 1), (5, 19), (2, 0)]:
        for actual, expected in zip(outputs(model, *arrays(*sizes)), forward(np, *arrays(*sizes)), strict=True):
            assert_same(actual, expected, atol=1e-5)


def test_the_smallest_product_goes_first():
    matrix, vector = np.zeros((50, 50), np.float32), np.zeros(50, np.float32)
    text = str(graph_of(lambda a, b, v: ops.einsum("ij,jk,k", a, b, v), matrix, matrix, vector))
    assert re.findall(r"graph.matmul.*<\[(.*)\]", text) == ["50, 1", "50, 1"]


def test_partial_sums_of_16_bit_floats_do_not_overflow():
    x, y = np.full((2, 100), 1000, np.float16), np.full(2, 1 / 1024, np.float16)
    (actual,) = interpreted(graph_of(lambda x, y: ops.einsum("ij,i->", x, y), x, y), x, y)
    assert_same(actual, np.float16(200000 / 1024))


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda x: ops.einsum(x, x), "the first argument is the equation"),
        (lambda x: ops.einsum("ij,jk", x), "names 2 operands, but got 1"),
        (lambda x: ops.einsum("i", x), "the subscripts 'i' do not fit float32[2, 3]"),
        (lambda x: ops.einsum("i.j", x), "must be letters"),
        (lambda x: ops.einsum("ii", x), "the axes that 'i' names in float32[2, 3] differ"),
        (lambda x: ops.einsum("ij,jk", x, x), "for 'j', the shapes [3] and [2] do not broadcast"),
        (lambda x: ops.einsum("ij->k", x), "must name an operand's axis"),
        (lambda x: ops.tensordot(x, x, axes=1), "differ"),
        (lambda x: ops.tensordot(x, x, axes=np.int64(1)), "differ"),
        (lambda x: ops.tensordot(x, x, axes=None), "axes must be a count, or a pair"),
        (lambda x: ops.vecdot(x, x[:, :1]), "the vectors' lengths differ"),
        (lambda x: ops.roll(x, (1, 2), axis=0), "needs one shift, or one for each"),
    ],
)
def test_mistakes(mistake, message):
    with pytest.raises(FusileError, match=re.escape(message)):
        graph_of(mistake, random_array((2, 3)))
