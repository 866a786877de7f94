"""The pass checker names passes that are wrong on purpose, and lets through those that only round differently."""

from dataclasses import dataclass

import numpy as np
import pytest
from xdsl.dialects import arith, math
from xdsl.passes import ModulePass
from xdsl.rewriter import Rewriter

from fusile import BufferType, DType, FusileError, Graph, TensorType, dim, lang, ops
from fusile.engine.sources import import_source
from fusile.ir import graph
from fusile.ir.index_map import IndexMap
from fusile.ir.structure import erase
from fusile.passes import default_pipeline
from fusile.testing import check_passes
from support import random_array

F32, I32 = DType.float32, DType.int32
VECTOR, MATRIX = TensorType(F32, ["n"], "x"), TensorType(F32, ["n", "m"], "x")
GRAPH_PASSES = default_pipeline().names[: default_pipeline().names.index("bufferize")]


@dataclass(frozen=True)
class Edit(ModulePass):
    """Calls a function on each op of a class."""

    name = "edit"
    kind: type
    change: object

    def apply(self, ctx, op):
        found = [inner for inner in op.walk() if isinstance(inner, self.kind)]
        assert found
        for inner in found:
            self.change(inner)


@dataclass(frozen=True)
class Become(ModulePass):
    """Swaps the whole graph for another."""

    name = "become"
    other: Graph

    def apply(self, ctx, op):
        function = graph.function_of(import_source(self.other).module)
        function.detach()
        erase(graph.function_of(op))
        op.body.block.add_op(function)


def check_rewrite(before, after, *types, inputs=None):
    return check_passes(Graph("g", before, types), [Become(Graph("g", after, types))], inputs)


def test_it_names_the_first_wrong_pass_the_element_and_both_values():
    wrong = Edit(arith.MaximumfOp, lambda op: Rewriter.replace_op(op, arith.MinimumfOp(*op.operands)))
    pipeline = default_pipeline().insert_before("form-fusions", wrong)
    model = Graph("g", lambda x: (x, ops.maximum(x, 2.0)), [TensorType(F32, [2, 2], "x")])
    with pytest.raises(FusileError) as caught:
        check_passes(model, pipeline, {"x": np.float32([[2, 2], [7, 5]])})
    assert str(caught.value) == (
        "the pass 'edit' changed the result: output 'output1' at [1, 0] was 7.0 and is now 2.0; "
        "2 of its 4 elements changed\nThis is on the given inputs."
    )


def through(x, dtype):
    return x.astype(dtype).astype(x.dtype)


def sum_of_several(x):
    return ops.where(ops.greater(x.shape[0], 1), ops.sum(x, axis=0), 0.0)


WRONG = {
    "a zero's sign": (lambda x: x + 0.0, lambda x: x, r"was 0\.0 and is now -0\.0"),
    "NaN": (lambda x: x - x, lambda x: ops.full(x.shape, 0.0, dtype=F32), r"was nan and is now 0\.0"),
    "NaN in a maximum": (lambda x: ops.maximum(x, 1.0), lambda x: ops.where(x > 1, x, 1.0), "was nan and is now 1"),
    "infinity": (lambda x: x, lambda x: ops.clip(x, -1e30, 1e30), "was -?inf and is now"),
    "a dropped cast": (lambda x: through(x, DType.float16), lambda x: x, "elements changed"),
    "a nearly right constant": (lambda x: x / 3, lambda x: x * 0.33333, "where rounding explains"),
    "a sum in half precision": (ops.sum, lambda x: ops.sum(through(x, DType.float16)), "where rounding explains"),
    "a lost last term": (lambda x: ops.sum(x, axis=1), lambda x: ops.sum(x[:, :-1], axis=1), "changed"),
    "only beyond one vector": (lambda x: ops.max(x, axis=1), lambda x: ops.max(x[:, :8], axis=1), "changed"),
    "only at size one": (lambda x: ops.sum(x, axis=0), sum_of_several, "n=1"),
    "only on positive numbers": (lambda x: ops.sum(ops.log(x)), lambda x: ops.sum(ops.log2(x)), "positive floats"),
    "swapped sizes": (lambda x: x, lambda x: x.T, r"it gave output 'output0': float32\[\d, \d\], and now gives"),
    "a lost output": (lambda x: (x, -x), lambda x: x, "it gave .*'output1'.* and now gives"),
    "a tie": (lambda x: ops.argmax(ops.sign(x[0])), lambda x: ops.argmax(x[0]), r"was \d+ and is now \d+"),
}


@pytest.mark.parametrize("case", WRONG)
def test_a_wrong_rewrite_is_found(case):
    before, after, message = WRONG[case]
    with pytest.raises(FusileError, match=f"(?s)the pass 'become' changed the result: .*{message}"):
        check_rewrite(before, after, MATRIX)


def test_large_integers_are_compared_exactly():
    wide = TensorType(DType.int64, [1], "x")
    with pytest.raises(FusileError, match=f"was {2**62} and is now {2**62 + 1}"):
        check_rewrite(lambda x: x, lambda x: x + 1, wide, inputs={"x": np.int64([2**62])})


def reordered_sum(x):
    return ops.sum(x[:, ::-1][:, 1::3], axis=1) + ops.sum(x[:, ::-1][:, ::3], axis=1) + ops.sum(x[:, ::-1][:, 2::3], 1)


def centred(x):
    return x - ops.mean(x, axis=1, keepdims=True)


ROUNDING = {
    "a reordered sum": (lambda x: ops.sum(x, axis=1), reordered_sum),
    "a sum that cancels": (lambda x: ops.sum(centred(x), axis=1), lambda x: reordered_sum(centred(x))),
    "its sign": (lambda x: ops.sum(centred(x), axis=1) > 0, lambda x: reordered_sum(centred(x)) > 0),
    "an amplified sum": (lambda x: ops.sin(ops.sum(x, axis=1) * 900), lambda x: ops.sin(reordered_sum(x) * 900)),
    "a split matmul": (lambda x: x @ x.T, lambda x: x[:, :40] @ x.T[:40] + x[:, 40:] @ x.T[40:]),
    "a reciprocal": (lambda x: x / 3, lambda x: x * (1 / 3)),
}


@pytest.mark.parametrize("dtype", [F32, DType.float64], ids=str)
@pytest.mark.parametrize("case", ROUNDING)
def test_other_rounding_is_allowed(case, dtype):
    before, after = ROUNDING[case]
    assert check_rewrite(before, after, TensorType(dtype, ["n", 99])) == ["become"]


@pytest.mark.parametrize("dtype", [DType.float16, DType.bfloat16], ids=str)
def test_narrow_floats_have_their_own_tolerance(dtype):
    tensor = TensorType(dtype, [50, 20])
    assert check_rewrite(lambda x: x / 3, lambda x: x * (1 / 3), tensor) == ["become"]
    with pytest.raises(FusileError, match="changed the result"):
        check_rewrite(lambda x: x / 3, lambda x: x * 0.3, tensor)


def test_a_lost_write_to_a_buffer_is_found_and_the_given_array_is_left_alone():
    def forward(state):
        state[...] = state[...] + 1
        return ops.constant(np.float32(0))

    given = np.float32([5, 6])
    with pytest.raises(FusileError, match=r"buffer 'state' at \[0\] was 6.0 and is now 5.0"):
        check_passes(
            Graph("g", forward, [BufferType(F32, [2], "state")]), [Edit(graph.WriteOp, erase)], {"state": given}
        )
    assert given.tolist() == [5, 6]


def test_a_view_that_leaves_its_source_is_blamed_on_its_pass():
    def shift(view):
        view.set("map", IndexMap.over(view.type.shape, lambda at: (at[0] + 2,)))

    with pytest.raises(FusileError, match="'edit' changed the result: the graph no longer runs: IndexError"):
        check_passes(Graph("g", lambda x: x[1:], [TensorType(F32, [5])]), [Edit(graph.ViewOp, shift)])


def test_each_integer_input_gets_the_widest_valid_range():
    words, kinds = random_array((500, 3)), random_array((2, 3), seed=1)

    def embed(limit):
        return lambda a, b: ops.take(words, ops.minimum(a, limit), axis=0) + ops.take(kinds, b, axis=0)

    with pytest.raises(FusileError, match="changed the result"):
        check_rewrite(embed(10**6), embed(50), TensorType(I32, ["n"]), TensorType(I32, ["n"]))


@pytest.mark.parametrize(
    ("types", "function"),
    [
        ([MATRIX], lambda x: x[300]),
        ([VECTOR], lambda x: x.reshape((-1, 12))),
        ([TensorType(F32, [dim("n") * 2 - 150])], lambda x: x),
    ],
    ids=["large", "divisible", "offset"],
)
def test_sizes_are_found_that_the_graph_allows(types, function):
    with pytest.raises(FusileError, match="changed the result"):
        check_rewrite(function, lambda x: -function(x), *types)


def test_an_attention_mask_does_not_hide_a_change():
    def masked(activation):
        return lambda x, mask: ops.softmax(activation(x) + (1 - mask.astype(F32)) * np.finfo(np.float32).min)

    with pytest.raises(FusileError, match="changed the result"):
        check_rewrite(masked(ops.erf), masked(ops.tanh), TensorType(F32, [40]), TensorType(I32, [40]))


def test_a_graph_that_gives_only_nan_does_not_pass():
    with pytest.raises(FusileError, match="cannot check the passes, since every result is NaN"):
        check_passes(Graph("g", lambda x: ops.asin(x * x + 2), [VECTOR]))


def test_a_graph_that_random_inputs_cannot_run_does_not_pass():
    def forward(x, index):
        return ops.take(x, index - 70_000, axis=0)

    model = Graph("g", forward, [VECTOR, TensorType(I32, ["k"], "index")])
    with pytest.raises(FusileError, match=r"(?s)cannot check the passes.*out of range.*give them"):
        check_passes(model)
    assert check_passes(model, inputs={"index": np.int32([70_000, 69_999])}) == GRAPH_PASSES


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"inputs": {"y": np.float32([1])}}, r"no input 'y'; it takes \['x'\]"),
        ({"inputs": {"x": np.float64([1])}}, r"input 'x' must be float32\[n\], but it is float64\[1\]"),
        ({"inputs": {"x": np.float32([[1]])}}, r"input 'x' has shape \[n\]"),
        ({"inputs": [np.float32([1])]}, "inputs must be a dict"),
        ({"pipeline": []}, "there is no graph pass to check"),
        ({"pipeline": ["cse"]}, "a pipeline is a list of passes"),
        ({"pipeline": [Edit(graph.FuncOp, erase)]}, "'edit' changed the result: the graph no longer runs"),
    ],
)
def test_misuse_is_a_clear_error(arguments, message):
    with pytest.raises(FusileError, match=message):
        check_passes(Graph("g", ops.exp, [VECTOR]), **arguments)


@lang.op("checker_ramp", shape=lambda x, step: (TensorType(F32, [x.shape[0] + 1]), x))
def ramp(steps: lang.Output, scaled: lang.Output, x: lang.Input, *, step: float) -> None:
    lang.foreach(steps, lambda index: index[0].astype(F32) * step)
    lang.foreach(scaled, lambda index: x[index] * step)


@lang.op("checker_count", shape=lambda counts, x: ())
def count(counts: lang.InOut, x: lang.Input) -> None:
    for i in range(x.shape[0]):
        counts[x[i]] += 1


def test_custom_ops_run_with_their_parameters():
    model = Graph("g", lambda x: ramp(ops.exp(x).reshape(-1), step=0.5), [MATRIX])
    assert check_passes(model) == GRAPH_PASSES
    wrong = Edit(graph.CustomOp, lambda op: op.set("parameters", (("step", 2.0),)))
    with pytest.raises(FusileError, match=r"output 'output0' at \[1\] was 0.5 and is now 2.0"):
        check_passes(model, [wrong])


def test_an_op_that_updates_a_buffer_runs_in_place_and_within_bounds():
    def forward(counts, x):
        count(counts, x)
        return x

    model = Graph("g", forward, [BufferType(I32, [4], "counts"), TensorType(I32, ["n"], "x")])
    assert check_passes(model) == GRAPH_PASSES
    inputs = {"counts": np.int32([0, 0, 0, 10]), "x": np.int32([3, 3])}
    with pytest.raises(FusileError, match=r"buffer 'counts' at \[3\] was 12 and is now 10"):
        check_passes(model, [Edit(graph.UpdateOp, erase)], inputs)


def test_a_wrong_pass_after_fusion_is_found():
    wrong = Edit(math.TanhOp, lambda op: op.result.replace_all_uses_with(op.operand))
    model = Graph("g", lambda x: ops.tanh(x @ random_array((8, 20))), [TensorType(F32, ["n", 8])])
    with pytest.raises(FusileError, match="'edit' changed the result"):
        check_passes(model, default_pipeline().insert_after("form-fusions", wrong))


def attention(ids, cache):
    x = ops.layer_norm(ops.take(random_array((30, 24)), ids, axis=0))
    scores = ops.softmax(x @ random_array((24, 24), seed=1) @ x.T)
    cache[...] = cache[...] * 0.5 + ops.sum(ops.gelu(scores @ x) ** 2, axis=0)
    return scores, ops.argmax(ops.pad(scores, 1), axis=1), cache[::-1]


MODELS = {
    "attention": (attention, [TensorType(I32, ["n"]), BufferType(F32, [24])]),
    "a long sum": (lambda x: (ops.sum(x), ops.argmax(x)), [TensorType(F32, [1 << 18])]),
    "narrow floats": (lambda x: ops.softmax(x @ x.T) ** 2, [TensorType(DType.bfloat16, ["n", "m"])]),
    "integers": (lambda x, y: ops.concat([x // y, x.T.T << 3]), [TensorType(DType.uint8, ["n", "m"])] * 2),
    "scalars": (lambda x, flag: ops.where(flag, x, 1 / x), [TensorType(F32, []), TensorType(DType.bool, [])]),
    "no inputs": (lambda: ops.sin(ops.arange(9).astype(F32)), []),
}


@pytest.mark.parametrize("name", MODELS)
def test_the_default_pipeline_keeps_the_result(name):
    assert check_passes(Graph("g", *MODELS[name])) == GRAPH_PASSES
