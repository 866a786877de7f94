"""Seeded random nests of branches, loops, subgraphs and buffer writes, against the same Python run on NumPy arrays."""

import random
from types import SimpleNamespace

import numpy as np
import pytest

from fusile import BufferType, DType, Graph, Tensor, TensorType, ops
from support import assert_same, load, outputs


def while_loop(holds, step, state):
    while holds(state):
        state = step(state)
    return state


NUMPY = SimpleNamespace(
    **{name: getattr(np, name) for name in ("concat", "sort", "cumulative_sum", "flip")},
    constant=np.array,
    buffer_load=np.copy,
    cond=lambda holds, then, otherwise: then() if holds else otherwise(),
    while_loop=while_loop,
    subgraph=lambda function: function,
)
SIMPLE = [
    lambda xp, buffer, a, b: a * 3 + b.sum(),
    lambda xp, buffer, a, b: a[a % 3 != 0],
    lambda xp, buffer, a, b: xp.concat([a, b])[:9],
    lambda xp, buffer, a, b: a[1:],
    lambda xp, buffer, a, b: xp.flip(a, 0),
    lambda xp, buffer, a, b: xp.cumulative_sum(xp.sort(a)),
    lambda xp, buffer, a, b: xp.constant([4, 1, 7]),
    lambda xp, buffer, a, b: xp.buffer_load(buffer),
    lambda xp, buffer, a, b: xp.buffer_load(buffer)[1:] + 1,
    lambda xp, buffer, a, b: xp.buffer_load(buffer)[a % 4],
    lambda xp, buffer, a, b: buffer.__setitem__(1, a.sum()) or b,
    lambda xp, buffer, a, b: buffer.__setitem__(..., xp.concat([a, xp.flip(xp.buffer_load(buffer), 0)])[:4]) or b,
]


def program(xp, seed, buffer, values, depth):
    """Two more vectors. Each body has its own seed, so it makes the same choices however often it runs."""
    rng, values = random.Random(seed), list(values)

    def body(number, *arguments):
        return program(xp, number, buffer, [*values, *arguments, *arguments], depth - 1)

    def step(kind, a, b, first, second):
        if kind == "branch":
            return xp.cond(a.sum() % 2 == 0, lambda: body(first), lambda: body(second, b))
        if kind == "loop":
            start = xp.constant(0), (a, b)
            return xp.while_loop(lambda s: s[0] < a.sum() % 3, lambda s: (s[0] + 1, body(first, *s[1])), start)[1]
        if kind == "calls":
            function = xp.subgraph(lambda x, y: body(first, x, y))
            return *function(a, xp.constant([2, 5])), *function(a * 2, xp.constant([3, second % 2]))
        return [kind(xp, buffer, a, b)]

    for _ in range(rng.randint(depth, 3 + depth)):
        kind = rng.choice(["branch", "loop", "calls"] if rng.random() < 0.2 * depth else SIMPLE)
        values += step(kind, *rng.choices(values[-5:], k=2), rng.getrandbits(30), rng.getrandbits(30))
    return values[-1], rng.choice(values[-6:])


def random_graph(seed):
    types = [BufferType(DType.int64, [4]), TensorType(DType.int64, ["n"]), TensorType(DType.int64, [3])]
    return Graph("random", lambda buffer, *values: program(ops, seed, buffer, values, 2), types)


def check(model, seed):
    rng = np.random.default_rng(seed)
    for length in (5, 0, 1, 20, 2, 3):
        buffer, *values = (rng.integers(0, 100, size) for size in (4, length, 3))
        ours = buffer.copy()
        actual = outputs(model, Tensor.from_numpy(ours), *values)
        for found, wanted in zip([*actual, ours], [*program(NUMPY, seed, buffer, values, 2), buffer], strict=True):
            assert_same(found, wanted)


@pytest.mark.parametrize("seed", [pytest.param(n, marks=[pytest.mark.long] * (n != 13)) for n in range(20)])
def test_a_random_program(seed):
    check(load(random_graph(seed), checked=seed % 4 == 3), seed)
