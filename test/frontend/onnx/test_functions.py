"""The model's own functions, ONNX's definitions of operators, and who serves a node."""

import textwrap

import numpy as np
import onnx
import pytest

from fusile import FusileError, InferenceSession, lang
from fusile.engine.sources import import_source
from fusile.frontend.lang import registry
from support import assert_same, interpreted, load, outputs, random_array

X = random_array((2, 3))


def with_functions(body, *functions, opset=18, inner_opset=18):
    imports = 'opset_import: ["": {}, "my": 1]'
    text = f"<ir_version: 10, {imports.format(opset)}> g (float[2,3] x) => (float[2,3] y) {{{body}}}"
    for function in functions:
        overload, _, rest = function.rpartition("|")
        text += f'\n<domain: "my", overload: "{overload}", {imports.format(inner_opset)}> {rest}'
    return onnx.parser.parse_model(text)


@pytest.fixture
def own_ops(monkeypatch):
    """Ops that a test defines are gone after it."""
    monkeypatch.setattr(registry, "_ops", dict(registry._ops))


def test_nested_functions_pass_attributes_and_fall_back_on_defaults():
    model = with_functions(
        "a = my.Twice<slope=0.5>(x)  b = my.Leak(a)  y = my.Plain(b)",
        "Twice <slope> (a) => (y) {x = my.Leak<alpha: float = @slope>(a)  y = my.Leak<alpha: float = @slope>(x)}",
        "Leak <alpha: float = 0.25> (a) => (b) {b = LeakyRelu<alpha: float = @alpha>(a)}",
        "Plain <alpha> (a) => (b) {b = LeakyRelu<alpha: float = @alpha>(a)}",
    )
    (y,) = outputs(load(model), X)
    assert_same(y, np.where(X < 0, X * np.float32(0.5 * 0.5 * 0.25 * 0.01), X), 1e-6)


def test_overloads_and_left_out_inputs_and_outputs():
    model = with_functions(
        'top = Constant<value_float=0.5>()  "", a = my.F:clip(x, "", top)  y = my.F:negate(a)',
        "clip|F (a, low, high) => (unused, b) {unused = Abs(a)  b = Clip(a, low, high)}",
        "negate|F (a, unused) => (b) {b = Neg(a)}",
    )
    assert_same(interpreted(model, X)[0], -np.minimum(X, 0.5))


def test_a_function_keeps_its_own_opset():
    model = with_functions("y = my.F(x)", "F (a) => (b) {b = Softmax<axis=0>(a)}", inner_opset=11)
    assert_same(interpreted(model, X)[0], np.exp(X) / np.exp(X).sum(), 1e-6)


def test_a_subgraph_in_a_function_sees_its_attributes_and_names():
    branches = """then_branch = t () => (float[2,3] p) {p = LeakyRelu<alpha: float = @slope>(a)},
                  else_branch = e () => (float[2,3] q) {q = Identity(a)}"""
    function = f"F <slope> (a) => (b) {{m = ReduceMax<keepdims=0>(a)  c = Cast<to=9>(m)  b = If(c) <{branches}>}}"
    assert_same(interpreted(with_functions("y = my.F<slope=2.0>(x)", function), X)[0], np.where(X < 0, 2 * X, X))


CHAIN = [f"F{n} (a) => (b) {{b = my.F{n + 1}(a)}}" for n in range(50)]
DOUBLING = [f"F{n} (a) => (b) {{h = my.F{n + 1}(a)  b = my.F{n + 1}(h)}}" for n in range(30)]


@pytest.mark.parametrize(
    ("functions", "message"),
    [
        (["F0 (a) => (b) {b = my.G(a)}", "G (a) => (b) {b = my.F0(a)}"], "recursive: F0 calls itself"),
        (["F0 (a) => (b) {b = Neg(x)}"], "F0 'y': Neg 'y/b': 'x' is used, but"),
        (["F0 (a) => (b) {b = MatMul(a, a)}"], "F0 'y': MatMul 'y/b': the inner dimensions differ"),
        (["F0 () => (b) {b = Constant<value_float=1.0>()}"], "F0 'y': it has 1 inputs, but the function takes 0"),
        (["F0 (a, c) => (b) {b = Add(a, c)}"], "F0 'y': Add 'y/b'"),
        (["F0 (a) => (b) {c = Neg(a)}"], "F0 'y': 'b' is used, but"),
        (["F0 (a) => (b) {b = Neg(a)}"] * 2, "the same domain, name and overload"),
        ([*CHAIN, "F50 (a) => (b) {b = Neg(a)}"], "nested more than"),
        ([*DOUBLING, "F30 (a) => (b) {b = Neg(a)}"], r"has \d{10} nodes"),
    ],
)
def test_a_bad_function_is_refused(functions, message):
    with pytest.raises(FusileError, match=message):
        import_source(with_functions("y = my.F0(x)", *functions))


def test_a_definition_takes_symbolic_sizes_and_is_located_at_the_users_node(model_of, matches_runtime):
    model = model_of("float[n,5] x, int64[n] t", "[loss] y = SoftmaxCrossEntropyLoss<ignore_index=3>(x, t)")
    feeds = [{"x": random_array((n, 5)), "t": np.arange(n) % 5} for n in (1, 7)]
    compiled = matches_runtime(model, *feeds)
    assert {name for kernel in compiled.kernels for name in kernel.ops} == {"SoftmaxCrossEntropyLoss 'loss'"}
    with pytest.raises(FusileError, match=r"SoftmaxCrossEntropyLoss 'loss'.*out of range"):
        compiled.execute(random_array((1, 5)), np.array([9]))


def test_an_error_in_a_definition_names_the_users_node(model_of):
    with pytest.raises(FusileError, match=r"^SwiGLU 'y': in its definition, Mul .* do not broadcast"):
        import_source(model_of("float[2] a, float[3] b", "y = SwiGLU(a, b)", 28))


def test_one_error_lists_what_is_unsupported_in_subgraphs_and_functions_too():
    branches = """then_branch = t () => (float[2,3] p) {p = StringSplit(x)},
                  else_branch = e () => (float[2,3] q) {q = my.F(x)}"""
    model = with_functions(
        f"c = my.Flag(x)  y = If(c) <{branches}>",
        "F (a) => (b) {b = RegexFullMatch(a)}",
        "NeverCalled (a) => (b) {b = ImageDecoder(a)}",
    )
    listed = r"my.Flag \(first at node 'c'\), StringSplit \(first at node 'p'\), RegexFullMatch \(first at node 'b'\);"
    with pytest.raises(FusileError, match=f"unsupported ONNX operators: {listed}"):
        import_source(model)


def test_the_errors_skeleton_is_a_custom_op_that_loads(model_of, tmp_path, own_ops):
    model = model_of("float[n,3] x", 'y, z = my.Blend<ratio=0.5, axes=[1, 2], mode="soft">(x, x)')
    with pytest.raises(FusileError) as caught:
        import_source(model)
    (path := tmp_path / "my_ops.py").write_text(textwrap.dedent(str(caught.value).partition("):\n")[2]))
    for result in outputs(InferenceSession().load(model, custom_ops_path=path), X):
        assert_same(result, X)


def test_a_users_op_takes_the_place_of_any_but_a_core_operator(model_of, tmp_path, own_ops):
    path = tmp_path / "model.onnx"
    onnx.save(model_of("float[2,3] x", "s = CumSum(x, $1)  y = Neg(s)"), path)
    assert_same(outputs(InferenceSession().load(path), X)[0], -X.cumsum(1), 1e-6)

    @lang.op("CumSum", shape=lambda x, axis: x)
    def doubled(out: lang.Output, x: lang.Input, axis: lang.Input) -> None:
        lang.foreach(out, lambda index: x[index] * 2)

    @lang.op("Neg", shape=lambda x: x)
    def zeroed(out: lang.Output, x: lang.Input) -> None:
        lang.foreach(out, lambda index: 0.0)

    assert_same(outputs(InferenceSession().load(path), X)[0], -2 * X)  # The cache has the other meaning.


def test_a_users_op_never_enters_a_definition(model_of, own_ops):
    model = model_of("float[2,3] x, int64[2] t", 'y = SoftmaxCrossEntropyLoss<reduction="none">(x, t)')
    (before,) = interpreted(model, X, np.array([0, 2]))

    @lang.op("NegativeLogLikelihoodLoss", shape=lambda x, t, **parameters: t)
    def other(out: lang.Output, x: lang.Input, t: lang.Input) -> None:
        lang.foreach(out, lambda index: t[index])

    assert_same(interpreted(model, X, np.array([0, 2]))[0], before)
