"""A kernel function for a GPU: host code that works out sizes and launches each grid."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from xdsl.ir import Operation, SSAValue
from xdsl.traits import Pure

from ...base.abi import ERROR_BYTES, CallState, Services
from ...base.errors import LocatedError
from ...base.limits import MAX_BLOCK, MAX_BLOCK_THREADS, MAX_GRID, MAX_PARAMETER_BYTES
from ...base.target import Target
from ...ir import graph, kernel
from ...ir.attributes import RefAttr, scalar_of
from ...ir.expr import Symbol
from ...ir.kernel.indices import INDEX
from ...ir.locations import describe
from ..functions import STATE, Function
from ..llvm import I32, I64, POINTER, VOID, Emitter, Value, ir, value_type
from .tensor_maps import TMA_REFUSAL, TensorMap, encode, tensor_maps_in
from .threads import FIRST_CHECK, STATUS, ThreadFunction

# In `CallState.failed_check`: a launch has failed, and its message is written.
LAUNCH_FAILED = -1


class DeviceModule:
    """The LLVM module that becomes PTX."""

    def __init__(self, target: Target) -> None:
        self.target, self.llvm = target, ir.Module("fusile")
        self.llvm.triple = target.triple
        self.entry_names: list[str] = []

    def add_entry(self, title: str, grid: kernel.GridOp, parameters: dict[Any, Any]) -> ThreadFunction:
        if len(parameters) > (most := MAX_PARAMETER_BYTES // 8):
            raise LocatedError(
                f"{describe(grid)}: its kernel takes {len(parameters)} tensors and sizes, but a GPU's can take {most}"
            )
        # A name of PTX's own, such as `min`, would not assemble.
        self.entry_names.append(f"kernel{len(self.entry_names)}_{title}")
        return ThreadFunction(self.llvm, self.entry_names[-1], grid, parameters, self.target)


def emit_launcher(module: Any, device: DeviceModule, code: kernel.FuncOp, *, distinct_arguments: bool) -> Any:
    """`void (state, the references..., the values of code.symbols..., the number that its checks count from)`."""
    keys = [STATE, *code.block.args, *code.symbols, FIRST_CHECK]
    types = [I64 if isinstance(key, Symbol) or key is FIRST_CHECK else POINTER for key in keys]
    emit = Emitter(module, module.get_unique_name(f"kernel.{code.title.data}"), VOID, types)
    emit.function.attributes.add("noinline")
    _Launcher(emit, keys, device, code, distinct_arguments).emit_block(code.block)
    emit.ret_void()
    return emit.function


def captured_by(grid: kernel.GridOp) -> tuple[list[SSAValue], list[Operation]]:
    """The values from before a grid that it takes as parameters, and the ops that it runs again for the others."""
    inside = set(grid.walk())
    parameters: dict[SSAValue, None] = {}
    recomputed: dict[Operation, None] = {}

    def need(value: SSAValue) -> None:
        op = graph.producer(value)
        if (op or value.owner.parent_op()) in inside or op in recomputed:
            return
        # The host is better at dividing sizes, and the GPU alone has its own number formats and the constants' values.
        is_size = value.type == INDEX and op is not None and (op.operands or isinstance(op, kernel.IndexOp))
        if op is None or is_size or not op.has_trait(Pure):
            parameters[value] = None
            return
        for operand in op.operands:
            need(operand)
        recomputed[op] = None

    for op in grid.block.walk():
        for operand in op.operands:
            need(operand)
    return [*parameters], [*recomputed]


def type_for(key: Any) -> Any:
    """The LLVM type of a parameter."""
    if isinstance(key, SSAValue):
        return POINTER if isinstance(key.type, RefAttr) else value_type(*scalar_of(key))
    return POINTER if key is STATUS or isinstance(key, TensorMap) else I64


class _Launcher(Function):
    def __init__(
        self, emit: Emitter, keys: Sequence[Any], device: DeviceModule, code: kernel.FuncOp, distinct: bool
    ) -> None:
        super().__init__(emit, keys)
        self.device, self.code, self.distinct = device, code, distinct
        self.values[STATUS] = emit.get_field(self.values[STATE], CallState.device_status, POINTER)

    def emit_op(self, op: Operation, operands: list[Value]) -> Sequence[Value]:
        if not isinstance(op, kernel.GridOp):
            return super().emit_op(op, operands)
        values, recomputed = captured_by(op)
        ops = [*recomputed, *op.walk()]
        has_checks = any(isinstance(each, kernel.CheckOp | kernel.HasFailedOp) for each in ops)
        keys = [*tensor_maps_in(op), *values, *kernel.symbols_read_by(ops), *[STATUS, FIRST_CHECK] * has_checks]
        entry = self.device.add_entry(self.code.title.data, op, {key: type_for(key) for key in keys})
        entry.mark_read_only([value for value in values if value in self.code.block.args] if self.distinct else [])
        entry.emit_body(recomputed)
        self._launch(entry, operands, keys)
        return []

    def _launch(self, entry: ThreadFunction, extents: Sequence[Value], keys: Sequence[Any]) -> None:
        emit, state = self.emit, self.values[STATE]
        table, refusal = emit.stack_slot(ir.ArrayType(POINTER, max(len(keys), 1))), I32(0)
        for number, key in enumerate(keys):
            if isinstance(key, TensorMap):
                slot, result = encode(self, key)
                refusal = emit.or_(refusal, result)
            else:
                slot = emit.stack_slot(self.values[key].type, 16)
                emit.store(self.values[key], slot)
            emit.store(slot, emit.at(table, number, POINTER))
        functions = emit.get_field(state, CallState.functions, POINTER)
        handle = emit.load(emit.at(functions, len(self.device.entry_names) - 1, POINTER), typ=POINTER)
        needs = [self.size(entry.shared.dynamic_bytes), I64(entry.shared.static_bytes), I64(entry.cluster)]
        needs.append(emit.zext(refusal, I64))
        origin = emit.text(describe(entry.grid))
        emit.call(_launch_function(emit.module, self.device.target), [state, origin, handle, table, *extents, *needs])


def _launch_function(module: Any, target: Target) -> Any:
    """It holds a launch to the GPU's limits, so that an error can say which, and calls the driver."""
    if "launch" in module.globals:
        return module.globals["launch"]
    emit = Emitter(module, "launch", VOID, [*[POINTER] * 4, *[I64] * 10])
    emit.function.attributes.add("noinline")
    state, origin, handle, table, *extents, dynamic_bytes, static_bytes, cluster, refusal = emit.function.args
    grid, block = extents[:3], extents[3:]

    def fail_if(condition: Value, message: str, *values: Value) -> None:
        with emit.if_then(condition, likely=False):
            buffer = emit.at(state, CallState.error.offset)
            emit.external(
                "snprintf", I32, [buffer, I64(ERROR_BYTES), emit.text(f"%s: {message}"), origin, *values], fixed=3
            )
            emit.set_field(state, CallState.failed_check, I64(LAUNCH_FAILED))
            emit.ret_void()

    for skips in (
        emit.icmp_signed("!=", emit.get_field(state, CallState.failed_check), I64(0)),
        *(emit.icmp_signed("<=", extent, I64(0)) for extent in extents),
    ):
        with emit.if_then(skips):
            emit.ret_void()
    for kind, unit, sizes, limits in (("grid", "blocks", grid, MAX_GRID), ("block", "threads", block, MAX_BLOCK)):
        for axis, size, limit in zip("xyz", sizes, limits, strict=True):
            too_many = emit.icmp_signed(">", size, I64(limit))
            fail_if(too_many, f"the {kind} has %lld {unit} along {axis}, but a GPU takes at most {limit}", size)
    threads = emit.mul(emit.mul(*block[:2]), block[2])
    too_many = emit.icmp_signed(">", threads, I64(MAX_BLOCK_THREADS))
    fail_if(too_many, f"the block has %lld threads, but a GPU takes at most {MAX_BLOCK_THREADS}", threads)
    shared = emit.add(dynamic_bytes, static_bytes)
    too_much = emit.icmp_unsigned(">", shared, I64(target.shared_bytes))
    fail_if(
        too_much,
        f"a block needs %lld bytes of shared memory, but on {target.name} it can have {target.shared_bytes}",
        shared,
    )
    is_ragged = emit.icmp_signed("!=", emit.urem(grid[0], cluster), I64(0))
    fail_if(is_ragged, "the grid has %lld blocks along x, which do not make whole clusters of %lld", grid[0], cluster)
    fail_if(emit.icmp_signed("!=", refusal, I64(0)), TMA_REFUSAL)

    launch = emit.get_field(emit.get_field(state, CallState.services, POINTER), Services.launch, POINTER)
    numbers = [emit.trunc(number, I32) for number in (*extents, dynamic_bytes)]
    stream = emit.get_field(state, CallState.stream, POINTER)
    result = emit.zext(emit.call_pointer(launch, I32, [handle, *numbers, stream, table, POINTER(None)]), I64)
    emit.set_field(state, CallState.driver_error, result)
    fail_if(emit.icmp_signed("!=", result, I64(0)), "its kernel failed")
    emit.ret_void()
    return emit.function
