"""Inputs to time a model on: sizes and values like those of real use, which the model accepts."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from ...base.arrays import Array
from ...base.dtypes import DType
from ...base.errors import FusileError, suggest
from ...ir import graph
from ...ir.attributes import type_of
from ...ir.expr import SIZE_HINT, Symbol, substitute, symbols_of
from ...ir.index_map import Shape
from ...ir.interpreter import Interpreter
from ...ir.pinning import pinned_symbols
from ...runtime.tensor import Tensor
from ..model import Model
from ..sample_inputs import allowed_sizes, first_that_run

# An integer input's largest values, tried in turn. Indices spread over their table miss the caches as real ones do.
_HIGHEST = (2**14 - 1, 2**10 - 1, 2**6 - 1, 7, 1, 0)


@dataclass(frozen=True)
class TypicalInputs:
    tensors: list[Tensor]
    sizes: dict[str, int]
    origins: list[str]  # Where each tensor's values came from, in words.


def typical_inputs(
    model: Model, function: graph.FuncOp, given: Mapping[str, Array], sizes: Mapping[str, int]
) -> TypicalInputs:
    """`function` is the model's graph. Inputs in `given` and symbols in `sizes` are as the user wants them."""
    declared = dict(zip(function.inputs.data, map(type_of, function.block.args), strict=True))
    if unknown := [name for name in given if name not in declared]:
        raise FusileError(f"the model has no input {unknown[0]!r}{suggest(unknown[0], declared)}")
    defaults = {port.name: port.default for port in model._artifact.inputs if port.default is not None}
    known = defaults | dict(given)
    rng = np.random.default_rng(0)
    chosen = _sizes(function, {name: each.shape for name, each in declared.items()}, known, sizes, rng)
    # A custom op may use an integer as a coordinate, which nothing checks.
    is_checked = not any(work.custom_op for work in model._artifact.work)
    candidates = [
        [(known[name], "given" if name in given else "its default")]
        if name in known
        else _candidates(name, each.dtype, Interpreter(chosen).shape(each.shape), is_checked, rng)
        for name, each in declared.items()
    ]
    errors: list[FusileError] = []

    def on_device(arrays: Sequence[Array]) -> list[Tensor]:
        return [Tensor.from_numpy(np.array(array, order="C")).to(model.device) for array in arrays]

    def runs(arrays: Sequence[Array]) -> bool:
        try:
            model.execute(*on_device(arrays))
        except FusileError as error:
            errors.append(error)
            return False
        return True

    arrays = first_that_run([[array for array, _ in each] for each in candidates], runs) if declared else []
    if arrays is None:
        advice = "\nSome inputs were generated. Choose their sizes with --size, or give them with --input"
        raise FusileError(f"{errors[-1]}{advice * (len(known) < len(declared))}")
    origins = [next(words for each, words in pairs if each is x) for x, pairs in zip(arrays, candidates, strict=True)]
    return TypicalInputs(on_device(arrays), {symbol.name: size for symbol, size in chosen.items()}, origins)


def _sizes(
    function: graph.FuncOp,
    shapes: Mapping[str, Shape],
    known: Mapping[str, Array],
    wanted: Mapping[str, int],
    rng: np.random.Generator,
) -> dict[Symbol, int]:
    symbols = {each.name: each for each in symbols_of(*(dim for shape in shapes.values() for dim in shape))}
    for name in wanted.keys() - symbols.keys():
        raise FusileError(f"the model has no symbolic size {name!r}; it has {', '.join(symbols) or 'none'}")
    fixed = {symbols[name]: size for name, size in wanted.items()}
    shapes = {name: tuple(substitute(dim, fixed) for dim in shape) for name, shape in shapes.items()}
    decided = pinned_symbols(shapes, {name: array.shape for name, array in known.items()})
    fixed |= {symbol: int(size) for symbol, size in decided.items()}
    leading = symbols_of(*(shape[0] for shape in shapes.values() if len(shape) > 2))
    free = [each for each in symbols.values() if each not in fixed]
    preferred = {each: 1 if each in leading or "batch" in each.name.lower() else SIZE_HINT for each in free}
    sizes = allowed_sizes(function, fixed, free, [SIZE_HINT], rng, preferred)
    return {each: sizes[each] for each in symbols.values()}


def _candidates(
    name: str, dtype: DType, shape: tuple[int, ...], is_checked: bool, rng: np.random.Generator
) -> list[tuple[Array, str]]:
    shape = tuple(max(size, 0) for size in shape)  # The model says what is wrong with such sizes.
    try:
        ones = np.ones(shape, dtype.numpy), "ones"
    except (MemoryError, ValueError):
        raise FusileError(f"out of memory: cannot generate input {name!r} with shape {list(shape)}") from None
    if "mask" in name.lower() or (dtype.is_integer and not is_checked):
        return [ones]
    if dtype is DType.bool:
        return [(np.asarray(rng.random(shape) < 0.5), "random")]
    if dtype.is_float:
        return [(np.asarray(rng.standard_normal(shape, np.float32), dtype.numpy), "random, normal")]
    limits = [min(highest, int(dtype.highest)) for highest in _HIGHEST]
    return [(np.asarray(rng.integers(0, n, shape, dtype.numpy, endpoint=True)), f"random, 0 to {n}") for n in limits]
