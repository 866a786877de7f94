"""`checked=True` finds each stray access and unwritten element at its line, and changes no right result."""

import inspect
import re

import numpy as np
import pytest

from fusile import DType, FusileError, TensorType, lang, ops
from support import assert_same, graph_of, load, outputs, random_array

FAULTS = []


def fault(message):
    """The line that the message must show ends with `# here`. The tensors are 3 by 21."""
    return lambda function: FAULTS.append(pytest.param(function, message, id=function.__name__))


@fault("it reads index 21 on axis 1 of x, whose size is 21")
def read_past_a_row(out, x):
    lang.foreach(out, lambda i: x[i[0], i[1] + 1])  # here


@fault("it reads index -1 on axis 0 of x, whose size is 3")
def read_before_the_start(out, x):
    lang.foreach(out, lambda i: x[i[0] - 1, i[1]])  # here


@fault("it writes index 21 on axis 1 of out, whose size is 21")
def vector_store_without_a_mask(out, x):
    for row in range(x.shape[0]):
        for start in range(0, x.shape[1], 8):
            out[row, start + lang.lanes(8)] = 0  # here


@fault("it writes index 1000000000000 on axis 0 of out")
def index_from_data(out, x):
    lang.foreach(out, lambda i: 0)
    lang.atomic_add(out, (int(x[0, 0] > -100) * 10**12, 0), 1)  # here


@fault("it reads offset 63 of x, whose size is 63")
def pointer_past_the_end(out, x):
    lang.foreach(out, lambda i: x.pointer(*i)[1])  # here


@fault("it writes index 4 on axis 0 of a local, whose size is 4")
def local_too_small(out, x):
    tile = lang.local(x.dtype, [4])
    for i in range(x.shape[1]):
        tile[i] = x[0, i]  # here
    lang.foreach(out, lambda i: tile[0])


@fault("it reads index 21 on axis 1 of x")
def search_without_an_end(out, x):
    i = 0
    while x[0, i] < 100:  # here
        i += 1
    lang.foreach(out, lambda _: i)


@fault(r"out\[0, 0\] is read before it is written")
def accumulates_without_a_start(out, x):
    for i in range(x.shape[1]):
        out[0, 0] += x[0, i]  # here


@fault(r"out\[1, 20\] is never written")
def skips_an_element(out, x):
    for row in lang.parallel_range(x.shape[0]):
        for column in lang.vector_range(x.shape[1] - (row == 1)):
            out[row, column] = x[row, column]


@pytest.mark.parametrize(("function", "message"), FAULTS)
def test_fault(function, message):
    @lang.op("faulty", shape=lambda x: x)
    def faulty(out: lang.Output, x: lang.Input):  # here
        function(out, x)

    x, ids = random_array((3, 21)), np.arange(3)
    graph = graph_of(lambda x, ids: faulty(-x[ids]) * 2, x, ids, shapes=[["n", "m"], ["n"]])
    model = load(graph, checked=True)
    with pytest.raises(FusileError) as caught:
        model.execute(x, ids)
    lines, first = inspect.getsourcelines(function if "# here" in inspect.getsource(function) else test_fault)
    number, line = next((n, line.strip()) for n, line in enumerate(lines, first) if line.endswith("# here\n"))
    heading, shown, caret = str(caught.value).splitlines()
    assert re.match(rf"test_checked_mode\.py:{number}: faulty: {message}", heading), heading
    assert (shown.strip(), caret.strip()) == (line, "^")


def test_right_kernels_keep_their_results_their_fusion_and_the_gathers_message():
    @lang.op("masked_sums", shape=lambda x: TensorType(x.dtype, x.shape[:1]))
    def masked_sums(out: lang.Output, x: lang.Input):
        for row in lang.parallel_range(x.shape[0]):
            totals = lang.splat(0, x.dtype, 8)
            for start in range(0, x.shape[1], 8):
                x.prefetch(row + 9, start)
                if (column := start + lang.lanes(8)) < x.shape[1]:
                    totals += x[row, column]
            out[row] = lang.reduce_lanes(totals, lambda a, b: a + b)

    def forward(x, ids):
        return masked_sums(x[ids] * 2) + 1, ops.relu(x @ ops.constant(weights)), x @ x.T

    x, weights, ids = random_array((7, 21)), random_array((21, 35), seed=1), np.array([6, 0, 3])
    graph = graph_of(forward, x, ids, shapes=[["n", 21], ["k"]])
    plain, checked = (load(graph, checked=checked) for checked in (False, True))
    assert set(checked.kernels) == set(plain.kernels)
    for rows in (x, x[:1], x[:0]):
        some = ids[ids < len(rows)]
        for ours, theirs in zip(outputs(checked, rows, some), outputs(plain, rows, some), strict=True):
            assert_same(ours, theirs)
    with pytest.raises(FusileError, match="index 6 is out of range for an axis of size 2"):
        checked.execute(x[:2], ids[:1])
    assert_same(outputs(checked, x, ids)[0], outputs(plain, x, ids)[0])


def test_a_scalar_output_that_a_branch_leaves_out():
    @lang.op("if_positive", shape=lambda x: TensorType(DType.int8, []))
    def if_positive(out: lang.Output, x: lang.Input):
        if x[()] > 0:
            out[()] = 1

    model = load(graph_of(if_positive, np.array(1)), checked=True)
    assert outputs(model, np.array(1)) == [1]
    with pytest.raises(FusileError, match=r"out\[\] is never written"):
        model.execute(np.array(0))
