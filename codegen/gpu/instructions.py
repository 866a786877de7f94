"""One rule for each op that only a GPU has."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

from xdsl.ir import Operation

from ...ir import kernel
from ..llvm import I32, I64, VOID, Value, ir
from .mbarriers import MBARRIER_RULES
from .tensor_cores import load_matrices, mma, store_matrices
from .tma import TMA_RULES
from .warpgroups import WARPGROUP_RULES

if TYPE_CHECKING:
    from .threads import ThreadFunction

Rule = Callable[..., Sequence[Value] | None]  # (function, op, *operands), giving the results if there are any

_SHUFFLES = {"index": "idx", "up": "up", "down": "down", "xor": "bfly"}
_FENCES = {"block": "cta", "device": "gl", "system": "sys"}


def _barrier(function: ThreadFunction, _: Operation, lanes: Value = None) -> Sequence[Value]:
    if lanes is None:
        function.nvvm("barrier.cta.sync.aligned.all", VOID, I32(0))
    else:
        function.nvvm("bar.warp.sync", VOID, lanes)
    return []


def _fence(function: ThreadFunction, op: kernel.FenceOp) -> Sequence[Value]:
    function.nvvm(f"membar.{_FENCES[op.scope.data]}", VOID)
    return []


def _shuffle(function: ThreadFunction, op: kernel.ShuffleOp, value: Value, lane: Value, lanes: Value) -> list[Value]:
    furthest_lane = I32(0 if op.mode.data == "up" else 31)
    return [function.nvvm(f"shfl.sync.{_SHUFFLES[op.mode.data]}.i32", I32, lanes, value, lane, furthest_lane)]


def _print(function: ThreadFunction, op: kernel.PrintOp, *values: Value) -> Sequence[Value]:
    emit = function.emit
    arguments = emit.stack_slot(ir.ArrayType(I64, max(len(values), 1)))
    for number, value in enumerate(values):
        emit.store(value, emit.at(arguments, number, I64), align=8)
    emit.external("vprintf", I32, [emit.text(op.pattern.data), arguments])
    return []


def _commit_copies(function: ThreadFunction, _: Operation) -> Sequence[Value]:
    function.nvvm("cp.async.commit.group", VOID)
    return []


def _wait_for_copies(function: ThreadFunction, op: kernel.WaitForCopiesOp) -> Sequence[Value]:
    function.nvvm("cp.async.wait.group", VOID, I32(op.pending.data))
    return []


GPU_RULES: dict[type[Operation], Rule] = {
    kernel.BarrierOp: _barrier,
    kernel.FenceOp: _fence,
    kernel.ShuffleOp: _shuffle,
    kernel.BallotOp: lambda function, _, condition, lanes: [function.nvvm("vote.ballot.sync", I32, lanes, condition)],
    kernel.FastExp2Op: lambda function, _, x: [function.nvvm("ex2.approx.ftz.f32", x.type, x)],
    kernel.HoldOp: lambda function, _, x: [function.emit.call_spelled('asm "", "=l,0"', I64, [x])],
    kernel.PrintOp: _print,
    kernel.LoadMatricesOp: load_matrices,
    kernel.StoreMatricesOp: store_matrices,
    kernel.MmaOp: mma,
    kernel.CommitCopiesOp: _commit_copies,
    kernel.WaitForCopiesOp: _wait_for_copies,
    **MBARRIER_RULES,
    **TMA_RULES,
    **WARPGROUP_RULES,
}
