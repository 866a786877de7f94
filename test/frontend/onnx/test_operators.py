"""Each family of operators against ONNX Runtime, in its old and new forms."""

import numpy as np
import pytest

from fusile import DType
from support import assert_same, load, outputs, random_array

X = random_array((2, 3, 5))
OF_X = "float[2,3,5] x"


def each(*calls):
    return "\n".join(f"y{number} = {call}" for number, call in enumerate(calls))


def test_unary_math(model_of, matches_runtime):
    names = "Abs Acos Acosh Asin Asinh Atan Atanh Ceil Cos Cosh Erf Exp Floor Identity IsInf IsNaN Log Neg Reciprocal"
    calls = [f"{name}(x)" for name in f"{names} Round Sign Sin Sinh Sqrt Tan Tanh".split()]
    x = np.array([-np.inf, -2.5, -1.5, -0.3, 0, 0.5, 0.9, 1.5, 2.5, 7, np.inf], np.float32)
    body = each(*calls, "IsInf<detect_negative=0>(x)", "IsInf<detect_positive=0>(x)")
    matches_runtime(model_of("float[11] x", body), {"x": x})


@pytest.mark.parametrize("opset", [8, 21])
def test_float_arithmetic_broadcasts(model_of, matches_runtime, opset):
    calls = [f"{name}(x, z)" for name in ("Add", "Sub", "Mul", "Div", "Pow", "Less", "Greater")]
    calls += [f"{name}(x, z, $0.25)" for name in ("Sum", "Max", "Min", "Mean")]
    matches_runtime(model_of(f"{OF_X}, float[3,1] z", each(*calls, "Sum(x)"), opset), {"x": X, "z": X[0, :, :1].copy()})


def test_integer_arithmetic_and_logic(model_of, matches_runtime):
    names = "Add Sub Mul Div Mod Mod<fmod=1> Max Min BitwiseAnd BitwiseOr BitwiseXor Equal LessOrEqual GreaterOrEqual"
    body = "p = Less(a, $0)  q = Less(b, $0)  u = Cast<to=12>(a)  n = Abs(b)  s = Cast<to=12>(n)\n" + each(
        *(f"{name}(a, b)" for name in names.split()),
        *("BitwiseNot(a)", "Pow(a, $3)", "And(p, q)", "Or(p, q)", "Xor(p, q)", "Not(p)", "Where(p, a, b)"),
        *('BitShift<direction="LEFT">(u, s)', 'BitShift<direction="RIGHT">(u, s)'),
    )
    feed = {"a": np.array([-7, -3, 0, 2, 7]), "b": np.array([[2], [-3]])}
    matches_runtime(model_of("int64[5] a, int64[2,1] b", body), feed)


def test_casts_and_powers_of_mixed_types(model_of, matches_runtime):
    body = "n = Cast<to=6>(x)  m = Abs(n)\n" + each(
        *(f"Cast<to={dtype.value}>(x)" for dtype in (DType.bool, DType.int8, DType.float16, DType.float64)),
        *("CastLike(x, $0)", "Pow(x, $2)", "Pow(m, $1.5)", "Mod<fmod=1>(x, $1.5)"),
    )
    matches_runtime(model_of(OF_X, body), {"x": X * 5})


def test_activations(model_of, matches_runtime):
    plain = "Celu Elu Gelu HardSigmoid HardSwish LeakyRelu Mish Relu Selu Shrink Sigmoid Softplus Softsign"
    tuned = """Celu<alpha=2.0> Elu<alpha=0.5> Gelu<approximate="tanh"> HardSigmoid<alpha=0.4,beta=0.3> ThresholdedRelu
        LeakyRelu<alpha=0.3> Selu<alpha=2.0,gamma=3.0> Shrink<bias=0.2,lambd=1.0> ThresholdedRelu<alpha=0.3>"""
    body = each(*(f"{name}(x)" for name in f"{plain} {tuned}".split()), "PRelu(x, $[0.1, 0.2, 0.3, 0.4, 0.5])")
    matches_runtime(model_of(OF_X, body, 20), {"x": X * 2})


def test_matrix_products(model_of, matches_runtime):
    body = each(
        *("MatMul(x, w)", "MatMul(x, v)", "MatMul(v, w)", "Gemm(a, w)", "Gemm<alpha=0.5, beta=2.0>(a, w, c)"),
        *("Gemm<transA=1>(w, w, $1.0)", "Gemm<transB=1>(a, a)", "Gemm<beta=0.0>(a, w, nan)"),
    )
    weights = {"w": random_array((5, 4)), "v": random_array(5), "c": random_array(4), "nan": np.float32("nan")}
    matches_runtime(model_of(f"{OF_X}, float[3,5] a", body, **weights), {"x": X, "a": X[1]})


def test_operators_newer_than_the_runtime_against_numpy(model_of):
    body = each(
        *("Gemm<transA=1, beta=2.0>(x, w, $1.0)", "Gemm<transA=1>(v, w)"),
        *("Expm1(x)", "Log1p(v)", "Swish<alpha=2.0>(x)"),
    )
    w, v, x = random_array((3, 4)), np.array([1e-9, 0.5, 3], np.float32), X.astype(np.float64)
    expected = [x.mT @ w + 2, v @ w.astype(np.float64), np.expm1(x), np.log1p(v), x / (1 + np.exp(-2 * x))]
    actual = outputs(load(model_of(f"{OF_X}, float[3] v", body, 29, w=w)), X, v)
    for ours, theirs in zip(actual, expected, strict=True):
        assert_same(ours, theirs.astype(np.float32), rtol=1e-5)


@pytest.mark.parametrize("opset", [11, 13])
def test_softmax_flattened_its_input_before_opset_13(model_of, matches_runtime, opset):
    calls = [f"{name}{axis}(x)" for name in ("Softmax", "LogSoftmax", "Hardmax") for axis in ("", "<axis=1>")]
    matches_runtime(model_of(OF_X, each(*calls), opset), {"x": X})


def test_normalisations(model_of, matches_runtime):
    body = """
        y0, mean, scale = LayerNormalization<axis=1, epsilon=0.1>(x, w, w)
        y1 = LayerNormalization(x, v)
        y2 = RMSNormalization(x, v)
        y3 = RMSNormalization<axis=1, epsilon=0.1>(x, w)
        y4 = Dropout(x, $0.5)"""
    matches_runtime(model_of(OF_X, body, 23, w=random_array((3, 5)), v=random_array(5)), {"x": X})


REDUCTIONS = ["L1", "L2", "LogSum", "LogSumExp", "Max", "Mean", "Min", "Prod", "Sum", "SumSquare"]


@pytest.mark.parametrize(
    ("opset", "form"),
    [(11, "<axes=[0,-1], keepdims=0>(x)"), (18, "(x, $[1])"), (18, "(x)"), (18, "<noop_with_empty_axes=1>(x)")],
)
def test_reductions(model_of, matches_runtime, opset, form):
    matches_runtime(model_of(OF_X, each(*(f"Reduce{name}{form}" for name in REDUCTIONS)), opset), {"x": abs(X)})


def test_reductions_keep_an_integer_type_and_break_ties(model_of, matches_runtime):
    body = each(
        *(f"Reduce{name}(x, $[1])" for name in ("L1", "L2", "Max", "Mean", "Prod", "Sum")),
        *("ArgMax(x)", "ArgMin<axis=-1, keepdims=0>(x)", "ArgMax<axis=1, select_last_index=1>(x)"),
    )
    matches_runtime(model_of("int32[2,4] x", body), {"x": np.array([[3, -9, 3, -9], [3, 5, 5, 1]], np.int32)})


def test_old_opsets_have_attributes_where_new_ones_have_inputs(model_of, matches_runtime):
    body = """
        wide = Unsqueeze<axes=[0,3]>(x)
        y0 = Squeeze<axes=[3]>(wide)
        y1 = Squeeze(wide)
        y2 = Slice<starts=[1,-4], ends=[9,-1], axes=[1,2]>(x)
        y3, y4 = Split<axis=2, split=[1,4]>(x)
        y5, y6 = Split(x)
        y7 = Pad<pads=[0,1,0,0,0,2], value=1.5>(x)
        y8 = Clip<min=-0.5>(x)
        y9 = ReduceSum<axes=[1]>(x)
        y10 = Dropout<ratio=0.3>(x)"""
    matches_runtime(model_of(OF_X, body, 7), {"x": X})


def test_an_opset_before_7_will_do_for_operators_that_did_not_change(model_of):
    (y,) = outputs(load(model_of(OF_X, "y = Transpose(x)", 1)), X)
    assert_same(y, X.T)


def test_rearranging(model_of, matches_runtime):
    body = """
        wide = Unsqueeze(x, $[-1, 0])
        s0, s1 = Split<axis=-1>(x, $[2, 3])
        s2, s3, s4 = Split<axis=2, num_outputs=3>(x)
    """ + each(
        *("Squeeze(wide, $[-1])", "Reshape(x, $[0, -1])", "Reshape(x, $[5, 0, 2])", "Flatten(x)", "Flatten<axis=0>(x)"),
        *("Flatten<axis=3>(x)", "Flatten<axis=-1>(x)", "Transpose(x)", "Transpose<perm=[1,2,0]>(x)"),
        *("Expand(x, $[2, 1, 3, 1])", "Tile(x, $[2, 1, 3])", "Concat<axis=-2>(x, x)", "Trilu(x)"),
        *("Trilu<upper=0>(x, $-1)", 'Clip(x, "", $0.5)', "Clip(x, $1.0, $0.0)"),
    )
    matches_runtime(model_of(OF_X, body), {"x": X})


def test_slices_clamp_as_onnx_says(model_of, matches_runtime):
    far = 2**63 - 1
    ranges = [
        (1, far, 1),
        (-9, 9, 2),
        (3, 1, 1),
        (-1, -far - 1, -1),
        (9, 0, -2),
        (-9, -9, -1),
        (-2, -1, 1),
        (0, 5, far),
    ]
    body = each(*(f"Slice(x, $[{start}], $[{end}], $[-1], $[{step}])" for start, end, step in ranges))
    feeds = [{"x": random_array((2, size))} for size in (0, 1, 2, 5, 12)]
    matches_runtime(model_of("float[2,n] x", body), *feeds)
    matches_runtime(model_of("float[2,5] x", body), feeds[3])


def test_pads(model_of, matches_runtime):
    body = each(
        *(f'Pad<mode="{mode}">(x, $[0, 1, 2, 0, 2, 1])' for mode in ("constant", "edge", "reflect", "wrap")),
        *("Pad(x, $[-1, 2], $7.0, $[-1])", 'Pad<mode="edge">(x, $[2, -1], "", $[1])'),
    )
    matches_runtime(model_of(OF_X, body, 19), {"x": X})


def test_a_crop_may_reach_into_the_padding_of_the_other_end(model_of):
    (y,) = outputs(load(model_of("int64[3] x", "y = Pad(x, $[-4, 2], $-1)")), np.array([1, 2, 3]))
    assert_same(y, [-1])


def test_gathers(model_of, matches_runtime):
    body = each(
        *("Gather<axis=1>(x, i)", "Gather<axis=-1>(x, $-2)", "Gather(x, $[1, -2])", "GatherElements<axis=2>(x, i)"),
        *("GatherND(x, i)", "GatherND<batch_dims=1>(x, i)", "OneHot<axis=1>(i, $3, $[0.5, 2.0])"),
    )
    feed = {"x": X, "i": np.array([[[1, -1], [0, 2]], [[-2, 0], [1, -3]]])}
    matches_runtime(model_of(f"{OF_X}, int64[2,2,2] i", body), feed)


def test_one_hot_takes_values_of_an_undeclared_size(model_of, matches_runtime):
    matches_runtime(model_of("float[?] v", "y = OneHot($[2, -1, 5], $3, v)"), {"v": X[0, 0, :2]})


def test_tensors_from_nothing(model_of, matches_runtime):
    body = each(
        *("Constant<value=float[2] {1, 2}>()", "Constant<value_int=3>()", "Constant<value_floats=[0.5]>()"),
        *("ConstantOfShape($[2, 3])", "ConstantOfShape<value=int32[1] {7}>($[])", "Shape(x)", "Size(x)"),
        *("Shape<start=-1>(x)", "Range($10, $3, $-3)", "Range($0.5, $2.0, $0.4)", "EyeLike<k=1, dtype=7>(x)"),
    )
    matches_runtime(model_of("float[3,5] x", body), {"x": X[0]})
