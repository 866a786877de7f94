"""The corners of basic arithmetic. Compiled code, the interpreter and constant folding must all give these bits."""

import ml_dtypes
import numpy as np
import pytest

from fusile import Graph, InferenceSession, ops
from fusile.base.target import named_target
from fusile.codegen.machine import host_target
from support import FLOATS, INTEGERS, graph_of, interpreted, load, outputs, random_array

WAYS = ["host", "interpreted", "folded", *(["x86-64"] if host_target().is_x86 else [])]


def evaluate(names, a, b, way):
    def forward(x, y):
        return [getattr(ops, name)(*(x, y)[: names[name].__code__.co_argcount]) for name in names]

    if way == "folded":
        return outputs(InferenceSession().load(Graph("folded", lambda: forward(ops.constant(a), ops.constant(b)))))
    if way == "interpreted":
        return interpreted(graph_of(forward, a, b), a, b)
    graph = graph_of(forward, a, b)
    return outputs(load(graph, verify=False) if way == "host" else load(graph, target=named_target(way)), a, b)


def integer_rules(bits):
    return {
        "add": lambda a, b: a + b,
        "subtract": lambda a, b: a - b,
        "multiply": lambda a, b: a * b,
        "floor_divide": lambda a, b: a // b if b else 0,
        "remainder": lambda a, b: a % b if b else 0,
        "fmod": lambda a, b: abs(a) % abs(b) * (1 if a > 0 else -1) if b else 0,
        "pow": lambda a, b: pow(a, abs(b), 2**bits) if b >= 0 or abs(a) == 1 else 0,
        "bitwise_left_shift": lambda a, b: a << b if 0 <= b < bits else 0,
        "bitwise_right_shift": lambda a, b: a >> (b if 0 <= b < bits else bits),
        "maximum": lambda a, b: max(a, b),
        "minimum": lambda a, b: min(a, b),
        "less": lambda a, b: a < b,
        "negative": lambda a: -a,
        "abs": lambda a: abs(a),
        "sign": lambda a: (a > 0) - (a < 0),
        "bitwise_invert": lambda a: ~a,
    }


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("dtype", INTEGERS, ids=str)
def test_integers_wrap_and_never_trap(dtype, way):
    low, high, rules = dtype.lowest, dtype.highest, integer_rules(dtype.bits)
    corners = [low, low + 1, -7, -2, -1, 0, 1, 2, 3, 7, dtype.bits - 1, dtype.bits, dtype.bits + 1, high - 1, high]
    values = np.concatenate([np.array([x for x in corners if x >= low], dtype.numpy), random_array(6, dtype)])
    a, b = (x.ravel() for x in np.meshgrid(values, values))
    for (name, rule), actual in zip(rules.items(), evaluate(rules, a, b, way), strict=True):
        exact = map(rule, *(a.tolist(), b.tolist())[: rule.__code__.co_argcount])
        assert actual.tolist() == [(number - low) % 2**dtype.bits + low for number in exact], name


FLOAT_RULES = {
    "add": lambda a, b: a + b,
    "subtract": lambda a, b: a - b,
    "multiply": lambda a, b: a * b,
    "divide": lambda a, b: a / b,
    "floor_divide": lambda a, b: a // b,
    "remainder": lambda a, b: a % b,
    "fmod": lambda a, b: np.fmod(a, b),
    "copysign": lambda a, b: np.copysign(a, b),
    # NumPy leaves the sign of max(0, -0) to the platform. IEEE 754 puts -0 below 0.
    "maximum": lambda a, b: np.where((a == 0) & (b == 0), a + b, np.maximum(a, b)),
    "minimum": lambda a, b: np.where((a == 0) & (b == 0), -(-a - b), np.minimum(a, b)),
    "less_equal": lambda a, b: a <= b,
    "not_equal": lambda a, b: a != b,
    "negative": lambda a: -a,
    "abs": lambda a: np.abs(a),
    "signbit": lambda a: np.signbit(a),
    "floor": lambda a: np.floor(a),
    "ceil": lambda a: np.ceil(a),
    "trunc": lambda a: np.trunc(a),
    "round": lambda a: np.rint(a),
    "sqrt": lambda a: np.sqrt(a),
}


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_floats_round_once_and_keep_their_special_values(dtype, way):
    info = ml_dtypes.finfo(dtype.numpy)
    sizes = [0, info.smallest_subnormal, info.tiny, 0.1, 0.5, 1, 1.5, 2.5, 3, 1000, 1 / info.eps + 1, info.max]
    sizes = np.array([*sizes, np.inf, np.nan], np.float64)
    values = np.concatenate([sizes, -sizes, random_array(12) * 30]).astype(dtype.numpy)
    a, b = (x.ravel() for x in np.meshgrid(values, values))
    for (name, rule), actual in zip(FLOAT_RULES.items(), evaluate(FLOAT_RULES, a, b, way), strict=True):
        with np.errstate(all="ignore"):
            expected = rule(*[x.astype(dtype.accumulator.numpy) for x in (a, b)[: rule.__code__.co_argcount]])
            expected = expected if expected.dtype == bool else expected.astype(dtype.numpy)
            wrong = (actual != expected) | (np.signbit(actual) != np.signbit(expected))
            wrong &= ~(np.isnan(actual) & np.isnan(expected))
        assert actual.dtype == expected.dtype
        assert not wrong.any(), f"{name}({a[wrong]}, {b[wrong]}) is {actual[wrong]}, not {expected[wrong]}"
