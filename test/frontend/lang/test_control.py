"""Control flow in a kernel means what it means in Python, which runs the same function as the oracle."""

import functools
import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pytest

from fusile import DType, TensorType, lang
from support import assert_same, run

CASES = []


def case(function):
    """A function of a float in (-4, 4) and an integer in [-6, 12]."""
    CASES.append(function)
    return function


@case
def an_inner_loop_takes_a_bound_name(x, n):
    rows, _ = divmod(n, 3)
    for row in range(rows):
        for _ in range(row):
            x += 1
    return x


@case
def if_elif_else(x, n):
    if x < -1:
        y = -x
    elif n > 3:
        y = n
        if x > 2:
            y += 0.5
    else:
        y = 7
    return y


@case
def lazy_expressions(x, n):
    either, both = n or x, n % 2 and x
    return (x if n > 0 else -1 if n < 0 else 2) + 10 * either + 100 * both + 1000 * (not n) + (x > 0 and not n > 4)


@case
def comparisons(x, n):
    return (-1 < x <= 2) + 2 * (0 <= n < 9 != n + 1) + 4 * (n in (1, 5, 7)) + 8 * (n not in [0, 2]) + 16 * (x < n < 5)


@case
def any_and_all(x, n):
    return all(0 <= v < 3 for v in (x, n)) + 2 * any([x > 3, n == 2, False]) + 4 * all(()) + 8 * any(v for v in (0, n))


@case
def division(x, n):
    return n // 4 + 10 * (n % 4) + 100 * (n // -5) + 1000 * (n % -5) + x // 0.75 + x % -1.5 + n / 4 + divmod(n, 3)[1]


@case
def builtins_and_math(x, n):
    rounded = int(x) + round(x) + math.floor(x) + math.ceil(x) + float(n) + bool(n)
    return (
        rounded + min(x, n, 1) + max(v for v in (x, -x)) + abs(n) + math.sqrt(abs(x)) + sum([x, n]) + x**2 + pow(n, 2)
    )


@case
def ranges(x, n):
    total = 0
    for i in range(n):
        total += i * x
    for i in range(n, -3, -2):
        total += i
    for i in reversed(range(2, n, 3)):
        total = total / 2 + i
    for i in range(0, 9, n % 3 * 2 - 1):
        total += i
    return total


@case
def ranges_as_python_values(x, n):
    total = sum(x * k for k in range(4)) + range(2, 20, 3)[2] + len(range(5)) + (n in range(1, 9, 2))
    for position, k in enumerate(range(np.int64(3), 5)):
        total += position * k
    return total


@case
def collatz(x, n):
    n, steps = abs(n) + 1, 0
    while n != 1:
        n = n // 2 if n % 2 == 0 else 3 * n + 1
        steps += 1
    return steps


@case
def break_and_continue(x, n):
    total = 0
    for i in range(10):
        if i % 3 == 1:
            continue
        if i > n:
            break
        step = i * x
        total += step
    return total


@case
def endless_while(x, n):
    while True:
        n += 2
        if n % 3 == 0:
            continue
        x *= 1.5
        if n > 8:
            break
    return x + n


@case
def loop_else(x, n):
    found = -1
    for i in range(2, n):
        if n % i == 0:
            found = i
            break
    else:
        found = 100
    while x > 0:
        x -= 1
        if x > 2:
            break
    else:
        found += 1000
    return found


@case
def early_returns(x, n):
    if n < 0:
        return 0
    if x > 0:
        if n == 3:
            return x
        y = 2 * x
    else:
        y = n
    return y + 1


@case
def return_from_a_loop(x, n):
    for i in range(n):
        if i * x > 4:
            return i * x
    return -1


@case
def return_from_nested_loops(x, n):
    for i in range(n):
        j = 0
        while j < i:
            if i * j == 6:
                return x + i
            if j > 3:
                break
            j += 1
    return n


@case
def return_from_an_endless_loop(x, n):
    while True:
        if n > 9:
            return x
        n, x = n + 3, x + 1


@case
def return_from_a_loop_or_its_else(x, n):
    for i in range(n):
        if i > x + 4:
            return i
    else:
        return x


@case
def jumps_in_an_unrolled_loop(x, n):
    total = 0
    for weight in (1, 10, 100, 1000):
        if n == weight:
            continue
        if x * weight > 50:
            break
        if x * weight < -200:
            return 0.5
        total += weight
    return total


@case
def name_bound_only_where_the_loop_goes_on(x, n):
    total = 0
    for i in range(4):
        if x > 0:
            if i == n:
                continue
            y = x
        else:
            y = -2 * x
        total += y
    return total


@case
def carried_tuples_and_flags(x, n):
    pair, seen = (0, 1), False
    for _ in range(n):
        pair = pair[1], pair[0] + pair[1]
        seen = seen or pair[0] == 5
    return pair[0] + 0.5 * seen


@case
def compile_time_while(x, n):
    width = 1
    while width < 5:
        width *= 2
    return [x, n, 3][width // 4 - 1]


@case
def assignment_expressions(x, n):
    if (double := 2 * n) > 4:
        x += double
    while (n := n - 2) > 0:
        x += n
        if x > 20:
            break
    return x + n


def clamp(value, low=-1, *, high):
    if value < low:
        return low
    return high if value > high else value


def sign_and_size(value):
    if value < 0:
        return -1, -value
    return 1, value


def power(base, exponent):
    return 1 if exponent == 0 else base * power(base, exponent - 1)


def larger(a, b):
    return a if a > b else b


@case
def helpers(x, n):
    sign, size = sign_and_size(x)
    return clamp(x, high=2) + functools.partial(clamp, high=5)(n) + sign * size * size + power(x, 3)


@case
def helpers_as_arguments(x, n):
    return functools.reduce(larger, [x, n, 1]) + sum(size for _, size in map(sign_and_size, (x, n)))


def scaler(factor):
    return lambda v: v * factor if v > 0 else v, lambda v: 0 if v > 0 else factor


HALVE, HALF_IF_NEGATIVE = scaler(0.5)


@case
def closures_and_lambdas(x, n):
    total = 0

    def add(value):
        nonlocal total
        if value > 0:
            total += value

    def current():
        return total

    add(x)
    add(n)
    for i in range(3):
        total = current() + i
    return total + HALVE(x) + HALF_IF_NEGATIVE(n) + (lambda v: v if v > n else n)(x)


class Ramp:
    def __init__(self, start):
        if start < 0:
            start = 0
        self.__start = start

    def __call__(self, value):
        return value - self.__start if value > self.__start else 0

    @staticmethod
    def fold(value):
        return value if value > 0 else -value


class CappedRamp(Ramp):
    def __call__(self, value):
        if value < 3:
            return super().__call__(value)
        return 9


@dataclass(frozen=True)
class Interval:
    low: float
    high: float

    def __post_init__(self):
        object.__setattr__(self, "high", min(self.high, 3))

    def holds(self, value):
        return self.low <= value < self.high


class Best(NamedTuple):
    value: float
    at: int


@case
def classes(x, n):
    best = Best(-9.0, -1)
    for i in range(n):
        if i * x % 2 > best.value:
            best = Best(i * x % 2, i)
    return Ramp(n)(x) + CappedRamp(n - 5)(x) + Ramp.fold(x) + Interval(-1, n).holds(x) + best.at


class Padded:
    def __init__(self, items):
        self.items = items

    def __getitem__(self, position):
        return self.items[0] if position <= 0 else self.items[1]

    @property
    def largest(self):
        return self.items[0] if self.items[0] > self.items[1] else self.items[1]


@case
def subscripts_and_properties(x, n):
    return Padded((x, 2.5))[n] + Padded((x, n)).largest


@case
def match_on_a_python_value(x, n):
    match "double":
        case "double" if True:
            if x > 0:
                return 2 * x
        case _:
            return 0
    return n


@lang.op("both_ways", shape=lambda x, n, case: (x, x))
def both_ways(vector: lang.Output, scalar: lang.Output, x: lang.Input, n: lang.Input, *, case: int):
    lang.foreach(vector, lambda i: CASES[case](x[i], n[i]))
    for i in range(x.shape[0]):
        scalar[i] = CASES[case](x[i], n[i])


@pytest.mark.parametrize("function", CASES, ids=lambda function: function.__name__)
def test_means_what_python_means(function):
    rng = np.random.default_rng(0)
    x, n = rng.uniform(-4, 4, 203), rng.integers(-6, 13, 203)
    expected = np.array([function(*pair) for pair in zip(x.tolist(), n.tolist(), strict=True)], np.float64)
    for result in run(lambda x, n: both_ways(x, n, case=CASES.index(function)), x, n, shapes=[["n"], ["n"]]):
        assert_same(result, expected, rtol=1e-13, atol=1e-13)


def test_a_python_number_takes_the_type_that_it_meets():
    seen = {}

    @lang.op("types", shape=lambda small, half: (small, half, TensorType(DType.float64, [1])))
    def types(wrapped: lang.Output, total: lang.Output, wide: lang.Output, small: lang.Input, half: lang.Input):
        count, running = 0, 0
        for i in range(small.shape[0]):
            count += small[i]
            running += half[i] * 0.1
            wrapped[i], total[i] = count, running
        either = 1 if small[0] > 0 else half[0]
        constant = 0.1 if small[0] > 0 else 0.2
        seen.update(count=count.dtype, running=running.dtype, either=either.dtype, met=(constant * half[0]).dtype)
        wide[0] = constant

    small, half = np.full(5, 100, np.int8), np.linspace(1, 9, 5).astype(np.float16)
    wrapped, total, wide = run(types, small, half)
    assert seen == {"count": DType.int8, "running": DType.float16, "either": DType.float16, "met": DType.float16}
    assert_same(wrapped, np.cumsum(small, dtype=np.int8))
    assert_same(
        total, np.array([*np.frompyfunc(np.add, 2, 1).accumulate([*(half * 0.1)], dtype=object)], np.float16), 1e-3
    )
    assert wide[0] == 0.1


def test_only_the_arm_that_runs_reads_memory():
    @lang.op("guarded", shape=lambda x, at: (x, x, x))
    def guarded(a: lang.Output, b: lang.Output, c: lang.Output, x: lang.Input, at: lang.Input):
        n = x.shape[0]
        lang.foreach(a, lambda i: x[at[i]] if 0 <= at[i] < n else -1)
        lang.foreach(b, lambda i: at[i] < 0 or at[i] >= n or x[at[i]] > 5)
        lang.foreach(c, lambda i: 0 <= at[i] < n > x[at[i]])

    x = np.arange(19, dtype=np.float32)
    at = np.where(np.arange(19) % 3, np.arange(19)[::-1], (-1) ** np.arange(19) << 44)
    inside, picked = (at >= 0) & (at < 19), x[at.clip(0, 18)]
    a, b, c = run(guarded, x, at)
    assert_same(a, np.where(inside, picked, -1))
    assert_same(b, (~inside | (picked > 5)).astype(np.float32))
    assert_same(c, inside.astype(np.float32))


def test_if_on_a_python_value_traces_one_arm():
    @lang.op("by_rank", shape=lambda x: x)
    def by_rank(out: lang.Output, x: lang.Input):
        if x.ndim == 2 and x.dtype.is_float:
            lang.foreach(out, lambda i: x[i[0], 0])
        elif lang.target().lanes(4) > 0:
            lang.foreach(out, lambda i: -x[i[0]])

    row, matrix = np.arange(3.0), np.arange(6.0).reshape(2, 3)
    negated, firsts = run(lambda a, b: (by_rank(a), by_rank(b)), row, matrix)
    assert_same(negated, -row)
    assert_same(firsts, matrix[:, [0, 0, 0]])
