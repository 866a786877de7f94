"""TMA's loads and stores."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from ...ir import kernel
from ...ir.locations import error_at
from ..llvm import I32, Value

if TYPE_CHECKING:
    from .threads import ThreadFunction


def _copy(function: ThreadFunction, op: kernel.TmaOp, form: str, *barrier: Value) -> None:
    """In `form`, `$0` is the shared memory, `BOX` the map with its corner, and `BARRIER` the barrier."""
    corner = [function.emit.trunc(function.values[each], I32) for each in reversed(op.corner)]
    box = "[$1, {" + ", ".join(f"${2 + axis}" for axis in range(len(corner))) + "}]"
    text = f"cp.async.bulk.tensor.{len(corner)}d." + form.replace("BOX", box).replace("BARRIER", f"${2 + len(corner)}")
    memory = function.in_shared(function.values[op.shared]), function.values[op.tensor_map]
    function.asm(text, "r,l" + ",r" * (len(corner) + len(barrier)), *memory, *corner, *barrier)


def _load(function: ThreadFunction, op: kernel.TmaLoadOp, *_: Value) -> None:
    if op.barrier is None:
        problem = "tma_load needs a barrier, unless it is among the loads of a pipelined loop or of a ring's producer"
        raise error_at(op, problem)
    cast, mask = ("", "") if op.blocks is None else (".multicast::cluster", f", {2**op.blocks.data - 1}")
    form = f"shared::cluster.global.tile.mbarrier::complete_tx::bytes{cast} [$0], BOX, [BARRIER]{mask};"
    _copy(function, op, form, function.in_shared(function.values[op.barrier]))


def _store(function: ThreadFunction, op: kernel.TmaStoreOp, *_: Value) -> None:
    _copy(function, op, "global.shared::cta.tile.bulk_group BOX, [$0];")


def _commit(function: ThreadFunction, _: kernel.CommitStoresOp) -> None:
    function.asm("cp.async.bulk.commit_group;")


def _wait(function: ThreadFunction, op: kernel.WaitForStoresOp) -> None:
    function.asm(f"cp.async.bulk.wait_group.read {op.pending.data};")


def _fence(function: ThreadFunction, _: kernel.AsyncFenceOp) -> None:
    function.asm("fence.proxy.async.shared::cta;")


TMA_RULES: dict[Any, Any] = {
    kernel.TmaLoadOp: _load,
    kernel.TmaStoreOp: _store,
    kernel.CommitStoresOp: _commit,
    kernel.WaitForStoresOp: _wait,
    kernel.AsyncFenceOp: _fence,
}
