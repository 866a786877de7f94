"""A whole model: its inputs, outputs, constants and assertions."""

from __future__ import annotations

from typing import ClassVar

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import SSAValue
from xdsl.irdl import (
    irdl_op_definition,
    operand_def,
    opt_prop_def,
    prop_def,
    region_def,
    result_def,
    traits_def,
    var_operand_def,
)
from xdsl.traits import IsolatedFromAbove, IsTerminator, Pure

from ...base.errors import FusileError
from ...base.limits import MAX_RANK
from ..assertions import AssertionOp
from ..attributes import (
    BufferAttr,
    ConstantAttr,
    LiteralAttr,
    TensorAttr,
    type_of,
)
from ..constants import Constant
from ..expr import Expr
from ..syntax import terminator
from ..types import TensorType
from .base import GraphOp


def _are_names(names: object, count: int) -> bool:
    return isinstance(names, tuple) and len(names) == count and all(isinstance(name, str) for name in names)


class Function(GraphOp):
    """Ops on tensors, from arguments to outputs. Graph passes work on each function of a module."""

    title = prop_def(LiteralAttr)
    remarks = opt_prop_def(LiteralAttr)
    body = region_def("single_block")
    traits = traits_def(IsolatedFromAbove())

    @property
    def returned(self) -> list[SSAValue]:
        return list(terminator(self.block).operands)

    def verify_(self) -> None:
        self.require(isinstance(self.block.last_op, OutputOp), "must end with graph.output")
        self.require(all(isinstance(t, TensorAttr | BufferAttr) for t in self.block.arg_types), "takes tensors only")
        for op in self.block.ops:
            self.require(isinstance(op, GraphOp) and not isinstance(op, Function), f"{op.name} is not an op on tensors")


@irdl_op_definition
class FuncOp(Function):
    """A whole model. Its inputs' shapes bind the symbols."""

    name = "graph.func"
    SYNTAX: ClassVar = "$title inputs $inputs outputs $outputs {} remarks?$remarks"
    inputs = prop_def(LiteralAttr)
    outputs = prop_def(LiteralAttr)

    def verify_(self) -> None:
        Function.verify_(self)
        later = self.next_op
        while later is not None and not isinstance(later, BodyOp):
            later = later.next_op
        self.require(later is None, "must come after every graph.body")
        self.require(_are_names(self.inputs.data, len(self.block.args)), "needs one name for each input")
        self.require(_are_names(self.outputs.data, len(self.returned)), "needs one name for each output")
        self.require(len(set(self.inputs.data)) == len(self.block.args), "two inputs have the same name")
        self.require(all(type_of(v).layout is None for v in (*self.block.args, *self.returned)), "must be row-major")
        rank = max((type_of(value).rank for value in (*self.block.args, *self.returned)), default=0)
        self.require(rank <= MAX_RANK, f"a model's inputs and outputs have at most {MAX_RANK} axes, not {rank}")


@irdl_op_definition
class BodyOp(Function):
    """What a branch, a loop or a call runs. It sees the symbols of the op that runs it, and stands before that op."""

    name = "graph.body"
    SYNTAX: ClassVar = "$title {} remarks?$remarks"

    def verify_(self) -> None:
        Function.verify_(self)
        self.require(isinstance(self.title.data, str), "needs a name")
        self.require(not any(isinstance(op, DefaultOp) for op in self.block.ops), "only a model's inputs have defaults")


@irdl_op_definition
class OutputOp(GraphOp):
    """Ends a function with its outputs."""

    name = "graph.output"
    SYNTAX: ClassVar = "%..."
    values = var_operand_def(TensorAttr)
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
    """A fact about sizes that could not be proved. It is checked as soon as those sizes are known."""

    name = "graph.assert"


def function_of(module: ModuleOp) -> FuncOp:
    """The model in a module."""
    found = [op for op in module.ops if isinstance(op, FuncOp)]
    if len(found) != 1:
        raise FusileError(f"expected IR with one graph.func, but it has {len(found)}")
    return found[0]


def functions_of(module: ModuleOp) -> list[Function]:
    """The bodies, each before those that run it, and the model."""
    return [op for op in module.ops if isinstance(op, Function)]
