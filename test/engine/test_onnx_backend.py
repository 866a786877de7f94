import unittest

import numpy as np
import onnx
import onnx.backend.test
import pytest

import support
from fusile import FusileError, InferenceSession, Simulator, Tensor, accelerator_count, onnx_backend
from fusile.engine.onnx_backend import prepared
from support import assert_same, random_array

X = random_array((2, 3))


def model_of(inputs, body, outputs="float[] y", initializers=""):
    header = '<ir_version: 10, opset_import: ["": 18]>'
    return onnx.parser.parse_model(f"{header} g ({inputs}) => ({outputs}) <{initializers}> {{{body}}}")


def prepare(*arguments, **options):
    return onnx_backend.prepare(model_of(*arguments, **options), support.DEVICE)


@pytest.fixture
def compiled(monkeypatch):
    """The graphs that have been compiled."""
    graphs, load = [], InferenceSession.load
    monkeypatch.setattr(InferenceSession, "load", lambda self, graph: graphs.append(graph) or load(self, graph))
    return graphs


def test_inputs_and_outputs_go_by_position_or_by_name():
    model = prepare("float[n,3] x, float[3] b", "y = Add(x, b)", initializers="float[3] b = {1, 2, 3}")
    for inputs in ([X], X, {"x": X}, [Tensor.from_numpy(X)], [np.asfortranarray(X.astype(">f4"))]):
        result = model.run(inputs)
        assert type(result[0]) is np.ndarray and result[0] is result["y"] is result.y
        assert_same(result.y, X + np.float32([1, 2, 3]))
    assert_same(model.run([X, X[0]]).y, X + X[0])
    for inputs, message in [([], "but got 0"), ({"z": X}, "no input 'z'"), ({}, "missing"), (["a"], "input 'x'")]:
        with pytest.raises(FusileError, match=message):
            model.run(inputs)


def test_it_compiles_for_each_axis_but_not_for_data_or_sizes(compiled):
    model = prepare("float[n,3] x, int64[1] axes", "y = ReduceSum<keepdims=0>(x, axes)")
    assert not compiled
    for seed, axis in enumerate([0, 1, 0, 1, 0]):
        x = random_array((seed, 3), seed=seed)
        assert_same(model.run([x, np.array([axis])]).y, x.sum(axis), 1e-5, 1e-6)
    assert len(compiled) == 2
    with pytest.raises(FusileError, match="ReduceSum 'y': axis 5 is out of range"):
        model.run([X, np.array([5])])
    with pytest.raises(FusileError, match=r"input 'axes' must be int64\[1\], but it is int32"):
        model.run([X, np.array([0], np.int32)])


def test_indices_flags_and_diagonals_are_data(compiled):
    body = "g = Gather(x, i)  t = Trilu(g, k)  y = Where(c, t, g)"
    model = prepare("float[2,3] x, int64[2] i, int64 k, bool c", body)
    assert len(compiled) == 1
    for i, k, c in [([0, 1], 0, True), ([1, 1], 2, True), ([1, 0], -1, False)]:
        assert_same(model.run([X, np.array(i), np.int64(k), np.bool_(c)]).y, np.triu(X[i], k) if c else X[i])
    assert len(compiled) == 1


def test_an_axis_that_comes_from_data_is_refused():
    body = "m = ArgMax(v)  y = ReduceSum(x, m)"
    with pytest.raises(FusileError, match=r"ReduceSum 'y'.*depends on the data in the model's input 'v'"):
        prepare("float[2,3] x, float[2] v", body)


def test_a_list_of_any_length_may_decide_a_rank_and_so_may_an_undeclared_shape():
    model = prepare("float[] x, int64[k] shape", "t = Transpose(x)  y = Reshape(t, shape)")
    for x, shape in [(X, [6]), (X, [1, -1, 2]), (X.ravel(), [6])]:
        assert_same(model.run([x, np.array(shape)]).y, x.T.reshape(shape))


def test_a_default_that_decides_a_shape_can_be_replaced_and_the_model_is_kept_as_it_was():
    body = "shape = Concat<axis=0>(rows, rest)  y = Reshape(x, shape)"
    proto = model_of("float[2,3] x, int64[1] rows", body, initializers="int64[1] rows = {3}, int64[1] rest = {-1}")
    model = onnx_backend.prepare(proto)
    proto.Clear()
    shapes = [model.run(feed).y.shape for feed in ([X], [X, np.array([6])], [X])]
    assert shapes == [(3, 2), (6, 1), (3, 2)]


def test_the_variant_that_was_used_longest_ago_is_dropped(monkeypatch):
    monkeypatch.setattr(prepared, "MOST_VARIANTS", 2)
    graphs = []
    model = prepared.PreparedModel(
        model_of("float[2,3] x, int64[1] axes", "y = Unsqueeze(x, axes)"),
        lambda graph: graphs.append(graph) or (lambda _: [X]),
    )
    counts = [model.run([X, np.array([axis])]) and len(graphs) for axis in (1, 2, 1, 0, 1, 2)]
    assert counts == [1, 2, 2, 3, 3, 4]


def test_run_node_and_run_model(tmp_path):
    node = onnx.helper.make_node("Clip", ["x", "", "top"], ["y"])
    assert_same(onnx_backend.run_node(node, [X, np.float32(0)], "SIM")[0], np.minimum(X, 0))
    node = onnx.helper.make_node("Unsqueeze", ["x"], ["y"], axes=[0])
    assert_same(onnx_backend.run_node(node, [X], opset_version=11)[0], X[None])
    with pytest.raises(FusileError, match="Unsqueeze 'y'"):
        onnx_backend.run_node(node, [X])
    onnx.save(model_of("float[2,3] x", "y = Neg(x)"), tmp_path / "model.onnx")
    assert_same(onnx_backend.run_model(tmp_path / "model.onnx", [X])[0], -X)
    with pytest.raises(FusileError, match="No such file"):
        onnx_backend.prepare(tmp_path / "other.onnx")


def test_devices_and_compatibility():
    assert all(map(onnx_backend.supports_device, ["CPU", "cpu", "SIM", Simulator()]))
    assert not any(map(onnx_backend.supports_device, ["TPU", "CUDA:x", f"CUDA:{accelerator_count()}", None]))
    models = [model_of("float[2] x", f"y = {operator}(x)") for operator in ("Neg", "Bernoulli", "TfIdfVectorizer")]
    assert [*map(onnx_backend.is_compatible, models)] == [True, False, False]


@pytest.mark.long
@pytest.mark.filterwarnings("ignore::RuntimeWarning:onnx")
def test_onnxs_own_runner_takes_the_module():
    runner = onnx.backend.test.BackendTest(onnx_backend).include(r"^test_(reshape_one_dim|relu|sign_model)_cpu$")
    runner.test_suite.run(result := unittest.TestResult())
    assert (result.errors, result.failures, result.testsRun - len(result.skipped)) == ([], [], 3)
