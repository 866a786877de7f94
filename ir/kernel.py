"""The kernel dialect: loops, and memory that is reached by logical coordinate.

Coordinates are integer expressions of i64 values. `lane` in them makes an access a vector one:
`%x[%i, %j * 8 + lane]` is eight neighbours. Arithmetic and control flow come from `arith`, `math`, `vector` and `scf`.
"""

from __future__ import annotations

import itertools
import re
from collections.abc import Sequence
from typing import ClassVar

from xdsl.dialects.builtin import ModuleOp, UnitAttr
from xdsl.ir import Attribute, Dialect, Operation, SSAValue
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
from .attributes import LiteralAttr, MapAttr, RefAttr, describe_scalar, scalar_type, type_of
from .expr import Symbol, leaves, symbol, symbols_of
from .index_map import IndexMap
from .scalar_ops import SCALAR_OPS
from .syntax import Op
from .text import LANE

# How many threads run the model. A kernel may divide its work by it, but must not let it change the result.
THREADS = symbol("#threads")

# The attribute of an `scf.for` that asks code generation to unroll it.
UNROLL = "unroll"

_INDEX = scalar_type(DType.int64)


@irdl_op_definition
class FuncOp(Op):
    """One op's code. It runs on the calling thread, and each parallel loop in it is a launch."""

    name = "kernel.func"
    SYNTAX: ClassVar = "$title {}"
    title = prop_def(LiteralAttr)
    body = region_def("single_block")
    traits = traits_def(IsolatedFromAbove(), NoTerminator())

    @property
    def symbols(self) -> list[Symbol]:
        """The symbols that the code reads."""
        dims = [dim for op in self.walk() if isinstance(op, IndexedOp) for dim in op.index.results]
        dims += [type_of(op.rows).shape[1] for op in self.walk() if isinstance(op, PrivateOp)]
        return symbols_of(*dims)

    def verify_(self) -> None:
        self.require(all(isinstance(argument, RefAttr) for argument in self.block.arg_types), "takes references only")


class IndexedOp(Op):
    """An op with integer expressions, whose variables are some of its operands."""

    arguments = var_operand_def()
    map = prop_def(MapAttr)
    FIRST_VARIABLE: ClassVar[int] = 0

    @property
    def index(self) -> IndexMap:
        return self.map.data

    @property
    def variables(self) -> Sequence[SSAValue]:
        return self.operands[self.FIRST_VARIABLE : self.FIRST_VARIABLE + self.index.rank]

    def require_lanes(self, value_type: Attribute, dtype: DType) -> int:
        """Check the index against the type of what is loaded, stored or computed, and give its lane count."""
        _, lanes = describe_scalar(value_type) or (None, 1)
        self.require(value_type == scalar_type(dtype, lanes), f"expected {dtype} elements")
        self.require(lanes > 1 or LANE not in leaves(*self.index.results), "`lane` needs a vector type")
        allowed = (_INDEX, scalar_type(DType.int64, lanes))
        self.require(all(value.type in allowed for value in self.variables), "coordinates must be i64")
        return lanes


@irdl_op_definition
class IndexOp(IndexedOp):
    """The value of an integer expression. Other expressions look through it, unless it is `opaque`."""

    name = "kernel.index"
    SYNTAX: ClassVar = "opaque? [$map] :"
    opaque = opt_prop_def(UnitAttr)
    result = result_def()
    traits = traits_def(Pure())

    def verify_(self) -> None:
        self.require(len(self.index.results) == 1, "takes one expression")
        self.require_lanes(self.result.type, DType.int64)


class AccessOp(IndexedOp):
    """An access to memory. Once layouts are lowered it is `flat`: the one coordinate is an offset."""

    flat = opt_prop_def(UnitAttr)
    FIRST_VARIABLE: ClassVar[int] = 1
    VALUE_COUNT: ClassVar[int] = 0

    @property
    def ref(self) -> SSAValue:
        return self.operands[0]

    @property
    def mask(self) -> SSAValue | None:
        """The lanes that take part. At least one does."""
        return self.operands[-1] if len(self.operands) > 1 + self.index.rank + self.VALUE_COUNT else None

    def require_access(self, value_type: Attribute | None) -> None:
        self.require(self.operands and isinstance(self.ref.type, RefAttr), "needs a reference")
        target = type_of(self.ref)
        expected = 1 if self.flat else target.rank
        self.require(len(self.index.results) == expected, f"expected {expected} coordinates")
        lanes = self.require_lanes(value_type or scalar_type(target.dtype), target.dtype)
        self.require(self.mask is None or self.mask.type == scalar_type(DType.bool, lanes), "the mask does not fit")


@irdl_op_definition
class LoadOp(AccessOp):
    """Read elements. Lanes outside the mask are zero."""

    name = "kernel.load"
    SYNTAX: ClassVar = "% flat? [$map] if?% :"
    result = result_def()

    def verify_(self) -> None:
        self.require_access(self.result.type)


@irdl_op_definition
class StoreOp(AccessOp):
    """Write elements. Where lanes share a coordinate, the last one wins."""

    name = "kernel.store"
    SYNTAX: ClassVar = "% flat? [$map] = % if?%"
    VALUE_COUNT: ClassVar[int] = 1

    @property
    def value(self) -> SSAValue:
        return self.operands[1 + self.index.rank]

    def verify_(self) -> None:
        self.require_access(self.value.type)


@irdl_op_definition
class PrefetchOp(AccessOp):
    """Ask for an element's cache line ahead of its use. The coordinate may lie outside the tensor."""

    name = "kernel.prefetch"
    SYNTAX: ClassVar = "% flat? [$map]"

    def verify_(self) -> None:
        self.require_access(None)


class LoopOp(Op):
    """A loop from zero whose iterations do not depend on each other."""

    SYNTAX: ClassVar = "%... {}"
    extents = var_operand_def(_INDEX)
    body = region_def("single_block")
    traits = traits_def(NoTerminator())

    def verify_(self) -> None:
        self.require(self.block.arg_types == self.operand_types, "needs one i64 counter for each extent")
        self.require(isinstance(self, ForeachOp) or len(self.extents) == 1, "takes one extent")


@irdl_op_definition
class ParallelOp(LoopOp):
    """Iterations are tasks for the thread pool."""

    name = "kernel.parallel"


@irdl_op_definition
class SimdOp(LoopOp):
    """Iterations become the lanes of vectors."""

    name = "kernel.simd"


@irdl_op_definition
class ForeachOp(LoopOp):
    """A body for one coordinate of a shape. The compiler chooses the threads and the vectors."""

    name = "kernel.foreach"


@irdl_op_definition
class LocalOp(Op):
    """A small tile on the stack. It lives in registers if all its coordinates are constants."""

    name = "kernel.local"
    SYNTAX: ClassVar = ":"
    result = result_def(RefAttr)

    def verify_(self) -> None:
        self.require(isinstance(type_of(self.result).storage_size, int), "needs a static shape")


@irdl_op_definition
class ScratchOp(Op):
    """Uninitialised memory from the model's workspace. Inside a parallel loop, each thread has its own."""

    name = "kernel.scratch"
    SYNTAX: ClassVar = ":"
    result = result_def(RefAttr)


@irdl_op_definition
class PrivateOp(Op):
    """The running thread's row of memory that has a row of whole cache lines for each thread."""

    name = "kernel.private"
    SYNTAX: ClassVar = "% :"
    rows = operand_def(RefAttr)
    result = result_def(RefAttr)
    traits = traits_def(Pure())


@irdl_op_definition
class CheckOp(Op):
    """Where `failed` holds, record the check's number and the offending value in the status word, and go on."""

    name = "kernel.check"
    SYNTAX: ClassVar = "$number fails if % with %"
    number = prop_def(LiteralAttr)
    failed = operand_def()
    value = operand_def()

    def verify_(self) -> None:
        _, lanes = describe_scalar(self.value.type) or (None, 1)
        expected = (scalar_type(DType.bool, lanes), scalar_type(DType.int64, lanes))
        self.require(self.operand_types == expected, "takes a condition and an i64")


def unroll_factor(loop: Operation) -> int:
    hint = loop.attributes.get(UNROLL)
    return hint.data if isinstance(hint, LiteralAttr) else 1


def kernels_of(module: ModuleOp) -> dict[str, FuncOp]:
    return {op.title.data: op for op in module.ops if isinstance(op, FuncOp)}


def kernel_named(module: ModuleOp, title: object) -> FuncOp:
    found = kernels_of(module).get(title)  # type: ignore[arg-type]
    if found is None:
        raise FusileError(
            f"there is no kernel {title!r}" if title else "an op has no kernel; an earlier pass is missing"
        )
    return found


def unused_title(module: ModuleOp, stem: str) -> str:
    """A name for a new kernel, made of what any assembler accepts."""
    taken, stem = kernels_of(module), re.sub(r"[^A-Za-z0-9_]+", "_", stem).strip("_") or "kernel"
    return next(title for n in itertools.count() if (title := f"{stem}_{n}" if n else stem) not in taken)


def runs_in_task(op: Operation | None) -> bool:
    """Whether `op` is, or is inside, a loop whose iterations are already independent."""
    while op is not None and not isinstance(op, LoopOp):
        op = op.parent_op()
    return op is not None


Kernel = Dialect(
    "kernel",
    [
        FuncOp, IndexOp, LoadOp, StoreOp, PrefetchOp, ParallelOp, SimdOp, ForeachOp, LocalOp, ScratchOp, PrivateOp,
        CheckOp, *SCALAR_OPS,
    ],
    [RefAttr],
)  # fmt: skip
