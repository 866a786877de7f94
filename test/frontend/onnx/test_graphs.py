"""The order of nodes, sparse tensors, declared shapes, sequences and optionals."""

import random
import warnings

import numpy as np
import onnx
import pytest
from onnx.numpy_helper import from_array

from fusile import FusileError
from fusile.engine.sources import import_source
from support import assert_same, interpreted, random_array

X = random_array((2, 3))


def reordered(model, order):
    nodes = [onnx.NodeProto.FromString(node.SerializeToString()) for node in model.graph.node]
    order(nodes)
    del model.graph.node[:]
    model.graph.node.extend(nodes)
    return model


def test_nodes_may_come_in_any_order(model_of):
    branches = """then_branch = t () => (float[2,3] p) {p = Neg(inner)  inner = Add(a, b)},
                  else_branch = e () => (float[2,3] q) {q = Identity(a)}"""
    body = f"a = Abs(x)  b = Mul(a, x)  m = ReduceMax<keepdims=0>(x)  c = Cast<to=9>(m)  y = If(c) <{branches}>"
    for seed in range(8):
        model = reordered(model_of("float[2,3] x", body), random.Random(seed).shuffle)
        assert_same(interpreted(model, X)[-1], -(abs(X) + abs(X) * X))


def test_a_long_chain_may_come_backwards_and_a_long_cycle_is_cut_short(model_of):
    body = " ".join(f"x{number + 1} = Identity(x{number})" for number in range(1500))
    assert_same(interpreted(reordered(model_of("float[2,3] x0", body), list.reverse), X)[0], X)
    with pytest.raises(FusileError, match=r"^Identity 'x1': the graph has a cycle.*Neg 'x0', .*, 1494 more$"):
        import_source(model_of("float[2,3] x", f"{body} x0 = Neg(x1500)"))


def test_a_cycle_through_a_subgraph_is_found(model_of):
    branch = "b () => (float[2] p) {p = Neg(z)}"
    with pytest.raises(FusileError, match=r"If 'y': the graph has a cycle.*by way of Abs 'z'"):
        import_source(model_of("bool c", f"y = If(c) <then_branch = {branch}, else_branch = {branch}>  z = Abs(y)"))


def sparse(indices, dims=(2, 3)):
    return onnx.helper.make_sparse_tensor(from_array(np.float32([5, 7]), "w"), from_array(np.array(indices)), dims)


@pytest.mark.parametrize("indices", [[1, 5], [[0, 1], [1, 2]]])
def test_sparse_initializers_and_constants(model_of, indices):
    model = model_of("float[2,3] x", "s = Add(x, w)  y = Add(s, c)")
    model.graph.sparse_initializer.append(sparse(indices))
    model.graph.node.append(onnx.helper.make_node("Constant", [], ["c"], sparse_value=sparse(indices)))
    dense = np.float32([[0, 5, 0], [0, 0, 7]])
    assert_same(interpreted(model, X)[0], X + dense + dense)


@pytest.mark.parametrize(
    ("tensor", "message"),
    [
        (sparse([1, 6]), "an index outside"),
        (sparse([[0, -1], [1, 2]]), "an index outside"),
        (sparse([1]), "for each value"),
        (sparse([1, 2], [2**40]), "too large"),
    ],
)
def test_a_bad_sparse_tensor_names_the_node_that_uses_it(model_of, tensor, message):
    model = model_of("float[2,3] x", "y = Add(x, w)")
    model.graph.sparse_initializer.append(tensor)
    with pytest.raises(FusileError, match=f"Add 'y': the sparse tensor 'w'.*{message}"):
        import_source(model)


def declaring(model, name, shape):
    model.graph.value_info.append(onnx.helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, shape))
    return model


def test_a_contradicted_declaration_is_a_warning_unless_the_import_fails(model_of):
    contradiction = r"Transpose 't' gives 't' the shape \[3, 2\], but the model declares \[2, 3\]"
    with pytest.warns(UserWarning, match=contradiction):
        (y,) = interpreted(declaring(model_of("float[2,3] x", "t = Transpose(x)  y = Neg(t)"), "t", [2, 3]), X)
    assert_same(y, -X.T)
    with pytest.raises(FusileError, match=f"Add 'y'.*do not broadcast; before that, {contradiction}"):
        import_source(declaring(model_of("float[2,3] x", "t = Transpose(x)  y = Add(t, x)"), "t", [2, 3]))


@pytest.mark.parametrize("shape", [[1, 3], ["other", None], None])
def test_a_declaration_that_can_hold_is_no_contradiction(model_of, shape):
    model = declaring(model_of("float[n,3] x", "t = Abs(x)  y = Neg(t)"), "t", shape)
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        assert_same(interpreted(model, X)[0], -abs(X))


def test_sequences(model_of, matches_runtime):
    body = """
        rows = SplitToSequence<keepdims=0>(x)  last_row = SequenceAt(rows, $-1)  count = SequenceLength(rows)
        pairs = SplitToSequence(x, $2)  last_pair = SequenceAt(pairs, $-1)  first_pair = SequenceAt(pairs, $0)
        uneven = SplitToSequence<axis=-1>(x, $[1, 0, 3])  fewer = SequenceErase(uneven, $-2)
        more = SequenceInsert(fewer, x, $1)  joined = ConcatFromSequence<axis=1>(more)
        columns = SplitToSequence<axis=1>(x)  chosen = SequenceAt(columns, i)
        negated = Neg(x)  empty = SequenceEmpty()  one = SequenceInsert(empty, x)  two = SequenceInsert(one, negated)
        same = Identity(two)  built = SequenceConstruct(x, x, negated)  shorter = SequenceErase(built)
        sums = SequenceMap(same, shorter, x) <body = f (float[n,4] a, float[n,4] b, float[n,4] c) => (float[n,4] s) {
            s = Sum(a, b, c)}>
        stacked = ConcatFromSequence<axis=-1, new_axis=1>(sums)
        some = Optional(x)  has = OptionalHasElement(some)  got = OptionalGetElement(some)
        none = Optional<type = float[2]>()  lacks = OptionalHasElement(none)
    """
    feeds = [{"x": random_array((n, 4)), "i": np.array(i)} for n, i in [(1, 0), (4, -1), (5, 2)]]
    model = matches_runtime(model_of("float[n,4] x, int64 i", body), *feeds)
    with pytest.raises(FusileError, match=r"SequenceAt 'last_row'.*out of range"):
        model.execute(random_array((0, 4)), np.array(0))


LOOP_OVER_ROWS = """
    rows = SplitToSequence<keepdims=0>(x, $1)  count = SequenceLength(rows)  empty = SequenceEmpty()
    all, total = Loop(count, "", empty, start) <body = b (int64 i, bool c, seq(float[2,3]) before, float[2,3] h) =>
        (bool d, seq(float[2,3]) after, float[2,3] next) {
        d = Identity(c)  row = SequenceAt(rows, i)  next = Add(h, row)  after = SequenceInsert(before, next)}>
    stacked = ConcatFromSequence<axis=1, new_axis=1>(all)  joined = ConcatFromSequence<axis=-1>(all)
    last = SequenceAt(all, $-1)
"""


def test_a_loop_over_a_list_that_appends_to_another_as_pytorch_exports_it(model_of, matches_runtime):
    feeds = [{"x": random_array((n, 3))} for n in (1, 4)]
    matches_runtime(model_of("float[n,3] x", LOOP_OVER_ROWS, start=X), *feeds)
    for old, new in [("(before, next)", "(before, next, $0)"), ("SequenceAt(rows, i)", "SequenceAt(before, $-1)")]:
        with pytest.raises(FusileError, match=r"Loop 'all'.*needs a fixed trip count"):
            import_source(model_of("float[n,3] x", LOOP_OVER_ROWS.replace(old, new), start=X))


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("s = SequenceConstruct(x)  y = SequenceAt(s, $1)", "SequenceAt 'y': position 1 is out of range"),
        ("s = SequenceConstruct(x)  y = Neg(s)", "Neg 'y': its input 's' is a sequence of float32"),
        ("y = SequenceAt(x, $0)", "SequenceAt 'y': its input 'x' is float32, but opset 18 takes a sequence"),
        ("s = SequenceConstruct(x)  t = SequenceInsert(s, $1)", "SequenceInsert 't'.*cannot take a tensor of int64"),
        ("s = SplitToSequence(x)  y = ConcatFromSequence<axis=0>(s)", "ConcatFromSequence 'y'.*length, n, must be"),
        ("s = SplitToSequence(x, $0)", "SplitToSequence 's': the parts' size must be positive"),
        ("s = SequenceConstruct(x)", "the model's outputs: 's' must be a tensor, but it is a sequence"),
        ("o = Optional<type = float[2]>()  y = OptionalGetElement(o)", "OptionalGetElement 'y': the optional 'o' is"),
    ],
)
def test_a_misused_sequence_names_the_node(model_of, body, message):
    with pytest.raises(FusileError, match=message):
        import_source(model_of("float[n,3] x", body))


def test_a_split_by_a_symbolic_number_of_sizes(model_of, matches_runtime):
    body = """parts = SplitToSequence<axis=1>(x, sizes)  count = SequenceLength(parts)
        first = SequenceAt(parts, $0)  last = SequenceAt(parts, $-1)"""
    model, x = model_of("float[2,n] x, int64[k] sizes", body), np.arange(14, dtype=np.float32).reshape(2, 7)
    matches_runtime(model, *({"x": x, "sizes": np.array(n)} for n in ([2, 1, 4], [7], [0, 7])), interpret=True)
    with pytest.raises(FusileError, match=r"the parts add up to 5.*, but the axis has 7"):
        matches_runtime(model, {"x": x, "sizes": np.array([2, 3])}, interpret=True)
