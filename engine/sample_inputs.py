"""Seeded random inputs for a graph, with sizes that its assertions allow and integers that it takes as indices."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from ..base.arrays import Array
from ..base.dtypes import DType
from ..base.errors import FusileError
from ..ir import graph
from ..ir.attributes import type_of
from ..ir.expr import Symbol, evaluate, symbols_of
from ..ir.interpreter import Interpreter
from ..ir.pinning import pinned_symbols

_NORMAL, _POSITIVE = "normal floats", "positive floats"
_NON_FINITE, _ZEROS = "NaN and infinities", "zeros of both signs"
# Each sample's sizes for the symbols, its kind of floats, and its largest integer. Positive floats keep a logarithm
# from being all NaN, and integers up to 1 make sense as a mask.
_RECIPES = [
    (range(2, 8), _NORMAL, 2**15),
    (range(9, 34), _NORMAL, 100),
    (range(3, 10), _POSITIVE, 1),
    (range(5, 12), _NON_FINITE, 2**15),
    (range(2, 8), _ZEROS, 8),
    (range(1, 2), _NORMAL, 8),
    (range(0, 2), _NORMAL, 1),
    (range(0, 1), _NORMAL, 1),
]
_SPECIAL = {_NON_FINITE: [np.nan, np.inf, -np.inf], _ZEROS: [-0.0, 0.0]}
# Tried in turn until the graph runs. The first tells signed from unsigned and wraps; the last suit the smallest table.
_INTEGER_RANGES = [(-(2**15), 2**15), (-100, 100), (0, 100), (0, 8), (-2, 1), (0, 1), (0, 0), (1, 1)]
_SIZE_ATTEMPTS = 400
_MOST_ELEMENTS = 1 << 24


@dataclass(frozen=True)
class Sample:
    description: str
    inputs: Sequence[Array]
    is_degenerate: bool  # A size that could have been larger is zero, so agreement shows little.


def samples_for(
    function: graph.FuncOp, given: Mapping[str, Array], runs: Callable[[Sequence[Array]], bool]
) -> Iterator[Sample]:
    """Inputs on which `runs` is true. Those in `given` stay as they are, and the others are drawn."""
    declared = dict(zip(function.inputs.data, map(type_of, function.block.args), strict=True))
    shapes = {name: tensor.shape for name, tensor in declared.items()}
    pinned = pinned_symbols(shapes, {name: array.shape for name, array in given.items()})
    if len(given) == len(declared):
        inputs = [given[name] for name in declared]
        yield from [Sample("the given inputs", inputs, False)] if runs(inputs) else []
        return
    free = [x for x in symbols_of(*(dim for shape in shapes.values() for dim in shape)) if x not in pinned]
    defaults = {op.input: op for op in function.block.ops if isinstance(op, graph.DefaultOp)}
    for seed, (pool, floats, largest) in enumerate(
        _RECIPES if free else [each for each in _RECIPES if each[0].start > 1]
    ):
        rng = np.random.default_rng(seed)
        sizes = allowed_sizes(function, {symbol: int(size) for symbol, size in pinned.items()}, free, list(pool), rng)
        choices: list[list[Array]] = []
        for (name, tensor), argument in zip(declared.items(), function.block.args, strict=True):
            if name in given:
                choices.append([given[name]])
            elif argument in defaults and (seed == 0 or not tensor.dtype.is_float):
                choices.append([defaults[argument].data.data.elements(tensor)])
            else:
                shape = tuple(max(size, 0) for size in Interpreter(sizes).shape(tensor.shape))
                choices.append(_arrays(shape, tensor.dtype, floats, largest, rng))
        if (inputs := first_that_run(choices, runs)) is not None:
            words = [f"random inputs with {floats}", *(f"{symbol.name}={sizes[symbol]}" for symbol in free)]
            yield Sample(", ".join(words), inputs, any(sizes[symbol] == 0 for symbol in free))


def allowed_sizes(
    function: graph.FuncOp,
    pinned: dict[Symbol, int],
    free: list[Symbol],
    pool: list[int],
    rng: np.random.Generator,
    preferred: Mapping[Symbol, int] | None = None,
) -> dict[Symbol, int]:
    """Sizes that the graph allows, if they can be found: `preferred`, from the pool, or near its own numbers."""
    late = {symbol for op in function.block.ops if isinstance(op, graph.BindingOp) for symbol in op.bound}
    assertions = [op for op in function.block.ops if isinstance(op, graph.AssertOp)]
    assertions = [op for op in assertions if late.isdisjoint(symbols_of(op.lhs.data, op.rhs.data, *op.values.data))]
    values = [*function.block.args, *(result for op in function.block.ops for result in op.results)]
    shapes = {
        shape for value in values if (used := symbols_of(*(shape := type_of(value).shape))) and late.isdisjoint(used)
    }

    def is_allowed(sizes: Mapping[Symbol, int]) -> bool:
        interpreter = Interpreter(sizes)
        try:
            for assertion in assertions:
                interpreter.run(assertion, [])
        except FusileError:
            return False
        return all(min(shape) >= 0 and math.prod(shape) <= most_elements for shape in map(interpreter.shape, shapes))

    dims = [*(op.lhs.data - op.rhs.data for op in assertions), *(dim for shape in shapes for dim in shape)]
    if unknown := [symbol for symbol in symbols_of(*dims) if symbol not in pinned and symbol not in free]:
        raise FusileError(f"no input's shape has the size {unknown[0].name!r}, so the graph cannot run")
    numbers = sorted({abs(int(evaluate(dim, pinned | dict.fromkeys(free, 0)))) for dim in dims})
    wider = [*pool, *(number + extra for number in numbers for extra in (0, *pool)), 1, 2, 16, 32, 64, 128, 256]
    distinct = dict(zip(free, np.resize(rng.permutation(pool), len(free)).tolist(), strict=True))
    first = sizes = pinned | distinct | dict(preferred or {})
    most_elements = _MOST_ELEMENTS if preferred is None else math.inf
    one_changed = (first | {symbol: size} for size in wider if size for symbol in free)
    if preferred is not None and (found := next(filter(is_allowed, itertools.chain([first], one_changed)), None)):
        return found
    for attempt in range(_SIZE_ATTEMPTS if free else 0):
        if is_allowed(sizes):
            return sizes
        drawn = rng.choice(pool if attempt < _SIZE_ATTEMPTS // 4 else wider, len(free)).tolist()
        sizes = pinned | dict(zip(free, drawn if attempt % 2 else drawn[:1] * len(free), strict=True))
    return first


def _arrays(shape: tuple[int, ...], dtype: DType, floats: str, largest: int, rng: np.random.Generator) -> list[Array]:
    """The candidates for one input, from the most telling to the most likely to be valid."""
    if dtype is DType.bool:
        return [np.asarray(rng.random(shape) < 0.5)]
    if dtype.is_integer:
        lowest, highest = int(dtype.lowest), int(dtype.highest)
        ranges = [(max(low, lowest), min(high, highest)) for low, high in _INTEGER_RANGES if max(-low, high) <= largest]
        return [np.asarray(rng.integers(low, high, shape, endpoint=True)).astype(dtype.numpy) for low, high in ranges]
    array = np.asarray(rng.uniform(0.05, 1, shape) if floats == _POSITIVE else rng.standard_normal(shape))
    if special := _SPECIAL.get(floats):
        # A NaN hides all else that flows into its sum, so there are few.
        count = len(special) if floats == _NON_FINITE else array.size // 2 + 1
        places = rng.permutation(array.size)[:count]
        array.flat[places] = np.resize(special, len(places))
    return [array.astype(dtype.numpy)]


def first_that_run(choices: Sequence[Sequence[Array]], runs: Callable[[Sequence[Array]], bool]) -> list[Array] | None:
    """Narrow all inputs until the graph runs, then widen each as far as it goes alone."""
    for level in range(max(map(len, choices))):
        inputs = [each[min(level, len(each) - 1)] for each in choices]
        if runs(inputs):
            narrowed = [number for number, each in enumerate(choices) if len(each) > 1]
            for number in narrowed if len(narrowed) > 1 else ():
                trials = ([*inputs[:number], wider, *inputs[number + 1 :]] for wider in choices[number][:level])
                inputs = next(filter(runs, trials), inputs)
            return inputs
    return None
