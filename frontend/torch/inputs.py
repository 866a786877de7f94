"""The types of a graph's inputs, with a symbol of ours for each of PyTorch's."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from typing import Any

import torch

from ...base.dtypes import DType
from ...base.errors import FusileError
from ...ir.expr import Dim, substitute, symbol
from ...ir.pinning import pinned_symbols
from ...ir.types import BufferType, TensorType
from .symbols import Symbols, as_line, expression_of
from .tensors import dtype_of

_NUMBER_TYPES = {torch.SymInt: DType.int64, torch.SymFloat: DType.float64, torch.SymBool: DType.bool}


def declare_inputs(
    fakes: Mapping[str, Any], input_shapes: Mapping[str, Sequence[int]], updated: Collection[str] = ()
) -> tuple[list[TensorType], Symbols]:
    """A size is called `x.0` after the first axis that has it. A symbolic number is a tensor of rank 0."""
    shapes = {name: [*map(expression_of, getattr(fake, "shape", ()))] for name, fake in fakes.items()}
    axes = [(f"{name}.{axis}", size) for name, shape in shapes.items() for axis, size in enumerate(shape)]
    names: dict[Any, Dim] = {}
    for title, size in sorted(axes, key=lambda axis: not axis[1].is_Symbol):
        if (line := as_line(size)) is not None:
            names.setdefault(line[0], symbol(title if size.is_Symbol else str(line[0])))

    def declared(title: str, size: Any) -> Dim:
        if size.is_Integer:
            return int(size)
        line = as_line(size)  # Any other expression is checked once the symbols are known.
        return symbol(title) if line is None else names[line[0]] * line[1] + line[2]

    sizes = {name: tuple(declared(f"{name}.{n}", x) for n, x in enumerate(shape)) for name, shape in shapes.items()}
    pins, symbols, types = pinned_symbols(sizes, input_shapes), Symbols(), []
    for theirs, ours in names.items():
        symbols.bind(theirs, substitute(ours, pins))
    for name, fake in fakes.items():
        try:
            dtype = _NUMBER_TYPES.get(type(fake)) or dtype_of(fake.dtype)
        except FusileError as error:
            raise FusileError(f"input {name!r}: {error}") from None
        kind = BufferType if name in updated else TensorType
        types.append(kind(dtype, [substitute(size, pins) for size in sizes[name]], name))
    return types, symbols
