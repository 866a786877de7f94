"""What the passes make of convolutions in a row: folded norms, fused epilogues and one layout throughout."""

import numpy as np
import pytest

from fusile import DType, lang, ops
from fusile.engine.sources import import_source
from fusile.ir import graph
from fusile.ir.interpreter import interpret
from fusile.passes.graph.fold_batch_norm import FoldBatchNorm
from support import assert_same, graph_of, interpreted, load, outputs, random_array


def layer(x, channels, taps, seed, **options):
    weights = random_array((channels, x.shape[1] // options.get("groups", 1), taps, taps), seed=seed)
    mean, scale, bias, spread = random_array((4, channels), seed=seed)
    y = ops.conv(x, weights / weights[0].size ** 0.5, padding=taps // 2, **options)
    return ops.batch_norm(y, mean, spread**2 + 0.5, scale, bias)


def test_a_residual_network_is_one_kernel_a_layer_and_never_changes_its_layout():
    def network(x):
        x = ops.max_pool(ops.relu(layer(x, 32, 3, 1)), (2, 2))
        x = ops.relu(x + layer(ops.relu(layer(x, 32, 3, 2, groups=32)), 32, 1, 3))
        return layer(ops.concat([x, x * 2], axis=1), 16, 1, 4)

    x = random_array((2, 3, 10, 12))
    source = graph_of(network, x, shapes=[["n", 3, 10, 12]])
    model = load(source)
    assert_same(*outputs(model, x), *interpreted(source, x), atol=2e-5)
    kernels = dict.fromkeys(model.kernels)
    assert sum("conv" in kernel.ops for kernel in kernels) == 4
    assert len(kernels) <= 6  # The pool, and at most the concatenation.
    assert len(model.kernels) <= len(kernels) + 1  # The first layer launches twice, to pad its input.
    assert "packing" not in model.explain()


@pytest.mark.cpu_only
def test_work_before_a_convolution_stays_out_of_its_inner_loop():
    x = random_array((1, 64, 56, 56))
    model = load(graph_of(lambda x: ops.conv(ops.exp(x), random_array((64, 64, 1, 1))), x))
    assert [kernel.ops for kernel in model.kernels] == [("exp",), ("conv",)]


def folded(function, x):
    module = import_source(graph_of(function, x)).module
    FoldBatchNorm().apply(None, module)
    maps = sum(isinstance(op, graph.MapOp) for op in graph.function_of(module).block.ops)
    return maps, interpret(module, [x])


PER_CHANNEL = np.array([2, -3], np.float32).reshape(2, 1)
ROUNDER = np.full((2, 1), 1.5 * 2**23, np.float32)
WEIGHTS = random_array((2, 2, 2), seed=1)


@pytest.mark.parametrize(
    ("tail", "maps"),
    [
        (lambda y: ((y + PER_CHANNEL) / PER_CHANNEL - PER_CHANNEL) * PER_CHANNEL + PER_CHANNEL, 1),
        (lambda y: (PER_CHANNEL * y + PER_CHANNEL) * PER_CHANNEL, 2),
        (lambda y: y * PER_CHANNEL, 1),
        (lambda y: y * PER_CHANNEL.T + PER_CHANNEL, 2),
        (lambda y: PER_CHANNEL / y + PER_CHANNEL, 2),
        (lambda y: PER_CHANNEL - y * PER_CHANNEL, 2),
        (lambda y: (y * PER_CHANNEL + PER_CHANNEL, y), 2),
        (lambda y: y * (PER_CHANNEL * np.inf) + PER_CHANNEL, 2),
        (lambda y: y * (PER_CHANNEL * 1e-39) + PER_CHANNEL, 2),
        (lambda y: y * PER_CHANNEL + ROUNDER - ROUNDER, 3),
    ],
    ids=["chain", "ends scaled", "no shift", "other axis", "divisor", "minuend", "shared", "inf", "tiny", "rounds"],
)
def test_what_folds_into_the_filters(tail, maps):
    x = random_array((2, 2, 3))

    def network(x):
        return tail(ops.conv(x, WEIGHTS))

    count, results = folded(network, x)
    assert count == maps
    for result, expected in zip(results, interpreted(graph_of(network, x), x), strict=True):
        assert_same(result, expected, rtol=1e-5)


@lang.op("test_doubles_channels", shape=lambda x, **_: x)
def doubles_channels(out: lang.Output, x: lang.Input, *, by_pointer: bool) -> None:
    out.prefer_blocks(1, 4)
    x.prefer_blocks(1, 4)
    lang.foreach(out, lambda at: 2 * (x.pointer(*at)[0] if by_pointer else x[at]))


@pytest.mark.parametrize("by_pointer", [False, True])
def test_a_users_op_can_prefer_blocks(by_pointer):
    def network(x):
        first = doubles_channels(x, by_pointer=by_pointer) + 1
        return doubles_channels(ops.flip(first, 2), by_pointer=by_pointer), first.sum(1)

    x = random_array((2, 8, 3), DType.int32) % 100
    model = load(graph_of(network, x))
    second, sums = outputs(model, x)
    assert_same(second, 2 * (2 * x + 1)[..., ::-1])
    assert_same(sums, (2 * x + 1).sum(1))
    assert ("[4, 2]" in model.explain()) != by_pointer
