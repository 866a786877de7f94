"""Resize and Upsample against ONNX Runtime."""

import re

import numpy as np
import pytest

from fusile import FusileError
from fusile.engine.sources import import_source
from fusile.ir.attributes import type_of
from fusile.ir.graph import function_of
from support import assert_same, interpreted, random_array

X = random_array((1, 2, 7, 10))
OF_X = "float[1,2,7,10] x"
COORDINATES = ["half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners", "asymmetric"]
TARGETS = ["$[1.0, 1.0, 2.0, 0.7]", "$[1.0, 1.0, 0.5, 1.75]", '"", $[1, 2, 1, 16]', '"", $[1, 2, 16, 4]']
# Where a position is a tie, ONNX Runtime falls on either side of it unless float32 holds the scale exactly.
EXACT_TARGETS = ["$[1.0, 1.0, 2.0, 0.25]", TARGETS[1], '"", $[1, 2, 14, 5]', '"", $[1, 2, 21, 15]']


def each(*calls):
    return "\n".join(f"y{number} = {call}" for number, call in enumerate(calls))


@pytest.mark.parametrize(
    "how",
    [
        *(f'nearest_mode="{mode}"' for mode in ("floor", "ceil", "round_prefer_floor", "round_prefer_ceil")),
        'mode="linear"',
        'mode="cubic", cubic_coeff_a=-0.5, exclude_outside=1',
        'mode="cubic", antialias=1',
        'mode="linear", antialias=1, exclude_outside=1',
    ],
)
def test_every_filter_on_every_grid(model_of, matches_runtime, how):
    targets = EXACT_TARGETS if "nearest" in how else TARGETS
    calls = [
        f'Resize<{how}, coordinate_transformation_mode="{coordinates}">(x, "", {targets[(n + step) % 4]})'
        for n, coordinates in enumerate(COORDINATES)
        for step in (0, 2)
    ]
    matches_runtime(model_of(OF_X, each(*calls), 19), {"x": X}, interpret=True)


@pytest.mark.long
def test_symbolic_sizes(model_of, matches_runtime):
    body = "shape = Shape(other)\n" + each(
        'Resize(x, "", $[1.0, 1.0, 2.0, 3.0])',
        'Resize<mode="linear">(x, "", $[1.0, 1.0, 1.5, 2.0])',
        'Resize<mode="linear", antialias=1, axes=[2, 3]>(x, "", "", shape)',
        'Resize<axes=[3, 2], keep_aspect_ratio_policy="not_smaller">(x, "", "", shape)',
    )
    sizes = [((1, 2, 1, 1), (4, 4)), ((2, 2, 8, 32), (2, 8)), ((1, 2, 4, 8), (16, 3))]
    feeds = [{"x": random_array(shape), "other": random_array(other)} for shape, other in sizes]
    matches_runtime(model_of("float[n,2,h,w] x, float[a,b] other", body, 19), *feeds)


@pytest.mark.long
def test_scales_and_regions_that_come_from_data(model_of, matches_runtime):
    crop = 'axes=[2, 3], coordinate_transformation_mode="tf_crop_and_resize", extrapolation_value=9.0'
    body = each('Resize<mode="linear", axes=[2, 3]>(x, "", s)', f'Resize<mode="linear", {crop}>(x, roi, "", $[1, 6])')
    cases = [([2, 0.7], [0.1, 0.2, 0.8, 0.9]), ([0.6, 1.3], [0.9, -0.3, 0.2, 1.1])]
    feeds = [{"x": X, "s": np.float32(scales), "roi": np.float32(roi)} for scales, roi in cases]
    matches_runtime(model_of(f"{OF_X}, float[2] s, float[4] roi", body, 19), *feeds)


def test_scales_as_old_exporters_compute_them_from_sizes(model_of, matches_runtime):
    body = """shape = Shape(x)  space = Slice(shape, $[2], $[4])  floats = Cast<to=1>(space)
        ratios = Div($[14.0, 5.0], floats)  scales = Concat<axis=0>($[1.0, 1.0], ratios)
        y = Resize<mode="linear">(x, scales)"""
    model = model_of("float[n,2,h,w] x", body, 10)
    matches_runtime(model, {"x": X}, {"x": X[..., :2, :4].copy()}, interpret=True)
    (result,) = function_of(import_source(model).module).block.last_op.operands
    assert type_of(result).shape[:2] == ("n", 2)


@pytest.mark.parametrize(
    ("opset", "call"),
    [
        (7, "Upsample<MODE, scales=[1.0, 1.0, 2.0, 1.5]>(x)"),
        (9, "Upsample<MODE>(x, $[1.0, 1.0, 2.0, 1.5])"),
        (10, "Resize<MODE>(x, $[1.0, 1.0, 2.0, 0.75])"),
        (10, "Resize<MODE>(x, s)"),
        (11, 'Resize<MODE, coordinate_transformation_mode="tf_half_pixel_for_nn">(x, none, none, $[1, 2, 14, 4])'),
    ],
)
def test_old_opsets(model_of, matches_runtime, opset, call):
    body = each(*(call.replace("MODE", f'mode="{mode}"') for mode in ("nearest", "linear")))
    model = model_of(f"{OF_X}, float[4] s", body, opset, none=np.float32([]))
    matches_runtime(model, {"x": X, "s": np.float32([1, 1, 2, 0.75])}, interpret=True)


def test_integers_round_and_saturate(model_of):
    model = model_of("uint8[4] x", 'y = Resize<mode="cubic">(x, "", $[2.0])')
    floats = model_of("float[4] x", 'y = Resize<mode="cubic">(x, "", $[2.0])')
    x = np.uint8([0, 0, 255, 255])
    assert_same(*interpreted(model, x), np.clip(interpreted(floats, np.float32(x))[0].round(), 0, 255).astype(np.uint8))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        ("Resize(x)", "needs either scales or sizes"),
        ('Resize(x, "", $[2.0, 2.0])', "scales must have 4 elements"),
        ('Resize<axes=[2]>(x, "", $[0.0])', "a scale must be a positive number"),
        ('Resize<axes=[2]>(x, "", "", $[-1])', "cannot be negative"),
        ('Resize<axes=[2], mode="area">(x, "", $[2.0])', "mode must be one of nearest, linear, cubic"),
        ('Resize<axes=[2], coordinate_transformation_mode="tf_crop_and_resize">(x, "", $[2.0])', "needs the input roi"),
    ],
)
def test_mistakes(model_of, call, message):
    with pytest.raises(FusileError, match=re.escape(message)):
        interpreted(model_of(OF_X, f"y = {call}"), X)
