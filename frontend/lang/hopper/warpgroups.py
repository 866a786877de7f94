"""What a warpgroup does: four warps, from a multiple of four. All 128 threads must make each call together."""

from __future__ import annotations

from typing import Any

from ....base.dtypes import DType
from ....base.errors import FusileError
from ....base.limits import MAX_BLOCK_REGISTERS, WARP_SIZE, WARPGROUP_SIZE
from ....ir import kernel
from ....ir.builder import Builder
from ....ir.kernel.indices import INDEX
from ....ir.layout import Layout
from ..copies import lies_in, thread_in_block
from ..functions import unravel
from ..refs import local
from ..state import builder, current
from ..tiles import Tile, tile
from .panels import PERIOD, Panels
from .targets import has_wgmma, hopper_builder, require_count

_ROWS, _DEPTH = 64, 16  # Of one instruction.
_UNIT = 16  # The bytes that a descriptor counts in. Its lowest bits are the start.


def warpgroup_matrix(dtype: DType, columns: int) -> Tile:
    """Zeros in registers, for the thread's pairs of a matrix of 64 rows: a tile of `[2, columns // 8]` pairs."""
    require_count("columns", columns, 8, 256)
    if columns % 8 or DType.of(dtype) not in (DType.float32, *kernel.MMA_DTYPES):
        raise FusileError(
            f"such a matrix has a multiple of 8 columns of 16- or 32-bit floats, not {columns} of {dtype}"
        )
    pairs, count = tile(local(dtype, [2, columns // 4])).vectorize(2), columns // 4
    # Left unset, one that is made in a loop would keep its registers all the way round.
    builder().loop(count, [], lambda number, _: pairs._store(unravel(number, pairs.shape), 0), count)
    return pairs


def own_pairs(matrix: Tile) -> Tile:
    """Of a tile of 64 rows, the pairs that the running thread holds in a `warpgroup_matrix`."""
    shape: Any = matrix.shape if isinstance(matrix, Tile) else ()
    if len(shape) != 2 or not all(isinstance(size, int) for size in shape) or shape[0] != _ROWS:
        raise FusileError(f"own_pairs takes a tile of {_ROWS} rows, not {matrix!r}")
    thread = thread_in_block("own_pairs")[0]
    warps_rows = matrix.tile((16, shape[1]), (thread % WARPGROUP_SIZE // WARP_SIZE, 0))
    return warps_rows.vectorize(2).distribute(Layout.row_major((8, 4)), thread % WARP_SIZE)


def wgmma(
    sums: Tile, a: Tile, b: Tile, *, adds: Any = True, transposed_a: bool = False, transposed_b: bool = False
) -> None:
    """Start `sums += a @ b` on the tensor cores as one group, or `sums = a @ b` unless `adds`.

    `sums` is a float32 `warpgroup_matrix`. `a` and `b` are 16-bit tiles of `swizzled_shared`, which may hold the
    factor's transpose, or `a` is a `warpgroup_matrix`. Until `wait_for_wgmma`, only another `wgmma` may touch them.
    """
    into = _warpgroup_builder("wgmma")
    columns, registers = kernel.columns_of(total := _matrix(sums)), [total]
    right = _Factor(b, across=not transposed_b)
    if isinstance(a, Tile) and lies_in(a, kernel.LocalOp) and not transposed_a:
        registers.append(_matrix(a))
        left, sizes = None, (_ROWS, kernel.columns_of(registers[1]))
    else:
        left = _Factor(a, across=transposed_a)
        sizes = left.extent, left.depth
    if sums.dtype is not DType.float32 or a.dtype is not b.dtype or a.dtype not in kernel.MMA_DTYPES:
        raise FusileError(f"wgmma sums float16 or bfloat16 in float32, not {a.dtype} and {b.dtype} in {sums.dtype}")
    if sizes != (_ROWS, right.depth) or right.extent != columns or right.depth % _DEPTH:
        raise FusileError(
            f"wgmma multiplies [{_ROWS}, k] by [k, {columns}] for these sums, where k is a multiple of {_DEPTH}, "
            f"but got {list(sizes)} and {[right.depth, right.extent]}"
        )
    if (first_adds := into.cast(into.truth(adds), DType.bool)).lanes > 1:
        raise FusileError("adds is one condition, not a vector")
    parts = range(right.depth // _DEPTH)
    factors = zip(left.descriptors() if left else [registers[1]] * len(parts), right.descriptors(), strict=True)
    flags = {"dtype": str(a.dtype), "a_across": transposed_a, "b_across": not transposed_b}
    into.insert(kernel.WgmmaFenceOp.make(registers))
    for part, pair in enumerate(factors):
        keeps = into.constant(True, DType.bool) if part else first_adds
        into.insert(kernel.WgmmaOp.make([total, *pair, keeps.ssa], part=None if left else part, **flags))
    into.insert(kernel.CommitWgmmaOp.make())


def wait_for_wgmma(sums: Tile, *more: Tile, pending: int = 0) -> None:
    """Wait for the `wgmma`s, but for the latest `pending`. Name all the sums that will then be used."""
    into = _warpgroup_builder("wait_for_wgmma")
    require_count("pending", pending, 0, 63)
    into.insert(kernel.WaitForWgmmaOp.make([*map(_matrix, (sums, *more))], pending=pending))


def set_registers(count: int) -> None:
    """`setmaxnreg`: give up registers, or wait for those that others give up, until each thread has `count`.

    It is a multiple of 8. At first, the block's threads have equal shares of 65,536.
    """
    into, (_, threads) = _warpgroup_builder("set_registers"), thread_in_block("set_registers")
    require_count("count", count, 24, 256)
    if count % 8 or not isinstance(threads, int):
        raise FusileError(f"set_registers takes a multiple of 8, not {count}, in a block whose size is static")
    into.insert(kernel.SetRegistersOp.make(count=count, more=count > MAX_BLOCK_REGISTERS // threads // 8 * 8))


def _warpgroup_builder(name: str) -> Builder:
    into, (_, threads) = hopper_builder(name), thread_in_block(name)
    if not has_wgmma():
        raise FusileError(
            f"{name} needs sm_90a, but the target is {current().target.name}; test intrinsics.has_wgmma()"
        )
    if isinstance(threads, int) and threads % WARPGROUP_SIZE:
        raise FusileError(f"{name} needs whole warpgroups of {WARPGROUP_SIZE} threads, but the block has {threads}")
    return into


def _matrix(given: Any) -> Any:
    if isinstance(given, Tile) and lies_in(given, kernel.LocalOp):
        columns = kernel.columns_of(given._tensor._ssa)
        if 0 < columns <= 256 and given._lanes == 2 and given.shape == (2, columns // 8):
            return given._tensor._ssa
    raise FusileError(f"expected a whole warpgroup_matrix, not {given!r}")


class _Factor:
    """A factor in shared memory, whose rows run along the depth, or else `across` it."""

    def __init__(self, matrix: Tile, *, across: bool) -> None:
        self._panels, self._across = Panels(matrix, "wgmma"), across
        sizes = self._panels.rows, self._panels.columns
        self.depth, self.extent = sizes if across else reversed(sizes)
        if not self._panels.swizzle:
            raise FusileError(f"wgmma reads a tile of swizzled_shared, not {matrix!r}")

    def descriptors(self) -> list[Any]:
        """One for each 16 of the depth. The strides lead to the next panel, if that is needed, and the next 8 rows."""
        into, panels, leading = hopper_builder("wgmma"), self._panels, _UNIT
        corners = [(k, 0) if self._across else (0, k) for k in range(0, self.depth, _DEPTH)]
        for _, column in corners:
            panels.require_run(column, min(panels.width, panels.columns) if self._across else _DEPTH)
        if self._across and panels.columns > panels.width:
            leading = panels.bytes_to(0, panels.width)
        strides = {"leading": leading, "stride": PERIOD * panels.swizzle, "swizzle": panels.swizzle}
        first = into.insert(kernel.DescriptorOp.make([panels.address(0, 0)], [INDEX], **strides)).result
        return [(into.scalar(first, DType.uint64) + panels.bytes_to(*corner) // _UNIT).ssa for corner in corners]
