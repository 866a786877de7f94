"""Sizes that depend on a call's inputs, in a form that needs no compiler to read.

A *formula* is postfix text over the inputs' sizes: `0.1 384 product` is 384 times axis 1 of input 0.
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


def values_of(formulas: str, inputs: InputShapes) -> list[int]:
    stack: list[int] = []
    for word in formulas.split():
        if word in _FUNCTIONS:
            stack[-2:] = [_FUNCTIONS[word](*stack[-2:])]
        elif "." in word:
            number, axis = map(int, word.split("."))
            stack.append(inputs[number][axis])
        else:
            stack.append(int(word))
    return stack


def value_of(formula: str, inputs: InputShapes) -> int:
    return values_of(formula, inputs)[0]
