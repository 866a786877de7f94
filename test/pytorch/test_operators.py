"""ATen operators and torch.nn layers against eager PyTorch. One program holds many, since exporting is slow."""

import itertools
import math

import pytest
import torch
import torch.nn.functional as F
from torch import nn

from fusile.frontend.torch.call import converter_of
from fusile.frontend.torch.decompositions import decompositions
from pytorch_support import AUTO, Function, check, randn

SPECIAL = torch.tensor([math.nan, math.inf, -math.inf, -0.0, 0.0, 0.5, -1.5, 2.5, 6.0, -7.25, 1e-20])


def test_the_core_operators_are_covered():
    table, missing = decompositions(), set()
    for name in torch._C._dispatch_get_all_op_names():
        packet, _, overload = name.removeprefix("aten::").partition(".")
        op = getattr(getattr(torch.ops.aten, packet), overload or "default") if name.startswith("aten::") else None
        is_core = op is not None and torch.Tag.core in op.tags and not op._schema.is_mutable
        if is_core and converter_of(op) is None and op not in table and not packet.startswith("sym_"):
            missing.add(packet)
    assert {name for name in missing if "backward" not in name} == {"randperm"}


def test_math_at_special_values():
    unary = "abs acos asinh ceil cos erf erfc exp exp2 expm1 floor frac isfinite isinf isnan log log1p logit nan_to_num"
    unary += " neg reciprocal relu round rsqrt sigmoid sign signbit sinc sqrt tanh trunc"
    binary = "atan2 copysign eq fmax fmin fmod hypot logaddexp logical_xor lt maximum minimum remainder xlogy"

    def function(x):
        return (
            {name: getattr(torch, name)(x) for name in unary.split()},
            {name: getattr(torch, name)(x[:, None], x) for name in binary.split()},
            {str(power): x**power for power in (0, 1, 2, 3, 0.5, -0.5, -1, -2, 1.5)},
            [2**x, x.clamp(-1, 1), x.clamp(max=x.flip(0)), x.round(decimals=1), x.erfc().log()[5:]],
        )

    check(function, [SPECIAL])


def test_a_grouped_product_with_empty_groups():
    weights = randn(3, 8, 16, dtype=torch.bfloat16).mT
    inputs = [[randn(ends[-1], 16, dtype=torch.bfloat16), torch.tensor(ends).int()] for ends in ([2, 2, 7], [0, 4, 4])]
    check(lambda x, ends: torch._grouped_mm(x, weights, ends), *inputs, dynamic=[{0: torch.export.Dim.AUTO}, None])


def test_activations():
    names = "celu elu gelu glu hardshrink hardsigmoid hardswish hardtanh leaky_relu logsigmoid mish relu6 selu silu"
    names += " softplus softshrink softsign tanhshrink"

    def function(x):
        named = {name: getattr(F, name)(x) for name in names.split()}
        return named, F.gelu(x, approximate="tanh"), F.softplus(x, 2, 1), F.prelu(x, x[0]), F.threshold(x, 0.1, 9)

    check(function, [randn(3, 8) * 3])


def test_type_promotion():
    dtypes = (torch.bool, torch.uint8, torch.int8, torch.int64, torch.bfloat16, torch.float16, torch.float64)
    tensors = [(torch.tensor([1, 0, 100, 3]) + (n > 0) * n).to(dtype) for n, dtype in enumerate(dtypes)]

    def function(*xs):
        pairs = [(a + b, a > b, a * b[2]) for a, b in itertools.combinations(xs, 2)]
        with_numbers = [(x * 2.5, x + 300, x / 3, x == 2.5, x < 300, torch.where(x > 3, x, -1.5), x.sum()) for x in xs]
        return pairs, with_numbers, torch.cat(xs), xs[1].sqrt(), xs[0] + xs[0], xs[0] * xs[0], xs[2].cumsum(0)

    check(function, tensors)


def test_integer_arithmetic():
    def function(a, b):
        rounded = [torch.div(a, b, rounding_mode=mode) for mode in (None, "floor", "trunc")]
        bits = [a & b, a | 5, a ^ b, ~a, a << 2, a >> b.abs(), a.view(torch.float32).view(torch.int32)]
        return rounded, bits, a % b, a.fmod(b), a // 2, a**2, 2 ** b.abs(), torch.sub(a, b, alpha=3), 5 - a, a.sign()

    check(function, [torch.tensor([7, -7, 7, -7, 0]).int(), torch.tensor([2, 2, -2, -2, 3]).int()], compiled=True)


def test_reductions():
    def function(x):
        each = [x.amax(1), x.argmin(), x.argmax(0, True), x.prod(1), x.mean((0, 2)), x.sum(dtype=torch.float64)]
        spread = [x.var(2), x.std((0, 1), correction=0), torch.var_mean(x, 1), x.norm(dim=1), x.logsumexp(0)]
        scans = [x.cumsum(1), x.cumprod(0), x.logcumsumexp(2), tuple(x.round().cummax(1)), tuple(x.cummin(0))]
        ordered = [x.max(1), x.min(0), x.sort(1, descending=True), x.topk(2), x.median(1), x.kthvalue(2)]
        return (
            each,
            spread,
            scans,
            [x.histc(5), x.histc(3, -1, 1)],
            [*map(tuple, ordered)],
            x.median(),
            (x > 0).any(1),
            (x > -9).all(),
            x[0, 0, 0].sum(0),
        )

    check(function, [randn(2, 3, 4)], [randn(1, 5, 4)], dynamic=[{0: AUTO, 1: AUTO}])


def test_views():
    def function(x):
        moved = [
            x.permute(2, 0, 1).reshape(-1, 2),
            x.flip(0, 2),
            x.roll(2, 1),
            x.repeat(2, 1, 2),
            x[:, None].squeeze(1),
        ]
        cut = [x[-1], x[:, 1::2], x[:, -2:, :-1], x.chunk(3, 2), x.unbind(2), x.unfold(1, 2, 1), x.diagonal(1, 1, 2)]
        padded = [F.pad(x, (2, 1), mode=mode) for mode in ("constant", "reflect", "replicate", "circular")]
        strided = x.transpose(0, 2).exp()[1:].as_strided((2, 2), (1, 3))
        return moved, cut, padded, strided, F.pad(x, (-1, 2, 1, -1), value=7), x.tril(1), x.repeat_interleave(2, 1)

    check(function, [randn(2, 5, 4)], [randn(3, 7, 4)], dynamic=[{0: AUTO, 1: AUTO}])


def test_creation():
    def function(x):
        n = x.shape[0]
        ranges = [torch.arange(n), torch.arange(2, n + 5, 3), torch.arange(n, 0, -1.0), torch.arange(0, 1, 0.3)]
        return ranges, torch.eye(3), torch.linspace(0, 1, 5), x.new_full((n, 2), n), torch.tensor([1, 2]), x / n**0.5

    check(function, [randn(4)], [randn(9)], dynamic=[{0: AUTO}])


def test_indexing():
    def function(x, i):
        rows = i[:, None].expand(-1, 2)
        picked = [x[i], x[:, i - 3], x[i, :, i], x.index_select(1, i), x[0].gather(0, rows), x.take(i), F.one_hot(i, 4)]
        searched = [torch.bucketize(x, x[0, 0].sort().values), torch.searchsorted(x.sort().values, x, right=True)]
        return picked, searched, F.embedding(rows, x[0]), F.embedding_bag(rows, x[0], mode="max"), torch.cdist(x, x + 1)

    check(function, [randn(3, 4, 3), torch.tensor([2, 0, 2, 1])])


def test_assignments():
    def function(x, i):
        y, rows = x.clone(), i[:, None].expand(-1, 3)
        y[0] = 1
        y[1:, ::2] += x[:-1, ::2]
        y[:, 1:3] *= 2
        y[y < -1] = 0
        y[i[:2], i[1:3]] = x[0, :2]
        y[:, i[:2]] -= 1
        y.diagonal().add_(5)
        reduced = [x.scatter_reduce(0, rows, y, kind, include_self=False) for kind in ("sum", "mean", "amax", "prod")]
        added = [
            x.index_add(0, i, y[:3], alpha=2),
            x.index_put((i,), y[:3], accumulate=True),
            x.scatter_add(0, rows, y),
        ]
        return y, reduced, added, x.scatter(1, rows, 9), x.masked_scatter(x > 0, y), x.clone().fill_diagonal_(3)

    check(function, [randn(5, 4), torch.tensor([2, 0, 2])])


def test_sizes_from_data():
    def function(x, counts):
        y = x.clone()
        y[x > 0] = x[x > 0] * 2
        distinct = torch.unique(counts, return_inverse=True, return_counts=True)
        return y, x.nonzero(), x[x[:, 0] > 0].sum(1), distinct, x.repeat_interleave(counts, 0), counts.bincount()

    inputs = [[randn(3, 2), torch.tensor([2, 0, 2])], [-torch.ones(3, 2), torch.tensor([0, 0, 0])]]
    check(function, *inputs, compiled=True)


def with_trained_statistics(module):
    for name, tensor in module.state_dict().items():
        if tensor.is_floating_point():
            tensor.uniform_(0.5 if "var" in name else -1, 1)
    return module


def test_convolutions_and_norms():
    layers = [
        nn.Conv2d(4, 6, 3, stride=2, padding=(1, 2), dilation=(1, 2), groups=2),
        nn.Conv2d(4, 4, (2, 3), padding="same", padding_mode="reflect"),
        nn.ConvTranspose2d(4, 2, 3, stride=2, padding=1, output_padding=1),
        nn.Sequential(nn.Flatten(2), nn.Conv1d(4, 3, 2), nn.BatchNorm1d(3), nn.ReLU(inplace=True), nn.Dropout()),
        nn.Sequential(nn.Unflatten(1, (2, 2)), nn.Conv3d(2, 2, 2, bias=False)),
        nn.GroupNorm(2, 4),
        nn.InstanceNorm2d(4, affine=True),
        nn.LocalResponseNorm(2),
        nn.LayerNorm(8),
        nn.RMSNorm(8),
        nn.PixelShuffle(2),
        nn.Unfold(2),
        nn.utils.parametrizations.weight_norm(nn.Linear(8, 3)),
    ]
    module = Function(lambda *args: [layer(args[-1]) for layer in args[:-1]], *map(with_trained_statistics, layers))
    check(module, [randn(2, 4, 7, 8)], [randn(1, 4, 7, 8)], dynamic=[{0: AUTO}])


def test_pooling():
    def function(x):
        largest = [F.max_pool2d(x, 3, 2, 1), F.max_pool2d(x, 2, ceil_mode=True, return_indices=True)]
        means = [F.avg_pool2d(x, 3, 2, 1, count_include_pad=False), F.avg_pool2d(x, 2, divisor_override=3)]
        adaptive = [F.adaptive_avg_pool2d(x, size) for size in (1, (3, 2), (11, None))]
        others = [
            F.max_pool1d(x[0, :, :, :4], 2),
            F.avg_pool1d(x[0], 3),
            F.avg_pool3d(x, 2),
            F.adaptive_max_pool2d(x, 3, True),
        ]
        return largest, means, adaptive, others

    check(function, [randn(2, 2, 7, 8)], [randn(2, 2, 11, 10)], dynamic=[{2: AUTO, 3: AUTO}])


def test_upsampling():
    def function(x):
        modes = ("nearest", "nearest-exact", "bilinear", "bicubic")
        sizes = ({"scale_factor": 2}, {"scale_factor": (1.5, 0.7)}, {"size": (5, 9)})
        resized = [F.interpolate(x, mode=mode, **size) for mode in modes for size in sizes]
        aligned = F.interpolate(x, (9, 4), mode="bilinear", align_corners=True)
        smooth = F.interpolate(x, (3, 4), mode="bicubic", antialias=True)
        warped = F.grid_sample(x, x.permute(0, 2, 3, 1), padding_mode="reflection", align_corners=False)
        return resized, aligned, smooth, warped, F.interpolate(x[0], scale_factor=3, mode="linear")

    check(function, [randn(1, 2, 6, 7)], [randn(1, 2, 9, 10)], dynamic=[{2: AUTO, 3: AUTO}])


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_attention(dtype):
    def function(q, k):
        attend = F.scaled_dot_product_attention
        mask = (q[0, 0, :, :1] > 0) & (k[0, 0, :, 0] > -1)  # Some rows are all masked.
        grouped = attend(q, k[:, :2], k[:, 2:], enable_gqa=True, scale=0.3)
        return (
            attend(q, k, k),
            attend(q, k, k, is_causal=True),
            attend(q, k, k, mask),
            attend(q, k, k, mask * q[0, 0, 0, 0]),
            grouped,
        )

    inputs = [[randn(2, 4, n, 8, dtype=dtype), randn(2, 4, m, 8, dtype=dtype)] for n, m in ((5, 6), (1, 3))]
    check(function, *inputs, dynamic=[{2: AUTO}, {2: AUTO}], compiled=dtype == torch.bfloat16)


def test_products():
    def function(a, b):
        fused = [torch.addmm(b[0], a[0], b, beta=0.5, alpha=2), torch.baddbmm(a * math.nan, a, a, beta=0)]
        return fused, a @ b[0], torch.einsum("bij,jk->kb", a, b), torch.addbmm(b, a, a), F.bilinear(b, b, a), F.pdist(b)

    check(function, [randn(2, 3, 3), randn(3, 3)])


@pytest.mark.filterwarnings("ignore:The tensor attributes")
def test_recurrent_layers():
    layers = nn.LSTM(3, 4, 2, bidirectional=True), nn.GRU(3, 4, batch_first=True), nn.RNN(3, 4, 1, "relu", bias=False)
    module = Function(lambda lstm, gru, rnn, x: (lstm(x), gru(x.transpose(0, 1)), rnn(x)), *layers)
    check(module, [randn(5, 2, 3)], [randn(5, 3, 3)], dynamic=[{1: AUTO}])


def test_a_transformer():
    def function(transformer, source, target):
        causal = nn.Transformer.generate_square_subsequent_mask(target.shape[1])
        return transformer(source, target, tgt_mask=causal, tgt_is_causal=True)

    module = Function(function, nn.Transformer(8, 2, 1, 1, 16, batch_first=True))
    inputs = [[randn(2, 5, 8), randn(2, 4, 8)], [randn(1, 3, 8), randn(1, 1, 8)]]
    check(module, *inputs, dynamic=[{0: AUTO, 1: AUTO}] * 2)
