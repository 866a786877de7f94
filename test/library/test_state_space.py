"""The selective scan and the causal convolution against NumPy in float64, on the CPU and on a GPU."""

import functools
import re
from itertools import pairwise
from pathlib import Path

import numpy as np
import pytest

from fusile import BufferType, DType, FusileError, Graph, Tensor, TensorType, dim, ops
from fusile.base.target import NAMED_TARGETS
from fusile.engine.compiler import compile_source
from fusile.engine.sources import import_source
from nvidia_tools import assemble
from support import assert_same, gpu, graph_of, interpreted, load, outputs, random_array

F16, BF16, F32, F64 = DType.float16, DType.bfloat16, DType.float32, DType.float64
long = pytest.mark.long
on_both = pytest.mark.parametrize("on_gpu", [False, True], ids=["cpu", "gpu"])
gpu_is_long = pytest.mark.parametrize("on_gpu", [False, pytest.param(True, marks=long)], ids=["cpu", "gpu"])


def compiled(graph, on_gpu, **options):
    return load(graph, device=gpu() if on_gpu else None, **options)


class Layers:
    """A scan with Mamba's softplus and gate, and beside it a convolution."""

    def __init__(self, channels=75, size=6, window=4, dtype=F32):
        self.channels, self.size, self.window, self.dtype = channels, size, window, dtype
        self.A = -abs(random_array((channels, size), dtype, 1))
        self.taps = random_array((channels, window), dtype, 2)
        self.D, self.bias = random_array((2, channels), dtype, 3)

    def inputs(self, rows, batch):
        tokens = [random_array((*rows, n), self.dtype, seed) for seed, n in enumerate(self.widths)]
        return tokens + [random_array(shape, self.dtype.accumulator, 9) for shape in self.state_shapes(batch)]

    @property
    def widths(self):
        return [self.channels] * 3 + [self.size] * 2

    def state_shapes(self, batch):
        return [(batch, self.size, self.channels), (batch, self.window - 1, self.channels)]

    def types(self, rows, state_type=TensorType):
        tokens = [TensorType(self.dtype, [*rows, width]) for width in self.widths]
        return tokens + [state_type(self.dtype.accumulator, shape) for shape in self.state_shapes("batch")]

    def __call__(self, x, delta, gate, B, C, state, before, offsets=None):
        y, state = ops.selective_scan(x, ops.softplus(delta), self.A, B, C, self.D, state=state, offsets=offsets)
        z, before = ops.causal_conv(x, self.taps, self.bias, state=before, offsets=offsets)
        return y * ops.sigmoid(gate), ops.relu(z), state, before

    def packed(self, offsets_type=DType.int32):
        return Graph("packed", self, [*self.types(["tokens"]), TensorType(offsets_type, [dim("batch") + 1])])

    def alone(self, *arrays):
        """One sequence, written from the definitions."""
        x, delta, gate, B, C, state, before = (each.astype(np.float64) for each in arrays)
        delta = np.logaddexp(delta, 0).astype(self.dtype.numpy).astype(np.float64)
        A, D, taps, bias = (each.astype(np.float64) for each in (self.A, self.D, self.taps, self.bias))
        y, z, h, whole = np.zeros_like(x), np.zeros_like(x), state.T, np.concatenate([before, x])
        for t in range(len(x)):
            h = np.exp(delta[t, :, None] * A) * h + np.outer(delta[t] * x[t], B[t])
            y[t] = (h @ C[t] + D * x[t]) / (1 + np.exp(-gate[t]))
            z[t] = np.maximum((whole[t : t + self.window].T * taps).sum(1) + bias, 0)
        return y, z, h.T, whole[len(x) :]

    def check(self, results, arrays, sequences):
        """`sequences` has the key of each one's rows."""
        assert [(each.dtype, each.shape) for each in results] == [
            (arrays[i].dtype, arrays[i].shape) for i in (0, 0, 5, 6)
        ]
        tolerance = {F16: 4e-3, BF16: 3e-2, F32: 2e-5, F64: 1e-12}[self.dtype]
        for number, rows in enumerate(sequences):
            keys = [rows] * 5 + [number] * 2
            expected = self.alone(*(array[key] for array, key in zip(arrays, keys, strict=True)))
            for actual, key, wanted in zip(results, keys[3:], expected, strict=True):
                np.testing.assert_allclose(actual[key].astype(np.float64), wanted, tolerance, tolerance)

    def check_packed(self, run, lengths, offsets_type=np.int32):
        offsets = np.cumsum([0, *lengths]).astype(offsets_type)
        arrays = self.inputs([offsets[-1]], len(lengths))
        self.check(run(*arrays, offsets), arrays, [slice(*pair) for pair in pairwise(offsets)])


LAYERS = Layers()
SCAN = ("softplus", "selective_scan", "sigmoid", "multiply")


@functools.cache
def packed_model(on_gpu):
    return compiled(LAYERS.packed(), on_gpu)


@on_both
def test_a_ragged_batch_equals_each_sequence_alone(on_gpu):
    model = packed_model(on_gpu)
    assert {kernel.ops for kernel in model.kernels} == {SCAN, ("causal_conv", "relu")}
    for lengths in ([0, 1, 70, 2, 0, 3, 4, 0], [5], [0], []):
        LAYERS.check_packed(functools.partial(outputs, model), lengths)


def test_the_interpreter_agrees():
    LAYERS.check_packed(functools.partial(interpreted, LAYERS.packed()), [0, 1, 9, 2, 0])
    arrays = LAYERS.inputs([2, 5], 2)
    LAYERS.check(interpreted(graph_of(LAYERS, *arrays), *arrays), arrays, range(2))


@gpu_is_long
def test_stepping_in_buffers_equals_scanning(on_gpu):
    def step(*inputs):
        y, z, state, before = LAYERS(*inputs)
        inputs[-2][...], inputs[-1][...] = state, before
        return y, z

    scanner = compiled(Graph("scan", LAYERS, LAYERS.types(["batch", "length"])), on_gpu)
    stepper = compiled(Graph("step", step, LAYERS.types(["batch"], BufferType)), on_gpu)
    for length in (0, 1, 6):
        arrays = LAYERS.inputs([3, length], 3)
        LAYERS.check(scanned := outputs(scanner, *arrays), arrays, range(3))
    buffers = [Tensor.from_numpy(array.copy()) for array in arrays[5:]]
    for time in range(6):
        stepped = outputs(stepper, *(array[:, time].copy() for array in arrays[:5]), *buffers)
        for actual, expected in zip(stepped, scanned, strict=False):
            assert_same(actual, expected[:, time])
    for buffer, expected in zip(buffers, scanned[2:], strict=True):
        assert_same(buffer.to_numpy(), expected)


@pytest.mark.parametrize("where", ["cpu", "gpu", "interpreter"])
def test_bad_offsets_are_errors(where):
    if where == "interpreter":
        run = functools.partial(interpreted, LAYERS.packed())
    else:
        run = functools.partial(outputs, packed_model(where == "gpu"))
    arrays = LAYERS.inputs([5], 3)
    for offsets in ([1, 2, 3, 5], [0, 3, 2, 5], [0, 2, 3, 4], [0, 2, 3, 6], [0, -9, 3, 5], [0, 2**31 - 1, 3, 5]):
        with pytest.raises(FusileError, match=r"(selective_scan|causal_conv): offsets must rise from 0 to .* rows, 5"):
            run(*arrays, np.int32(offsets))
    with pytest.raises(FusileError, match="offsets are too few"):
        run(*LAYERS.inputs([5], 0), np.int32([0]))
    LAYERS.check_packed(run, [2, 3])


@long
@on_both
@pytest.mark.parametrize(
    "sizes", [(33, 16, 4, BF16), (8, 1, 1, F16), (5, 130, 9, F64), (1100, 16, 2, F32), (3, 600, 3, F32)], ids=str
)
def test_other_sizes_and_dtypes(sizes, on_gpu):
    layers = Layers(*sizes)
    model = compiled(layers.packed(DType.int64), on_gpu, checked=True)
    layers.check_packed(functools.partial(outputs, model), [35, 0, 1], np.int64)


@long
@on_both
def test_every_size_may_be_symbolic_and_the_state_starts_at_zero(on_gpu):
    def layers(x, A, B, taps):
        return *ops.selective_scan(x, abs(x), A, B, B), *ops.causal_conv(x, taps)

    shapes = [
        ["batch", "length", "channels"],
        ["channels", "size"],
        ["batch", "length", "size"],
        ["channels", "window"],
    ]
    graph = Graph("symbolic", layers, [TensorType(F32, shape) for shape in shapes])
    model = compiled(graph, on_gpu)
    for sizes in [(2, 5, 70, 9, 3), (1, 1, 1, 1, 1), (2, 3, 0, 4, 2), (2, 3, 4, 0, 6), (0, 3, 4, 2, 2)]:
        named = dict(zip(["batch", "length", "channels", "size", "window"], sizes, strict=True))
        arrays = [-abs(random_array([named[name] for name in shape], seed=i)) for i, shape in enumerate(shapes)]
        for actual, expected in zip(outputs(model, *arrays), interpreted(graph, *arrays), strict=True):
            assert_same(actual, expected, 1e-5, 1e-5)


@long
def test_the_result_is_the_same_for_any_thread_count():
    arrays = [*LAYERS.inputs([40], 3), np.int32([0, 30, 31, 40])]
    for threads in (1, 5):
        actual = outputs(load(LAYERS.packed(), threads=threads), *arrays)
        for pair in zip(actual, outputs(packed_model(False), *arrays), strict=True):
            assert_same(*pair)


@pytest.mark.parametrize(
    "sizes",
    [
        (1536, 16, 4, BF16),
        *(pytest.param((1536, *each), marks=long) for each in [(128, 4, F32), (512, 4, F64), (600, 2)]),
    ],
    ids=str,
)
def test_the_gpu_kernels_do_not_spill(sizes):
    ptx = compile_source(import_source(Layers(*sizes).packed()), NAMED_TARGETS["sm_80"])[1].ptx
    assert assemble(ptx, "sm_80").spilled_bytes == 0


def test_the_manual_runs():
    page = (Path(__file__).parents[2] / "docs/state-space.md").read_text()
    exec("\n".join(re.findall(r"```python\n(.*?)```", page, re.DOTALL)), {})


def z(*shape, dtype=np.float32):
    return np.zeros(shape, dtype)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: ops.causal_conv(z(4), z(4, 2)), r"x must be \[batch, length, channels\] or"),
        (lambda: ops.causal_conv(z(1, 2, 4), z(4, 2), offsets=[0, 2]), r"\[tokens, channels\] with offsets"),
        (lambda: ops.causal_conv(z(2, 4), z(4, 2), offsets=[0.0, 2.0]), "offsets must be a vector of int32 or int64"),
        (lambda: ops.causal_conv(z(2, 4), z(4, 1, 2)), r"weights must be \[channels, window\]"),
        (lambda: ops.causal_conv(z(2, 4), z(4, 0)), "the window cannot be empty"),
        (lambda: ops.causal_conv(z(2, 4), z(4, 2), z(3)), "axis 0 of bias has size 3, but must have size 4"),
        (lambda: ops.causal_conv(z(2, 4), z(4, 3), state=z(2, 4, 2)), "axis 1 of state has size 4"),
        (lambda: ops.causal_conv(z(2, 4, dtype=np.int32), z(4, 3)), "int32"),
        (lambda: ops.causal_conv(z(2, 4), z(4, 3, dtype=np.float64)), "weights must be a float up to float32"),
        (lambda: ops.selective_scan(z(2, 4), z(2, 4), z(3, 4), z(2, 3), z(2, 3)), "axis 0 of A has size 3"),
        (lambda: ops.selective_scan(z(2, 4), z(2, 4), z(4, 3), z(2, 3), z(2, 1, 3)), r"C must have the shape \[2, 3\]"),
    ],
)
def test_mistakes(call, message):
    with pytest.raises(FusileError, match=message):
        Graph("mistake", call, [])
