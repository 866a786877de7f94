"""Memory, and accesses to it."""

from __future__ import annotations

from collections.abc import Sequence
from typing import ClassVar

from xdsl.dialects.builtin import UnitAttr
from xdsl.ir import Attribute, SSAValue
from xdsl.irdl import (
    irdl_op_definition,
    operand_def,
    opt_prop_def,
    prop_def,
    result_def,
    traits_def,
)
from xdsl.traits import Pure

from ...base.dtypes import DType
from ..attributes import LiteralAttr, RefAttr, scalar_of, scalar_type, type_of
from ..syntax import Op
from .indices import INDEX, IndexedOp


class AccessOp(IndexedOp):
    """An access to memory. Through a pointer, or once layouts are lowered, it is `flat`: by one offset."""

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

    @property
    def lanes(self) -> int:
        """Those of what it moves, for which `lane` in its coordinates stands."""
        moved = (*self.results, *self.operands[1 + self.index.rank :])
        return max((scalar_of(value)[1] for value in moved), default=1)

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
    """Write elements. Where lanes share a coordinate, the last one wins.

    An `asynchronous` store, and the load that gave its value, may be put off until a `kernel.wait_for_copies`.
    """

    name = "kernel.store"
    SYNTAX: ClassVar = "% flat? [$map] = % if?% asynchronous?"
    VALUE_COUNT: ClassVar[int] = 1
    asynchronous = opt_prop_def(UnitAttr)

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


ATOMIC_KINDS = ("add", "minimum", "maximum", "and", "or", "exchange")


class AtomicAccessOp(AccessOp):
    """One indivisible update of one element. It gives the element's old value, and orders no other access."""

    result = result_def()

    @property
    def values(self) -> Sequence[SSAValue]:
        return self.operands[1 + self.index.rank :]

    def verify_(self) -> None:
        self.require_access(self.result.type)
        element = scalar_type(type_of(self.ref).dtype)
        self.require(all(value.type == element for value in (self.result, *self.values)), "takes single elements")


@irdl_op_definition
class AtomicOp(AtomicAccessOp):
    """Combine an element with a value, indivisibly. Floats can be exchanged, and those of 32 or 64 bits added."""

    name = "kernel.atomic"
    SYNTAX: ClassVar = "$kind % flat? [$map] , % :"
    VALUE_COUNT: ClassVar[int] = 1
    kind = prop_def(LiteralAttr)

    @staticmethod
    def takes(kind: str, dtype: DType) -> bool:
        return kind == "exchange" or dtype.is_integer or (kind == "add" and dtype in (DType.float32, DType.float64))

    def verify_(self) -> None:
        AtomicAccessOp.verify_(self)
        kind, dtype = self.kind.data, type_of(self.ref).dtype
        self.require(kind in ATOMIC_KINDS and self.takes(kind, dtype), f"there is no atomic {kind!r} of {dtype}")


@irdl_op_definition
class CompareExchangeOp(AtomicAccessOp):
    """If an element has the bits of the first value, replace it by the second, indivisibly."""

    name = "kernel.compare_exchange"
    SYNTAX: ClassVar = "% flat? [$map] , % , % :"
    VALUE_COUNT: ClassVar[int] = 2


@irdl_op_definition
class AddressOp(AccessOp):
    """An element's address, as an integer."""

    name = "kernel.address"
    SYNTAX: ClassVar = "% flat? [$map] :"
    result = result_def(INDEX)
    traits = traits_def(Pure())

    def verify_(self) -> None:
        self.require_access(None)


@irdl_op_definition
class PointeeOp(Op):
    """The memory at an address. Its size is unknown, so it takes only `flat` accesses."""

    name = "kernel.pointee"
    SYNTAX: ClassVar = "% :"
    address = operand_def(INDEX)
    result = result_def(RefAttr)
    traits = traits_def(Pure())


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
