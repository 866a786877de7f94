"""Raw pointers."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

from xdsl.ir import SSAValue

from ...base.dtypes import DType
from ...base.errors import FusileError
from ...ir import kernel
from ...ir.attributes import RefAttr
from ...ir.builder import Index, Operand, Scalar
from ...ir.types import TensorType
from .refs import Input, Ref
from .state import builder


def _comparison(name: str) -> Any:
    def compare(left: Pointer, right: Any) -> Any:
        if not isinstance(right, Pointer):
            raise FusileError(f"a pointer compares with a pointer, not with {right!r}; its number is p.address")
        return builder().compare(name, left - right, 0)

    return compare


@dataclass(frozen=True, eq=False, repr=False)
class Pointer:
    """A place in memory, from `x.pointer()` or `Pointer.at`. `p[i]` loads and stores, and `p + n` moves by elements."""

    _base: Ref | Scalar  # A tensor, or an address.
    _offset: Index
    dtype: DType
    _input: Input | None = None  # The input that an address came from, which must not be written.

    @staticmethod
    def at(address: Operand, dtype: DType) -> Pointer:
        """A pointer to elements of `dtype` at an address, such as one that was loaded from a tensor of uint64."""
        builder().expression(address)
        return Pointer(builder().cast(address, DType.uint64), 0, DType.of(dtype))

    def __repr__(self) -> str:
        return (
            f"<pointer to {self.dtype} {f'in {self._base._name}' if isinstance(self._base, Ref) else 'at an address'}>"
        )

    @property
    def address(self) -> Scalar:
        """The address, as a uint64."""
        into, base = builder(), self._base
        start = into.address(base._ssa, 0) if isinstance(base, Ref) else base
        return start + into.cast(self._offset * self.dtype.itemsize, DType.uint64)

    def cast(self, dtype: DType) -> Pointer:
        """The same address, as a pointer to another type. The address must be a multiple of that type's size."""
        return Pointer(self.address, 0, DType.of(dtype), self._base if isinstance(self._base, Input) else self._input)

    def __add__(self, count: Operand) -> Pointer:
        return replace(self, _offset=self._moved(count))

    __radd__ = __add__

    def __sub__(self, other: Any) -> Any:
        if not isinstance(other, Pointer):
            return self + -builder().index(builder().expression(other))
        if other.dtype is not self.dtype:
            raise FusileError(f"pointers to {self.dtype} and to {other.dtype} have no distance; cast one")
        if other._base is self._base:
            return self._offset - other._offset
        return (self.address - other.address).astype(DType.int64) // self.dtype.itemsize

    __eq__, __ne__ = _comparison("equal"), _comparison("not_equal")
    __lt__, __le__ = _comparison("less"), _comparison("less_equal")
    __gt__, __ge__ = _comparison("greater"), _comparison("greater_equal")
    __hash__ = object.__hash__

    def __bool__(self) -> bool:
        return isinstance(self._base, Ref) or bool(self.address)

    def __getitem__(self, index: Operand) -> Scalar:
        return builder().load(self._memory(), [self._moved(index)], flat=True)

    def __setitem__(self, index: Operand, value: Operand) -> None:
        builder().store(self._memory(to_write=True), [self._moved(index)], value, flat=True)

    def prefetch(self, index: Operand = 0) -> None:
        """Ask for the cache line of `p[index]` ahead of its use. It may lie outside the tensor."""
        builder().prefetch(self._memory(), [self._moved(index)], flat=True)

    def __iter__(self) -> Any:
        raise FusileError("a pointer has no length; loop over a range, and index the pointer")

    def _moved(self, count: Operand) -> Index:
        into = builder()
        return into.index(into.expression(self._offset) + into.expression(count))

    def _memory(self, *, to_write: bool = False) -> SSAValue:
        base = self._base
        if isinstance(base, Ref):
            return base._writable_ssa if to_write else base._ssa
        if to_write and self._input is not None:
            return self._input._writable_ssa
        if base.lanes > 1:
            raise FusileError("a pointer has one address; index it by a vector of offsets instead")
        return builder().insert(kernel.PointeeOp.make([base.ssa], [RefAttr.new(TensorType(self.dtype, [1]))])).result
