"""What graph IR means, in NumPy. It folds constants, and it is the reference that compiled code is tested against."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from xdsl.dialects import arith
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block, Operation, SSAValue

from ..base.arrays import Array
from ..base.dtypes import DType, integer_type
from ..base.errors import FusileError
from . import graph, scalar_numpy
from .attributes import scalar_of, type_of
from .builder.core import constant_of
from .constants import strided_view
from .expr import Dim, Expr, Symbol, evaluate, linear_in, substitute, variables_of
from .index_map import IndexMap, coordinates, parameter, ravel
from .locations import describe
from .reference.attention import attend
from .reference.control import run_binding
from .reference.convolution import convolve
from .reference.kv_cache import cache_append, cache_slots
from .reference.ordering import run_ordering
from .reference.quantized import run_encoded
from .reference.ragged import multiply_groups, run_state_space
from .reference.sampling import sample
from .scalar_ops import CastOp
from .scalar_table import primitive_of
from .symbols import solve_symbols
from .syntax import terminator

RunCustom = Callable[[graph.CallOp, Sequence[Array], Mapping[Symbol, int]], Sequence[Array]]


def interpret(
    module: ModuleOp, inputs: Sequence[Array], run_custom: RunCustom | None = None, most_iterations: float = math.inf
) -> list[Array]:
    """Run a model. Arrays that stand for buffers are updated in place."""
    function = graph.function_of(module)
    declared = [type_of(argument) for argument in function.block.args]
    sizes: dict[Symbol, int] = {}
    for step in solve_symbols([tensor.shape for tensor in declared]):
        sizes[step.symbol] = int(evaluate(step.value(inputs[step.input].shape[step.axis]), sizes))
    interpreter = Interpreter(sizes, run_custom)
    interpreter.iterations_left = most_iterations
    for name, tensor, array in zip(function.inputs.data, declared, inputs, strict=True):
        if array.dtype != tensor.dtype.numpy or array.shape != interpreter.shape(tensor.shape):
            raise FusileError(f"input {name!r} must be {tensor}, but it is {array.dtype}{list(array.shape)}")
    return [np.array(output) for output in interpreter.run_block(function.block, inputs)]


class Interpreter:
    def __init__(self, sizes: Mapping[Symbol, int] | None = None, run_custom: RunCustom | None = None) -> None:
        self.sizes, self.run_custom = dict(sizes or {}), run_custom
        self.iterations_left = math.inf  # For all loops together.

    def shape(self, dims: Sequence[Dim]) -> tuple[int, ...]:
        return tuple(int(evaluate(dim, self.sizes)) for dim in dims)

    def run_block(self, block: Block, arguments: Sequence[Array]) -> list[Array]:
        values: dict[SSAValue, Array] = dict(zip(block.args, arguments, strict=True))
        end = terminator(block)
        for op in block.ops:
            if op is not end:
                values.update(zip(op.results, self.run(op, [values[x] for x in op.operands]), strict=True))
        return [values[output] for output in end.operands]

    def run(self, op: Operation, operands: Sequence[Array]) -> Sequence[Array]:
        with np.errstate(all="ignore"):
            return [np.asarray(result) for result in self._run(op, operands)]

    def _run(self, op: Operation, operands: Sequence[Array]) -> Sequence[Array]:
        match op:
            case graph.ConstantOp():
                return [op.data.data.elements(op.type)]
            case graph.MapOp():
                shape = self.shape(op.type.shape)
                return [np.broadcast_to(self._run_region(op, operands, shape)[0], shape)]
            case graph.ReduceOp():
                return self._reduce(op, operands)
            case graph.ViewOp():
                return [self._view(operands[0], op.map.data, self.shape(op.type.shape))]
            case graph.GatherOp():
                return [self._gather(op, operands[0], operands[1:])]
            case graph.ConcatOp():
                return [np.concatenate(operands, op.axis.data)]
            case graph.RelayoutOp():
                return operands
            case graph.MatmulOp():
                wide = np.float64 if op.type.dtype.is_float else op.type.dtype.numpy
                return [scalar_numpy.cast(operands[0].astype(wide) @ operands[1].astype(wide), op.type.dtype)]
            case graph.GroupedMatmulOp():
                return [multiply_groups(op, *operands)]
            case graph.SelectiveScanOp() | graph.CausalConvOp():
                return run_state_space(op, operands)
            case graph.ConvOp():
                return [convolve(op, operands[0], operands[1], self.shape(op.type.shape))]
            case graph.AttentionOp():
                return [attend(op, operands, self.shape(op.type.shape))]
            case graph.OrderingOp():
                return [run_ordering(op, operands, self.shape(op.type.shape))]
            case graph.EncodedOp():
                return [run_encoded(op, operands)]
            case graph.SampleOp():
                return [sample(op, operands)]
            case graph.CacheSlotsOp():
                return cache_slots(op, operands, self.shape(op.type.shape)[0])
            case graph.CacheAppendOp():
                cache_append(op, operands)
                return []
            case graph.ReadOp():
                return [operands[0].copy()]
            case graph.WriteOp():
                value, buffer = operands
                if value.size:
                    buffer[self._indices(op.map.data, value.shape)] = value
                return []
            case graph.FusionOp():
                return self.run_block(op.block, operands)
            case graph.CallOp() if self.run_custom is not None:
                return self.run_custom(op, operands, self.sizes)
            case graph.BindingOp():
                return run_binding(self, op, operands)
            case graph.AssertOp():
                self._check(op)
                return []
            case graph.DefaultOp():
                return []
        raise FusileError(f"{describe(op)}: the interpreter cannot run {op.name} by itself")

    def _check(self, op: graph.AssertOp) -> None:
        left, right = self.shape([op.lhs.data, op.rhs.data])
        if left > right or (left < right and op.relation.data == "=="):
            values = self.shape(op.values.data)
            pieces = op.message.data.rsplit("{}", len(values))
            message = "".join(f"{piece}{value}" for piece, value in zip(pieces, [*values, ""], strict=True))
            raise FusileError(f"{describe(op)}: {message}")

    def _indices(self, index_map: IndexMap, shape: tuple[int, ...], extra: Sequence[Array] = ()) -> tuple[Array, ...]:
        grids = [*np.indices(shape, np.int64, sparse=True), *extra]
        values = {**self.sizes, **{parameter(axis): grid for axis, grid in enumerate(grids)}}
        return tuple(np.broadcast_to(evaluate(dim, values), shape) for dim in index_map.results)

    def _view(self, source: Array, index_map: IndexMap, shape: tuple[int, ...]) -> Array:
        if 0 in shape:
            return np.empty(shape, source.dtype)
        # Most views are strides, which cost nothing even for a large weight.
        at = coordinates(shape)
        start = ravel([substitute(dim, self.sizes) for dim in index_map(at)], source.shape)
        strides: list[Any] = []
        for coordinate in at:
            line = linear_in(start, *variables_of(coordinate)) if isinstance(coordinate, Expr) else (0, start)
            stride, start = line or (None, 0)
            strides.append(stride)
        if source.dtype != object and isinstance(start, int) and all(isinstance(stride, int) for stride in strides):
            reach = [stride * (size - 1) for stride, size in zip(strides, shape, strict=True)]
            if start + sum(min(r, 0) for r in reach) >= 0 and start + sum(max(r, 0) for r in reach) < source.size:
                return strided_view(np.ascontiguousarray(source).reshape(-1), list(shape), strides, start)
        return np.broadcast_to(np.asarray(source[self._indices(index_map, shape)], source.dtype), shape)

    def _gather(self, op: graph.GatherOp, table: Array, indices: Sequence[Array]) -> Array:
        shape = self.shape(op.type.shape)
        if 0 in shape:
            return np.empty(shape, table.dtype)
        for axis, index in zip(op.indexed_axes, indices, strict=True):
            size = table.shape[axis]
            bad = index[(index >= size) | (index < -size)]
            if bad.size:
                raise FusileError(f"{describe(op)}: index {bad.flat[0]} is out of range for an axis of size {size}")
        return np.asarray(table[self._indices(op.map.data, shape, [x.astype(np.int64) for x in indices])], table.dtype)

    def _reduce(self, op: graph.ReduceOp, operands: Sequence[Array]) -> Sequence[Array]:
        """Combine the two halves of the axis until one element is left."""
        axis = op.axis.data
        rows = [np.moveaxis(operand, axis, 0) for operand in operands]
        ends = [np.full((1, *row.shape[1:]), n, row.dtype) for row, n in zip(rows, op.identity.data, strict=True)]
        while len(rows[0]) > 1:
            if len(rows[0]) % 2:
                rows = [np.concatenate(pair) for pair in zip(rows, ends, strict=True)]
            half = len(rows[0]) // 2
            rows = self._run_region(op, [*(row[:half] for row in rows), *(row[half:] for row in rows)], ())
        combined = self._run_region(op, [*ends, *rows], ()) if len(rows[0]) else ends
        return [np.moveaxis(row, 0, axis) for row in combined]

    def _run_region(self, op: graph.GraphOp, arguments: Sequence[Array], shape: tuple[int, ...]) -> list[Array]:
        """Run scalar code on whole arrays. Its integers are signless, and are held as signed."""
        block = op.block
        values: dict[SSAValue, Array] = {
            x: _viewed(array, scalar_of(x)[0]) for x, array in zip(block.args, arguments, strict=True)
        }
        end = terminator(block)
        for inner in block.ops:
            if isinstance(inner, graph.IndexOp):
                values[inner.result] = self._indices(inner.map.data, shape)[0].astype(np.int64)
            elif inner is not end:
                values[inner.results[0]] = self.run_scalar(inner, [values[x] for x in inner.operands])
        return [_viewed(values[x], type_of(y).dtype) for x, y in zip(end.operands, op.results, strict=True)]

    def run_scalar(self, op: Operation, operands: Sequence[Array]) -> Array:
        return run_scalar_op(op, operands)


def _viewed(array: Array, dtype: DType) -> Array:
    return np.asarray(array).view(dtype.numpy)


def run_scalar_op(op: Operation, operands: Sequence[Array]) -> Array:
    dtype, _ = scalar_of(op.results[0])
    if isinstance(op, arith.ConstantOp):
        return np.array(constant_of(op.result)).astype(dtype.numpy)
    if isinstance(op, arith.SelectOp):
        return np.where(*operands)
    if isinstance(op, arith.BitcastOp):
        return _viewed(operands[0], dtype)
    if isinstance(op, CastOp):
        return _viewed(scalar_numpy.cast(_viewed(operands[0], op.source.data), op.target.data), dtype)
    found = primitive_of(op)
    assert found is not None
    primitive, unsigned = found
    source, _ = scalar_of(op.operands[0])
    if source.is_float:
        result = primitive.numpy(*(x.astype(source.accumulator.numpy) for x in operands))
        return np.asarray(result).astype(dtype.numpy)
    if unsigned and source.is_integer:
        operands = [_viewed(x, integer_type(source.bits, signed=False)) for x in operands]
    return _viewed(primitive.numpy(*operands), dtype)
