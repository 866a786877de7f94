"""A kernel function for the CPU: one LLVM function for its own code, and one for each parallel loop's tasks."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from xdsl.ir import Operation

from ..base.abi import CallState, Services
from ..base.limits import ALIGNMENT
from ..ir import kernel
from ..ir.expr import Symbol
from .functions import STATE, Function
from .llvm import I32, I64, POINTER, VOID, Emitter, Value, ir

_STANDARD_OUTPUT = 1


def emit_kernel(module: Any, code: kernel.FuncOp, *, distinct_arguments: bool) -> Any:
    """`void (state, the references..., the values of code.symbols...)`."""
    keys = [STATE, *code.block.args, *code.symbols]
    types = [I64 if isinstance(key, Symbol) else POINTER for key in keys]
    # LLVM's `noalias` does not hold for memory that other threads update, or that is also reached by address.
    shares = any(isinstance(op, kernel.AtomicAccessOp | kernel.AddressOp | kernel.PointeeOp) for op in code.walk())
    function = _CpuFunction(module, f"kernel.{code.title.data}", keys, types, distinct_arguments and not shares)
    function.emit_block(code.block)
    function.emit.ret_void()
    return function.emit.function


class _CpuFunction(Function):
    def __init__(self, module: Any, name: str, keys: Sequence[Any], types: Sequence[Any], distinct: bool) -> None:
        super().__init__(Emitter(module, module.get_unique_name(name), VOID, types), keys)
        self.emit.function.attributes.add("noinline")
        self.distinct = distinct
        for argument in self.emit.function.args:
            if distinct and argument.type == POINTER:
                argument.add_attribute("noalias")

    def emit_op(self, op: Operation, operands: list[Value]) -> Sequence[Value]:
        if isinstance(op, kernel.ParallelOp):
            self._parallel(op, operands[0])
        elif isinstance(op, kernel.PrintOp):
            self.emit.external(
                "dprintf", I32, [I32(_STANDARD_OUTPUT), self.emit.text(op.pattern.data), *operands], fixed=2
            )
        else:
            return super().emit_op(op, operands)
        return []

    def status_words(self) -> tuple[Value, Value]:
        return self.emit.at(self.values[STATE], CallState.failed_check.offset), I64(0)

    def _parallel(self, op: kernel.ParallelOp, count: Value) -> None:
        """Pack what the body uses into a closure, and hand the pool a task function that unpacks it."""
        emit = self.emit
        used = dict.fromkeys(operand for inner in op.block.walk() for operand in inner.operands)
        outside = [STATE, *(value for value in used if value in self.values)]
        outside += [key for key in self.values if isinstance(key, Symbol)]
        keys = [key for key in outside if not isinstance(self.values[key], ir.Constant)]
        types = [self.values[key].type for key in keys]
        body = _CpuFunction(emit.module, f"{emit.function.name}.body", keys, [*types, I64, I64], self.distinct)
        body.values |= {key: self.values[key] for key in outside if key not in body.values}
        *_, counter, body.worker = body.emit.function.args
        body.emit_block(op.block, [counter])
        body.emit.ret_void()

        record = ir.LiteralStructType(types)
        task = Emitter(
            emit.module, emit.module.get_unique_name(f"{emit.function.name}.task"), VOID, [POINTER, I64, I64]
        )
        unpacked = task.load(task.function.args[0], typ=record, align=8)
        task.call(
            body.emit.function, [*(task.extract_value(unpacked, n) for n in range(len(keys))), *task.function.args[1:]]
        )
        task.ret_void()

        packed = record(ir.Undefined)
        for number, key in enumerate(keys):
            packed = emit.insert_value(packed, self.values[key], number)
        closure = emit.stack_slot(record, ALIGNMENT)
        emit.store(packed, closure, align=8)
        services = emit.get_field(self.values[STATE], CallState.services, POINTER)
        arguments = [emit.get_field(services, Services.pool, POINTER), task.function, closure, count]
        emit.call_pointer(emit.get_field(services, Services.parallel_for, POINTER), VOID, arguments)
