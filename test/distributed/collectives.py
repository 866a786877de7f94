"""Each rank of a job runs this, with a device's name. Every rank knows all ranks' inputs, and asks NumPy."""

import functools
import sys
import tempfile
from pathlib import Path

import numpy as np
import pytest

from fusile import CPU, Accelerator, DType, FusileError, InferenceSession, Simulator, TensorType, distributed, ops
from support import assert_same, graph_of, load, outputs, random_array

KIND = sys.argv[1]
DEVICE = {"cpu": CPU, "sim": Simulator, "cuda": Accelerator}[KIND]()
RANK, SIZE = distributed.rank(), distributed.size()
AFTER, BEFORE = (RANK + 1) % SIZE, (RANK - 1) % SIZE
REDUCE = {"sum": np.add, "prod": np.multiply, "max": np.maximum, "min": np.minimum}


def everyones(shape, dtype=DType.float32):
    return [random_array(shape, dtype, seed=rank) for rank in range(SIZE)]


def compiled(function, *arrays, **options):
    return load(graph_of(function, *arrays, **options), device=DEVICE, threads=1)


def moves():
    def function(x):
        gathered = ops.all_gather(x), ops.all_gather(x, axis=-1)
        return *gathered, ops.all_to_all(x, 1, 0), ops.all_to_all(x, 1, 1), ops.broadcast(x, SIZE - 1)

    model = compiled(function, np.int16(0), shapes=[["rows", 2 * SIZE]])
    for rows in (3, 0, 1, 50_000):
        xs = everyones((rows, 2 * SIZE), DType.int16)
        parts = [np.split(x, SIZE, 1)[RANK] for x in xs]
        expected = [*(np.concatenate(each, axis) for each in (xs, parts) for axis in (0, 1)), xs[-1]]
        for found, wanted in zip(outputs(model, xs[RANK]), expected, strict=True):
            assert_same(found, wanted)


def reductions(dtypes):
    cases = [(dtype, op) for dtype in dtypes for op in REDUCE if dtype is not DType.bool or op in ("max", "min")]
    inputs = {dtype: everyones((2, 4 * SIZE), dtype) for dtype in dtypes}
    for xs in (xs for dtype, xs in inputs.items() if dtype.is_float):
        xs[0][0, :2], xs[-1][1, :2] = (np.nan, -np.inf), (-np.nan, np.inf)

    def function(*xs):
        given = dict(zip(dtypes, xs, strict=True))
        scattered = ops.reduce_scatter(xs[0], axis=1), ops.reduce_scatter(xs[0], axis=1, op="max")
        return *(ops.all_reduce(given[dtype], op) for dtype, op in cases), *scattered

    def check(found, dtype, op, part=slice(None)):
        with np.errstate(all="ignore"):
            wide = [x.astype(np.float64) if dtype.is_float else x for x in inputs[dtype]]
            exact = functools.reduce(REDUCE[op], wide)[:, part].astype(dtype.numpy)
        error = {16: 2**-7, 32: 5e-7, 64: 1e-15}[dtype.bits] if dtype.is_float and op in ("sum", "prod") else 0
        assert_same(found, exact, error, error)

    own = [xs[RANK] for xs in inputs.values()]
    *reduced, summed, largest = outputs(compiled(function, *own), *own)
    for found, case in zip(reduced, cases, strict=True):
        check(found, *case)
    check(summed, dtypes[0], "sum", slice(4 * RANK, 4 * RANK + 4))
    check(largest, dtypes[0], "max", slice(4 * RANK, 4 * RANK + 4))


def messages():
    def function(x):
        """Only with NCCL must the ranks take turns to send first."""
        if KIND == "cuda" and RANK % 2:
            arrived = ops.recv(x.type, BEFORE)
            ops.send(x * 2, AFTER)
            return arrived + 1
        ops.send(x * 2, AFTER)
        return ops.recv(x.type, BEFORE) + 1

    if KIND == "cuda" and SIZE == 1:  # Nor can one send to itself.
        return
    model = compiled(function, np.float32(0), shapes=[["n"]])
    for size in (5, 0, 300_000):
        xs = everyones((size,))
        assert_same(outputs(model, xs[RANK])[0], xs[BEFORE] * 2 + 1, 1e-6)


def effects():
    """The ranks' graphs differ in all that would let a pass drop, merge or move a call."""

    def function(x, y):
        first, again, empty = ops.all_reduce(x), ops.all_reduce(x), ops.all_reduce(x[:0])
        second = ops.subgraph(lambda value: ops.broadcast(value + 1))(y)
        third = ops.all_reduce(np.float32([RANK, 1]), "max")
        looped = ops.while_loop(lambda total: total[0] < 50, lambda total: ops.all_reduce(total) + 1, third * 0)
        return (second * 2, looped) if RANK else (ops.sum(empty) + first + again, third)

    xs, ys = everyones((4,)), everyones((3,))
    found, total = outputs(compiled(function, xs[RANK], ys[RANK]), xs[RANK], ys[RANK]), 0
    while total < 50:
        total = total * SIZE + 1
    assert_same(found[0], (ys[0] + 1) * 2 if RANK else 2 * sum(xs), 1e-6, 1e-6)
    assert found[1].tolist() == ([total] * 2 if RANK else [SIZE - 1, 1])


def fusion_and_the_cache():
    w, xs = random_array((8, 8)), everyones((5, 8))
    graph = graph_of(lambda x: ops.tanh(ops.all_reduce(ops.relu(x @ w) * 2) + x), xs[0])
    for _ in range(2):
        model = InferenceSession([DEVICE], num_threads=1).load(graph)
        assert [kernel.name for kernel in model.kernels] == ["matmul_relu_multiply", "all_reduce", "add_tanh"]
        assert_same(
            outputs(model, xs[RANK])[0], np.tanh(sum(np.maximum(x @ w, 0) * 2 for x in xs) + xs[RANK]), atol=1e-5
        )
    with pytest.raises(FusileError, match="cannot export: the model calls other ranks"):
        model.export("libnever.so")


def shares():
    for count, unit in [(10, 1), (np.uint8(250), np.uint8(32)), (1, 4)]:
        parts = distributed.share(count, unit)
        ends = outputs(compiled(ops.all_gather, own := np.array([parts.start, parts.stop])), own)[0].tolist()
        assert ends[0] == 0 and ends[1:-1:2] == ends[2::2] and ends[-1] == count
        assert all(end % int(unit) == 0 or end == count for end in ends)


def mistakes():
    x = np.zeros(2 * SIZE + 1, np.float32)
    for function, message in [
        (lambda x: ops.all_reduce(x, "mean"), "op is one of 'sum', 'prod', 'max', 'min'"),
        (lambda x: ops.all_reduce(x > 0), "for bool, op is one of 'max', 'min'"),
        (lambda x: ops.broadcast(x, SIZE), f"expected a rank from 0 to {SIZE - 1}"),
        (lambda x: ops.recv(x, 0), "expected the TensorType"),
        (lambda x: ops.recv(TensorType(x.dtype, ["unknown"]), 0), "unknown"),
        (lambda x: ops.all_gather(x[0]), "axis"),
        *[(ops.reduce_scatter, f"cannot be shared equally among {SIZE} ranks")] * (SIZE > 1),
    ]:
        with pytest.raises(FusileError, match=message):
            graph_of(function, x)


def saved_by_another_job():
    with tempfile.TemporaryDirectory() as folder:
        x, path = np.ones(3, np.float32), Path(folder, "saved.mlir")
        path.write_text(str(graph_of(ops.all_reduce, x)).replace(f"among {SIZE}", f"among {SIZE + 1}"))
        with pytest.raises(FusileError, match=f"built for {SIZE + 1} ranks, but the job has {SIZE}"):
            outputs(load(path, device=DEVICE, threads=1), x)


moves()
reductions(list(DType)[::-1] if "--every-dtype" in sys.argv else [DType.float32, DType.uint32, DType.bfloat16])
messages()
effects()
fusion_and_the_cache()
shares()
mistakes()
saved_by_another_job()
print(f"rank {RANK} of {SIZE} is done")
