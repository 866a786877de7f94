"""Quantized operators against ONNX Runtime. Integer results are exact."""

import itertools

import numpy as np
import onnx.reference
import pytest
from xdsl.context import Context

from fusile import DType, FusileError
from fusile.engine.sources import import_source
from fusile.frontend.onnx.operators.packed import _FORMATS
from fusile.ir.graph import ConstantOp
from fusile.passes.graph.fold_constants import FoldConstants
from support import assert_same, interpreted, load, outputs, random_array

BYTES = [DType.int8, DType.uint8]


def each(*calls):
    return "\n".join(f"y{number} = {call}" for number, call in enumerate(calls))


def test_quantizing_per_tensor_per_axis_and_in_blocks(model_of, matches_runtime):
    forms = [("", (), DType.uint8), ("<axis=-1>", (7,), DType.int16), ("<axis=1, block_size=3>", (5, 3), DType.int8)]
    parameters, lines = {}, ["dynamic, scale, zero = DynamicQuantizeLinear(x)"]
    for n, (attributes, shape, dtype) in enumerate(forms):
        parameters[f"s{n}"] = np.float32(2.0 ** np.random.default_rng(n).integers(-1, 2, shape))
        parameters[f"z{n}"] = random_array(shape, dtype, n)
        lines += [f"{name}{n} = QuantizeLinear{attributes}(x, s{n}, z{n})" for name in "qr"]
        lines += [f"back{n} = DequantizeLinear{attributes}(r{n}, s{n}, z{n})"]
    halves = np.arange(-17, 18, dtype=np.float32).reshape(5, 7) / 2
    feeds = [{"x": x} for x in (halves, halves * 5000, np.abs(halves) + 1, 0 * halves)]
    matches_runtime(model_of("float[5,7] x", "\n".join(lines), 21, **parameters), *feeds, tolerance=0)


@pytest.mark.parametrize(("left", "right"), [*itertools.product(BYTES, BYTES)])
def test_integer_products_with_any_zero_points(model_of, left, right):
    a, b = random_array((2, 3, 5), left), random_array((5, 4), right, 1)
    zeros = {"one": a[0, 0, 0], "rows": a[0, :, 1], "batched": a[..., 2:3], "all": b[0, 0], "columns": b[1]}
    pairs = [('""', '""'), ("one", '""'), ('""', "columns"), ("rows", "all"), ("batched", "columns")]
    body = each(*(f"MatMulInteger(a, b, {ours}, {theirs})" for ours, theirs in pairs), "MatMulInteger(v, b, one, all)")
    model = model_of(f"{left}[2,3,5] a, {right}[5,4] b", body, v=a[0, 0], **zeros)
    shifts = zeros | {'""': 0, "rows": zeros["rows"][:, None]}
    expected = [(np.int32(a) - shifts[ours]) @ (np.int32(b) - shifts[theirs]) for ours, theirs in pairs]
    expected.append((np.int32(a[0, 0]) - zeros["one"]) @ (np.int32(b) - zeros["all"]))
    for actual, wanted in zip(interpreted(model, a, b), expected, strict=True):
        assert_same(actual, wanted)


def test_weights_stay_in_8_bits_and_long_sums_are_exact(model_of):
    weights = random_array((1100, 40), DType.uint8)
    weights[:, 0], weights[0, 0] = 0, 1
    source = model_of("uint8[n,1100] x", "y = MatMulInteger(x, w, z, z)", w=weights, z=np.uint8(3))
    model, folded = load(source), import_source(source).module
    FoldConstants().apply(Context(), folded)
    stored = [op.type for op in folded.walk() if isinstance(op, ConstantOp)]
    assert [each.dtype for each in stored if each.size == weights.size] == [DType.int8]
    for rows in (0, 1, 9):
        x = random_array((rows, 1100), DType.uint8)
        x[:1], x[:1, :1] = 0, 1
        assert_same(*outputs(model, x), (np.int32(x) - 3) @ (np.int32(weights) - 3))


def test_convolutions_and_requantized_products(model_of, matches_runtime):
    window = "<group=2, pads=[1, 0, 2, 1], strides=[1, 2]>"
    body = each(
        f"ConvInteger{window}(x, w, z, z)",
        f"QLinearConv{window}(x, $0.5, z, w, scales, z, $64.0, z, bias)",
        "QLinearMatMul(x, $0.5, z, m, scales, zeros, $32.0, z)",
    )
    parameters = {"w": random_array((4, 2, 3, 2), DType.uint8), "m": random_array((7, 4), DType.uint8)}
    parameters |= {"scales": np.float32([1, 0.5, 0.25, 2]), "bias": np.int32([100, -3000, 0, 7])}
    parameters |= {"z": np.uint8(120), "zeros": np.uint8([1, 100, 128, 200])}
    feed = {"x": random_array((2, 4, 5, 7), DType.uint8, 1)}
    matches_runtime(model_of("uint8[n,4,5,7] x", body, **parameters), feed)


def packed(model_of, name):
    numbers, size, _ = _FORMATS[name]
    model = model_of(
        f"uint8[{60 * size}] x", f'y = DequantizePacked<format="{name}", shape=[30, {2 * numbers}]>(x)', 29
    )
    x = random_array((60 * size,), DType.uint8)
    with np.errstate(all="ignore"):
        return model, x, onnx.reference.ReferenceEvaluator(model).run(None, {"x": x})[0]


@pytest.mark.parametrize("name", _FORMATS)
def test_packed_formats(model_of, name):
    model, x, expected = packed(model_of, name)
    assert_same(*interpreted(model, x), expected)


@pytest.mark.long
@pytest.mark.parametrize("name", _FORMATS)
def test_packed_formats_compiled(model_of, name):
    model, x, expected = packed(model_of, name)
    assert_same(*outputs(load(model), x), expected)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        ('DequantizePacked<format="gguf:iq2_xs", shape=[256]>(x)', "the format 'gguf:iq2_xs' is not supported"),
        ('DequantizePacked<format="gguf:q4_0", shape=[32]>(x)', "takes 18 bytes, not 4"),
        ("MatMulInteger(x, x, x)", "does not broadcast"),
        ("BitCast<to=1>(x)", "needs types of one width"),
    ],
)
def test_mistakes(model_of, call, message):
    with pytest.raises(FusileError, match=message):
        load(model_of("uint8[4] x", f"y = {call}", 29))
