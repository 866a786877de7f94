"""Whole models and their files: what loads, and what is refused with its cause."""

import re
from pathlib import Path

import numpy as np
import onnx
import pytest

from fusile import FusileError, lang
from fusile.engine.sources import import_source
from support import assert_same, load, outputs, random_array

X = random_array((2, 3))
HEADER = '<ir_version: 10, opset_import: ["": 18]>\n'


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("c = Odd(x) d = Odd(c) y = my.Own(d)", r"operators: Odd \(first at node 'c'\), my.Own \(first at node 'y'\)"),
        ("y = my.Relu(x)", r"unsupported ONNX operator: my\.Relu"),
        ("y = Gelu(x)", r"Gelu 'y'.*18"),
        ("y = Cast<to=8>(x)", "Cast 'y': the element type string is not supported"),
        ("y = Cast<to=999>(x)", "Cast 'y': the element type 999 is not supported"),
        ('y = Constant<value_string="a">()', "Constant 'y': only numeric"),
        ("y = Add(x, missing)", "Add 'y': 'missing' is used, but no input, initializer or node defines it"),
        ("a = Neg(b) b = Add(x, a) y = Abs(b)", "Neg 'a': the graph has a cycle.*by way of Add 'b'"),
        ("a = Add(x, a) y = Abs(a)", "Add 'a': the graph has a cycle: this node uses its own output$"),
        ("y = Neg(x) y = Abs(x)", "Abs 'y': the name 'y' is defined twice"),
        ("[layer1] y = Add(x)", "Add 'layer1'.*input size 1"),
        ("y, z = Neg(x)", "Neg 'y'.*output size 2"),
        ("y = Concat(x, x)", "Concat 'y': Required attribute 'axis'"),
        ("y = Relu<slope=1>(x)", "Relu 'y': Unrecognized attribute: slope"),
        ("y = Softmax<axis=1.5>(x)", "Softmax 'y': Mismatched attribute type"),
        ("y = Softmax<axis=2>(x)", "Softmax 'y': axis 2 is out of range for a tensor of rank 2"),
        ("y = Transpose<perm=[0,0]>(x)", "Transpose 'y': an axis is repeated"),
        ('y = Pad<mode="mirror">(x, $[0,1,0,1])', "Pad 'y': unknown mode 'mirror'"),
        ("y = Pad(x, $[0,1])", "Pad 'y': it needs 4 pads, but has 2"),
        ("y = Pad(x, $[0,-2,0,-2])", "Pad 'y': a size cannot be negative"),
        ("y = Add(x, $1)", "Add 'y': its inputs 'x' and 'constant0' must have one type, but are float32 and int64"),
        ("y = Reshape(x, $[3.0, 2.0])", "Reshape 'y': its input 'constant0' is float32, but opset 18 takes int64"),
        ("y = Add(x, $[1.0, 2.0])", r"Add 'y': the shapes \[2, 3\] and \[2\] do not broadcast"),
        ("y = MatMul(x, x)", "MatMul 'y': the inner dimensions differ"),
        ("y = Gemm(x, $[1.0, 2.0, 3.0])", "Gemm 'y': needs two matrices"),
        ("y = Reshape(x, $[4, -1])", "Reshape 'y': cannot reshape"),
        ("y = Reshape(x, $[1, 6, 0])", "Reshape 'y'.*beyond the input's rank"),
        ("y = Slice(x, $[0], $[1], $[0], $[0])", "Slice 'y': a slice's step"),
        ("y = Slice(x, $[0], $[1, 1])", "Slice 'y'.*equally long"),
        ("y, z = Split<axis=1>(x, $[1, 1, 1])", "Split 'y': it cuts into 3 parts, but has 2 outputs"),
        ("y, z = Split<num_outputs=0>(x)", "Split 'y': it cuts into 0 parts"),
        ("y = Tile(x, $[2])", "Tile 'y': it needs 2 repeats, but has 1"),
        ("y = EyeLike(i)", "EyeLike 'y': needs a matrix"),
        ("y = OneHot(i, $3, $[0, 1, 2])", r"OneHot 'y': its values must be \[off, on\]"),
        ("y = ConstantOfShape<value=float[2] {1, 2}>($[2])", "ConstantOfShape 'y': its value must have one element"),
        ("y = ConstantOfShape($[1099511627776, 1099511627776])", "ConstantOfShape 'y'.*too large"),
        ("y = Gather(x, $2)", "Gather 'y': index 2 is out of range for an axis of size 2"),
        ("k = Cast<to=7>(v) y = GatherND(x, k)", "GatherND 'y'.*cannot be symbolic"),
        ("y = GatherND(x, $0)", "GatherND 'y': the indices.*do not fit"),
        ("t = Equal($1, $1) y = Dropout(x, $0.5, t)", "Dropout 'y': training mode"),
        ("t = Abs(i) y = Squeeze(x, t)", "Squeeze 'y': its input 't' must be .* data in the model's input 'i'"),
        ("y = ReduceSum(x, i)", "ReduceSum 'y': its input 'i' must be computed from constants and shapes"),
        (
            "s = Shape(v) f = Cast<to=1>(s) r = Sqrt(f) t = Cast<to=7>(r) y = Squeeze(x, t)",
            "Squeeze 'y': its input 't' .* arithmetic is not on short lists of int32 or int64",
        ),
    ],
)
def test_a_bad_node_is_named_with_the_cause(model_of, body, message):
    with pytest.raises(FusileError, match=message):
        import_source(model_of("float[2,3] x, int64[2] i, float[n] v", body))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (HEADER + "g (string[2] x) => (string[2] y) {y = Identity(x)}", "input 'x': the element type string"),
        (HEADER + "g (seq(float[2]) x) => (float[2] y) {y = Identity(x)}", "input 'x': it is not a tensor"),
        (HEADER + "g (float[2] x, float[2] x) => (float[2] y) {y = Neg(x)}", "two inputs are named 'x'"),
        (HEADER + "g (float[2] x) => (float[2] z) {y = Neg(x)}", "outputs: 'z' is used, but"),
        (HEADER + "g (float[2] x) => (int64[2] y) {y = Neg(x)}", "'y' is declared as int64, but it is float32"),
        (HEADER + "g (float[2] x) => (float[2] x) <int64[2] x = {1, 2}> {}", "input 'x'.*its initializer is int64"),
        (HEADER + "g () => (float[2] w) <float[2] w = {1, 2, 3}> {}", "tensor 'w' does not fit its shape"),
        (HEADER + "g (float[2] x) => (float[2] y) {\n y = Neg(x }", r"not valid ONNX text.*line: 3"),
        (HEADER + "g (float[99999999999999999999] x) => () {}", "not valid ONNX text"),
        (HEADER.replace("18", "6") + "g (float[2] x) => (float[2] y) {y = Add(x, x)}", "uses opset 6, but opsets 7"),
        (HEADER.replace("18", "99") + "g (float[2] x) => (float[2] y) {y = Neg(x)}", "uses opset 99"),
        ("g (float[2] x) => (float[2] y) {y = Neg(x)}", "names no opset"),
        ("\n", "model.onnxtxt is empty"),
    ],
)
def test_bad_text_is_refused(tmp_path, text, message):
    (path := tmp_path / "model.onnxtxt").write_text(text)
    with pytest.raises(FusileError, match=f"(?s){message}"):
        import_source(path)


@pytest.mark.parametrize(
    "operator", ["Gather<axis=1>(x, i)", "GatherElements<axis=1>(x, i)", "GatherND<batch_dims=1>(x, i)"]
)
def test_an_index_out_of_range_names_the_node_and_the_model_still_works(model_of, matches_runtime, operator):
    model = model_of("float[2,3] x, int64[2,1] i", f"[lookup] g = {operator}  y = Neg(g)")
    good = {"x": X, "i": np.array([[2], [-3]])}
    compiled = matches_runtime(model, good)
    before = outputs(compiled, good)[0]
    for index in (3, -4, 2**62):
        with pytest.raises(FusileError, match=r"Gather\w* 'lookup'.*out of range"):
            compiled.execute(X, np.array([[0], [index]]))
    assert_same(outputs(compiled, good)[0], before)


@pytest.fixture
def dense(model_of):
    body = "p = MatMul(x, w)  q = Reshape(p, $[-1])  y = LeakyRelu<alpha=0.5>(q)"
    return model_of("float[n,3] x", body, w=random_array((3, 4)))


def test_a_file_that_is_cut_anywhere_is_refused(tmp_path, dense):
    whole, path = dense.SerializeToString(), tmp_path / "model.onnx"
    for length in range(len(whole)):
        path.write_bytes(whole[:length])
        with pytest.raises(FusileError, match=r"model\.onnx is not an ONNX model, or it is cut short"):
            import_source(path)


def test_a_damaged_byte_never_ends_in_a_foreign_error(tmp_path, dense):
    whole, path, refused = dense.SerializeToString(), tmp_path / "model.onnx", 0
    for position in range(len(whole)):
        for byte in (0, 0xFF, whole[position] ^ 8):
            path.write_bytes(whole[:position] + bytes([byte]) + whole[position + 1 :])
            try:
                import_source(path)
            except FusileError:
                refused += 1
    assert refused > len(whole)


@pytest.mark.parametrize("content", [b"\x89PNG\r\n\x1a\n" + bytes(40), b"PK\x03\x04" * 9, b"<!DOCTYPE html>", b"{}"])
def test_another_kind_of_file_is_refused(tmp_path, content):
    (path := tmp_path / "model.onnx").write_bytes(content)
    with pytest.raises(FusileError, match="not an ONNX model"):
        import_source(path)


def test_a_git_lfs_pointer_is_recognised(tmp_path):
    (path := tmp_path / "model.onnx").write_text("version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 9\n")
    with pytest.raises(FusileError, match="git lfs pull"):
        import_source(path)


def test_an_empty_proto_is_refused():
    with pytest.raises(FusileError, match="no graph"):
        import_source(onnx.ModelProto())


def test_the_standard_domain_has_two_names(model_of):
    assert_same(outputs(load(model_of("float[2,3] x", "y = ai.onnx.Neg(x)")), X)[0], -X)
    with pytest.raises(FusileError, match="Required attribute 'axis'"):
        import_source(model_of("float[2,3] x", "y = ai.onnx.Concat(x)"))


def test_an_unknown_node_calls_the_custom_op_of_its_name(model_of):
    @lang.op("ShiftedByOnnxTest", shape=lambda x, **parameters: x)
    def shifted(out: lang.Output, x: lang.Input, *, by: float) -> None:
        lang.foreach(out, lambda index: x[index] + by)

    model = load(model_of("float[n,3] x", "s = my.ShiftedByOnnxTest<by=2.0>(x)  y = Neg(s)"))
    assert_same(outputs(model, X)[0], -(X + 2))
    assert len(model.kernels) == 1
    with pytest.raises(FusileError, match="ShiftedByOnnxTest 'y': there is no parameter 'bye'"):
        import_source(model_of("float[n,3] x", "y = my.ShiftedByOnnxTest<bye=2.0>(x)"))


def test_the_manuals_examples_run():
    manual = (Path(__file__).parents[3] / "docs" / "onnx.md").read_text()
    exec("\n".join(re.findall(r"```python\n(.*?)```", manual, re.DOTALL)), {})
