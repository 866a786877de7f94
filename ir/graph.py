"""The graph dialect: immutable tensors with named dimensions, and a few primitives over them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import ClassVar

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Dialect, Operation, SSAValue
from xdsl.irdl import (
    irdl_op_definition,
    operand_def,
    opt_prop_def,
    prop_def,
    region_def,
    result_def,
    traits_def,
    var_operand_def,
    var_result_def,
)
from xdsl.traits import IsolatedFromAbove, IsTerminator, Pure

from ..base.dtypes import DType
from ..base.errors import FusileError
from .assertions import AssertionOp
from .attributes import (
    BufferAttr,
    ConstantAttr,
    LiteralAttr,
    MapAttr,
    MapsAttr,
    ShapeAttr,
    SizeAttr,
    TensorAttr,
    scalar_type,
    type_of,
)
from .constants import Constant
from .expr import Expr, Symbol, leaves, symbols_of
from .index_map import IndexMap, parameter
from .scalar_table import is_scalar_op
from .syntax import Op, terminator
from .text import LANE
from .types import TensorType


class GraphOp(Op):
    """An op over tensors, with the checks that they share."""

    @property
    def type(self) -> TensorType:
        return type_of(self.results[0])

    def require_axis(self, axis: object, rank: int) -> None:
        self.require(type(axis) is int and 0 <= axis < rank, f"{axis} is not an axis of a tensor of rank {rank}")

    def require_map(self, index_map: IndexMap, rank: int, target: TensorType) -> None:
        fits = index_map.rank == rank and len(index_map.results) == target.rank
        self.require(fits, f"the index map must take {rank} coordinates to {target.rank}")
        self.require(LANE not in leaves(*index_map.results), "only a kernel has lanes")

    def require_scalar_region(self, arguments: Sequence[SSAValue], results: Sequence[SSAValue]) -> None:
        def elements(tensors: Sequence[SSAValue]) -> tuple[object, ...]:
            return tuple(scalar_type(type_of(tensor).dtype) for tensor in tensors)

        end = self.block.last_op
        self.require(self.block.arg_types == elements(arguments), "the region must take the operands' element types")
        self.require(isinstance(end, YieldOp), "the region must end with graph.yield")
        self.require(end and end.operand_types == elements(results), "the region must yield the results' element types")
        for op in self.block.ops:
            self.require(op is end or isinstance(op, IndexOp) or is_scalar_op(op), f"{op.name} is no scalar primitive")


def _are_names(names: object, count: int) -> bool:
    return isinstance(names, tuple) and len(names) == count and all(isinstance(name, str) for name in names)


@irdl_op_definition
class FuncOp(GraphOp):
    """A whole model. Its inputs' shapes bind the symbols."""

    name = "graph.func"
    SYNTAX: ClassVar = "$title inputs $inputs outputs $outputs {} remarks?$remarks"
    title = prop_def(LiteralAttr)
    inputs = prop_def(LiteralAttr)
    outputs = prop_def(LiteralAttr)
    remarks = opt_prop_def(LiteralAttr)
    body = region_def("single_block")
    traits = traits_def(IsolatedFromAbove())

    def verify_(self) -> None:
        end = terminator(self.block)
        self.require(isinstance(end, OutputOp), "must end with graph.output")
        self.require(_are_names(self.inputs.data, len(self.block.args)), "needs one name for each input")
        self.require(_are_names(self.outputs.data, len(end.operands)), "needs one name for each output")
        self.require(len(set(self.inputs.data)) == len(self.block.args), "two inputs have the same name")
        self.require(all(isinstance(t, TensorAttr | BufferAttr) for t in self.block.arg_types), "takes tensors only")
        self.require(all(type_of(v).layout is None for v in (*self.block.args, *end.operands)), "must be row-major")
        for op in self.block.ops:
            self.require(isinstance(op, GraphOp), f"{op.name} is not an op on tensors")


@irdl_op_definition
class OutputOp(GraphOp):
    """Ends the model with its outputs."""

    name = "graph.output"
    SYNTAX: ClassVar = "%..."
    values = var_operand_def(TensorAttr)
    traits = traits_def(IsTerminator())


@irdl_op_definition
class YieldOp(Op):
    """Ends a region with its results."""

    name = "graph.yield"
    SYNTAX: ClassVar = "%..."
    values = var_operand_def()
    traits = traits_def(IsTerminator())


def _require_data(op: GraphOp, constant: Constant, tensor_type: TensorType) -> None:
    op.require(not any(isinstance(size, Expr) for size in tensor_type.shape), "needs a static shape")
    if constant.array is not None:
        fits = constant.array.dtype == tensor_type.dtype.numpy and constant.array.size == tensor_type.storage_size
        op.require(fits, f"{constant.array.size} elements of {constant.array.dtype} do not make a {tensor_type}")


@irdl_op_definition
class ConstantOp(GraphOp):
    """A tensor that is known at compile time."""

    name = "graph.constant"
    SYNTAX: ClassVar = "$data :"
    data = prop_def(ConstantAttr)
    result = result_def(TensorAttr)
    traits = traits_def(Pure())

    def verify_(self) -> None:
        _require_data(self, self.data.data, self.type)


@irdl_op_definition
class DefaultOp(GraphOp):
    """The value that an input has when the caller leaves it out."""

    name = "graph.default"
    SYNTAX: ClassVar = "% = $data"
    input = operand_def(TensorAttr)
    data = prop_def(ConstantAttr)

    def verify_(self) -> None:
        self.require(self.parent is self.input.owner, "needs one of the model's inputs")
        _require_data(self, self.data.data, type_of(self.input))


@irdl_op_definition
class AssertOp(AssertionOp, GraphOp):
    """A fact about sizes that could not be proved. It is checked before any kernel runs."""

    name = "graph.assert"


@irdl_op_definition
class MapOp(GraphOp):
    """Apply a scalar region at every coordinate. The operands, if any, all have the result's shape."""

    name = "graph.map"
    SYNTAX: ClassVar = "%... : {}"
    inputs = var_operand_def(TensorAttr)
    result = result_def(TensorAttr)
    body = region_def("single_block")
    traits = traits_def(Pure(), IsolatedFromAbove())

    def verify_(self) -> None:
        self.require(all(type_of(x).shape == self.type.shape for x in self.inputs), "needs one shape throughout")
        self.require_scalar_region(self.inputs, self.results)


@irdl_op_definition
class IndexOp(Op):
    """Inside a `graph.map`: an integer expression of the coordinate and the symbols."""

    name = "graph.index"
    SYNTAX: ClassVar = "$map :"
    map = prop_def(MapAttr)
    result = result_def(scalar_type(DType.int64))
    traits = traits_def(Pure())

    def verify_(self) -> None:
        parent = self.parent_op()
        fits = isinstance(parent, MapOp) and self.map.data.rank == parent.type.rank and len(self.map.data.results) == 1
        self.require(fits and LANE not in leaves(*self.map.data.results), "must take its graph.map's coordinate")


@irdl_op_definition
class ReduceOp(GraphOp):
    """Combine the operands' elements along an axis, which stays with size 1.

    The region takes two tuples of values and yields one. It must be associative and commutative.
    """

    name = "graph.reduce"
    SYNTAX: ClassVar = "%... axis $axis identity $identity : {}"
    inputs = var_operand_def(TensorAttr)
    axis = prop_def(LiteralAttr)
    identity = prop_def(LiteralAttr)
    outputs = var_result_def(TensorAttr)
    body = region_def("single_block")
    traits = traits_def(Pure(), IsolatedFromAbove())

    def verify_(self) -> None:
        identity = self.identity.data
        count = len(identity) if isinstance(identity, tuple) else 0
        self.require(len(self.inputs) == len(self.outputs) == count > 0, "needs an identity and a result per operand")
        shape, axis = type_of(self.inputs[0]).shape, self.axis.data
        self.require_axis(axis, len(shape))
        for source, result, number in zip(map(type_of, self.inputs), map(type_of, self.outputs), identity, strict=True):
            reduced = TensorType(source.dtype, (*shape[:axis], 1, *shape[axis + 1 :]))
            self.require(source.shape == shape, "the operands need one shape")
            self.require(result == reduced, f"expected a result of type {reduced}")
            fits = isinstance(number, int | float) and not (
                number < source.dtype.lowest or number > source.dtype.highest
            )
            self.require(fits, f"{number} is not a number of type {source.dtype}")
        self.require_scalar_region([*self.inputs, *self.inputs], self.outputs)


@irdl_op_definition
class ViewOp(GraphOp):
    """The source's elements, rearranged. The map takes a result coordinate to a source coordinate."""

    name = "graph.view"
    SYNTAX: ClassVar = "% $map :"
    source = operand_def(TensorAttr)
    map = prop_def(MapAttr)
    result = result_def(TensorAttr)
    traits = traits_def(Pure())

    def verify_(self) -> None:
        self.require(type_of(self.source).dtype is self.type.dtype, "cannot change the dtype")
        self.require_map(self.map.data, self.type.rank, type_of(self.source))


@irdl_op_definition
class GatherOp(GraphOp):
    """A view whose map also takes one element of each index tensor, as its last parameters.

    The index tensors have the result's shape. A negative index counts from the end. Out of range is an error.
    """

    name = "graph.gather"
    SYNTAX: ClassVar = "%... $map :"
    table = operand_def(TensorAttr)
    indices = var_operand_def(TensorAttr)
    map = prop_def(MapAttr)
    result = result_def(TensorAttr)
    traits = traits_def(Pure())

    @property
    def indexed_axes(self) -> list[int]:
        """The table's axis for each index tensor."""
        rank = self.type.rank
        return [self.map.data.results.index(parameter(rank + number).expr) for number in range(len(self.indices))]

    def verify_(self) -> None:
        rank = self.type.rank
        self.require(type_of(self.table).dtype is self.type.dtype, "cannot change the dtype")
        self.require_map(self.map.data, rank + len(self.indices), type_of(self.table))
        for number, indices in enumerate(map(type_of, self.indices)):
            self.require(indices.dtype.is_integer and indices.shape == self.type.shape, "needs an index per element")
            index = parameter(rank + number)
            uses = [result for result in self.map.data.results if index in leaves(result)]
            self.require(uses == [index.expr], f"{index.name} must be one whole coordinate of the table")


@irdl_op_definition
class ConcatOp(GraphOp):
    """Join tensors along an axis."""

    name = "graph.concat"
    SYNTAX: ClassVar = "%... axis $axis :"
    inputs = var_operand_def(TensorAttr)
    axis = prop_def(LiteralAttr)
    result = result_def(TensorAttr)
    traits = traits_def(Pure())

    def verify_(self) -> None:
        axis, shape, parts = self.axis.data, self.type.shape, [type_of(part) for part in self.inputs]
        self.require_axis(axis, len(shape))
        for part in parts:
            same = part.rank == len(shape) and all(part.shape[i] == size for i, size in enumerate(shape) if i != axis)
            self.require(same and part.dtype is self.type.dtype, f"{part} is not a part of {self.type}")
        self.require(parts and sum(part.shape[axis] for part in parts) == shape[axis], "the sizes do not add up")


@irdl_op_definition
class RelayoutOp(GraphOp):
    """The same tensor under another layout, with zeros in the padding."""

    name = "graph.relayout"
    SYNTAX: ClassVar = "% :"
    source = operand_def(TensorAttr)
    result = result_def(TensorAttr)
    traits = traits_def(Pure())

    def verify_(self) -> None:
        source = type_of(self.source)
        self.require((source.dtype, source.shape) == (self.type.dtype, self.type.shape), "only changes the layout")


class AnchorOp(GraphOp):
    """An op that a kernel from a provider computes. Once one is selected, `kernel` names it."""

    kernel = opt_prop_def(LiteralAttr)

    @property
    def op_name(self) -> str:
        raise NotImplementedError

    @property
    def op_parameters(self) -> tuple[tuple[str, object], ...]:
        return ()


@irdl_op_definition
class MatmulOp(AnchorOp):
    """`[..., m, k] @ [..., k, n]` with equal batch sizes, or `[..., m, k] @ [k, n]`."""

    name = "graph.matmul"
    SYNTAX: ClassVar = "% , % kernel?$kernel :"
    lhs = operand_def(TensorAttr)
    rhs = operand_def(TensorAttr)
    result = result_def(TensorAttr)
    traits = traits_def(Pure())

    @property
    def op_name(self) -> str:
        return "matmul"

    def verify_(self) -> None:
        lhs, rhs = type_of(self.lhs), type_of(self.rhs)
        self.require(lhs.dtype is rhs.dtype is self.type.dtype is not DType.bool, "needs one numeric dtype throughout")
        fits = lhs.rank >= 2 <= rhs.rank and rhs.shape[:-2] in ((), lhs.shape[:-2]) and lhs.shape[-1] == rhs.shape[-2]
        self.require(fits and self.type.shape == (*lhs.shape[:-1], rhs.shape[-1]), f"{lhs} @ {rhs} is not {self.type}")


class CallOp(AnchorOp):
    """A call of an op that is written in the kernel language."""

    SYNTAX: ClassVar = "$callee %... lists?$lists parameters?$parameters kernel?$kernel :"
    callee = prop_def(LiteralAttr)
    lists = opt_prop_def(LiteralAttr)
    parameters = opt_prop_def(LiteralAttr)
    outputs = var_result_def(TensorAttr)

    @property
    def op_name(self) -> str:
        return self.callee.data

    @property
    def op_parameters(self) -> tuple[tuple[str, object], ...]:
        return self.get("parameters") or ()

    def verify_(self) -> None:
        pairs = self.op_parameters
        self.require(isinstance(self.op_name, str) and (self.outputs or updated_by(self)), "needs a name and a result")
        lists = self.get("lists") or ()
        self.require(isinstance(lists, tuple) and all(type(n) is int and n >= 0 for n in lists), "lists are lengths")
        named = isinstance(pairs, tuple) and all(isinstance(pair, tuple) and len(pair) == 2 for pair in pairs)
        self.require(named, "parameters must be [name, value] pairs")


@irdl_op_definition
class CustomOp(CallOp):
    """An op written in the kernel language. `parameters` holds `[name, value]` pairs.

    If the op takes several lists of tensors, `lists` has their lengths.
    """

    name = "graph.custom"
    inputs = var_operand_def(TensorAttr)
    traits = traits_def(Pure())


@irdl_op_definition
class UpdateOp(CallOp):
    """Like `graph.custom`, for an op that reads and writes the buffers among its operands."""

    name = "graph.update"
    inputs = var_operand_def(TensorAttr | BufferAttr)

    def verify_(self) -> None:
        CallOp.verify_(self)
        buffers = updated_by(self)
        self.require(len(set(buffers)) == len(buffers) > 0, "needs a buffer, and takes each only once")


@irdl_op_definition
class ReadOp(GraphOp):
    """What a buffer holds now. The result shares the buffer's memory until the next write."""

    name = "graph.read"
    SYNTAX: ClassVar = "% :"
    buffer = operand_def(BufferAttr)
    result = result_def(TensorAttr)

    def verify_(self) -> None:
        self.require(type_of(self.buffer) == self.type, "the result must have the buffer's type")


@irdl_op_definition
class WriteOp(GraphOp):
    """Store a tensor in a buffer. The map takes each of the tensor's coordinates to a different place there."""

    name = "graph.write"
    SYNTAX: ClassVar = "% into % $map"
    value = operand_def(TensorAttr)
    buffer = operand_def(BufferAttr)
    map = prop_def(MapAttr)

    def verify_(self) -> None:
        self.require(type_of(self.value).dtype is type_of(self.buffer).dtype, "cannot change the dtype")
        self.require_map(self.map.data, type_of(self.value).rank, type_of(self.buffer))


@irdl_op_definition
class FusionOp(GraphOp):
    """Ops that share one kernel. It means what its region means.

    The kernel stores the *sinks*: the yielded values, then the value of a `graph.write` if there is one. `at` takes
    the kernel's position to each sink's coordinate. Without an anchor, that position runs `over` a shape, and
    reductions run along its axis `row`. With one, it is the coordinate of the anchor's output that `follows` gives.
    Once outlined, `kernel` names the function, which takes the results and then the operands.
    """

    name = "graph.fusion"
    SYNTAX: ClassVar = "%... over?$over row?$row follows?$follows at $at kernel?$kernel : {}"
    inputs = var_operand_def()
    over = opt_prop_def(ShapeAttr)
    row = opt_prop_def(LiteralAttr)
    follows = opt_prop_def(LiteralAttr)
    at = prop_def(MapsAttr)
    kernel = opt_prop_def(LiteralAttr)
    outputs = var_result_def(TensorAttr)
    body = region_def("single_block")
    traits = traits_def(IsolatedFromAbove())

    @property
    def anchor(self) -> AnchorOp | None:
        return next((op for op in self.block.ops if isinstance(op, AnchorOp)), None)

    @property
    def write(self) -> WriteOp | None:
        return next((op for op in self.block.ops if isinstance(op, WriteOp)), None)

    @property
    def sinks(self) -> list[SSAValue]:
        return [*terminator(self.block).operands, *([write.value] if (write := self.write) else [])]

    @property
    def checks(self) -> list[tuple[GatherOp, int]]:
        """Each gather with each axis that it indexes. The kernel numbers its checks in this order."""
        return [(op, axis) for op in self.block.ops if isinstance(op, GatherOp) for axis in op.indexed_axes]

    def verify_(self) -> None:
        self.require(self.block.arg_types == self.operand_types, "the region must take the operands' types")
        self.require(terminator(self.block).operand_types == self.result_types, "the region must yield the results")
        self.require(len(self.at.data) == len(self.sinks), "needs one map for each sink")
        self.require((self.over if self.anchor is None else self.follows) is not None, "needs `over`, or `follows`")


def function_of(module: ModuleOp) -> FuncOp:
    """The model in a module."""
    found = functions_of(module)
    if len(found) != 1:
        raise FusileError(f"expected IR with one graph.func, but it has {len(found)}")
    return found[0]


def functions_of(module: ModuleOp) -> list[FuncOp]:
    return [op for op in module.ops if isinstance(op, FuncOp)]


def symbols_in(op: Operation) -> list[Symbol]:
    """The symbols in an op's types and index maps."""
    dims = [size for value in (*op.operands, *op.results) for size in type_of(value).shape]
    maps = [inner.properties.get("map") for inner in op.walk()]
    return symbols_of(*dims, *(dim for each in maps if isinstance(each, MapAttr) for dim in each.data.results))


def updated_by(op: Operation | None) -> list[SSAValue]:
    """The buffers that an op writes."""
    writes = isinstance(op, WriteOp | UpdateOp)
    return [operand for operand in op.operands if isinstance(operand.type, BufferAttr)] if writes else []


def producer(value: SSAValue) -> Operation | None:
    """The op that makes a value, or None for an argument."""
    owner = value.owner
    return owner if isinstance(owner, Operation) else None


def users(value: SSAValue) -> list[Operation]:
    return list(dict.fromkeys(use.operation for use in value.uses))


Graph = Dialect(
    "graph",
    [
        FuncOp, OutputOp, YieldOp, ConstantOp, DefaultOp, AssertOp, MapOp, IndexOp, ReduceOp, ViewOp, GatherOp,
        ConcatOp, RelayoutOp, MatmulOp, CustomOp, UpdateOp, ReadOp, WriteOp, FusionOp,
    ],
    [TensorAttr, BufferAttr, SizeAttr, ShapeAttr, MapAttr, MapsAttr, LiteralAttr, ConstantAttr],
)  # fmt: skip
