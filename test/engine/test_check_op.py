"""`check_op` passes right ops, and fails each kind of wrong one."""

import numpy as np
import pytest

from fusile import DType, FusileError, TensorType, lang
from fusile.testing import check_op
from support import random_array


@lang.op("scale_by", shape=lambda x, **_: x)
def scale_by(out: lang.Output, x: lang.Input, *, factor=2) -> None:
    lang.foreach(out, lambda index: x[index] * factor)


@lang.op("add_all", shape=lambda total, xs: TensorType(DType.bool, []))
def add_all(was_zero: lang.Output, total: lang.InOut, xs: list[lang.Input]) -> None:
    was_zero[()] = total[0] == 0
    for x in xs:
        for i in range(x.shape[0]):
            total[0] += x[i]


def add_all_in_numpy(total, xs):
    was_zero = total[0] == 0
    total += sum(x.sum() for x in xs)
    return was_zero


def test_right_ops_pass():
    special = np.float16([np.nan, np.inf, -0.0, 60000, 0.1])
    check_op(scale_by, lambda x, factor: x * factor, special, parameters={"factor": 3})
    check_op(scale_by, lambda x, factor: x * factor, random_array((2, 9), DType.int8), shapes=[["n", 9]])
    total = np.zeros(1, np.float32)
    check_op(add_all, add_all_in_numpy, total, [random_array(3), random_array(8)])
    assert total[0] == 0


@pytest.mark.parametrize(
    ("reference", "problem"),
    [
        (lambda x, factor: np.where(x == 2, 5, x * 2), r"out\[2\] is 4.0, but should be 5.0; 1 of 4 elements"),
        (lambda x, factor: x * 2 + np.nan, r"out\[0\] is 0.0, but should be nan; 4 of 4"),
        (lambda x, factor: x[None] * 2, r"shape \(4,\), but the reference's has \(1, 4\)"),
        (lambda x, factor: (x * 2, x), "has 1 outputs, but its reference gives 2"),
    ],
)
def test_a_wrong_result_fails(reference, problem):
    with pytest.raises(AssertionError, match=problem):
        check_op(scale_by, reference, np.arange(4, dtype=np.float32))


def test_integers_are_exact_and_buffers_count():
    with pytest.raises(AssertionError, match=r"out\[0\]"):
        check_op(scale_by, lambda x, factor: x * 2 + 1, np.array([2**60]), atol=0)
    with pytest.raises(AssertionError, match=r"total\[0\] is 3, but should be 0"):
        check_op(add_all, lambda total, xs: True, np.zeros(1, np.int32), [np.int32([1, 2])])


def test_faults_that_only_one_way_of_running_shows():
    @lang.op("wrong_if_constant", shape=lambda x: x)
    def wrong_if_constant(out: lang.Output, x: lang.Input):
        lang.foreach(out, lambda index: x[index] + x.is_constant)

    @lang.op("strays", shape=lambda x: x)
    def strays(out: lang.Output, x: lang.Input):
        lang.foreach(out, lambda index: x[index] + 0 * x[index[0] + 1])

    with pytest.raises(AssertionError, match="with constant inputs"):
        check_op(wrong_if_constant, lambda x: x, np.arange(3))
    with pytest.raises(FusileError, match=r"(?s)test_check_op\.py:\d+: strays: it reads index 3.*in checked mode"):
        check_op(strays, lambda x: x, np.arange(3))


def test_mistakes_in_the_call():
    with pytest.raises(FusileError, match=r"takes a lang.op"):
        check_op(np.add, scale_by)
    with pytest.raises(FusileError, match="NumPy arrays"):
        check_op(scale_by, np.add, 3)
    with pytest.raises(FusileError, match="scale_by: takes 1 inputs"):
        check_op(scale_by, np.add)
