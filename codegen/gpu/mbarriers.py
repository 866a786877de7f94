"""Barriers in shared memory, and clusters."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from ...ir import kernel
from ..llvm import I1, I32, I64, Value

if TYPE_CHECKING:
    from .threads import ThreadFunction


def _init(function: ThreadFunction, op: kernel.InitBarrierOp, barrier: Value) -> None:
    function.asm(f"mbarrier.init.shared::cta.b64 [$0], {op.arrivals.data};", "r", function.in_shared(barrier))


def _arrive(function: ThreadFunction, op: kernel.ArriveOp, barrier: Value, rank: Value = None) -> None:
    place, space = function.in_shared(barrier), "cta" if rank is None else "cluster"
    if rank is not None:
        rank = function.emit.trunc(rank, I32)
        place = function.asm("mapa.shared::cluster.u32 $0, $1, $2;", "=r,r,r", place, rank, result=I32)
    expects, count = ("", "") if op.bytes is None else (".expect_tx", f", {op.bytes.data}")
    function.asm(f"mbarrier.arrive{expects}.shared::{space}.b64 _, [$0]{count};", "r", place)


def _wait(function: ThreadFunction, _: kernel.WaitForPhaseOp, barrier: Value, parity: Value) -> None:
    """The instruction gives up after a while."""
    emit = function.emit
    operands = function.in_shared(barrier), emit.and_(emit.trunc(parity, I32), I32(1))
    with emit.forever() as after:
        text = "mbarrier.try_wait.parity.shared::cta.b64 $0, [$1], $2;"
        emit.leave_if(function.asm(text, "=b,r,r", *operands, result=I1), after)


def _named_barrier(function: ThreadFunction, op: kernel.NamedBarrierOp, number: Value) -> None:
    function.asm(f"bar.sync $0, {op.threads.data};", "r", function.emit.trunc(number, I32))


def _cluster_barrier(function: ThreadFunction, _: kernel.ClusterBarrierOp) -> None:
    function.asm("barrier.cluster.arrive;")
    function.asm("barrier.cluster.wait;")


def _in_block(function: ThreadFunction, _: kernel.InBlockOp, address: Value, rank: Value) -> list[Value]:
    return [function.asm("mapa.u64 $0, $1, $2;", "=l,l,r", address, function.emit.trunc(rank, I32), result=I64)]


MBARRIER_RULES: dict[Any, Any] = {
    kernel.InitBarrierOp: _init,
    kernel.ArriveOp: _arrive,
    kernel.WaitForPhaseOp: _wait,
    kernel.NamedBarrierOp: _named_barrier,
    kernel.ClusterOp: lambda *_: None,  # It is an attribute of the entry.
    kernel.ClusterBarrierOp: _cluster_barrier,
    kernel.InBlockOp: _in_block,
}
