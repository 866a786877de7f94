"""The host dialect: the one native function that checks arguments, finds memory and launches kernels."""

from __future__ import annotations

from typing import ClassVar

from xdsl.dialects.builtin import ModuleOp, UnitAttr
from xdsl.ir import Dialect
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

from ..base.errors import FusileError
from . import kernel
from .assertions import AssertionOp
from .attributes import ConstantAttr, LiteralAttr, MapsAttr, RefAttr, SizeAttr, type_of
from .expr import Expr, Symbol, symbols_of
from .syntax import Op


@irdl_op_definition
class ProgramOp(Op):
    """A whole model, as the steps of one call."""

    name = "host.program"
    SYNTAX: ClassVar = "$title {} remarks?$remarks"
    title = prop_def(LiteralAttr)
    remarks = opt_prop_def(LiteralAttr)
    body = region_def("single_block")
    traits = traits_def(IsolatedFromAbove(), NoTerminator())

    def verify_(self) -> None:
        bound = set(symbols_of(kernel.THREADS))
        for op in self.block.ops:
            sizes = [field.data for field in op.properties.values() if isinstance(field, SizeAttr)]
            if isinstance(op, BindOp | LetOp):
                sizes.remove(op.symbol.data)
            if not isinstance(op, InputOp):
                sizes += [size for value in (*op.results, *op.operands) for size in type_of(value).shape]
            unbound = [symbol.name for symbol in symbols_of(*sizes) if symbol not in bound]
            self.require(isinstance(op, BindOp) or not unbound, f"{op.name} uses {unbound} before they are bound")
            if isinstance(op, BindOp | LetOp):
                bound.add(op.bound)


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
    [ProgramOp, InputOp, BindOp, LetOp, AssertOp, ConstantOp, OutputOp, AllocOp, WorkspaceOp, SliceOp, LaunchOp],
)
