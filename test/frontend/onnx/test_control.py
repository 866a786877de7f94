"""If, Loop, Scan, and shape inputs that are data, against ONNX Runtime."""

import itertools

import numpy as np
import onnx.parser
import onnxruntime
import pytest

from fusile import FusileError, onnx_backend
from support import assert_same, interpreted, load, outputs, random_array

INT64_MAX = 2**63 - 1


def model_of(text, opset=18):
    return onnx.parser.parse_model(f'<ir_version: 9, opset_import: ["": {opset}]> {text}')


def check(model, cases, *, compiled=False):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    peer, ours = onnxruntime.InferenceSession(model.SerializeToString(), options), load(model) if compiled else None
    for case in cases:
        arrays = [np.asarray(each) for each in case]
        expected = peer.run(None, {value.name: x for value, x in zip(model.graph.input, arrays, strict=True)})
        found = outputs(ours, *arrays) if ours else interpreted(model, *arrays)
        for actual, wanted in zip(found, expected, strict=True):
            assert_same(actual, wanted, rtol=1e-5, atol=1e-6)


def test_an_if_inside_a_loop_whose_trip_count_is_data():
    model = model_of("""
        g (int64 m, bool go, float[n] x) => (float[] kept, float[] sums) <float limit = {3.0}> {
            kept, sums = Loop(m, go, x) <body = b (int64 i, bool c, float[] so_far) => (bool d, float[] more, float s) {
                two = Constant <value = int64 {2}> ()
                odd = Mod(i, two)
                is_odd = Cast <to = 9> (odd)
                more = If(is_odd) <
                    then_branch = t () => (float[] y) { y = Concat <axis = 0> (so_far, x) },
                    else_branch = e () => (float[] y) { y = Abs(so_far) }>
                s = ReduceSum <keepdims = 0> (more)
                d = Less(s, limit)
            }>
        }""")
    x = random_array((2,)) * 2
    check(model, [(4, True, x), (INT64_MAX, True, x), (3, True, x[:0]), (5, False, x), (-2, True, x)], compiled=True)


def test_a_loop_over_slices_and_one_over_a_sequence():
    model = model_of("""
        g (float[4, 3] x) => (float[] rows, float[] joined) <int64 m = {3}, int64[1] zero = {0}, int64[1] one = {1}> {
            rows = Loop(m, "") <body = b (int64 i, bool c) => (bool c2, float[] row) {
                c2 = Identity(c)
                start = Unsqueeze(i, zero)
                end = Add(start, one)
                row = Slice(x, start, end)
            }>
            empty = SequenceEmpty()
            list = Loop(m, "", empty) <body = b (int64 i, bool c, seq(float[]) s) => (bool c2, seq(float[]) t) {
                c2 = Identity(c)
                row = Gather(x, i)
                t = SequenceInsert(s, row)
            }>
            joined = ConcatFromSequence <axis = 0> (list)
        }""")
    check(model, [(random_array((4, 3)),)])


STEP = """body = b (float[2] s, float[2] p, float[2] q) => (float[2] t, float[2] u) {
    r = Mul(s, p)
    t = Add(r, q)
    u = Neg(t)
}"""


@pytest.mark.parametrize(("backwards", "axis"), [(0, 0), (1, -1)])
def test_scan(backwards, axis):
    model = model_of(f"""
        g (float[2] first, float[n, 2] a, float[2, m] b) => (float[2] last, float[] all) {{
            last, all = Scan(first, a, b) <num_scan_inputs = 2, scan_input_axes = [0, -1], {STEP},
                scan_input_directions = [{backwards}, 1], scan_output_directions = [{backwards}],
                scan_output_axes = [{axis}]>
        }}""")
    first, a, b = random_array((2,)), random_array((5, 2), seed=1), random_array((2, 5), seed=2)
    check(model, [(first, a, b), (first, a[:1], b[:, :1].copy())])
    with pytest.raises(FusileError, match="Scan 'last': its inputs' sizes along axis 0 differ"):
        interpreted(model, first, a[:4], b)


def test_scan_of_opset_8_with_lengths():
    text = f"""
        g (int64[3] lengths, float[3, 2] first, float[3, 4, 2] a) => (float[3, 2] last, float[3, 4, 2] all) {{
            last, all = Scan(lengths, first, a, a) <num_scan_inputs = 2, directions = [0, 1], {STEP}>
        }}"""
    check(model_of(text, 8), [([4, 1, 3], random_array((3, 2)), random_array((3, 4, 2)))], compiled=True)


RANKS = """g (bool c, float[1, 3] x) => (float[] y) {
    y = If(c) <then_branch = t () => (float[] a) { a = Squeeze(x) }, else_branch = e () => (float[] a) { a = Neg(x) }>
}"""


def test_a_condition_that_decides_a_rank_must_be_known():
    with pytest.raises(FusileError, match="If 'y': the branches must give the same dtype and rank"):
        load(model_of(RANKS))
    prepared, x = onnx_backend.prepare(model_of(RANKS)), random_array((1, 3))
    assert [prepared.run([np.array(c), x])[0].shape for c in (True, False)] == [(3,), (1, 3)]


def test_slices_from_data():
    model = model_of("""g (float[n, 2] x, int64[1] start, int64[1] end, int64[1] step) => (float[] y, float[] z)
        <int64[1] axes = {0}, int64[1] back = {-2}> {
            y = Slice(x, start, end, axes, step)
            z = Slice(x, start, end, axes, back)
        }""")
    # ONNX Runtime reads an end of INT64_MAX as the start when it goes backwards, which the standard does not.
    ends, steps = [-INT64_MAX - 1, -6, -2, 0, 3, 7], [-3, -1, 1, 2]
    x = random_array((5, 2))
    cases = [(x, [start], [end], [step]) for start, end, step in itertools.product([*ends, INT64_MAX], ends, steps)]
    check(
        model,
        [*cases, (x[:0], [0], [4], [1]), (x[:0], [-1], [-9], [-1]), (x, [1], [INT64_MAX - 1], [3])],
        compiled=True,
    )
    with pytest.raises(FusileError, match="Slice 'y': a step cannot be 0"):
        interpreted(model, x, *np.array([[0], [1], [0]]))


@pytest.mark.parametrize("mode", ["constant", "edge", "reflect"])
def test_pads_from_data(mode):
    model = model_of(f'g (float[2, 3, 4, 5] x, int64[8] pads) => (float[] y) {{ y = Pad <mode = "{mode}"> (x, pads) }}')
    cases = [[0, 0, 1, 2, 0, 1, 0, 2], [1, -1, 0, -2, 0, 0, -1, 1], [0] * 8]
    check(model, [(random_array((2, 3, 4, 5)), pads) for pads in cases], compiled=mode == "constant")


def test_other_shape_inputs_from_data():
    model = model_of("""
        g (float[n, 6] x, int64[2] a, int64[4] pads, int64[1] k, int64[2] times, float from, float by)
            => (float[] r, float[] p, float[] v, int64[] i, float[] t, float[] e, float[] c, float[] g)
            <int64[1] two = {2}, float to = {2.5}> {
            shape = Concat <axis = 0> (a, two)
            r = Reshape(x, shape)
            p = Pad(x, pads)
            v, i = TopK(x, k)
            t = Tile(x, times)
            e = Expand(to, times)
            c = ConstantOfShape(times)
            g = Range(from, to, by)
        }""")
    x, half = random_array((2, 6)), np.float32(0.5)
    cases = [
        (x, [0, -1], [1, -2, 0, 1], [2], [2, 1], half, half),
        (x, [-1, 1], [-1, 0, 0, 0], [6], [0, 3], half * 9, -half * 3),
        (x, [3, 2], [0, 0, 0, 0], [1], [1, 1], half * 9, half),
    ]
    check(model, cases, compiled=True)
    for position, wrong, problem in ((1, [5, -1], "Reshape 'r': cannot"), (3, [7], "TopK"), (4, [1, -1], "negative")):
        with pytest.raises(FusileError, match=problem):
            interpreted(model, *map(np.asarray, [*cases[0][:position], wrong, *cases[0][position + 1 :]]))
