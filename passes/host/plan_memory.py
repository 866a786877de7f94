"""Place every intermediate in one workspace, whose size is a function of the symbols.

    %a = host.alloc : [n], f32              host.workspace (n floordiv 16 + 1) * 64
    %b = host.alloc : [n], f32      ==>     %a = host.slice at 0
                                            %b = host.slice at 0      if %a is dead by then

Tensors that are never alive together share a slot, which is as large as the largest of them.

The workspace is allocated before anything runs. So a tensor whose size comes from data, or that a branch or a loop may
never need, goes in a cell instead. Cells are shared in the same way, and each grows when a tenant needs more.
"""

from __future__ import annotations

import bisect
import heapq
from collections.abc import Sequence
from dataclasses import dataclass, field

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation, SSAValue
from xdsl.passes import ModulePass

from ...base.limits import ALIGNMENT
from ...ir import host
from ...ir.attributes import LiteralAttr, type_of
from ...ir.expr import Dim, estimate, leaves, maximum, round_up
from ...ir.structure import replace
from ..graph.editing import insert_before
from .lifetimes import Lifetimes, tensors_in


@dataclass(frozen=True)
class PlanMemory(ModulePass):
    name = "plan-memory"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        for program in host.programs_of(op):
            _plan(program)


@dataclass
class _Slot:
    size: Dim = 0
    tenants: list[Operation] = field(default_factory=list)


def _plan(program: host.ProgramOp) -> None:
    _move_to_cells(program)
    lifetimes = Lifetimes(program)
    ops = list(lifetimes.position)
    for number, slot in enumerate(_share([op for op in ops if isinstance(op, host.CellOp)], lifetimes)):
        for cell in slot.tenants:
            cell.properties["number"] = LiteralAttr.new(number)
    if not (slots := _share([op for op in ops if isinstance(op, host.AllocOp)], lifetimes)):
        return
    sizes = [round_up(slot.size, ALIGNMENT) for slot in slots]
    program.block.insert_op_before(host.WorkspaceOp.make(size=sum(sizes)), ops[len(program.prologue)])
    offset: Dim = 0
    for slot, size in zip(slots, sizes, strict=True):
        for tenant in slot.tenants:
            replace(tenant, [insert_before(tenant, host.SliceOp.make([], tenant.result_types, offset=offset))])
        offset = offset + size


def _move_to_cells(program: host.ProgramOp) -> None:
    ops = list(program.block.walk())
    changing = {symbol for op in ops if isinstance(op, host.SettingOp) for symbol in op.bound}
    for op in ops:
        if isinstance(op, host.AllocOp) and (op.parent is not program.block or leaves(_size(op.result)) & changing):
            cell = insert_before(op, host.CellOp.new())
            replace(op, [insert_before(op, host.ResizeOp.make([cell], op.result_types))])


def _size(ref: SSAValue) -> Dim:
    return type_of(ref).storage_size * type_of(ref).dtype.itemsize


def _share(allocations: Sequence[Operation], lifetimes: Lifetimes) -> list[_Slot]:
    """Each takes the smallest free slot that it fits in, or else the largest, which grows."""
    slots: list[_Slot] = []
    busy: list[tuple[int, int]] = []  # A heap of each slot's last use, with its number.
    free: list[tuple[int, int]] = []  # Each slot's estimated size, with its number, in order.
    spans = {allocation: lifetimes.of(allocation) for allocation in allocations}
    for allocation in sorted(allocations, key=lambda allocation: spans[allocation][0]):
        sizes = [_size(tensor) for tensor in tensors_in(allocation)]
        size = max(map(estimate, sizes)) if isinstance(allocation, host.CellOp) else sizes[0]
        first, last = spans[allocation]
        while busy and busy[0][0] < first:
            _, number = heapq.heappop(busy)
            bisect.insort(free, (estimate(slots[number].size), number))
        if free:
            _, number = free.pop(bisect.bisect_left(free, (min(estimate(size), free[-1][0]), 0)))
        else:
            number = len(slots)
            slots.append(_Slot())
        slots[number].size = maximum(slots[number].size, size)
        slots[number].tenants.append(allocation)
        heapq.heappush(busy, (last, number))
    return slots
