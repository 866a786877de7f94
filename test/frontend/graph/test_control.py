"""Branches, loops, subgraphs and sizes from data, against Python's own control flow on NumPy arrays."""

import re
import runpy
from pathlib import Path

import numpy as np
import pytest

from fusile import CPU, BufferType, DType, FusileError, Graph, Tensor, TensorType, lang, ops, profiling
from fusile.frontend.graph.control import loop
from fusile.frontend.graph.sizes import size_from
from fusile.passes.graph.cse import Cse
from fusile.testing import check_passes
from support import assert_same, gpu, interpreted, load, outputs, random_array

ROWS, COUNT = TensorType(DType.float32, ["n", 20], "x"), TensorType(DType.int64, [], "k")
W = random_array((20, 20), seed=1) / 4


@lang.op("control_shift", shape=lambda x, **_: x)
def shift(out: lang.Output, x: lang.Input, *, by: float):
    lang.foreach(out, lambda index: x[index] + by)


def assert_all_same(actual, expected):
    for found, wanted in zip(actual, expected, strict=True):
        assert_same(found, wanted, rtol=1e-4, atol=1e-4)


def test_a_size_from_data():
    def forward(x, k):
        before = ops.exp(x)
        size = size_from(k, at_most=x.shape[0])
        return ops.softmax(before[:size], axis=0), before.sum(1), x[size - 2 + ops.arange(2)], x[:size][1]

    graph, x = Graph("sized", forward, [ROWS, COUNT]), random_array((5, 20))
    model = load(graph)
    for k in (2, 5, 3):
        weights = np.exp(np.exp(x[:k]))
        expected = weights / weights.sum(0), np.exp(x).sum(1), x[k - 2 : k], x[1]
        assert_all_same(outputs(model, x, np.array(k)), expected)
        assert_all_same(interpreted(graph, x, np.array(k)), expected)
    for k, problem in {-1: "cannot be negative", 2**62: "can be at most 5", 1: "index 1 is out of range"}.items():
        for run in (model.execute, lambda *inputs: interpreted(graph, *inputs)):
            with pytest.raises(FusileError, match=rf"test_control.py:\d+: .*{problem}"):
                run(x, np.array(k))


def test_an_absurd_size_is_an_error():
    model = load(Graph("vast", lambda k: ops.ones([size_from(k)] * 2), [TensorType(DType.uint64, [1])]))
    for k, problem in {2**64 - 1: "can be at most", 2**40: "too large to address", 2**26: "out of memory"}.items():
        with pytest.raises(FusileError, match=problem):
            model.execute(np.array([k], np.uint64))
    assert [outputs(model, np.array([k], np.uint64))[0].shape for k in (0, 3)] == [(0, 0), (3, 3)]


def branching(x, k):
    doubled = x * 2

    def long(rows):
        inner = ops.cond(k > 3, lambda: rows @ W, lambda: shift(doubled, by=1.0))
        return {"rows": ops.concat([inner, rows[2][None]]), "count": k}

    return tuple(ops.cond(k > 1, long, lambda rows: {"count": 7, "rows": rows[1:]}, x).values())


def test_only_the_taken_branch_runs():
    graph, x = Graph("branching", branching, [ROWS, COUNT]), random_array((3, 20))
    model = load(graph)
    cases = {4: np.concatenate([x @ W, x[2:]]), 2: np.concatenate([x * 2 + 1, x[2:]]), 0: x[1:]}
    for k, rows in cases.items():
        assert_all_same(outputs(model, x, np.array(k)), [np.array(k or 7), rows])
    assert outputs(model, x[:0], np.array(0))[1].shape == (0, 20)
    with pytest.raises(FusileError, match=r"index 2 is out of range for an axis of size 1"):
        model.execute(x[:1], np.array(2))
    assert re.search(r"matmul\n +inside +the first arm of test_control.py:\d+: cond\n", model.explain())


def test_a_known_predicate_folds():
    def forward(x):
        is_long = ops.astype(x.shape[0], DType.int64) > 2
        y = ops.cond(ops.constant(W).sum() < 1e9, lambda: ops.exp(x), lambda: x @ W)
        return ops.cond(is_long, lambda: ops.cond(True, lambda: y + 1, None), lambda: y[5:])

    x = random_array((3, 20))
    model = load(Graph("known", forward, [ROWS]), input_shapes={"x": (3, 20)})
    assert len(model.kernels) == 1
    assert_all_same(outputs(model, x), [np.exp(x) + 1])


def looping(x, k, visits):
    def body(state):
        count, (a, b), history = state
        visits[...] += 1
        _, total = ops.while_loop(lambda s: s[0] < count, lambda s: (s[0] + 1, s[1] + a.sum()), (0, 0.0))
        return count + 1, (b, ops.tanh(a @ W) + x), ops.concat([history, total[None]])

    before = visits + 0
    count, (a, b), history = ops.while_loop(lambda s: s[0] < k, body, (0, (x, -x), ops.zeros([0])))
    return count, a, b, history, visits - before


def test_loops_nest_swap_grow_and_write_buffers():
    graph = Graph("looping", looping, [ROWS, COUNT, BufferType(DType.int32, [1])])
    model, visits = load(graph), np.array([10], np.int32)
    for rows, k in ((2, 3), (0, 2), (3, 0), (1, 6), (2, 1)):
        x = random_array((rows, 20))
        a, b, history = x, -x, []
        for count in range(k):
            a, b, history = b, np.tanh(a @ W) + x, [*history, count * a.sum()]
        expected = np.array(k), a, b, np.array(history, np.float32), np.array([k], np.int32)
        assert_all_same(outputs(model, x, np.array(k), Tensor.from_numpy(visits)), expected)
        assert_all_same(interpreted(graph, x, np.array(k), visits.copy()), expected)
    assert visits == [22]


def stacking(x, k):
    (last,), (sums,) = loop(lambda i, total: (True, [total + x[i]], [total]), [ops.zeros([20])], at_most=x.shape[0])
    _, (collatz,) = loop(
        lambda i, value: (value != 2, [ops.where(value % 2 == 0, value // 2, 3 * value + 1)], [value]),
        [k],
        condition=k > 1,
    )
    return last, sums, collatz


@pytest.mark.parametrize("on_gpu", [False, True])
def test_a_loop_stacks_values(on_gpu):
    model = load(Graph("stacking", stacking, [ROWS, COUNT]), device=gpu() if on_gpu else None)
    for rows, k in ((4, 6), (0, 1), (37, 27)):
        x, collatz = random_array((rows, 20)), [k]
        while collatz[-1] != 1:
            collatz.append(collatz[-1] * 3 + 1 if collatz[-1] % 2 else collatz[-1] // 2)
        assert_all_same(outputs(model, x, np.array(k)), [x.sum(0), x.cumsum(0) - x, np.array(collatz[:-1], np.int64)])
    if on_gpu:
        with pytest.raises(FusileError, match=r"cannot capture: at test_control.py:\d+: .* comes from data"):
            model.capture(x, np.array(3))


def test_a_counted_loop_is_captured_and_reports_a_bad_index():
    def forward(table, first):
        return loop(lambda i, at: (True, [table[at]], [at]), [first], at_most=table.shape[0])[1]

    model = load(Graph("chase", forward, [TensorType(DType.int64, ["n"]), COUNT]), device=gpu())
    replay = model.capture(np.array([2, 0, 3, 1]), np.array(0))
    assert [replay()[0].to_numpy().tolist() for _ in range(2)] == [[0, 2, 3, 1]] * 2
    with pytest.raises(FusileError, match="index 9 is out of range for an axis of size 3"):
        model.execute(np.array([1, 9, 0]), np.array(0))


def test_a_gpu_reports_a_bad_index_after_it_has_waited_for_a_size():
    graph = Graph("late", lambda table, k: table[ops.arange(size_from(k))], [TensorType(DType.int64, ["n"]), COUNT])
    with pytest.raises(FusileError, match="index 2 is out of range for an axis of size 2"):
        load(graph, device=gpu()).execute(np.array([5, 6]), np.array(3))


def test_stacked_rows_must_keep_their_size():
    graph = Graph("uneven", lambda x, k: loop(lambda i: (True, [], [x[: i + 1]]), [], at_most=3)[1], [ROWS, COUNT])
    model, x = load(graph), random_array((2, 20))
    assert_same(outputs(model, x[:1], np.array(0))[0], np.stack([x[:1]] * 3))
    for run in (model.execute, lambda *inputs: interpreted(graph, *inputs)):
        with pytest.raises(FusileError, match="one of its sizes changed from 1 to 2"):
            run(x, np.array(0))


def test_a_subgraph_is_traced_and_lowered_once_and_its_weights_are_packed():
    traces = []

    @ops.subgraph
    def layer(x, weights, *, repeats):
        traces.append(repeats)
        _, y = ops.while_loop(lambda s: s[0] < repeats, lambda s: (s[0] + 1, ops.tanh(s[1] @ weights["w"].T)), (0, x))
        return y[: size_from((y[:, 0] > -2).sum()) - 1]

    weights = [random_array((20, 20), seed=seed) / 4 for seed in range(4)]
    graph = Graph("layers", lambda x: [layer(x, {"w": w}, repeats=2) for w in weights], [ROWS])
    model, x = load(graph, device=CPU()), random_array((3, 20))
    assert traces == [2]
    assert len(model.kernels) == 4 * len({kernel.name for kernel in model.kernels})
    assert "packed at compile time" in model.explain()
    assert "at run time" not in model.explain()
    assert_all_same(outputs(model, x), [np.tanh(np.tanh(x @ w.T) @ w.T)[:2] for w in weights])
    assert "form-fusions" in check_passes(graph, inputs={"x": x})
    with profiling.Profile() as profile:
        model.execute(x)
    assert sum("matmul" in span.name for span in profile.spans) == 8


def test_a_subgraph_has_one_body_for_each_signature():
    scale = ops.subgraph(lambda x, by: x * by)
    graph = Graph("scales", lambda x: [scale(x, 0.0), scale(x, -0.0), scale(x[0], 0.0), scale(x + 1, 0.0)], [ROWS])
    assert str(graph).count("graph.body") == 3
    assert [np.signbit(y).all() for y in interpreted(graph, np.ones((1, 20), np.float32))] == [
        False,
        True,
        False,
        False,
    ]


@pytest.mark.long
def test_passes_are_checked_on_inputs_for_which_the_loops_end():
    graph = Graph("countdown", lambda k: ops.while_loop(lambda s: s != 0, lambda s: s - 1, k), [COUNT])
    assert check_passes(graph, pipeline=[Cse()]) == ["cse"]


def test_a_result_has_no_negative_size_even_if_its_body_never_runs():
    def forward(x, k):
        return loop(lambda i: (True, [], [ops.ones([x.shape[0] - 3])]), [], at_most=size_from(k))[1]

    with pytest.raises(FusileError, match="a size cannot be negative, but one is -1"):
        interpreted(Graph("negative", forward, [ROWS, COUNT]), W[:2], np.array(0))


def test_the_manuals_examples_run(tmp_path):
    page = (Path(__file__).parents[3] / "docs" / "control-flow.md").read_text()
    (tmp_path / "manual.py").write_text("\n".join(re.findall(r"```python\n(.*?)```", page, re.DOTALL)))
    assert "network" in runpy.run_path(str(tmp_path / "manual.py"))


def escaping(x, k, *, as_size):
    kept = []
    ops.cond(k > 0, lambda: kept.append(size_from(k) if as_size else x + 1), lambda: None)
    return x[: kept[0]] if as_size else kept[0] * 2


@ops.subgraph
def recursive(x):
    return recursive(x + 1)


@pytest.mark.parametrize(
    ("forward", "problem"),
    [
        (lambda x, k: ops.cond(k > 0, lambda: x, lambda: x[0]), r"same dtype and rank, but give float32\[n, 20\] and"),
        (lambda x, k: ops.cond(k > 0, lambda: k, lambda: 0.5), "same dtype and rank"),
        (lambda x, k: ops.cond(k > 0, lambda: (x, x), lambda: x), r"gives \(a value, a value\), but the other"),
        (lambda x, k: ops.cond(k, lambda: x, lambda: x), "a condition must be one bool, but this is int64"),
        (lambda x, k: ops.cond(k > 0, lambda: x, lambda: x, x), "cannot call <lambda> with 1 argument"),
        (lambda x, k: ops.cond(k > 0, x, x), "not a callable"),
        (lambda x, k: ops.cond(k > 0, lambda: x @ x[0, :3], lambda: x), "matmul: "),
        (lambda x, k: ops.while_loop(lambda s: k > 0, lambda s: s.sum(), x), "must keep its dtype and rank"),
        (lambda x, k: ops.while_loop(lambda s: k > 0, lambda s: s[0], (x, k)), "the state is .* but body_fn gives"),
        (lambda x, k: ops.while_loop(lambda s: True, lambda s: s + 1, x), "never ends"),
        (lambda x, k: escaping(x, k, as_size=False), "multiply: this value was made inside a branch"),
        (lambda x, k: escaping(x, k, as_size=True), "exists only inside its branch"),
        (lambda x, k: recursive(x), "does a function call itself"),
        (lambda x, k: ops.subgraph(lambda options: x)({1, 2}), "must be a tensor or hashable"),
        (lambda x, k: size_from(x[0, 0]), "integers or bools"),
    ],
)
def test_a_mistake_names_its_line_and_leaves_the_graph_usable(forward, problem):
    with Graph("mistaken", input_types=[ROWS, COUNT]) as graph:
        with pytest.raises(FusileError, match=rf"^test_control.py:\d+: .*{problem}"):
            forward(*graph.inputs)
        graph.output(graph.inputs[0] + 1)
    assert_same(interpreted(graph, W, np.array(1))[0], W + 1)


@pytest.mark.parametrize(
    ("old", "new", "problem"),
    [
        (r"binds \[size\d+\] at_most", "binds [n] at_most", "'n' is already bound"),
        (r"    graph.sizes %\d+ binds \[holds.*\n", "", "is not in the shape of any input"),
        (r'else "else\d+"', 'else "other"', "no earlier graph.body is named 'other'"),
        (r" binds \[size\d+\] :", " :", "cannot be"),
        (r'(graph.body ("else\d+").*\n)', r"\1graph.call to \2\n", "no earlier graph.body is named 'else"),
    ],
)
def test_edited_ir_is_refused(old, new, problem, tmp_path):
    graph = Graph("edited", lambda x, k: ops.cond(k > 0, lambda: x[: size_from(k, 9)], lambda: x), [ROWS, COUNT])
    (tmp_path / "edited.mlir").write_text(re.sub(old, new, str(graph)))
    with pytest.raises(FusileError, match=problem):
        load(tmp_path / "edited.mlir")
