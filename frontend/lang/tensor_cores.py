"""A warp's matrix instructions. All 32 lanes must call them together.

A warp holds an 8x8 matrix as a *pair*, a vector of two, in each lane. The pairs lie as
`.vectorize(2).distribute(Layout.row_major((8, 4)), lane)` deals them out.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from ...base.dtypes import DType
from ...base.errors import FusileError
from ...base.limits import WARP_SIZE
from ...ir import kernel
from ...ir.attributes import scalar_type
from ...ir.builder import Builder, Scalar
from ...ir.expr import mod
from ...ir.layout import Layout
from .copies import lies_in, thread_in_block
from .hopper.targets import hopper_builder
from .tiles import Tile
from .warps import thread_builder

_ROW = 8  # Of a matrix: 16 bytes.
# The lane that gives the address of each half row of a 16x16 tile.
_ADDRESSING_LANES = Layout((16, 2), (1, 16))


def load_matrices(tile: Tile, *, transposed: bool = False) -> list[Scalar]:
    """`ldmatrix`: a 16x16 tile of 16-bit shared memory as four pairs, for its left quarters and then its right ones.

    They are an `a` for `mma`. With each quarter `transposed`, the first two and the last two are each a `b`.
    """
    into = _warp_builder("load_matrices")
    operands, details = _rows_of_lanes(into, tile, "load_matrices")
    op = kernel.LoadMatricesOp.make(operands, [scalar_type(tile.dtype, 2)] * 4, transposed=transposed, **details)
    return [into.scalar(pair, tile.dtype, 2) for pair in into.insert(op).results]


def store_matrices(tile: Tile, pairs: Sequence[Scalar], *, transposed: bool = False) -> None:
    """`stmatrix`, from sm_90 on: the reverse of `load_matrices`. It casts the four pairs as a store does."""
    hopper_builder("store_matrices")
    into = _warp_builder("store_matrices")
    operands, details = _rows_of_lanes(into, tile, "store_matrices")
    _require_pairs("what store_matrices stores", pairs, 4)
    values = [into.cast(pair, tile.dtype).ssa for pair in pairs]
    into.insert(kernel.StoreMatricesOp.make([*operands, *values], transposed=transposed, **details))


def _rows_of_lanes(into: Builder, tile: Tile, name: str) -> tuple[list[Any], dict[str, Any]]:
    """The operands and the properties of an access to the half row whose address this lane gives."""
    is_dense = isinstance(tile, Tile) and [axis.layout for axis in tile._axes] == [Layout(16, 1)] * 2
    if not is_dense or tile.dtype.bits != 16 or not lies_in(tile, kernel.SharedOp):
        raise FusileError(f"{name} takes a dense 16x16 tile of shared memory with 16-bit elements, not {tile!r}")
    own = tile.vectorize(_ROW).distribute(_ADDRESSING_LANES, thread_in_block(name)[0] % WARP_SIZE)
    row = own._lanes_of((0, 0))
    first, last = (tile._tensor.type.offset(row._coordinates((0, column))) for column in (0, _ROW - 1))
    if mod(first, _ROW) != 0 or last - first != _ROW - 1:
        raise FusileError(f"{name} needs rows that lie in aligned runs of {_ROW} elements, unlike those of {tile}")
    index_map, variables, _ = into.pack(row._address((0, 0)))
    return [tile._tensor._ssa, *variables], {"map": index_map, "flat": tile._swizzle is not None}


def _require_pairs(name: str, pairs: Any, count: int) -> None:
    is_list = isinstance(pairs, tuple | list) and len(pairs) == count
    if not is_list or not all(isinstance(pair, Scalar) and pair.lanes == 2 for pair in pairs):
        raise FusileError(f"{name} is {count} vectors of two lanes, not {pairs!r}")


def mma(a: Sequence[Scalar], b: Sequence[Scalar], c: Sequence[Scalar]) -> list[Scalar]:
    """`mma.sync.m16n8k16`: `a @ b + c`, for float16 or bfloat16 factors from `load_matrices`.

    `c` and the result are two pairs of float32, for the upper and the lower half of a 16x8 matrix.
    """
    into = _warp_builder("mma")
    for name, pairs, count in (("a", a, 4), ("b", b, 2), ("c", c, 2)):
        _require_pairs(f"mma's {name}", pairs, count)
    factors, sums = ({pair.dtype for pair in pairs} for pairs in ((*a, *b), c))
    if len(factors) > 1 or not factors <= set(kernel.MMA_DTYPES) or sums != {DType.float32}:
        raise FusileError(
            "mma takes a and b as both float16 or both bfloat16, and c as float32, but got "
            + ", ".join("/".join(dict.fromkeys(str(pair.dtype) for pair in pairs)) for pairs in (a, b, c))
        )
    op = kernel.MmaOp.make([pair.ssa for pair in (*a, *b, *c)], [scalar_type(DType.float32, 2)] * 2)
    return [into.scalar(pair, DType.float32, 2) for pair in into.insert(op).results]


def _warp_builder(name: str) -> Builder:
    into = thread_builder(f"intrinsics.{name}")
    _, threads = thread_in_block(name)
    if isinstance(threads, int) and threads % WARP_SIZE:
        raise FusileError(f"{name} needs whole warps of {WARP_SIZE} threads, but the block has {threads}")
    return into
