"""The types of tensors, as users write them and as the IR holds them."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

from ..base.dtypes import DType
from ..base.errors import FusileError, LocatedError, error_at_caller
from ..base.integers import is_integer
from ..base.limits import MAX_INTERMEDIATE_RANK, MAX_TENSOR_BYTES
from .expr import Dim, Expr, format_shape, product, proves_le, recombine, symbol
from .index_map import Shape, counts_to, ravel
from .layout import Layout


def as_dim(size: Any) -> Dim:
    """An integer expression for a number, a symbol's name or an expression."""
    if isinstance(size, Expr):
        return size
    if isinstance(size, str) and size:
        return symbol(size)
    if is_integer(size):
        return int(size)
    raise FusileError(f"a size must be an integer, a name or an expression of sizes, not {size!r}")


def as_dims(sizes: Any) -> Shape:
    """Like `as_dim` for a sequence. A lone size is a sequence of one."""
    return tuple(map(as_dim, sizes if isinstance(sizes, Iterable) and not isinstance(sizes, str) else [sizes]))


@dataclass(frozen=True, init=False)
class TensorType:
    """A dtype and a shape. A string in the shape is a symbolic size. `name` names a graph's input."""

    dtype: DType
    shape: Shape
    name: str | None = field(compare=False)
    layout: Layout | None  # None is dense and row-major.

    def __init__(
        self, dtype: DType, shape: Sequence[Dim | str], name: str | None = None, *, layout: Layout | None = None
    ) -> None:
        try:
            dtype, dims = DType.of(dtype), as_dims(shape)
            fixed = [dim for dim in dims if isinstance(dim, int)]
            if len(dims) > MAX_INTERMEDIATE_RANK:
                raise FusileError(f"a tensor can have at most {MAX_INTERMEDIATE_RANK} axes, not {len(dims)}")
            if any(dim < 0 for dim in fixed):
                raise FusileError(f"the shape {format_shape(dims)} has a negative size; use a name for an unknown one")
            if product(dim for dim in fixed if dim) * dtype.itemsize > MAX_TENSOR_BYTES:
                raise FusileError(f"a tensor of shape {format_shape(dims)} is too large to address")
            if not isinstance(name, str | None):
                raise FusileError(f"a name must be a string, not {name!r}")
        except FusileError as error:
            raise InvalidType(str(error)) from None
        for attribute, value in (("dtype", dtype), ("shape", dims), ("name", name), ("layout", layout)):
            object.__setattr__(self, attribute, value)

    def __str__(self) -> str:
        return f"{self.dtype}{format_shape(self.shape)}"

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> Dim:
        return product(self.shape)

    @property
    def padded_shape(self) -> Shape:
        return self.shape if self.layout is None else self.layout.extents

    @property
    def storage_size(self) -> Dim:
        return product(self.padded_shape)

    def offset(self, at: Sequence[Dim]) -> Dim:
        """Where the element at a coordinate is stored."""
        return ravel(at, self.shape) if self.layout is None else recombine(self.layout(*at))


class BufferType(TensorType):
    """The type of an input that the graph updates in place."""


class InvalidType(LocatedError):
    """Points at the user's line, and keeps the bare reason for callers that know a better place."""

    def __init__(self, reason: str) -> None:
        super().__init__(str(error_at_caller(reason)))
        self.reason = reason


def check_storage_layout(shape: Shape, layout: Layout) -> None:
    """A tensor's layout must give every element a place of its own, with no gaps but the padding."""
    extents = layout.extents
    if not isinstance(layout.shape, tuple) or len(extents) != len(shape) or not all(map(proves_le, shape, extents)):
        raise FusileError(f"the layout {layout} has no room for the shape {format_shape(shape)}")
    if layout.size != 0 and not counts_to([(stride, size) for size, stride in layout.pairs if size != 1], layout.size):
        raise FusileError(f"the layout {layout} overlaps itself or leaves gaps")
