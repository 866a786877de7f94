"""Each case is an expression that is evaluated twice: with `xp` as `fusile.ops`, and with `xp` as NumPy."""

import functools
import math
import re
import types
from pathlib import Path

import numpy as np
import pytest

from fusile import DType, Graph, TensorType, dim, ops
from support import assert_same, load, outputs, random_array


def softmax(x, axis=-1):
    weights = np.exp(x - x.max(axis, keepdims=True, initial=-np.inf))
    return weights / weights.sum(axis, keepdims=True)


def rms_norm(x, weight=1, axis=-1, eps=1e-5):
    return x / np.sqrt(np.mean(x * x, axis, keepdims=True) + eps) * weight


def gelu(x, approximate="none"):
    if approximate == "tanh":
        return x / 2 * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3)))
    return x / 2 * (1 + np.vectorize(math.erf, [x.dtype])(x / math.sqrt(2)))


# What NumPy lacks, or spells in another way.
EXTRAS = {
    "constant": np.asarray,
    "gather": lambda x, indices, axis=0: np.take(x, indices, axis),
    "rebind": lambda x, shape: x,
    "split": lambda x, parts, axis=0: np.split(x, parts if isinstance(parts, int) else np.cumsum(parts)[:-1], axis),
    "relu": lambda x: np.maximum(x, 0),
    "leaky_relu": lambda x, slope=0.01: np.where(x < 0, x * slope, x),
    "elu": lambda x, alpha=1: np.where(x < 0, alpha * np.expm1(x), x),
    "hard_sigmoid": lambda x: np.clip(x / 6 + 0.5, 0, 1),
    "hard_swish": lambda x: x * np.clip(x + 3, 0, 6) / 6,
    "silu": lambda x: x / (1 + np.exp(-x)),
    "mish": lambda x: x * np.tanh(np.logaddexp(x, 0)),
    "gelu": gelu,
    "softmax": softmax,
    "log_softmax": lambda x, axis=-1: np.log(softmax(x, axis)),
    "rms_norm": rms_norm,
    "layer_norm": lambda x, w=1, b=0, axis=-1, eps=1e-5: rms_norm(x - x.mean(axis, keepdims=True), w, axis, eps) + b,
}
NUMPY = types.SimpleNamespace(**(vars(np) | EXTRAS))

# The indices in `i` lie in [-3, 3).
INPUTS = {
    "x": (DType.float32, ["n", "m"]),
    "y": (DType.float32, ["n", "m"]),
    "v": (DType.float32, ["m"]),
    "t": (DType.float32, ["n", 3, 4]),
    "d": (DType.float64, ["m", 2]),
    "a": (DType.int32, ["n", "m"]),
    "u": (DType.uint8, ["m"]),
    "p": (DType.bool, ["n", "m"]),
    "q": (DType.bool, ["m"]),
    "i": (DType.int64, ["m"]),
    "odd": (DType.float32, [dim("n") * 2 + 1]),
}

UNARY = (
    "abs ceil elu floor gelu hard_sigmoid hard_swish leaky_relu mish negative positive reciprocal relu round sign silu "
    "square trunc"
)
# test/passes/kernel/math holds these to a few ulp.
MATH = (
    "acos acosh asin asinh atan atan2 atanh cos cosh erf exp expm1 log log10 log1p log2 pow rsqrt sigmoid sin sinh "
    "softplus sqrt tan tanh"
)
BINARY = "add copysign divide floor_divide fmod logaddexp maximum minimum multiply remainder subtract"
COMPARISONS = "equal not_equal less less_equal greater greater_equal"

ELEMENTWISE = [
    *(f"xp.{name}(x * 2)" for name in UNARY.split()),
    *(f"xp.{name}(x, v)" for name in BINARY.split()),
    *(f"xp.{name}(a % 3, u % 3)" for name in COMPARISONS.split()),
    *(f"xp.{name}(xp.log(xp.round(x))), xp.{name}(a)" for name in ("isnan", "isinf", "isfinite")),
    *(f"xp.logical_{name}(p, q), xp.bitwise_{name}(a, u)" for name in ("and", "or", "xor")),
    "xp.logical_not(p), xp.bitwise_invert(a), xp.signbit(x), xp.floor(a), xp.relu(a)",
    "xp.bitwise_left_shift(a, u % 32), xp.bitwise_right_shift(a, u % 32)",
    "xp.gelu(x, approximate='tanh'), xp.elu(x, 0.5), xp.leaky_relu(x, 0.25)",
    "xp.where(q, x, y), xp.where(p, v, -math.inf), xp.where(p, 1, 0), xp.where(p, a, u)",
    "xp.clip(x, -0.5, 0.5), xp.clip(x, max=v), xp.clip(a, 0, None), x.clip(1, -1)",
    "xp.astype(x * 9, np.int16), a.astype('float64'), p.astype(np.uint8), x.astype(bool)",
]

OPERATORS = [
    *(f"x {sign} v, 1.5 {sign} x" for sign in ("+", "-", "*", "/", "//", "%", "<", "<=", ">", ">=", "==", "!=")),
    *(f"a {sign} u % 9, 5 {sign} u % 7" for sign in ("&", "|", "^", "<<", ">>", "**")),
    "-x, +x, abs(x), ~a, ~p, p & q, p | True, x ** 2, x ** 3, x ** -2, 2 ** x",
    "x[:, :, None] + d, a + i, u.astype(np.int8) + u, v.astype(np.float16) * v, u + 200, np.float32(2) * x",
    "np.arange(4, dtype=np.float32) * t, t - np.ones((3, 1)), np.ones((2, 3), np.float32) @ t",
    "x * m, n - a, i == m - 1, m - 1 == i",
]

CREATION = [
    "xp.zeros((n, 2), dtype=np.int8), xp.ones(m, dtype=bool), xp.full((n, m), 2.5, dtype=np.float16)",
    "xp.full([2], m, dtype=np.int64), xp.full((n, m), v), xp.full((), True)",
    "xp.zeros_like(a), xp.ones_like(x, dtype=np.uint16), xp.full_like(d, 0.1)",
    "xp.arange(n), xp.arange(2, m), xp.arange(m, -n, -3), xp.arange(n * m, dtype=np.float32), xp.arange(3, 3)",
    "xp.arange(0.5, 2, 0.1, dtype=np.float64), xp.constant([[1, 2], [3, 4]]), xp.constant(0.1, np.float64)",
    "xp.tril(x), xp.triu(p, k=1), xp.tril(t, k=-1), xp.triu(a, k=m - n)",
]

VIEWS = [
    "x.T, t.T, t.mT, v.T, t.transpose(1, 0, 2), t.transpose((2, 0, 1)), xp.transpose(t)",
    "xp.permute_dims(t, (1, -1, 0)), xp.matrix_transpose(x), xp.moveaxis(t, 0, -1), xp.moveaxis(t, (0, 1), (2, 0))",
    "x.reshape(-1), x.reshape(m, n), x.T.flatten(), t.reshape(-1, 6), xp.reshape(t.mT, (2, n * 3, 2))",
    "xp.expand_dims(x, 1), xp.expand_dims(v, (0, -1)), xp.squeeze(x[:, None], 1), x[None].squeeze(0)",
    "xp.broadcast_to(v, (2, n, m)), *xp.broadcast_arrays(i[:, None], odd)",
    "xp.flip(x), xp.flip(t, 1), xp.flip(t, axis=(0, 2)), xp.tile(x, (2, 3)), xp.tile(v, (n, 2)), xp.tile(t, (2,))",
    "xp.concat([x, y]), xp.concat((x, y[:, 1:], x), 1), xp.concat([t, v], axis=None), xp.concat([a, i[None]])",
    "xp.stack([x, y]), xp.stack([v, v * 2, v], axis=-1), *xp.unstack(t, axis=1)",
    "*xp.split(t, 2, 2), *xp.split(t, [1, 0, 2], axis=1), *xp.split(odd, [n, 1, n]), *xp.split(odd[1:], 2)",
    "xp.pad(x, 1), xp.pad(a, ((0, 2), (m, 0)), constant_values=7), xp.pad(v, (1, 2), constant_values=(5, 6))",
    "xp.pad(x, np.array([[1, 0], [2, 1]]), constant_values=((1, 2), (3, 4)))",
    *(f"xp.pad(odd, (4, 9), '{mode}'), xp.pad(t, [(0, 0), (1, 5), (2, 0)], '{mode}')" for mode in ("edge", "wrap")),
    "xp.pad(odd, (4, 9), 'reflect'), xp.pad(t, [(0, 0), (1, 5), (2, 0)], mode='reflect')",
    "odd[1:].reshape(n, 2), odd[:-1:2] + odd[1::2], xp.rebind(odd[n + 1 :], [n])[:, None] + x",
]

SLICES = [
    "v[1:], v[:-1], v[-2:], v[2:5], v[5:2], v[::2], v[1::3], v[::-1], v[::-3], v[-2::-1], v[4:1:-2], v[:-4:-1]",
    "v[:n], v[n:], v[-n:], v[:-n], v[n - 2 :], v[n::-1], v[m // 2 :], v[n : m - 1 : 2]",
    "v[-99:99], v[99:-99:-1], v[: 2**63 - 1], v[-2**63 :: -1], v[:: 2**55], v[:: 2**62]",
    "t[:, 1], t[..., -1], t[:, np.int32(2), 1:3], t[None, ..., None, ::2], t[()], t[...], x[1:, None, ::-1]",
    "odd[0], odd[-1], odd[n], odd[-n], odd[2 * n], odd[n][None], x[1:][:-1][::-1], v[1:] - v[:-1]",
    "x - x[:, :1], x[-1:] * x, x[:1, :1] + x, v[:1] + odd[1:2], v[2:] + v[1:-1] + v[:-2], v[::-2**62]",
]

GATHERS = [
    "t[:, i], t[..., i], t[:, i, i], t[:, i[:, None], [0, -1]], t[:, 1, i], t[::-1, i, 1:], t[:, (2, 0)], t[:, []]",
    "t[:, i, None, i], t.T[i, :, None], t.T[0, ..., i, :], t[None][0, :, i], t[:, np.array(1)], t[:, range(2)]",
    "t[:, u % 3], odd[a % (2 * n + 1)], x[xp.arange(n)[:, None], xp.arange(m)[::-1]], odd[np.array([[0], [-1]])]",
    "xp.take(t, i, axis=1), xp.take(odd, [0, -1]), xp.take(t, 1, 2), xp.gather(t.T, a % 4)",
    "xp.take_along_axis(t, (a % 4)[:, None], axis=2), xp.take_along_axis(t, i[None, :, None], 1)",
]

REDUCTIONS = [
    "xp.sum(x), xp.sum(x, 0), x.sum(-1, keepdims=True), xp.sum(t, axis=(0, 2)), xp.sum(x, axis=())",
    "a.sum(1), u.sum(), p.sum(0), xp.sum(a, dtype=np.int8), xp.prod(t, axis=1), a.prod(0), xp.sum(v, dtype=np.float64)",
    "xp.max(t, axis=1), xp.min(t, axis=(1, 2), keepdims=True), odd.max(), (odd > 0).min(0)",
    "xp.all(p), xp.any(p, axis=0), (a % 2).all(1), x.any()",
    "xp.mean(x), x.mean(0), xp.var(x, axis=1), x.var(), xp.std(t, axis=(0, 1), correction=1), d.std(0, keepdims=True)",
    "xp.argmax(odd), xp.argmin(t, axis=1), t.argmax(-1, keepdims=True), (t > 0).argmax(2)",
    "odd[None].argmin(keepdims=True)",
    "xp.softmax(x), xp.softmax(x, 0), xp.softmax(t, axis=(1, 2)), xp.log_softmax(x), xp.log_softmax(t, axis=1)",
    "xp.layer_norm(x), xp.layer_norm(x, v, v * 2, eps=0.1), xp.layer_norm(t, axis=(1, 2)), xp.rms_norm(x, v)",
]

PRODUCTS = [
    "x @ y.T, x @ v, v @ x.T, v @ v, xp.matmul(x, d), t @ t.mT, t[:, None] @ t.mT, a.T @ a",
]

GROUPS = {
    "elementwise": ELEMENTWISE,
    "operators": OPERATORS,
    "creation": CREATION,
    "views": VIEWS,
    "slices": SLICES,
    "gathers": GATHERS,
    "reductions": REDUCTIONS,
    "products": PRODUCTS,
}


def evaluate(cases, xp, inputs):
    names = dict(zip(INPUTS, inputs, strict=True))
    names |= {"xp": xp, "np": np, "math": math, "n": names["x"].shape[0], "m": names["x"].shape[1]}
    return [(f"item {k} of `{case}`", value) for case in cases for k, value in enumerate(eval(f"[{case}]", names))]


def arrays_for(n, m):
    sizes = {"n": n, "m": m, dim("n") * 2 + 1: n * 2 + 1}
    arrays = {
        name: random_array([sizes.get(size, size) for size in shape], dtype, seed)
        for seed, (name, (dtype, shape)) in enumerate(INPUTS.items())
    }
    return list((arrays | {"i": arrays["i"] % 6 - 3}).values())


def check(cases, input_types, sizes, load):
    model = load(Graph("cases", lambda *inputs: [value for _, value in evaluate(cases, ops, inputs)], input_types))
    for n, m in sizes:
        arrays = arrays_for(n, m)
        for (label, expected), actual in zip(evaluate(cases, NUMPY, arrays), outputs(model, *arrays), strict=True):
            try:
                assert_same(actual, expected, rtol=2e-5, atol=2e-6)
            except AssertionError as error:
                error.add_note(f"{label}, with n={n} and m={m}")
                raise


pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")  # NumPy warns of NaN and of empty means.


@pytest.mark.parametrize("group", GROUPS)
def test_symbolic_sizes(group):
    sizes = [(5, 19), (2, 3), (17, 8), (1, 1), (1, 2), (3, 1), (0, 4), (4, 0), (0, 0)]
    check(GROUPS[group], [TensorType(*declared) for declared in INPUTS.values()], sizes, load)


@pytest.mark.parametrize("group", [group for group in GROUPS if group not in ("elementwise", "operators")])
@pytest.mark.parametrize("size", [(3, 11), (1, 0)], ids=str)
def test_static_sizes(group, size):
    input_types = [TensorType(array.dtype, array.shape) for array in arrays_for(*size)]
    check(GROUPS[group], input_types, [size], functools.partial(load, verify=False))


def test_every_function_has_a_case():
    used = set(re.findall(r"xp\.(\w+)", " ".join(case for cases in GROUPS.values() for case in cases)))
    root = Path(__file__).parents[2]
    all_tests = " ".join(path.read_text() for path in [*root.rglob("test_*.py"), root / "distributed/collectives.py"])
    assert set(ops.__all__) - used - set(re.findall(r"\bops\.(\w+)", all_tests)) <= set(MATH.split())
