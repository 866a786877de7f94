"""mbarriers."""

from __future__ import annotations

from ...base.errors import FusileError
from ..core.mbarriers import (
    acquire_phase,
    arrive_after_copies,
    arrive_at_mbarrier,
    expect_bytes,
    find_mbarrier,
    init_mbarrier,
    invalidate_mbarrier,
)
from ..core.state import AT_MBARRIER
from ..native.values import Value
from .memory import space_of
from .op import Op
from .table import opcode

_OWN = "shared|shared::cta? b64"
_ANY = "shared|shared::cta|shared::cluster? b64"
_SCOPE = "cta|cluster?"


def _mbarrier(op: Op, operand: int) -> Value:
    return op.attempt(find_mbarrier, space_of(op), op.address(operand), 0)


@opcode("mbarrier", f"init {_OWN}")
def initialise(op: Op) -> None:
    op.attempt(init_mbarrier, space_of(op), op.address(0), op.read(1, "u32"))


@opcode("mbarrier", f"inval {_OWN}")
def invalidate(op: Op) -> None:
    op.attempt(invalidate_mbarrier, _mbarrier(op, 0))


@opcode("mbarrier", f"expect_tx|complete_tx relaxed? {_SCOPE} {_ANY}", sm=90)
def count_bytes(op: Op) -> None:
    size = op.read(1, "u32").to("u64")
    op.attempt(expect_bytes, _mbarrier(op, 0), size if "expect_tx" in op else -size)


@opcode("mbarrier", f"arrive|arrive_drop noComplete? release? cta? {_OWN}")
@opcode("mbarrier", f"arrive|arrive_drop expect_tx? release|relaxed? {_SCOPE} {_ANY}", sm=90)
def arrive(op: Op) -> None:
    if "expect_tx" in op:
        count, size = 1, op.read(2, "u32")
    else:
        count, size = op.read(2, "u32") if op.parts(2) else 1, 0
    op.attempt(arrive_at_mbarrier, _mbarrier(op, 1), count, size, count if "arrive_drop" in op else 0)
    op.write(op.field("offer").load())
    op.pause()


@opcode("mbarrier", "pending_count b64")
def pending_count(op: Op) -> Value:
    return op.read(1) >> 32


@opcode("mbarrier", f"test_wait parity? acquire? cta? {_OWN}")
@opcode("mbarrier", f"test_wait|try_wait parity? acquire|relaxed? {_SCOPE} {_OWN}", sm=90)
def wait_for_phase(op: Op) -> None:
    """`try_wait` sleeps until the phase is over, or else until the scheduler finds nothing better to do."""
    if op.parts(3):
        if "test_wait" in op:
            raise FusileError("only try_wait takes a time limit")
        op.read(3, "u32")
    op.field("awaited").store(_mbarrier(op, 1))
    op.field("parity").store(op.read(2, "u64") & 1)
    if "try_wait" in op:
        op.wait(AT_MBARRIER)
    op.write(op.call(acquire_phase, op.thread))
    op.pause()


@opcode("cp", f"async mbarrier arrive noinc? {_OWN}")
def arrive_when_copied(op: Op) -> None:
    op.attempt(arrive_after_copies, _mbarrier(op, 0), "noinc" not in op)
    op.pause()
