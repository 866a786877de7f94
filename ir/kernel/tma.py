"""The tensor memory accelerator, which copies a box of a tensor to or from shared memory at one thread's word."""

from __future__ import annotations

import math
from typing import ClassVar

from xdsl.ir import BlockArgument, SSAValue
from xdsl.irdl import irdl_op_definition, operand_def, opt_prop_def, prop_def, result_def, var_operand_def

from ...base.limits import MAX_CLUSTER
from ...base.tensor_maps import MAX_BOX_SIZE, MAX_TENSOR_MAP_RANK, SWIZZLE_CODES
from ..attributes import LiteralAttr, RefAttr, type_of
from .gpu import ThreadOp, grid_around
from .indices import INDEX, IndexedOp


@irdl_op_definition
class TensorMapOp(IndexedOp):
    """A description of a dense tensor, seen in a shape, and of its boxes. The host makes it before the launch."""

    name = "kernel.tensor_map"
    SYNTAX: ClassVar = "[$map] of % box $box swizzle $swizzle :"
    box = prop_def(LiteralAttr)
    swizzle = prop_def(LiteralAttr)
    result = result_def(INDEX)

    @property
    def ref(self) -> SSAValue:
        return self.operands[0]

    @property
    def box_bytes(self) -> int:
        return math.prod(self.box.data) * type_of(self.ref).dtype.itemsize

    def verify_(self) -> None:
        self.require(grid_around(self), "must be inside a kernel.grid")
        self.require(self.index.rank == 0 and len(self.operands) == 1, "its shape can depend only on symbols")
        self.require(isinstance(self.ref.type, RefAttr) and type_of(self.ref).layout is None, "takes a dense tensor")
        owner = self.ref.block.parent_op() if isinstance(self.ref, BlockArgument) else self.ref.owner
        self.require(grid_around(owner) is None, "takes a tensor from outside the grid")  # pyright: ignore
        box, rank = self.box.data, len(self.index.results)
        is_box = isinstance(box, tuple) and all(type(size) is int and 1 <= size <= MAX_BOX_SIZE for size in box)
        self.require(
            is_box and len(box) == rank <= MAX_TENSOR_MAP_RANK, f"needs a box of {rank} sizes up to {MAX_BOX_SIZE}"
        )
        self.require(self.swizzle.data in SWIZZLE_CODES, f"the swizzle must be one of {tuple(SWIZZLE_CODES)}")


class TmaOp(ThreadOp):
    tensor_map = operand_def(INDEX)
    shared = operand_def(INDEX)
    others = var_operand_def(INDEX)

    @property
    def described(self) -> TensorMapOp:
        assert isinstance(self.tensor_map.owner, TensorMapOp)
        return self.tensor_map.owner

    @property
    def corner(self) -> tuple[SSAValue, ...]:
        return tuple(self.others[: len(self.described.box.data)])

    @property
    def barrier(self) -> SSAValue | None:
        return self.others[-1] if len(self.others) > len(self.corner) else None

    def require_corner(self, *extra_counts: int) -> None:
        ThreadOp.verify_(self)
        self.require(isinstance(self.tensor_map.owner, TensorMapOp), "takes a kernel.tensor_map first")
        rank = len(self.described.box.data)
        self.require(len(self.others) - rank in extra_counts, f"takes {rank} coordinates")


@irdl_op_definition
class TmaLoadOp(TmaOp):
    """Start to copy the box at a corner into shared memory, with zeros for what lies outside the tensor.

    The operands are the map, the memory, the corner, and an `mbarrier` that counts the bytes, which `pipeline-loops`
    adds in its loops. With `blocks`, it goes to the same memory and barrier in each block of a cluster of that size.
    """

    name = "kernel.tma_load"
    SYNTAX: ClassVar = "%... blocks?$blocks"
    blocks = opt_prop_def(LiteralAttr)

    def verify_(self) -> None:
        self.require_corner(0, 1)
        self.require_between("blocks", 2, MAX_CLUSTER)


@irdl_op_definition
class TmaStoreOp(TmaOp):
    """Start to copy shared memory to the box at a corner, but for what lies outside the tensor."""

    name = "kernel.tma_store"
    SYNTAX: ClassVar = "%..."

    def verify_(self) -> None:
        self.require_corner(0)


@irdl_op_definition
class CommitStoresOp(ThreadOp):
    """Make a group of the thread's `kernel.tma_store`s since the last commit."""

    name = "kernel.commit_stores"
    SYNTAX: ClassVar = ""


@irdl_op_definition
class WaitForStoresOp(ThreadOp):
    """Wait until the thread's groups of stores have read their shared memory, but for the latest `pending`."""

    name = "kernel.wait_for_stores"
    SYNTAX: ClassVar = "$pending"
    pending = prop_def(LiteralAttr)

    def verify_(self) -> None:
        ThreadOp.verify_(self)
        self.require_between("pending", 0, 63)


@irdl_op_definition
class AsyncFenceOp(ThreadOp):
    """Order the thread's earlier loads and stores of shared memory before those of TMA and `wgmma`."""

    name = "kernel.async_fence"
    SYNTAX: ClassVar = ""
