"""Sizes that depend on a call's inputs, in a form that needs no compiler to read.

A *formula* is postfix text over the inputs' sizes: `0.1 384 product` is 384 times axis 1 of input 0. A size that
comes from data is `?`, and leaves the formula without a value.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence

InputShapes = Sequence[Sequence[int]]

_FUNCTIONS: dict[str, Callable[[int, int], int]] = {
    "sum": operator.add,
    "product": operator.mul,
    "floordiv": lambda a, b: a // b if b > 0 else 0,
    "mod": lambda a, b: a % max(b, 1),
    "min": min,
    "max": max,
    "broadcast": lambda a, b: b if a == 1 else a,
}


def values_of(formulas: str, inputs: InputShapes) -> list[int | None]:
    stack: list[int | None] = []
    for word in formulas.split():
        if word in _FUNCTIONS:
            a, b = stack[-2:]
            stack[-2:] = [None if a is None or b is None else _FUNCTIONS[word](a, b)]
        elif "." in word:
            number, axis = map(int, word.split("."))
            stack.append(inputs[number][axis])
        else:
            stack.append(None if word == "?" else int(word))
    return stack


def value_of(formula: str, inputs: InputShapes) -> int:
    """0 if it has none."""
    return values_of(formula, inputs)[0] or 0
