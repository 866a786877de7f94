"""Shared memory as TMA and `wgmma` know it: panels of columns, whose rows are 32, 64 or 128 swizzled bytes."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from ....base.dtypes import DType
from ....base.errors import FusileError
from ....ir import kernel
from ....ir.expr import Dim, floordiv, mod
from ....ir.layout import Layout, Swizzle
from ..copies import lies_in
from ..refs import Ref, ref_type
from ..state import builder
from ..tiles import Tile, swizzled, tile
from ..warps import thread_builder

_WIDTHS = (128, 64, 32)
PERIOD = 8  # Rows, after which a swizzle repeats.


def _swizzle(dtype: DType, width_bytes: int) -> Swizzle:
    """It moves runs of 16 bytes, by the number of their row of 128 bytes."""
    return Swizzle((width_bytes // 16).bit_length() - 1, (16 // dtype.itemsize).bit_length() - 1, 3)


def swizzled_shared(dtype: DType, shape: Sequence[int]) -> Tile:
    """Shared memory for matrices that TMA copies and `wgmma` reads. Axes before the last two count matrices.

    Each lies as panels of 128, 64 or 32 bytes, the widest that divides a row, and has a multiple of 8 rows.
    """
    into, dtype = thread_builder("intrinsics.swizzled_shared"), DType.of(dtype)
    if not isinstance(shape, tuple | list) or len(shape) < 2 or not all(type(n) is int and n > 0 for n in shape):
        raise FusileError(f"swizzled_shared takes two or more positive sizes known at compile time, not {shape!r}")
    width = next((width for width in _WIDTHS if shape[-1] * dtype.itemsize % width == 0), None)
    if width is None or shape[-2] % PERIOD:
        raise FusileError(
            f"a swizzled matrix has a multiple of 8 rows, each a multiple of 32 bytes, not {dtype}{shape}"
        )
    declared = ref_type(dtype, shape, Layout.column_panels(shape, width // dtype.itemsize))
    memory = into.insert(kernel.SharedOp.make([], [declared], alignment=PERIOD * width)).result
    return swizzled(Ref(memory, "shared memory"), _swizzle(dtype, width))


class Panels:
    """Where a matrix's elements would lie without its swizzle, which the hardware applies to the address."""

    def __init__(self, matrix: Any, user: str) -> None:
        self._tile = matrix = tile(matrix) if isinstance(matrix, Ref) else matrix
        self._problem = f"{user} takes a dense matrix in shared memory, as from swizzled_shared, not {matrix!r}"
        self._require(isinstance(matrix, Tile) and lies_in(matrix, kernel.SharedOp) and matrix._lanes == 1)
        layouts = [axis.layout for axis in matrix._axes]
        self._require(len(layouts) == 2 and all(isinstance(x.size, int) and x == Layout(x.size, 1) for x in layouts))
        self.dtype, (self.rows, self.columns) = matrix.dtype, (int(layout.size) for layout in layouts)
        self.swizzle = 0 if matrix._swizzle is None else 16 << matrix._swizzle.bits  # In bytes.
        self.width = self.swizzle // self.dtype.itemsize or self.columns
        if self.swizzle:
            self._require(self.swizzle in _WIDTHS and matrix._swizzle == _swizzle(self.dtype, self.swizzle))
            self._require(matrix._tensor._ssa.owner.aligned_to >= PERIOD * self.swizzle)
            self._require(mod(floordiv(self.offset(0, 0), self.width), PERIOD) == 0)
        self._require(self.offset(self.rows - 1, 0) - self.offset(0, 0) == (self.rows - 1) * self.width)

    def _require(self, condition: bool) -> None:
        if not condition:
            raise FusileError(self._problem)

    def offset(self, row: Any, column: int) -> Dim:
        return self._tile._tensor.type.offset(self._tile._coordinates((row, column)))

    def bytes_to(self, row: int, column: int) -> int:
        """From the first element."""
        distance = self.offset(row, column) - self.offset(0, 0)
        self._require(isinstance(distance, int))
        return int(distance) * self.dtype.itemsize

    def require_run(self, column: int, count: int) -> None:
        """That these columns lie side by side, from a multiple of their number."""
        first, last = self.offset(0, column), self.offset(0, column + count - 1)
        self._require(last - first == count - 1 and mod(first, count) == 0)

    def address(self, row: Any, column: int) -> Any:
        return builder().address(self._tile._tensor._ssa, self.offset(row, column)).ssa
