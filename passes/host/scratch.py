"""Make a kernel's scratch memory part of its arguments, so that the planner places it with everything else."""

from __future__ import annotations

from ...base.limits import ALIGNMENT
from ...ir import kernel
from ...ir.attributes import RefAttr, type_of
from ...ir.expr import maximum, round_up
from ...ir.structure import replace
from ...ir.types import TensorType
from ..graph.editing import insert_before


def hoist_scratch(code: kernel.FuncOp) -> None:
    block = code.block
    for scratch in [op for op in code.walk() if isinstance(op, kernel.ScratchOp)]:
        # A grid that has scratch memory has only one thread.
        if not kernel.runs_in_task(scratch) or kernel.grid_around(scratch):
            replace(scratch, [block.insert_arg(scratch.result.type, len(block.args))])
            continue
        own = type_of(scratch.result)
        row = round_up(maximum(own.storage_size, 0), ALIGNMENT // own.dtype.itemsize)
        rows = block.insert_arg(RefAttr.new(TensorType(own.dtype, [kernel.THREADS, row])), len(block.args))
        replace(scratch, [insert_before(scratch, kernel.PrivateOp.make([rows], [scratch.result.type]))])
