"""The body of a `kernel.grid` as an entry of the PTX module."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from xdsl.ir import Operation, SSAValue

from ...base.target import Target
from ...ir import graph, kernel
from ...ir.builder.core import constant_of
from ...ir.locations import error_at
from ..functions import Function
from ..llvm import I8, I32, I64, POINTER, VOID, Emitter, Value, ir
from .accesses import GpuAccess
from .copies import emit_asynchronous_store
from .instructions import GPU_RULES
from .lines import Lines
from .shared_memory import SHARED_POINTER, SHARED_SPACE, SharedMemory
from .tensor_maps import PARAMETER_ATTRIBUTES, TensorMap

# The keys of two parameters: the status words, and the number that this launch's checks count from.
STATUS, FIRST_CHECK = "status", "first check"


class ThreadFunction(Function):
    ACCESS = GpuAccess

    def __init__(self, module: Any, name: str, grid: kernel.GridOp, parameters: dict[Any, Any], target: Target) -> None:
        """`parameters` has the LLVM type for each key."""
        super().__init__(Emitter(module, name, VOID, [*parameters.values()], exported=True), [*parameters])
        function = self.emit.function
        function.calling_convention = "ptx_kernel"
        function.attributes.add("convergent")
        # It adds no code. It only stops LLVM from running a guarded load anyway, which the simulator would report.
        function.attributes.add("sanitize_thread")
        block = [constant_of(extent) for extent in grid.extents[3:]]
        if None not in block:  # llvmlite's own `add` refuses attributes that it does not know.
            set.add(function.attributes, f'"nvvm.maxntid"="{",".join(map(str, block))}"')
            set.add(function.attributes, '"nvvm.minctasm"="1"')  # Or ptxas spills, to fit more blocks at a time.
        self.cluster = _cluster_size(grid)
        if self.cluster > 1:
            set.add(function.attributes, f'"nvvm.cluster_dim"="{self.cluster},1,1"')
        for key in parameters:
            if isinstance(key, TensorMap):
                set.add(self.values[key].attributes, PARAMETER_ATTRIBUTES)
        self.grid, self.shared, self._lines = grid, SharedMemory.of(grid, target), Lines(function, grid)
        self.emit.debug_metadata = self._lines.of(grid)

    def mark_read_only(self, refs: Sequence[SSAValue]) -> None:
        """Of these tensors, which overlap no other, note those that the grid only loads.

        A written one never gets `noalias`, with which LLVM would move and drop its stores across a barrier.
        """
        ops = set(self.grid.walk())
        for ref in refs if not any(isinstance(op, kernel.PointeeOp) for op in ops) else ():
            if all(isinstance(user, kernel.LoadOp | kernel.PrefetchOp) for user in graph.users(ref) if user in ops):
                self.values[ref].add_attribute("noalias")

    def emit_body(self, recomputed: Sequence[Operation] = ()) -> None:
        """`recomputed` are the ops before the grid that each thread runs again, in place of taking their results."""
        emit = self.emit
        for op in recomputed:
            self.values.update(zip(op.results, self.emit_op(op, [self.values[x] for x in op.operands]), strict=True))
        self.worker = emit.add(emit.mul(self.register("ctaid.x"), self.register("ntid.x")), self.register("tid.x"))
        self.emit_block(
            self.grid.block, [self.register(f"{kind}.{axis}") for kind in ("ctaid", "tid") for axis in "xyz"]
        )
        emit.ret_void()

    def nvvm(self, name: str, result: Any, *arguments: Value) -> Value:
        return self.emit.call_spelled(f"@llvm.nvvm.{name}", result, arguments)

    def asm(self, text: str, constraints: str = "", *arguments: Value, result: Any = VOID) -> Value:
        """PTX that LLVM neither moves across memory accesses, nor copies into the arms of a branch."""
        every = ",".join(filter(None, [constraints, "~{memory}"]))
        call = self.emit.call_spelled(f'asm sideeffect "{text}", "{every}"', result, arguments)
        call.attributes.add("convergent")
        return call

    def in_shared(self, address: Value) -> Value:
        """An address as the 32-bit offset that instructions on shared memory take."""
        emit = self.emit
        return emit.ptrtoint(emit.addrspacecast(emit.inttoptr(address, POINTER), SHARED_POINTER), I32)

    def register(self, name: str) -> Value:
        return self.emit.zext(self.nvvm(f"read.ptx.sreg.{name}", I32), I64)

    def status_words(self) -> tuple[Value, Value]:
        return self.values[STATUS], self.values[FIRST_CHECK]

    def emit_op(self, op: Operation, operands: list[Value]) -> Sequence[Value]:
        emit, outer = self.emit, self.emit.debug_metadata
        emit.debug_metadata = self._lines.of(op) or outer
        if isinstance(op, kernel.SharedOp):
            results = [self._shared(op)]
        elif isinstance(op, kernel.TensorMapOp):
            results = [emit.ptrtoint(self.values[TensorMap.of(op)], I64)]
        elif isinstance(op, kernel.StoreOp) and op.asynchronous and op.flat:
            results = emit_asynchronous_store(self, op) or []
        elif (rule := GPU_RULES.get(type(op))) is not None:
            results = rule(self, op, *operands) or []
        else:
            results = super().emit_op(op, operands)
        emit.debug_metadata = outer
        return results

    def _shared(self, op: kernel.SharedOp) -> Value:
        module, size = self.emit.module, self.shared.static.get(op)
        alignment = self.shared.dynamic_alignment
        if size is not None:
            name = f"{self.emit.function.name}_shared{[*self.shared.static].index(op)}"
        else:
            name = "dynamic_shared" + f"_{alignment}" * (alignment > kernel.SHARED_ALIGNMENT)
        if name not in module.globals:
            variable = ir.GlobalVariable(
                module, ir.ArrayType(I8, 0 if size is None else max(size, 1)), name, SHARED_SPACE
            )
            variable.align, variable.type = alignment, SHARED_POINTER
            if size is not None:  # Were it internal, LLVM would drop a read of what is never written, and hide the bug.
                variable.initializer = variable.value_type(ir.Undefined)
        # LLVM finds the address space again, so everything else can take one type of pointer.
        start = self.emit.addrspacecast(module.globals[name], POINTER)
        return self.emit.at(start, self.size(self.shared.offsets.get(op, 0)))


def _cluster_size(grid: kernel.GridOp) -> int:
    declared = [op for op in grid.walk() if isinstance(op, kernel.ClusterOp)]
    for op in declared:
        if (size := op.size.data) != (first := declared[0].size.data):
            raise error_at(op, f"the kernel's clusters have {first} blocks, not {size}")
    return declared[0].size.data if declared else 1
