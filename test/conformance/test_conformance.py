"""A sample of the node tests, and that the harness can tell a failure."""

import os
import random
import time

import numpy as np
import onnx
import pytest

import support
from conformance import table
from conformance.cases import Case, cases_of_some_operators
from conformance.verdicts import CRASH, PASS, REFUSED, ROUNDING, ROUNDING_ERRORS, WRONG, Verdict, compare, judge
from conformance.workers import judge_all
from fusile.frontend.onnx.meanings import NEWEST_OPSET, is_supported

X = np.array([1, -2, np.nan], np.float32)


def case_of(body, expected, name="test"):
    text = f'<ir_version: 10, opset_import: ["": 18]> g (float[3] x) => (float[3] y) {{{body}}}'
    return Case(name, "Neg", onnx.parser.parse_model(text).SerializeToString(), [([X], [expected])], 1e-3, 0)


def test_a_seeded_sample_passes():
    cases = cases_of_some_operators(20, seed=1)
    verdicts = [(case, judge(case, None)) for case in cases]
    assert [(case.name, verdict) for case, verdict in verdicts if verdict.kind in (WRONG, CRASH)] == []
    passed = [case for case, verdict in verdicts if verdict.kind == PASS]
    assert len(passed) > 0.9 * len(cases)
    for case in random.Random(0).sample(passed, 12):
        assert judge(case, support.DEVICE) == Verdict(PASS), case.name


@pytest.mark.parametrize(
    ("body", "expected", "kind"),
    [
        ("y = Neg(x)", -X, PASS),
        ("y = Neg(x)", -X * np.float32(1.002), WRONG),
        ("y = Neg(x)", np.nan_to_num(-X), WRONG),
        ("y = Neg(x)", -X.astype(np.float64), WRONG),
        ("y = Neg(x)", -X[None], WRONG),
        ("y = RandomUniformLike(x)", X, REFUSED),
        ("z = Neg(x)", X, CRASH),
    ],
)
def test_verdicts(body, expected, kind):
    assert judge(case_of(body, expected), None).kind == kind


def test_only_a_listed_miss_of_the_listed_size_is_rounding(monkeypatch):
    monkeypatch.setitem(ROUNDING_ERRORS, "listed", 2e-3)
    case = case_of("y = Neg(x)", X, "listed")
    assert [compare(case, [[X * np.float32(factor)]]).kind for factor in (1.002, 1.02)] == [ROUNDING, WRONG]


def test_a_crash_and_a_hang_are_named_and_the_rest_go_on():
    def misbehave(case):
        if case == "exits":
            os._exit(3)
        time.sleep(600 if case == "hangs" else 0)
        return Verdict(PASS)

    verdicts = dict(judge_all(["exits", "first", "second"], misbehave, jobs=2, seconds=600))
    crash = Verdict(CRASH, "its process ended with status 3")
    assert verdicts == {"exits": crash, "first": Verdict(PASS), "second": Verdict(PASS)}
    assert dict(judge_all(["hangs"], misbehave, jobs=1, seconds=0.1)) == {"hangs": Verdict(CRASH, "it hung for 0.1 s")}


def test_a_run_rewrites_only_its_own_column():
    case = case_of("y = Neg(x)", X)
    first = table.page_text("", "cpu", [(case, Verdict(PASS)), (case, Verdict(PASS))])
    both = table.page_text(first, "sim", [(case, Verdict(PASS)), (case, Verdict(REFUSED))])
    assert "| `Neg` | 2 | 2 | 1 (1 refused) |" in both


def test_the_manual_lists_exactly_the_supported_operators():
    listed = list(table.read_columns(table.PAGE.read_text())["Tests"])[1:]
    assert listed == [name for name in table.standard_operators() if is_supported(name, NEWEST_OPSET)]
