"""A graph that writes to buffers does what the same function does to NumPy arrays."""

import operator

import numpy as np
import pytest

from fusile import BufferType, DType, Graph, Tensor, TensorType, ops
from support import assert_same, load, outputs, random_array


def now(x):
    """The elements at this moment. A slice of a graph's buffer is that already, but NumPy's is a view."""
    return x.copy() if isinstance(x, np.ndarray) else x[...]


def reads_between_writes(a, b, x):
    first = a * 2
    a[...] = x
    second = a + first
    a += second
    return first, second, a


def reads_that_outlive_a_write(a, b, x):
    whole, flipped, total = now(a), now(a[::-1].T), a.sum(0)
    a[...] = 0
    b[...] = x + total
    return whole, flipped + 1, whole - b


def partial_writes(a, b, x):
    a[1:, ::2] = x[1:, ::2]
    a[:, -1] = 7
    a[:1] += x[-1:]
    a[1:] -= x[:1]
    a[..., 1:3] = [0.5, 2]
    b[::-1, 0] = x[:, 1]
    b[:, None, 2] = x.shape[0]
    b[:, 3] = x[None, :, 0]
    b[: x.shape[0] // 2, 4] *= 3
    return (a[:, 1] + b[:, 0],)


def shifts(a, b, x):
    a[1:] = a[:-1]
    a[:, 1:] += a[:, :-1]
    b[:-1] = b[1:] * 2
    b[:, :-3] = b[:, 3:]
    return ()


def permutations(a, b, x):
    a[...] = a[::-1, ::-1]
    b[...] = b.T.reshape(b.shape) + x
    a[...] = a[:, np.arange(20) * 7 % 20]
    return ()


def swap(a, b, x):
    a[...], b[...] = now(b), now(a)
    return (a - b,)


def reductions_of_the_target(a, b, x):
    a -= a.sum(1, keepdims=True)
    b += b.sum(0) + b[:, :1]
    return (b.sum(),)


def products_of_the_target(a, b, x):
    a @= x.T @ b / 16
    b[...] = b @ np.eye(20, dtype=np.float32)[::-1] + b
    return ()


def overwritten_writes(a, b, x):
    a[...] = x
    a[...] = 1
    a[:, :5] = x[:, 5:10]
    b[...] = b
    return (x,)


PROGRAMS = [
    reads_between_writes,
    reads_that_outlive_a_write,
    partial_writes,
    shifts,
    permutations,
    swap,
    reductions_of_the_target,
    products_of_the_target,
    overwritten_writes,
]


@pytest.mark.parametrize("program", PROGRAMS)
def test_programs(program):
    types = [kind(DType.float32, ["n", 20]) for kind in (BufferType, BufferType, TensorType)]
    model = load(Graph("buffers", program, types))
    for count in (0, 1, 2, 5, 3001):
        # Small whole numbers keep the sums exact.
        ours = [np.round(random_array((count, 20), seed=seed)) for seed in range(3)]
        theirs = [array.astype(np.float64) for array in ours]
        for _ in range(2 if count < 10 else 1):  # The second call starts from what the first left.
            results, expected = outputs(model, *map(Tensor.from_numpy, ours)), program(*theirs)
            for actual, wanted in zip([*results, *ours], [*expected, *theirs], strict=True):
                assert_same(actual, np.asarray(wanted, np.float32), rtol=1e-6)


def test_every_augmented_assignment_writes():
    names = ["iadd", "isub", "imul", "ifloordiv", "imod", "ipow", "iand", "ior", "ixor", "ilshift", "irshift"]

    def program(floats, *integers):
        floats /= 4
        for name, buffer in zip(names, integers, strict=True):
            getattr(operator, name)(buffer, 3)

    ours = [np.arange(-9.0, 9.0), *(np.arange(-9, 9, dtype=np.int16) for _ in names)]
    theirs = [array.copy() for array in ours]
    model = load(Graph("update", program, [BufferType(array.dtype, array.shape) for array in ours]))
    model.execute(*map(Tensor.from_numpy, ours))
    program(*theirs)
    for actual, expected in zip(ours, theirs, strict=True):
        assert_same(actual, expected)


def test_a_cache_is_filled_at_a_symbolic_position():
    def step(cache, past, new):
        start = past.shape[0]
        ops.buffer_store(cache, ops.buffer_load(cache) * 2)
        cache[start] = new
        return cache[: start + 1].sum(0)

    types = [BufferType(DType.int64, ["room", 3]), TensorType(DType.bool, ["past"]), TensorType(DType.int8, [3])]
    model, cache, expected = load(Graph("cache", step, types)), np.ones((4, 3), np.int64), np.ones((4, 3), np.int64)
    for position in range(4):
        new = random_array(3, DType.int8, position)
        (total,) = outputs(model, Tensor.from_numpy(cache), np.zeros(position, bool), new)
        expected *= 2
        expected[position] = new
        assert_same(cache, expected)
        assert_same(total, expected[: position + 1].sum(0))


def test_a_returned_buffer_is_a_copy():
    state = np.arange(5, dtype=np.float32)
    (result,) = outputs(load(Graph("read", lambda b: b, [BufferType(DType.float32, [5])])), Tensor.from_numpy(state))
    state[:] = 0
    assert_same(result, np.arange(5, dtype=np.float32))
