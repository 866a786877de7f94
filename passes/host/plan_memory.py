"""Place every intermediate in one workspace, whose size is a function of the symbols.

    %a = host.alloc : [n], f32              host.workspace (n floordiv 16 + 1) * 64
    %b = host.alloc : [n], f32      ==>     %a = host.slice at 0
                                            %b = host.slice at 0      if %a is dead by then

Tensors that are never alive together share a slot, which is as large as the largest of them.
"""

from __future__ import annotations

from dataclasses import dataclass, field

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass

from ...base.limits import ALIGNMENT
from ...ir import graph, host
from ...ir.attributes import type_of
from ...ir.expr import Dim, estimate, maximum, round_up
from ...ir.structure import replace
from ..graph.editing import insert_before


@dataclass(frozen=True)
class PlanMemory(ModulePass):
    name = "plan-memory"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        for program in host.programs_of(op):
            _plan(program)


@dataclass
class _Slot:
    size: Dim = 0
    busy_until: int = -1
    tenants: list[host.AllocOp] = field(default_factory=list)

    def fit(self, size: Dim) -> tuple[int, int]:
        """How much the slot would have to grow, then how much of it would be unused. Less is better."""
        spare = estimate(self.size) - estimate(size)
        return max(-spare, 0), max(spare, 0)


def _plan(program: host.ProgramOp) -> None:
    position = {op: number for number, op in enumerate(program.block.ops)}
    allocations = [op for op in position if isinstance(op, host.AllocOp)]
    if not allocations:
        return
    slots: list[_Slot] = []
    for allocation in allocations:
        tensor = type_of(allocation.result)
        size = tensor.storage_size * tensor.dtype.itemsize
        uses = [position[user] for user in graph.users(allocation.result)] or [position[allocation]]
        free = [slot for slot in slots if slot.busy_until < min(uses)]
        if not free:
            slots += (free := [_Slot()])
        slot = min(free, key=lambda slot: slot.fit(size))
        slot.size, slot.busy_until = maximum(slot.size, size), max(uses)
        slot.tenants.append(allocation)

    sizes = [round_up(slot.size, ALIGNMENT) for slot in slots]
    first = next(op for op in position if isinstance(op, host.AllocOp | host.LaunchOp))
    program.block.insert_op_before(host.WorkspaceOp.make(size=sum(sizes)), first)
    offset: Dim = 0
    for slot, size in zip(slots, sizes, strict=True):
        for tenant in slot.tenants:
            replace(tenant, [insert_before(tenant, host.SliceOp.make([], tenant.result_types, offset=offset))])
        offset = offset + size
