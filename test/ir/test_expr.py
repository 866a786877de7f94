"""Random expressions, simplified, against Python's own integers."""

import itertools
import operator
import random

import pytest

from fusile import FusileError
from fusile.ir import expr
from fusile.ir.expr import Symbol, Var, evaluate, interval, proves_le, substitute, symbol, variable
from fusile.ir.index_map import IndexMap, coordinates, ravel, unravel

N, M = symbol("n"), symbol("m")
I, J, LANE = variable("i", N), variable("j", M * 4), variable("lane", 8)
LEAVES = {"n": N, "m": M, "i": I, "j": J, "lane": LANE}
POINTS = [
    {"n": n, "m": m, "i": i, "j": j, "lane": lane}
    for n, m in itertools.product([1, 2, 5, 8], [1, 3])
    for i, j, lane in itertools.product({0, n // 2, n - 1}, {0, m, 4 * m - 1}, [0, 3, 7])
]
DIVISORS = [2, 3, 4, 8, 12, 32, "n", "m", ("*", "m", 4), ("*", "n", "m"), ("+", "n", 1)]
PYTHON = {"+": operator.add, "-": operator.sub, "*": operator.mul, "//": operator.floordiv, "%": operator.mod}


def random_tree(rng, depth):
    if depth == 0:
        return rng.choice([*LEAVES, *LEAVES, rng.randint(-3, 9)])
    kind = rng.choice(["+", "+", "-", "*", "scale", "//", "%", "min", "max"])
    left = random_tree(rng, depth - 1)
    if kind in ("//", "%", "scale"):
        return ("*" if kind == "scale" else kind, left, rng.choice(DIVISORS))
    return (kind, left, random_tree(rng, rng.randrange(depth)))


def compute(tree, leaves, extremes):
    if not isinstance(tree, tuple):
        return leaves.get(tree, tree)
    return (PYTHON | extremes)[tree[0]](*(compute(part, leaves, extremes) for part in tree[1:]))


def simplified(tree):
    return compute(tree, LEAVES, {"min": expr.minimum, "max": expr.maximum})


def plain(tree, point):
    return compute(tree, point, {"min": min, "max": max})


def at(point):
    return {LEAVES[name].atom: value for name, value in point.items()}


@pytest.mark.parametrize("seed", range(10))
def test_simplifying_keeps_the_value_and_ranges_hold(seed):
    rng = random.Random(seed)
    for _ in range(150):
        tree = random_tree(rng, 4)
        dim = simplified(tree)
        (low, high), recombined = interval(dim), expr.recombine(dim)
        for point in rng.sample(POINTS, 12):
            expected = plain(tree, point)
            assert evaluate(dim, at(point)) == evaluate(recombined, at(point)) == expected, (tree, point)
            assert substitute(dim, at(point)) == expected
            assert low <= expected <= high


@pytest.mark.parametrize("seed", range(5))
def test_what_is_proved_is_true(seed):
    rng, proved = random.Random(seed), 0
    for _ in range(400):
        left, right = random_tree(rng, 3), random_tree(rng, 2)
        if proves_le(simplified(left), simplified(right)):
            proved += 1
            assert all(plain(left, point) <= plain(right, point) for point in POINTS), (left, right)
    assert proved > 20  # Or the test would say nothing.


def test_the_simplifications_that_kernels_rely_on():
    vector = Var("vector", 0).expr
    assert (I * M * 4 + J) // (M * 4) == I
    assert (I * M * 4 + J) % (M * 4) == J
    assert (vector * 8 + LANE) // 32 == vector // 4
    assert (vector * 8 + LANE) % 32 == vector % 4 * 8 + LANE
    assert expr.minimum(I, N) == I
    assert expr.minimum(128, 384 - vector * 128) % 8 == 0
    assert ravel(unravel(vector, [N, M, 12]), [N, M, 12]) == vector
    assert (N + 1) * (N - 1) == N * N - 1


def test_a_size_of_zero_divides_to_zero():
    assert evaluate(M // N, {Symbol("m"): 5, Symbol("n"): 0}) == 0
    assert not proves_le(1, (M + 1) // N + 1 - N % M)


def test_python_cannot_branch_on_a_symbol():
    with pytest.raises(FusileError, match="n is not known until the model runs"):
        assert N > 3


@pytest.mark.parametrize("seed", range(5))
def test_an_inverse_map_undoes_the_map(seed):
    rng, inverted = random.Random(seed), 0
    for _ in range(60):
        digits = [rng.choice([1, 2, 3, 4, N]) for _ in range(4)]
        order, cut, join = rng.sample(range(4), 4), rng.randrange(5), rng.randrange(5)
        moved = [digits[axis] for axis in order]
        source = (expr.product(digits[:cut]), expr.product(digits[cut:]))
        shape = (expr.product(moved[:join]), expr.product(moved[join:]))

        def to_source(position, order=order, moved=moved, digits=digits, join=join, cut=cut):
            split = unravel(position[0], moved[:join]) + unravel(position[1], moved[join:])
            back = [split[order.index(axis)] for axis in range(4)]
            return ravel(back[:cut], digits[:cut]), ravel(back[cut:], digits[cut:])

        forward = IndexMap.over(shape, to_source)
        if (backward := forward.inverse(shape, source)) is not None:
            inverted += 1
            sizes = {N.atom: 2}
            for point in itertools.product(*(range(evaluate(size, sizes)) for size in shape)):
                assert tuple(substitute(x, sizes) for x in backward(forward(point))) == point
    assert inverted > 20  # Digits that straddle a cut on both sides are not found.


@pytest.mark.parametrize("length", [N, 197])
def test_joining_heads_and_rows_has_an_inverse(length):
    shape, source = (2 * length, 96), (2, 3, length, 32)
    forward = IndexMap.over(shape, lambda at: (at[0] // length, at[1] // 32, at[0] % length, at[1] % 32))
    batch, head, row, column = at = coordinates(source)
    assert forward.inverse(shape, source)(at) == (batch * length + row, head * 32 + column)


@pytest.mark.parametrize("to_source", [lambda i, j: (i, 0), lambda i, j: (i, j // 2), lambda i, j: (i, i)])
def test_a_map_that_skips_or_repeats_has_no_inverse(to_source):
    domain = coordinates((4, 4))
    assert IndexMap.of(domain, to_source(*domain)).inverse((4, 4), (4, 4)) is None
