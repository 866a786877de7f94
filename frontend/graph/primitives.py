"""The few functions that add IR. Every function in `ops` is composed of them."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from xdsl.ir import Block, Operation

from ...base.arrays import Array, aligned_zeros
from ...base.dtypes import DType, Number
from ...base.errors import FusileError, suggest
from ...base.integers import is_integer
from ...ir import graph
from ...ir.attributes import TensorAttr, scalar_type
from ...ir.builder import Builder, Scalar
from ...ir.constants import Constant
from ...ir.expr import Dim, Expr, format_dim, proves_le, proves_lt, symbols_of
from ...ir.index_map import Coordinates, IndexMap, Shape, coordinates
from ...ir.scalar_numpy import cast
from ...ir.types import TensorType
from ..weights.weight import Weight
from .graph import current_graph
from .value import BufferValue, TensorValue


def add_op(op: Operation) -> list[TensorValue]:
    owner = current_graph()
    return [TensorValue(owner, result) for result in owner._add(op).results]


def tensor_attr(dtype: DType, shape: Sequence[Dim]) -> TensorAttr:
    check_bound(*shape)
    return TensorAttr.new(TensorType(dtype, shape))


def check_bound(*dims: Dim) -> None:
    known = current_graph()._symbols
    for symbol in symbols_of(*dims):
        if symbol not in known:
            if symbol.name in current_graph()._names:
                raise FusileError(f"the size {symbol.name!r} exists only inside its branch, loop or subgraph")
            hint = suggest(symbol.name, (other.name for other in known))
            raise FusileError(f"the size {symbol.name!r} is not in the shape of any input{hint}")


def as_tensor(value: Any) -> TensorValue:
    """A graph value for a graph value, a buffer (which is read now), an array, a number or a size."""
    if isinstance(value, TensorValue):
        if value._graph is not current_graph():
            raise FusileError(f"this value belongs to another graph, {value._graph.name!r}")
        if isinstance(value, BufferValue):
            return add_op(graph.ReadOp.make([value._ssa], [tensor_attr(value.dtype, value.shape)]))[0]
        return value
    if isinstance(value, Expr):
        return make_map([], (), lambda region: region.index(value))
    return add_weight(value) if isinstance(value, Weight) else make_constant(as_array(value))


def as_array(value: Any, dtype: DType | None = None) -> Array:
    """Elements for a constant. Python floats are float32, and Python ints are int64."""
    if value is None or isinstance(value, str):
        raise FusileError(f"expected a tensor, an array or a number, but got {value!r}")
    if hasattr(value, "__array__") or hasattr(value, "__dlpack__"):
        array = np.asarray(value) if hasattr(value, "__array__") else np.from_dlpack(value)
    else:
        array = np.array(value, dtype.numpy if dtype and dtype.is_integer else None)
        dtype = dtype or (DType.float32 if array.dtype == np.float64 else None)
    if array.dtype == object:
        raise FusileError(f"expected a tensor, an array or a number, but got {type(value).__name__}")
    with np.errstate(all="ignore"):
        native = array.astype(DType.of(array.dtype).numpy, copy=False)
        return native if dtype is None or native.dtype == dtype.numpy else cast(native, dtype)


def store_constant(array: Array, name: str | None = None) -> Constant:
    """A private copy of the elements, under a name that the graph has not used."""
    storage = aligned_zeros(array.shape, array.dtype)
    storage[...] = array
    return Constant.of(storage, _unused_name(name))


def _unused_name(name: str | None) -> str:
    names = current_graph()._weight_names
    stem = unique = name or f"constant{len(names)}"
    number = len(names)
    while unique in names or unique == "__metadata__":  # A weights file keeps that name for itself.
        unique, number = f"{stem}.{number}", number + 1
    names.add(unique)
    return unique


def make_constant(array: Array, name: str | None = None) -> TensorValue:
    result = tensor_attr(DType.of(array.dtype), array.shape)
    return add_op(graph.ConstantOp.make([], [result], data=store_constant(array, name)))[0]


def add_weight(weight: Weight, name: str | None = None) -> TensorValue:
    """However often a graph uses a weight, it is one constant, which refers to the file."""
    from .quantization import dequantize_blocks

    stored, known = weight._stored, current_graph()._weights
    if stored.key not in known:
        known[stored.key] = Constant.of(stored, _unused_name(name or weight.name))
    result = tensor_attr(DType.of(stored.dtype), stored.shape)
    (tensor,) = add_op(graph.ConstantOp.make([], [result], data=known[stored.key]))
    return dequantize_blocks(tensor, weight.encoding) if weight.encoding else tensor


class MapRegion:
    """What the function that fills a `graph.map` can reach."""

    def __init__(self, builder: Builder, shape: Shape, elements: list[Scalar]) -> None:
        self.builder, self.elements = builder, elements
        self.at = coordinates(shape)

    def index(self, dim: Dim) -> Scalar:
        """The int64 value of an expression of the coordinate and the symbols."""
        if isinstance(dim, int):
            return self.builder.constant(dim, DType.int64)
        check_bound(dim)
        op = graph.IndexOp.make([], [scalar_type(DType.int64)], map=IndexMap.of(self.at, [dim]))
        return self.builder.scalar(self.builder.insert(op).result, DType.int64)


def _region(tensors: Sequence[TensorValue]) -> tuple[Block, Builder, list[Scalar]]:
    block = Block(arg_types=[scalar_type(tensor.dtype) for tensor in tensors])
    builder = Builder(block)
    return block, builder, [builder.scalar(x, tensor.dtype) for x, tensor in zip(block.args, tensors, strict=True)]


def make_map(tensors: Sequence[TensorValue], shape: Shape, fill: Callable[[MapRegion], Scalar]) -> TensorValue:
    block, builder, elements = _region(tensors)
    result = fill(MapRegion(builder, shape, elements))
    block.add_op(graph.YieldOp.make([result.ssa]))
    return add_op(graph.MapOp.make([tensor._ssa for tensor in tensors], [tensor_attr(result.dtype, shape)], block))[0]


def make_reduce(
    tensors: Sequence[TensorValue], axis: int, identity: Sequence[Number], combine: Callable[..., Sequence[Scalar]]
) -> list[TensorValue]:
    block, _, elements = _region([*tensors, *tensors])
    block.add_op(graph.YieldOp.make([value.ssa for value in combine(*elements)]))
    shape = tensors[0].shape
    results = [tensor_attr(tensor.dtype, (*shape[:axis], 1, *shape[axis + 1 :])) for tensor in tensors]
    numbers = tuple(tensor.dtype.coerce(number) for tensor, number in zip(tensors, identity, strict=True))
    return add_op(graph.ReduceOp.make([tensor._ssa for tensor in tensors], results, block, axis=axis, identity=numbers))


def make_view(
    source: TensorValue, shape: Sequence[Dim], to_source: Callable[[Coordinates], Sequence[Dim]]
) -> TensorValue:
    result = tensor_attr(source.dtype, shape)
    index_map = IndexMap.over(shape, to_source)
    check_bound(*index_map.results)
    if tuple(shape) == source.shape and index_map == IndexMap.over(shape, lambda at: at):
        return source
    return add_op(graph.ViewOp.make([source._ssa], [result], map=index_map))[0]


def require(lhs: Dim, relation: str, rhs: Dim, message: str, *shown: Dim) -> None:
    """Make sure of `lhs == rhs` or `lhs <= rhs`: now if it can be decided, and otherwise when the model runs.

    Each `{}` in the message takes one of `shown`.
    """
    if lhs == rhs or (relation == "<=" and proves_le(lhs, rhs)):
        return
    if proves_lt(rhs, lhs) or (relation == "==" and proves_lt(lhs, rhs)):
        raise FusileError(message.format(*map(format_dim, shown)))
    check_bound(lhs, rhs, *shown)
    facts = current_graph()._facts
    if (lhs, relation, rhs) not in facts:
        facts[lhs, relation, rhs] = None
        labels = [f"{{}} ({dim})" if isinstance(dim, Expr) else str(dim) for dim in shown]
        values = tuple(dim for dim in shown if isinstance(dim, Expr))
        add_op(graph.AssertOp.make(lhs=lhs, relation=relation, rhs=rhs, message=message.format(*labels), values=values))


def require_sizes(shape: Sequence[Dim]) -> None:
    for size in shape:
        require(0, "<=", size, "a size cannot be negative, but one is {}", size)


def normalize_axis(axis: Any, rank: int) -> int:
    if not is_integer(axis):
        raise FusileError(f"an axis must be an integer, not {axis!r}")
    if not -rank <= axis < rank:
        raise FusileError(f"axis {axis} is out of range for a tensor of rank {rank}")
    return operator.index(axis) % rank


def normalize_axes(axes: Any, rank: int) -> list[int]:
    """The axes in an int, a sequence, or None for all."""
    listed = range(rank) if axes is None else axes if isinstance(axes, Sequence | np.ndarray) else [axes]
    found = [normalize_axis(axis, rank) for axis in listed]
    if len(set(found)) != len(found):
        raise FusileError(f"an axis is repeated in {axes}")
    return found
