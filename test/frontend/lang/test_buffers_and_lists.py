"""Ops that update buffers, and ops that take or give lists of tensors."""

import numpy as np
import pytest

from fusile import BufferType, DType, FusileError, Graph, Tensor, TensorType, lang, ops
from support import assert_same, graph_of, load, outputs, random_array, run

VECTOR = [BufferType(DType.float32, ["n"]), TensorType(DType.float32, ["n"])]


@lang.op("accumulate")
def accumulate(total: lang.InOut, x: lang.Input) -> None:
    lang.foreach(total, lambda index: total[index] + x[index])


@lang.op("swap_in", shape=lambda x, state: x)
def swap_in(old: lang.Output, x: lang.Input, state: lang.InOut) -> None:
    for i in range(x.shape[0]):
        old[i], state[i] = state[i], x[i]


def updated(forward, state, x):
    model, tensor = load(Graph("test", forward, VECTOR)), Tensor.from_numpy(state.copy())
    results = outputs(model, tensor, x)
    return len(model.kernels), tensor.to_numpy(), *results


def test_equal_updates_all_happen_and_take_a_prologue():
    def forward(state, x):
        assert accumulate(state, x * 2) is None
        accumulate(state, x)
        accumulate(state, x)

    state, x = np.float32(np.arange(21)), np.float32(np.arange(21) ** 2)
    count, after = updated(forward, state, x)
    assert count == 3
    assert_same(after, state + 4 * x)


def test_reads_see_the_updates_before_them_and_no_others():
    def forward(state, x):
        before, doubled = ops.buffer_load(state), state * 2
        old = swap_in(x, state)
        return before, old + before[::-1], old + doubled[::-1], old + state, state + 0

    state, x = random_array(19), random_array(19, seed=1)
    _, after, *results = updated(forward, state, x)
    assert_same(after, x)
    assert_same(np.stack(results), np.stack([state, state + state[::-1], state + 2 * state[::-1], state + x, x]))


@pytest.mark.parametrize("through", [lambda x: x, lambda x: x[::-1], lambda x: x[::-1] * 2])
def test_an_input_that_comes_from_the_buffer_keeps_its_old_elements(through):
    state = random_array(37)
    _, after = updated(lambda state, x: accumulate(state, through(ops.buffer_load(state))), state, state)
    assert_same(after, state + through(state))


def test_an_update_happens_although_its_output_is_unused_or_empty():
    @lang.op("bump", shape=lambda state: TensorType(DType.int8, [0]))
    def bump(nothing: lang.Output, state: lang.InOut):
        lang.foreach(state, lambda index: state[index] + 1)

    def forward(state, x):
        swap_in(x, state)
        return bump(state)

    x = random_array(5)
    assert_same(updated(forward, random_array(5, seed=1), x)[1], x + 1)


def test_an_update_takes_an_epilogue_and_survives_saving(tmp_path):
    Graph("test", lambda state, x: swap_in(-x, state) * 3, VECTOR).save(tmp_path / "update.mlir")
    model = load(tmp_path / "update.mlir")
    state, x = Tensor.from_numpy(np.ones(4, np.float32)), random_array(4)
    assert len(model.kernels) == 1
    assert_same(outputs(model, state, x)[0], np.full(4, 3, np.float32))
    assert_same(state.to_numpy(), -x)


def test_only_a_buffer_can_be_updated(tmp_path):
    @lang.op("exchange")
    def exchange(first: lang.InOut, second: lang.InOut): ...

    with pytest.raises(FusileError, match=r"lists\.py:\d+: accumulate: it updates 'total' in place.*BufferType"):
        Graph("test", lambda state, x: accumulate(x, x), VECTOR)
    with pytest.raises(FusileError, match=r"cannot also be another of its lang.InOut"):
        Graph("test", lambda state, x: exchange(state, state), VECTOR)
    text = str(Graph("test", lambda state, x: swap_in(x, state), VECTOR))
    (tmp_path / "wrong.mlir").write_text(text.replace('update "swap_in" %1, %0', 'update "swap_in" %0, %1'))
    with pytest.raises(FusileError, match=r"needs a buffer for each lang.InOut"):
        load(tmp_path / "wrong.mlir")


def total(x):
    result = 0
    for position in range(x.size):
        result += x[lang.unravel(position, x.shape)]
    return result


@lang.op("totals", shape=lambda xs, bias: TensorType(bias.dtype, [len(xs)]))
def totals(out: lang.Output, xs: list[lang.Input], bias: lang.Input) -> None:
    for number, x in enumerate(xs):
        out[number] = total(x) + bias[()]


def test_a_list_of_inputs_of_different_shapes_fuses():
    def forward(a, b, c):
        return totals([a * 2, b.T, c], c) + 1

    a, b, c = np.arange(5), np.arange(6).reshape(2, 3), np.array(7)
    model = load(graph_of(forward, a, b, c, shapes=[["n"], [2, "m"], []]))
    assert len(model.kernels) == 1
    assert_same(outputs(model, a, b, c)[0], np.array([20, 15, 7]) + 8)


def test_the_only_list_can_be_given_as_separate_tensors_or_be_empty():
    def forward(a, b):
        return *ops.custom("totals", [a, a, b]), *ops.custom("totals", [[a], b]), totals(a, b), totals([], b)

    results = run(forward, np.arange(5), np.array(1))
    assert [x.tolist() for x in results] == [[11, 11], [11], [11], []]


def test_several_lists_and_a_list_of_outputs(tmp_path):
    @lang.op("offset_each", shape=lambda xs, *offsets: xs)
    def offset_each(outs: "list[lang.Output]", xs: list[lang.Input], *offsets: lang.Input):
        for out, x in zip(outs, xs, strict=True):
            lang.foreach(out, lambda index, x=x: x[index] + sum(total(each) for each in offsets))

    a, b = np.arange(3), np.arange(4).reshape(2, 2)
    graph_of(lambda a, b: (*offset_each([a, b], a), *offset_each([a], b, a)), a, b).save(tmp_path / "lists.mlir")
    for result, expected in zip(outputs(load(tmp_path / "lists.mlir"), a, b), [a + 3, b + 3, a + 9], strict=True):
        assert_same(result, expected)
    with pytest.raises(FusileError, match="takes 2 lists of tensors"):
        graph_of(lambda a, b: offset_each(a, b), a, b)
    with pytest.raises(FusileError, match=r"takes at least 1 inputs \(xs, bias\), but got 0"):
        graph_of(lambda a: totals(), a)
