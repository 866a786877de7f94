"""The operators that read images between their pixels, or move their blocks, against ONNX Runtime."""

import itertools

import numpy as np
import onnx.reference
import pytest

from fusile import FusileError
from support import assert_same, interpreted, load, outputs, random_array

IMAGES = "float[n,4,h,w] x"
X = random_array((2, 4, 9, 12))
BOXES = np.float32([[1, 2, 7, 8], [-3, -2, 4.5, 3.2], [5, 5, 5, 5], [8, 3, 30, 14], [6, 6, 2, 3], [40, 40, 44, 44]])


def each(*calls):
    return "\n".join(f"y{number} = {call}" for number, call in enumerate(calls))


@pytest.mark.long
@pytest.mark.parametrize(("space", "modes"), [((5, 6), ["nearest", "linear", "cubic"]), ((3, 1, 4), ["linear"])])
def test_grid_sample_in_every_mode(model_of, matches_runtime, space, modes):
    options = itertools.product(modes, ["zeros", "border", "reflection"], [0] if 1 in space else [0, 1])
    calls = [f'GridSample<mode="{m}", padding_mode="{p}", align_corners={a}>(x, grid)' for m, p, a in options]
    feed = {"x": random_array((2, 3, *space)), "grid": 2 * random_array((2, *[4] * len(space), len(space)), seed=1)}
    inputs = ", ".join(f"float{list(array.shape)} {name}" for name, array in feed.items())
    matches_runtime(model_of(inputs, each(*calls), 20), feed, interpret=True)


@pytest.mark.long
def test_a_spatial_transformer_on_symbolic_sizes(model_of, matches_runtime):
    body = "size = Shape(x)  grid = AffineGrid(theta, size)  y = GridSample(x, grid)"
    feeds = [{"x": x, "theta": random_array((len(x), 2, 3))} for x in (X, X[:1, :, :2, :3].copy())]
    model = matches_runtime(model_of(f"{IMAGES}, float[n,2,3] theta", body, 20), *feeds)
    for wild in (np.inf, np.nan, 1e30):  # No position reads outside the image.
        assert_same(*outputs(model, X, np.full((2, 2, 3), wild, np.float32) * np.float32([0, 0, 1]).clip(1e-30)), 0 * X)


def regions(count):
    return {"x": X, "boxes": BOXES[:count], "images": np.arange(count) % 2}


@pytest.mark.long
def test_roi_align_in_every_mode(model_of, matches_runtime):
    options = itertools.product(["avg", "max"], ["half_pixel", "output_half_pixel"], [0, 2])
    calls = [
        f'RoiAlign<mode="{mode}", coordinate_transformation_mode="{origin}", sampling_ratio={ratio}, '
        "output_height=2, output_width=3, spatial_scale=0.75>(x, boxes, images)"
        for mode, origin, ratio in options
    ]
    model = model_of("float[2,4,9,12] x, float[6,4] boxes, int64[6] images", each(*calls))
    matches_runtime(model, regions(6), interpret=True)


@pytest.mark.long
def test_regions_of_any_number_and_size(model_of, matches_runtime):
    body = """column = Unsqueeze(images, $[1])  first = Cast<to=1>(column)  rois = Concat<axis=1>(first, boxes)
        aligned = RoiAlign<output_height=2, output_width=2>(x, boxes, images)
        pooled = MaxRoiPool<pooled_shape=[2, 3], spatial_scale=0.5>(x, rois)"""
    model = matches_runtime(model_of(f"{IMAGES}, float[r,4] boxes, int64[r] images", body), regions(6), regions(1))
    assert [y.shape for y in outputs(model, regions(0))] == [(0, 4, 2, 2), (0, 4, 2, 3)]
    with pytest.raises(FusileError, match="index 2 is out of range"):
        model.execute(regions(1) | {"images": np.array([2])})
    with pytest.raises(FusileError, match=r"RoiAlign.*at most 4096"):
        model.execute(regions(1) | {"boxes": np.float32([[0, 0, np.inf, 1]])})


@pytest.mark.long
def test_deformable_convolution(model_of):
    attributes = "<group=2, offset_group=2, pads=[1, 0, 1, 1], strides=[2, 3], dilations=[1, 2]>"
    parameters = {"w": random_array((6, 2, 3, 2)), "b": random_array((6,))}
    inputs = f"{IMAGES}, float[n,24,a,b] offsets, float[n,12,a,b] mask"
    model = model_of(inputs, f"y = DeformConv{attributes}(x, w, offsets, b, mask)", 19, **parameters)
    feed = {"x": X, "offsets": 2 * random_array((2, 24, 5, 4)), "mask": random_array((2, 12, 5, 4), seed=1)}
    assert_same(*outputs(load(model), feed), *onnx.reference.ReferenceEvaluator(model).run(None, feed), atol=1e-4)


def test_blocks_on_symbolic_sizes(model_of, matches_runtime):
    body = "image = Shape<start=2>(x)\n" + each(
        *("DepthToSpace<blocksize=2>(x)", 'DepthToSpace<blocksize=2, mode="CRD">(x)', "SpaceToDepth<blocksize=3>(x)"),
        "Col2Im<strides=[2, 1], dilations=[1, 2], pads=[1, 0, 0, 2]>(columns, image, $[3, 2])",
    )
    sizes = [((2, 4, 9, 12), 48), ((1, 4, 3, 3), 3)]
    feeds = [{"x": random_array(shape), "columns": random_array((shape[0], 12, count))} for shape, count in sizes]
    model = matches_runtime(model_of(f"{IMAGES}, float[n,12,count] columns", body), *feeds)
    with pytest.raises(FusileError, match=r"there are 5 .*blocks, but the image has 3"):
        model.execute(feeds[1] | {"columns": random_array((1, 12, 5))})


def test_mistakes(model_of):
    for call, message in [
        ("DepthToSpace<blocksize=3>(x)", "an axis of size 4 does not divide into blocks of 9"),
        ("GridSample(x, x)", "is no grid for"),
        ("RoiAlign(x, x, $[0])", "rois must have shape"),
    ]:
        with pytest.raises(FusileError, match=message):
            interpreted(model_of("float[2,4,9,12] x", f"y = {call}"), X)
