"""TMA, and the fences between its view of memory and the threads'."""

from __future__ import annotations

from ...base.errors import FusileError
from ..core.bulk_copies import (
    commit_bulk,
    describe_box,
    describe_stretch,
    load_bulk,
    multicast_bulk,
    store_bulk,
    wait_for_bulk,
)
from ..core.clocks import fence_proxy
from ..core.state import CLUSTER, GLOBAL, LOW_HALF, SHARED, Transfer
from ..native.structs import WORD
from .memory import skip_cache_policy
from .op import Op
from .table import opcode

_RANKS = "1d|2d|3d|4d|5d"
_TENSOR = f"tensor {_RANKS} tile?"
_COUNTED = "mbarrier::complete_tx::bytes"
_LOADS = (f"shared::cluster global {_COUNTED} multicast::cluster?", f"shared::cta global {_COUNTED}")


def _spaces(op: Op) -> list[str]:
    """The destination's, then the source's."""
    return [each for each in op.modifiers if each in ("global", "shared::cta", "shared::cluster")]


def _describe(op: Op, operand: int, is_store: bool) -> None:
    """Set up the transfer, from the operand that is not the tile in shared memory."""
    if "tensor" not in op:
        op.attempt(describe_stretch, op.address(operand), op.read(2, "u32"))
        return
    rank = int(op.which(_RANKS)[0])
    corner = op.run_field("transfer") + Transfer.FIELDS["corner"].offset
    for axis in range(rank):
        (corner + axis * WORD).store(op.read(operand, "s32", 1 + axis).to("s64"))
    op.attempt(describe_box, op.address(operand), rank, is_store)


@opcode("cp", *(f"async bulk {kind} {load} L2::cache_hint?" for kind in ("", _TENSOR) for load in _LOADS), sm=90)
@opcode("cp", f"async bulk shared::cluster shared::cta {_COUNTED}", sm=90)
def load(op: Op) -> None:
    target, source = _spaces(op)
    if target == "global" or source == "shared::cluster":
        raise FusileError("its state spaces are out of order")
    skip_cache_policy(op)
    _describe(op, 1, is_store=False)
    position = 2 if "tensor" in op else 3
    tile, mbarrier = op.address(0) & LOW_HALF, op.address(position) & LOW_HALF
    if "multicast::cluster" in op:
        op.attempt(multicast_bulk, tile, mbarrier, op.read(position + 1, "u16"))
    else:
        space = CLUSTER if target == "shared::cluster" else SHARED
        op.attempt(load_bulk, space, tile, mbarrier, GLOBAL if source == "global" else SHARED)


@opcode("cp", *(f"async bulk {kind} global shared::cta bulk_group L2::cache_hint?" for kind in ("", _TENSOR)), sm=90)
def store(op: Op) -> None:
    if _spaces(op)[0] != "global":
        raise FusileError("its state spaces are out of order")
    skip_cache_policy(op)
    _describe(op, 0, is_store=True)
    op.attempt(store_bulk, op.address(1) & LOW_HALF)


@opcode("cp", "async bulk commit_group", sm=90)
def commit(op: Op) -> None:
    op.call(commit_bulk, op.thread)


@opcode("cp", "async bulk wait_group read?", sm=90)
def wait(op: Op) -> None:
    op.attempt(wait_for_bulk, op.read(0, "u32"), "read" in op)


@opcode("cp", *(f"async bulk prefetch {kind} L2 global L2::cache_hint?" for kind in ("", _TENSOR)), sm=90)
@opcode("prefetch", "const|param? tensormap", sm=90)
def prefetch(op: Op) -> None:
    op.address(0)
    for operand, parts in enumerate(op.shape):
        for part in range(not operand, parts):
            op.read(operand, "u64", part)


@opcode("fence", "proxy async global|shared::cta|shared::cluster?", sm=90)
def order_proxies(op: Op) -> None:
    if "global" not in op:
        op.call(fence_proxy, op.thread)


@opcode("fence", "mbarrier_init release cluster", "proxy tensormap::generic release|acquire cta|cluster|gpu|sys", sm=90)
def order_descriptions(op: Op) -> None:
    """Nothing caches mbarriers or tensor maps here."""
    if "acquire" in op:
        op.address(0)
        op.read(1, "u32")
