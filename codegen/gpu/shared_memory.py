"""Where a grid's shared memory lies."""

from __future__ import annotations

from dataclasses import dataclass

from ...base.errors import LocatedError
from ...base.limits import MAX_STATIC_SHARED_BYTES
from ...base.target import Target
from ...ir import kernel
from ...ir.attributes import type_of
from ...ir.expr import Dim, interval, maximum, round_up
from ...ir.kernel import SHARED_ALIGNMENT
from ...ir.locations import describe, quote
from ..llvm import ir

SHARED_SPACE = 3
SHARED_POINTER = ir.PointerType(addrspace=SHARED_SPACE)


@dataclass(frozen=True)
class SharedMemory:
    """What fits is static, with a variable each. The rest lies at offsets in the memory that the launch asks for."""

    static: dict[kernel.SharedOp, int]
    offsets: dict[kernel.SharedOp, Dim]
    dynamic_bytes: Dim
    dynamic_alignment: int

    @property
    def static_bytes(self) -> int:
        return sum(int(round_up(size, SHARED_ALIGNMENT)) for size in self.static.values())

    @staticmethod
    def of(grid: kernel.GridOp, target: Target) -> SharedMemory:
        tensors = {op: type_of(op.result) for op in grid.walk() if isinstance(op, kernel.SharedOp)}
        sizes = {op: maximum(tensor.storage_size * tensor.dtype.itemsize, 0) for op, tensor in tensors.items()}
        static: dict[kernel.SharedOp, int] = {}
        offsets: dict[kernel.SharedOp, Dim] = {op: 0 for op in sizes if op.aliased}
        end: Dim = 0
        for op in offsets:
            end = maximum(end, sizes[op])
        alignment = max((op.aligned_to for op in sizes), default=SHARED_ALIGNMENT)
        # Static memory would push the rest on to its next multiple, and waste what a large tile needs.
        room = MAX_STATIC_SHARED_BYTES if alignment == SHARED_ALIGNMENT else -1
        for op, size in sizes.items():
            if isinstance(size, int) and size <= room and not op.aliased:
                static[op], room = size, room - int(round_up(size, SHARED_ALIGNMENT))
            elif not op.aliased:
                offsets[op] = round_up(end, op.aligned_to)
                end = offsets[op] + size
        memory = SharedMemory(static, offsets, end, alignment)
        if (least := memory.static_bytes + int(max(interval(end)[0], 0))) > target.shared_bytes:
            largest = max(sizes, key=lambda op: interval(sizes[op])[0])
            raise LocatedError(
                f"{describe(largest)}: a block needs {least} bytes of shared memory, but on {target.name} it can have "
                f"{target.shared_bytes}; use smaller tiles{quote(largest)}"
            )
        return memory
