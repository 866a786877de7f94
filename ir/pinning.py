"""Giving symbols fixed values, so that a model is compiled for one shape."""

from __future__ import annotations

import numbers
from collections.abc import Mapping, Sequence
from typing import Any

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Attribute
from xdsl.rewriter import Rewriter

from ..base.errors import FusileError, suggest
from . import graph
from .attributes import MapAttr, ShapeAttr, ShapedAttr, SizeAttr, type_of
from .expr import Dim, Symbol, format_shape, linear_in, substitute, symbols_of
from .index_map import IndexMap, Shape
from .interpreter import Interpreter
from .types import TensorType


def pinned_symbols(declared: Mapping[str, Shape], given: Mapping[str, Sequence[int]]) -> dict[Symbol, Dim]:
    """The values that symbols must have for some inputs to have the given shapes."""
    for name, sizes in given.items():
        if name not in declared:
            raise FusileError(
                f"a shape is given for {name!r}, but the model has no such input{suggest(str(name), declared)}"
            )
        if not isinstance(sizes, Sequence) or not all(isinstance(n, numbers.Integral) and n >= 0 for n in sizes):
            raise FusileError(f"the shape for {name!r} must be a tuple of sizes, but it is {sizes!r}")
    pairs = [
        (dim, int(size)) for name, sizes in given.items() for dim, size in zip(declared[name], sizes, strict=False)
    ]
    values: dict[Symbol, Dim] = {}
    solved = -1
    while len(values) > solved:
        solved = len(values)
        for dim, size in pairs:
            unknown = symbols_of(rest := substitute(dim, values))
            if len(unknown) == 1 and (line := linear_in(rest, unknown[0])):
                values[unknown[0]] = max((size - int(line[1])) // int(line[0]), 0)
    for name, sizes in given.items():
        left = symbols_of(*(substitute(dim, values) for dim in declared[name]))
        if left and len(sizes) == len(declared[name]):
            raise FusileError(f"the shape for {name!r} does not decide {left[0].name!r}; pin another input that has it")
        if tuple(substitute(dim, values) for dim in declared[name]) != tuple(sizes):
            raise FusileError(
                f"input {name!r} has shape {format_shape(declared[name])}, which cannot be {list(sizes)} here"
            )
    return values


def pin_input_shapes(module: ModuleOp, given: Mapping[str, Sequence[int]]) -> ModuleOp:
    """Change a module of graph IR in place."""
    if not given:
        return module
    function = graph.function_of(module)
    declared = {name: type_of(x).shape for name, x in zip(function.inputs.data, function.block.args, strict=True)}
    substitute_symbols(module, pinned_symbols(declared, given))
    for op in function.block.ops:  # One in a body may never be reached.
        if isinstance(op, graph.AssertOp) and not symbols_of(op.lhs.data, op.rhs.data, *op.values.data):
            Interpreter().run(op, [])
    return module


def substitute_symbols(module: ModuleOp, values: Mapping[Symbol, Dim]) -> None:
    def pinned_dims(dims: Sequence[Dim]) -> tuple[Dim, ...]:
        return tuple(substitute(dim, values) for dim in dims)

    def pinned(attribute: Any) -> Attribute:
        match attribute:
            case ShapedAttr():
                # A size can only come out negative where an assertion fails, and that is reported when the model runs.
                shape = [max(size, 0) if isinstance(size, int) else size for size in pinned_dims(attribute.data.shape)]
                return attribute.new(TensorType(attribute.data.dtype, shape, layout=attribute.data.layout))
            case MapAttr():
                return MapAttr.new(IndexMap(attribute.data.rank, pinned_dims(attribute.data.results)))
            case ShapeAttr():
                return ShapeAttr.new(pinned_dims(attribute.data))
            case SizeAttr():
                return SizeAttr.new(substitute(attribute.data, values))
        return attribute

    for op in module.body.walk():
        op.properties = {name: pinned(attribute) for name, attribute in op.properties.items()}
        for value in [*op.results, *(argument for region in op.regions for argument in region.block.args)]:
            if isinstance(value.type, ShapedAttr):
                Rewriter.replace_value_with_new_type(value, pinned(value.type))
