"""Tensors as a kernel sees them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from xdsl.ir import BlockArgument, SSAValue
from xdsl.rewriter import Rewriter

from ...base.dtypes import DType
from ...base.errors import FusileError
from ...base.limits import MAX_LOCAL_BYTES
from ...ir import kernel
from ...ir.attributes import RefAttr, type_of
from ...ir.builder import Index, Operand, Scalar
from ...ir.expr import Dim, mod, product, proves_le, proves_lt, variables_of
from ...ir.layout import Layout
from ...ir.types import TensorType, check_storage_layout
from .state import NeedsOneThread, builder, current, in_teams

if TYPE_CHECKING:
    from .pointers import Pointer


class Ref:
    """Memory that holds a tensor, indexed by a whole coordinate: `x[i, j]`. A vector of coordinates gives a vector."""

    def __init__(self, ssa: SSAValue, name: str) -> None:
        self._value, self._name = ssa, name
        self._scope = builder().scope
        self._has_pointer = False

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self._name}: {self.type}>"

    @property
    def _ssa(self) -> SSAValue:
        if not self._scope.is_open:
            raise FusileError(f"{self._name} was made inside a run-time branch or loop, and cannot be used after it")
        return self._value

    @property
    def _writable_ssa(self) -> SSAValue:
        return self._ssa

    @property
    def type(self) -> TensorType:
        """The dtype and the shape, with symbolic sizes by name."""
        return type_of(self._value)

    @property
    def dtype(self) -> DType:
        """The elements' type."""
        return self.type.dtype

    @property
    def ndim(self) -> int:
        """The number of axes."""
        return self.type.rank

    @property
    def shape(self) -> tuple[Index, ...]:
        """A Python int for each static size, and a run-time index for each symbolic one."""
        return tuple(map(builder().index, self.type.shape))

    @property
    def size(self) -> Index:
        """The number of elements."""
        return builder().index(self.type.size)

    @property
    def strides(self) -> tuple[Index, ...]:
        """How many elements apart the neighbours along each axis are, as a `pointer` sees them."""
        if self.type.layout is not None:
            raise FusileError(f"{self._name} has the layout {self.type.layout}, and so no single stride for each axis")
        return tuple(builder().index(product(self.type.shape[axis + 1 :])) for axis in range(self.ndim))

    def pointer(self, *at: Index) -> Pointer:
        """A raw pointer to an element, by default the first. A tensor that is reached this way fuses with nothing."""
        from .pointers import Pointer

        self._has_pointer = True
        offset = self.type.offset(self._coordinates(at, checked=False)) if at else 0
        return Pointer(self, builder().index(offset), self.dtype)

    def _coordinates(self, key: Any, *, checked: bool = True) -> list[Dim]:
        items = key if isinstance(key, tuple | list) else (key,)
        if len(items) != self.ndim:
            raise FusileError(f"{self._name} is {self.type}, so it takes {self.ndim} coordinates, not {len(items)}")
        if any(isinstance(item, slice) or item is Ellipsis for item in items):
            raise FusileError("a kernel indexes one element or one vector at a time; use lang.lanes, not a slice")
        at = [builder().expression(item) for item in items]
        for coordinate, size in zip(at, self.type.padded_shape, strict=True):
            if checked and size != 0 and (proves_lt(coordinate, 0) or proves_le(size, coordinate)):
                raise FusileError(f"a coordinate is always outside {self._name}, which is {self.type}")
        return at

    def __getitem__(self, key: Any) -> Scalar:
        return builder().load(self._ssa, self._coordinates(key))

    def __setitem__(self, key: Any, value: Operand) -> None:
        builder().store(self._writable_ssa, self._coordinates(key), value)

    def __iter__(self) -> Any:
        raise FusileError(f"loop over the coordinates of {self._name}, as in `for i in range({self._name}.shape[0])`")

    def prefetch(self, *at: Index) -> None:
        """Ask for an element's cache line ahead of its use. The coordinate may lie outside the tensor."""
        builder().prefetch(self._ssa, self._coordinates(at, checked=False))


class Argument(Ref):
    """A tensor that passes between ops, so that the compiler chooses its layout."""

    _blocks: tuple[int, int] | None = None

    def prefer_blocks(self, axis: int, size: Index) -> None:
        """Say that the op's vectors run along an axis, so that `size` neighbours there are best stored together.

        It is a hint. Coordinates keep their meaning, and the tensor fuses as before. A pointer or `pack` overrules it.
        """
        if type(axis) is not int or not 0 <= axis < self.ndim:
            raise FusileError(f"{self._name} is {self.type}, so it has no axis {axis!r}")
        (dim,), whole = as_sizes([size]), self.type.shape[axis]
        if dim != whole and not (isinstance(dim, int) and dim > 0 and mod(whole, dim) == 0):
            raise FusileError(f"blocks of {dim} do not divide axis {axis} of {self._name}, which is {self.type}")
        self._blocks = (axis, 0 if dim == whole else int(dim))

    @property
    def _layout_hint(self) -> tuple[int, int] | None:
        return None if self._has_pointer or self.type.layout is not None else self._blocks


class Output(Argument):
    """An op's result. The op must write every element."""


class InOut(Ref):
    """A buffer, which the op may read and update in place."""


class Input(Argument):
    """An op's operand, which it may only read."""

    def __init__(self, ssa: SSAValue, name: str, is_constant: bool) -> None:
        super().__init__(ssa, name)
        current().inputs.add(ssa)
        self.is_constant = is_constant
        """Whether the elements are known at compile time, so that packing them costs nothing at run time."""

    @property
    def _writable_ssa(self) -> SSAValue:
        raise FusileError(f"{self._name} is an input, and cannot be written; store to an Output")

    def pack(self, layout: Layout) -> None:
        """Ask for this input in a layout. Coordinates keep their meaning, and the padding reads as zero."""
        assert isinstance(self._value, BlockArgument)
        if self._value.first_use is not None or self._has_pointer:
            raise FusileError(f"{self._name} must be packed before it is first read")
        self._value = Rewriter.replace_value_with_new_type(self._value, ref_type(self.dtype, self.shape, layout))


def as_sizes(shape: Sequence[Any]) -> list[Dim]:
    dims = [builder().expression(size) for size in shape]
    if variables_of(*dims):
        raise FusileError("a size here can depend on the tensors' shapes, but not on loop counters or on data")
    return dims


def ref_type(dtype: DType, shape: Sequence[Any], layout: Layout | None) -> RefAttr:
    declared = TensorType(dtype, as_sizes(shape), layout=layout)
    if layout is not None:
        check_storage_layout(declared.shape, layout)
    return RefAttr.new(declared)


def column_panels(shape: Sequence[Index], width: int, height: int | None = None) -> Layout:
    """The layout that stores each matrix as row-major panels of `width` columns, with the last one padded.

    With `height`, the matrix is first cut into bands of that many rows, and each band has its own panels.
    """
    return Layout.column_panels(as_sizes(shape), width, height)


def local(dtype: DType, shape: Sequence[int]) -> Ref:
    """A small mutable tile, uninitialised. It lives in registers if all its coordinates are known at compile time."""
    declared = ref_type(dtype, shape, None)
    size = declared.data.size * declared.data.dtype.itemsize
    if not isinstance(size, int) or size > MAX_LOCAL_BYTES:
        raise FusileError(f"a local has a static size of at most {MAX_LOCAL_BYTES} bytes, not {size}; use lang.scratch")
    return Ref(builder().insert(kernel.LocalOp.make([], [declared])).result, "a local")


def scratch(dtype: DType, shape: Sequence[Index], layout: Layout | None = None) -> Ref:
    """Uninitialised memory of any size. Inside a parallel loop, each thread has its own."""
    if in_teams.get():
        raise NeedsOneThread
    if current().grid is not None:
        raise FusileError("a GPU kernel has lang.local and lang.shared; make scratch memory in the op, and pass it in")
    return Ref(builder().insert(kernel.ScratchOp.make([], [ref_type(dtype, shape, layout)])).result, "scratch memory")
