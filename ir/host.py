"""The host dialect: the one native function that checks arguments, finds memory and launches kernels."""

from __future__ import annotations

import itertools
from typing import ClassVar, Self

from xdsl.dialects.builtin import ModuleOp, UnitAttr
from xdsl.ir import Dialect, Operation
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
from xdsl.traits import IsolatedFromAbove, NoTerminator, Pure

from ..base.dtypes import DType
from ..base.errors import FusileError
from . import kernel
from .assertions import AssertionOp
from .attributes import ConstantAttr, LiteralAttr, MapsAttr, RefAttr, ShapeAttr, SizeAttr, type_of
from .expr import Dim, Expr, Symbol, symbols_of
from .syntax import Op
from .types import TensorType


@irdl_op_definition
class ProgramOp(Op):
    """A whole model, as the steps of one call."""

    name = "host.program"
    SYNTAX: ClassVar = "$title {} remarks?$remarks"
    title = prop_def(LiteralAttr)
    remarks = opt_prop_def(LiteralAttr)
    body = region_def("single_block")
    traits = traits_def(IsolatedFromAbove(), NoTerminator())

    @property
    def launches(self) -> list[LaunchOp]:
        return [op for op in self.walk() if isinstance(op, LaunchOp)]

    @property
    def prologue(self) -> list[Operation]:
        """The first ops, which need only the inputs' shapes and run nothing."""
        kinds = InputOp | BindingOp | AssertOp | ConstantOp | OutputOp | PromiseOp
        return list(itertools.takewhile(lambda op: isinstance(op, kinds), self.block.ops))

    @property
    def late_outputs(self) -> set[OutputOp]:
        """Those whose sizes come from data."""
        return {op for op in self.walk() if isinstance(op, OutputOp)}.difference(self.prologue)

    def verify_(self) -> None:
        bound = set(symbols_of(kernel.THREADS))
        for op in self.block.walk():
            sizes = [field.data for field in op.properties.values() if isinstance(field, SizeAttr)]
            if isinstance(op, BindOp | LetOp):
                sizes.remove(op.symbol.data)
            if isinstance(op, AssignOp):
                sizes += op.values.data
            if not isinstance(op, InputOp):
                sizes += [size for value in (*op.results, *op.operands) for size in type_of(value).shape]
            unbound = [symbol.name for symbol in symbols_of(*sizes) if symbol not in bound]
            self.require(isinstance(op, BindOp) or not unbound, f"{op.name} uses {unbound} before they are bound")
            if isinstance(op, BindOp | LetOp):
                bound.add(op.bound)
            elif isinstance(op, SettingOp):
                bound.update(op.bound)


@irdl_op_definition
class InputOp(Op):
    """An argument, once its dtype and rank are checked."""

    name = "host.input"
    SYNTAX: ClassVar = "$position $title mutable? default?$default :"
    position = prop_def(LiteralAttr)
    title = prop_def(LiteralAttr)
    mutable = opt_prop_def(UnitAttr)
    default = opt_prop_def(ConstantAttr)
    result = result_def(RefAttr)


class BindingOp(Op):
    symbol = prop_def(SizeAttr)

    @property
    def bound(self) -> Symbol:
        return self.symbol.data.atom

    def verify_(self) -> None:
        self.require(isinstance(self.symbol.data, Expr) and isinstance(self.bound, Symbol), "binds one symbol")


@irdl_op_definition
class BindOp(BindingOp):
    """Give a symbol the size that an argument came with."""

    name = "host.bind"
    SYNTAX: ClassVar = "$symbol = % axis $axis"
    input = operand_def(RefAttr)
    axis = prop_def(LiteralAttr)


@irdl_op_definition
class LetOp(BindingOp):
    """Give a symbol the value of an expression."""

    name = "host.let"
    SYNTAX: ClassVar = "$symbol = $value"
    value = prop_def(SizeAttr)


@irdl_op_definition
class AssertOp(AssertionOp):
    """End the call with an error unless the relation holds."""

    name = "host.assert"


@irdl_op_definition
class ConstantOp(Op):
    """A weight."""

    name = "host.constant"
    SYNTAX: ClassVar = "$data :"
    data = prop_def(ConstantAttr)
    result = result_def(RefAttr)
    traits = traits_def(Pure())


@irdl_op_definition
class OutputOp(Op):
    """Allocate a result for the caller."""

    name = "host.output"
    SYNTAX: ClassVar = "$position $title :"
    position = prop_def(LiteralAttr)
    title = prop_def(LiteralAttr)
    result = result_def(RefAttr)


@irdl_op_definition
class PromiseOp(Op):
    """The most that an output's sizes can be, for a caller who must allocate it before they are known."""

    name = "host.promise"
    SYNTAX: ClassVar = "$position $title :"
    position = prop_def(LiteralAttr)
    title = prop_def(LiteralAttr)
    result = result_def(RefAttr)


@irdl_op_definition
class AllocOp(Op):
    """Memory for an intermediate, before it has a place in the workspace."""

    name = "host.alloc"
    SYNTAX: ClassVar = ":"
    result = result_def(RefAttr)


@irdl_op_definition
class WorkspaceOp(Op):
    """Make sure that the workspace has this many bytes."""

    name = "host.workspace"
    SYNTAX: ClassVar = "$size"
    size = prop_def(SizeAttr)


@irdl_op_definition
class SliceOp(Op):
    """Memory at a byte offset in the workspace."""

    name = "host.slice"
    SYNTAX: ClassVar = "at $offset :"
    offset = prop_def(SizeAttr)
    result = result_def(RefAttr)
    traits = traits_def(Pure())


@irdl_op_definition
class CellOp(Op):
    """Memory outside the workspace, which grows when it must. Once memory is planned, `number` says which."""

    name = "host.cell"
    SYNTAX: ClassVar = "number?$number :"
    number = opt_prop_def(LiteralAttr)
    result = result_def(RefAttr)

    @classmethod
    def new(cls, number: int | None = None) -> Self:
        return cls.make([], [RefAttr.new(TensorType(DType.uint8, [0]))], number=number)

    def verify_(self) -> None:
        number = self.get("number")
        self.require(number is None or (type(number) is int and 0 <= number < 2**24), "needs a small number")


@irdl_op_definition
class ResizeOp(Op):
    """A cell's memory, with room for a tensor. If it has to grow, it loses its contents unless it is `keeping` them."""

    name = "host.resize"
    SYNTAX: ClassVar = "% keeping? :"
    cell = operand_def(RefAttr)
    keeping = opt_prop_def(UnitAttr)
    result = result_def(RefAttr)

    def verify_(self) -> None:
        self.require(isinstance(self.cell.owner, CellOp), "takes a cell")


@irdl_op_definition
class SwapOp(Op):
    """Give each of two cells the other's memory."""

    name = "host.swap"
    SYNTAX: ClassVar = "% , %"
    first = operand_def(RefAttr)
    second = operand_def(RefAttr)

    def verify_(self) -> None:
        self.require(all(isinstance(cell.owner, CellOp) for cell in self.operands), "takes cells")


@irdl_op_definition
class CopyOp(Op):
    """Copy a tensor to an offset, in elements, in another."""

    name = "host.copy"
    SYNTAX: ClassVar = "% to % at $offset"
    source = operand_def(RefAttr)
    target = operand_def(RefAttr)
    offset = prop_def(SizeAttr)


class SettingOp(Op):
    """Gives values to symbols in mid-program. They keep them until the next op that does."""

    symbols = prop_def(ShapeAttr)

    @property
    def bound(self) -> list[Symbol]:
        return [size.atom for size in self.symbols.data]

    def require_symbols(self, count: Dim) -> None:
        are_symbols = all(isinstance(size, Expr) and isinstance(size.atom, Symbol) for size in self.symbols.data)
        self.require(are_symbols and len(self.symbols.data) == count, "needs one symbol for each value")


@irdl_op_definition
class AssignOp(SettingOp):
    """Give symbols the values of expressions, all at once."""

    name = "host.assign"
    SYNTAX: ClassVar = "$symbols = $values"
    values = prop_def(ShapeAttr)

    def verify_(self) -> None:
        self.require_symbols(len(self.values.data))


@irdl_op_definition
class FetchOp(SettingOp):
    """Give symbols the elements of a tensor. On a GPU, that waits for the launches so far."""

    name = "host.fetch"
    SYNTAX: ClassVar = "$symbols = %"
    source = operand_def(RefAttr)

    def verify_(self) -> None:
        self.require_symbols(type_of(self.source).size)
        self.require(type_of(self.source).dtype in (DType.bool, DType.int64), "takes i1 or i64")


class GuardedOp(Op):
    SYNTAX: ClassVar = "$condition {}"
    condition = prop_def(SizeAttr)
    body = region_def("single_block")
    traits = traits_def(NoTerminator())


@irdl_op_definition
class IfOp(GuardedOp):
    """Run the region if the condition is positive."""

    name = "host.if"


@irdl_op_definition
class WhileOp(GuardedOp):
    """Run the region for as long as the condition is positive."""

    name = "host.while"


@irdl_op_definition
class LaunchOp(Op):
    """Run a kernel function.

    `covers` names the source ops in it. `checks` has a message for each of its checks, and `showing` takes the
    offending value to what the message's `{}`s show.
    """

    name = "host.launch"
    SYNTAX: ClassVar = "$kernel %... covers $covers checks?$checks showing?$showing"
    kernel = prop_def(LiteralAttr)
    arguments = var_operand_def(RefAttr)
    covers = prop_def(LiteralAttr)
    checks = opt_prop_def(LiteralAttr)
    showing = opt_prop_def(MapsAttr)

    def verify_(self) -> None:
        module = self.get_toplevel_object()
        callee = kernel.kernels_of(module).get(self.kernel.data) if isinstance(module, ModuleOp) else None
        self.require(callee is not None, f"there is no kernel {self.kernel.data!r}")
        self.require(callee and callee.block.arg_types == self.operand_types, "the arguments do not fit the kernel")


def programs_of(module: ModuleOp) -> list[ProgramOp]:
    return [op for op in module.ops if isinstance(op, ProgramOp)]


def program_of(module: ModuleOp) -> ProgramOp:
    found = programs_of(module)
    if len(found) != 1:
        raise FusileError(f"the pipeline must leave one host.program, but it left {len(found)}")
    return found[0]


Host = Dialect(
    "host",
    [
        ProgramOp, InputOp, BindOp, LetOp, AssertOp, ConstantOp, OutputOp, AllocOp, WorkspaceOp, SliceOp, LaunchOp,
        PromiseOp, CellOp, ResizeOp, SwapOp, CopyOp, AssignOp, FetchOp, IfOp, WhileOp,
    ],
)  # fmt: skip
