"""Copies by the tensor memory accelerator. One thread asks for a whole tile."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from ....base.dtypes import DType
from ....base.errors import FusileError
from ....base.limits import GPU_ALIGNMENT
from ....base.tensor_maps import MAX_BOX_SIZE, MAX_TENSOR_MAP_RANK
from ....ir import kernel
from ....ir.builder import Index
from ....ir.expr import Dim, format_shape, mod, product
from ....ir.index_map import IndexMap
from ....ir.kernel.indices import INDEX
from ....ir.layout import Layout
from ..refs import Ref, as_sizes
from ..state import builder
from ..tiles import Tile, both
from .barriers import Barrier, cluster
from .panels import PERIOD, Panels
from .targets import hopper_builder, one_integer, require_count

_SHARED_UNIT = 128  # A box starts at a multiple of these bytes in shared memory.


@dataclass(frozen=True, eq=False)
class TensorMap:
    """From `tensor_map`. `lang.tile` cuts from it the tiles that TMA copies."""

    _tensor: Ref
    _sizes: tuple[Dim, ...]

    @property
    def dtype(self) -> DType:
        """The elements' type."""
        return self._tensor.dtype

    @property
    def shape(self) -> tuple[Index, ...]:
        """The sizes, beyond which TMA reads zeros and writes nothing."""
        return tuple(map(builder().index, self._sizes))


def tensor_map(tensor: Ref, shape: Sequence[Index] | None = None) -> TensorMap:
    """A dense tensor as TMA sees it, by default in its own shape. The host encodes the map for each launch."""
    if not _is_dense_and_global(tensor):
        raise FusileError(f"TMA reaches a kernel's own row-major tensors, not {tensor!r}")
    sizes = tuple(tensor.type.shape if shape is None else as_sizes(shape))
    if not 2 <= len(sizes) <= MAX_TENSOR_MAP_RANK or product(sizes) != tensor.type.size:
        raise FusileError(
            f"a tensor map has 2 to {MAX_TENSOR_MAP_RANK} axes and all of its tensor's elements, "
            f"but {format_shape(sizes)} is for {tensor.type}"
        )
    return TensorMap(tensor, sizes)


def _is_dense_and_global(tensor: Any) -> bool:
    is_dense = isinstance(tensor, Ref) and tensor.type.layout is None
    return is_dense and not isinstance(tensor._ssa.owner, kernel.SharedOp | kernel.LocalOp)


def suits_tma(tensor: Ref, shape: Sequence[Index] | None = None) -> Any:
    """Whether `tensor_map` takes these, with sizes of 1 to 2**31 - 1, and rows that are multiples of 16 bytes.

    It is a bool where the sizes are known well enough, and otherwise a run-time value.
    """
    if (
        not _is_dense_and_global(tensor)
        or not 2 <= len(tensor.shape if shape is None else shape) <= MAX_TENSOR_MAP_RANK
    ):
        return False
    described, into = tensor_map(tensor, shape), builder()
    suits = into.compare("equal", mod(described._sizes[-1] * described.dtype.itemsize, GPU_ALIGNMENT), 0)
    for size in described._sizes:
        suits = both(suits, both(into.compare("less", 0, size), into.compare("less", size, 2**31)))
    return suits


def tma_load(destination: Tile | Ref, source: Tile, barrier: Barrier | None = None, *, blocks: int = 1) -> None:
    """Start to copy a matrix of a tensor into shared memory, with zeros for what lies past the tensor's edges.

    `barrier` counts the bytes. A pipelined loop and a ring have their own. With `blocks`, each block of a cluster of
    that size makes the same call and fetches a share of the rows, and all of them get the whole.
    """
    into = hopper_builder("tma_load")
    if barrier is not None and not isinstance(barrier, Barrier):
        raise FusileError(f"tma_load signals one barrier, such as barriers(2, arrivals=1)[0], not {barrier!r}")
    rank = 0 if blocks == 1 else cluster(blocks)
    for operands in _boxes(Panels(destination, "tma_load"), source, rank, blocks):
        signalled = [] if barrier is None else [barrier._address]
        into.insert(kernel.TmaLoadOp.make([*operands, *signalled], blocks=blocks if blocks > 1 else None))


def tma_store(destination: Tile, source: Tile | Ref) -> None:
    """Start to copy a matrix from shared memory into a tensor, but for what lies past its edges. It is one group.

    The threads that filled the memory must have called `async_fence`, and then met this one at a barrier.
    """
    into = hopper_builder("tma_store")
    for operands in _boxes(Panels(source, "tma_store"), destination, 0, 1, writes=True):
        into.insert(kernel.TmaStoreOp.make(operands))
    into.insert(kernel.CommitStoresOp.make())


def wait_for_stores(pending: int = 0) -> None:
    """Wait until this thread's `tma_store`s, but for the latest `pending`, have read their shared memory."""
    require_count("pending", pending, 0, 63)
    hopper_builder("wait_for_stores").insert(kernel.WaitForStoresOp.make(pending=pending))


def async_fence() -> None:
    """`fence.proxy.async`: order this thread's loads and stores of shared memory before TMA's and `wgmma`'s."""
    hopper_builder("async_fence").insert(kernel.AsyncFenceOp.make())


def _boxes(shared: Panels, matrix: Any, share: Index, shares: int, *, writes: bool = False) -> Iterator[list[Any]]:
    """For each panel's share of rows: the map, the shared memory's address, and the corner in the tensor."""
    layouts = [Layout(shared.rows, 1), Layout(shared.columns, 1)]
    is_alike = isinstance(matrix, Tile) and [axis.layout for axis in matrix._axes] == layouts and matrix._lanes == 1
    if not is_alike or matrix.dtype is not shared.dtype:
        wanted = f"{shared.dtype}[{shared.rows}, {shared.columns}]"
        raise FusileError(f"TMA copies between tiles of one dtype and shape, here {wanted}, but got {matrix!r}")
    described = matrix._tensor if isinstance(matrix._tensor, TensorMap) else tensor_map(matrix._tensor)
    if suits_tma(described._tensor, described.shape) is False:
        raise FusileError(f"TMA needs rows of a positive multiple of 16 bytes, unlike those of {described._tensor!r}")
    rows, row_bytes = shared.rows // shares, shared.width * shared.dtype.itemsize
    unit = shares * (PERIOD if shared.swizzle else _SHARED_UNIT // math.gcd(row_bytes, _SHARED_UNIT))
    if shares > 1 and shared.rows % unit:
        raise FusileError(f"for {shares} blocks to share a tile, its rows must be a multiple of {unit}")
    is_aligned = mod(shared.offset(0, 0) * shared.dtype.itemsize, _SHARED_UNIT) == 0 and row_bytes % GPU_ALIGNMENT == 0
    if max(rows, shared.width) > MAX_BOX_SIZE or shared.columns % shared.width or not is_aligned:
        raise FusileError(
            f"TMA copies whole panels of up to {MAX_BOX_SIZE} rows and columns, with rows of a multiple of 16 bytes, "
            f"at a multiple of {_SHARED_UNIT} bytes in shared memory; {matrix!r} does not fit"
        )
    into, tensor = builder(), described._tensor
    details = {"box": (*[1] * len(matrix._picked), rows, shared.width), "swizzle": shared.swizzle}
    ssa = tensor._writable_ssa if writes else tensor._ssa
    tensor._has_pointer = True
    made = into.insert(kernel.TensorMapOp.make([ssa], [INDEX], map=IndexMap(0, described._sizes), **details))
    for column in range(0, shared.columns, shared.width):
        shared.require_run(column, shared.width)
        corner = [one_integer("a coordinate", each) for each in matrix._coordinates((share * rows, column))]
        yield [made.result, shared.address(share * rows, column), *corner]
