"""Each misuse of the library is an error that shows the user's line."""

import re

import pytest

from fusile import DType, FusileError, Graph, InferenceSession, TensorType, lang, library
from fusile.library import SUM, Monoid, matmul, reduce, rowwise

F32 = DType.float32


def add(a, b):
    return a + b


def scratch(*shape, dtype=F32):
    return lang.scratch(dtype, shape)


IN_A_ROW = [
    (lambda row, x: row.reduce(x, SUM), "takes a tensor or a function"),
    (lambda row, x: row.reduce(add, x), "takes a Monoid first"),
    (lambda row, x: row.reduce(SUM, scratch(4, 5)), r"runs over the shape \[n, 4\], but the tensor is float32\[4, 5\]"),
    (lambda row, x: row.reduce(SUM, lambda index: None), "must give a number or a tuple of numbers, but gave None"),
    (lambda row, x: row.reduce(Monoid(0, lambda a, b: (a, b)), x), r"combine \(.*\) gives a state of 2, but .* has 1"),
    (lambda row, x: row.reduce(Monoid((0, 0), add), x), "enter gives a state of 1, but its identity has 2"),
    (lambda row, x: row.reduce(Monoid(0, lambda a, b: a > b), x), "turns float32 into bool"),
    (lambda row, x: row.reduce(Monoid(0, lambda a, b: a.astype(DType.float64)), x), "turns float32 into float64"),
    (lambda row, x: row.reduce(Monoid(0, lambda a, b: a / b), lambda index: index[0]), "turns int64 into float64"),
    (lambda row, x: row.reduce(Monoid(0.5, add), lambda index: index[0]), "identity 0.5 does not fit in int64"),
    (lambda row, x: row.reduce(Monoid(0, lambda a: a), x), "takes 1 positional argument but 2"),
    (lambda row, x: row.reduce(Monoid("zero", add), x), "identity must be a Python number"),
    (lambda row, x: row.reduce(Monoid(0, "+"), x), "combine must be a function"),
    (lambda row, x: row.reduce(SUM, lambda index: (x[index], 1)), "takes one number for each element"),
    (lambda row, x: row.map(lambda index: "text"), "must give a number"),
    (lambda row, x: row.emit(x, lambda index: 0), "x is an input"),
    (lambda row, x: row.emit(lambda index: 0, x), "takes the tensor to store into first"),
    (lambda row, x: row.emit(scratch(4), x), "emit runs over the shape"),
    (lambda row, x: row.emit(scratch(*x.shape), lambda index: None), "must return the element"),
    (lambda row, x: row.each(x), "each takes a function"),
]
IN_AN_OP = [
    (lambda out, x: rowwise(x, print, axis=2), "the axis 2 for a shape of rank 2; use -2 to 1"),
    (lambda out, x: rowwise(x, print, axis=(0, 1)), r"the axis \(0, 1\)"),
    (lambda out, x: rowwise((), print), "it has no rows"),
    (lambda out, x: rowwise(4, print), "takes a tensor or a shape"),
    (lambda out, x: rowwise(x, out), "takes a function of one Row"),
    (lambda out, x: rowwise(x, lambda row: row.reduce(SUM, x)), "returns nothing; use row.emit"),
    (lambda out, x: reduce(SUM, lambda index: 1), "needs the shape"),
    (lambda out, x: reduce(SUM, x, [3]), r"runs over the shape \[3\]"),
    (lambda out, x: matmul(out, x, x), r"inner dimensions differ: float32\[n, 4\] @ float32\[n, 4\]"),
    (lambda out, x: matmul(out, x, scratch(4)), "takes matrices"),
    (lambda out, x: matmul(out, x, scratch(2, 4, 4)), "batch dimensions differ"),
    (lambda out, x: matmul(out, x, scratch(4, 4, dtype=DType.float64)), "numbers of one dtype"),
    (
        lambda out, x: matmul(out, x, scratch(4, 5)),
        r"gives float32\[n, 5\], and cannot store that into float32\[n, 4\]",
    ),
    (lambda out, x: matmul(scratch(*x.shape, dtype=DType.int64), x, scratch(4, 4)), "cannot store that into int64"),
    (lambda out, x: matmul(out, out, scratch(4, 4)), "cannot store into one of its operands"),
    (lambda out, x: matmul(x, out, scratch(4, 4)), "x is an input"),
    (lambda out, x: matmul(out, x, 2.0), "takes an op's tensors or scratch memory"),
]
IN_A_GRAPH = [
    (lambda x: matmul(x, x), "inner dimensions differ"),
    (lambda x: rowwise(x, print), "only works in the code of a lang.op"),
    (lambda x: reduce(library.MAX, x), "only works in the code of a lang.op"),
    (lambda x: Monoid((), add), "identity must be a Python number"),
]


def assert_fails_at(culprit, message, forward):
    with pytest.raises(FusileError) as caught:
        InferenceSession().load(Graph("test", forward, [TensorType(F32, ["n", 4])]))
    assert re.match(rf"test_mistakes.py:{culprit.__code__.co_firstlineno}: .*{message}", str(caught.value))


def op_of(code):
    @lang.op("test_mistake", shape=lambda x: x)
    def mistaken(out: lang.Output, x: lang.Input):
        code(out, x)

    return mistaken


@pytest.mark.parametrize(("code", "message"), IN_A_ROW)
def test_in_a_row(code, message):
    assert_fails_at(code, message, op_of(lambda out, x: rowwise(x, lambda row: code(row, x))))


@pytest.mark.parametrize(("code", "message"), IN_AN_OP)
def test_in_an_op(code, message):
    assert_fails_at(code, message, op_of(code))


@pytest.mark.parametrize(("code", "message"), IN_A_GRAPH)
def test_in_a_graph(code, message):
    assert_fails_at(code, message, code)
