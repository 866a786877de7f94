"""The host program as an LLVM function, with the interface in `base.abi`.

LLVM's register allocator takes time that is quadratic in a function's length. So addresses and symbols are read where
they are needed, and not kept, which lets a long program be cut into pieces that share nothing but its arguments.
"""

from __future__ import annotations

import copy
import ctypes
import itertools
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from xdsl.ir import Operation, SSAValue

from ..base.abi import ENTRY_POINT, ERROR_BYTES, CallState, OutputMode, Services, TensorDescriptor
from ..base.dtypes import DType
from ..base.errors import FusileError
from ..base.limits import ALIGNMENT
from ..base.ranks import CALL_FAILED
from ..ir import host, kernel
from ..ir.attributes import type_of
from ..ir.constants import Constant
from ..ir.expr import Atom, Dim, Symbol, format_shape, symbols_of
from ..ir.index_map import IndexMap, parameter
from ..ir.locations import describe
from .cells import Cells
from .expressions import CheckedExpressions, Expressions
from .llvm import I8, I32, I64, POINTER, VOID, Emitter, Value, ir

_OPS_IN_A_PIECE = 500


def constants_of(program: host.ProgramOp) -> list[Constant]:
    """The constants in the order of the table of pointers that the program is given."""
    return list(dict.fromkeys(op.data.data for op in program.walk() if isinstance(op, host.ConstantOp)))


def _bytes_in(ref: SSAValue) -> Dim:
    return type_of(ref).storage_size * type_of(ref).dtype.itemsize


class Program:
    def __init__(self, module: Any, program: host.ProgramOp, kernels: dict[str, Any]) -> None:
        self.program, self.kernels = program, kernels
        self.memory: dict[SSAValue, Value] = {}  # Of cells. `_address` finds the rest.
        self.definitions = {op.bound: op for op in program.walk() if isinstance(op, host.BindOp | host.LetOp)}
        self.constants = {constant: number for number, constant in enumerate(constants_of(program))}
        codes = kernel.kernels_of(program.get_toplevel_object())  # pyright: ignore[reportArgumentType]
        self.communicating = {title for title, code in codes.items() if code.calls}
        self.steps = itertools.count()
        changing = {symbol for op in program.walk() if isinstance(op, host.SettingOp) for symbol in op.bound}
        self.keeps_values = bool(changing) or any(isinstance(op, host.CellOp) for op in program.walk())
        self._begin(Emitter(module, ENTRY_POINT, I32, [POINTER] * 3, exported=True), sorted(changing))

    def _begin(self, emit: Emitter, changing: Sequence[Symbol]) -> None:
        # It runs once per call, so time spent optimising it would never be won back.
        emit.function.attributes.add("noinline")
        emit.function.attributes.add("optnone")
        self.emit = emit
        self.state, self.inputs, self.outputs = emit.function.args
        self.services = emit.get_field(self.state, CallState.services, POINTER)
        self.sizes, self.cells = CheckedExpressions(emit, self._symbol, changing), Cells(self)
        self.failure = emit.append_basic_block("failure")

    def emit_all(self) -> None:
        emit = self.emit
        with self._each_allocated_output() as descriptor:
            emit.set_field(descriptor, TensorDescriptor.data, POINTER(None))
        emit.set_field(self.state, CallState.failed_check, I64(0))
        prologue = self.program.prologue
        if not all(self.sizes.changes(*type_of(op.results[0]).shape) for op in self.program.late_outputs):
            raise FusileError("a host program must declare its outputs before its workspace and its launches")
        self._emit_in_pieces([op for op in prologue if not isinstance(op, host.PromiseOp)])
        with self._in_mode(OutputMode.SHAPES_ONLY), self.sizes.region():
            for promise in (op for op in prologue if isinstance(op, host.PromiseOp)):
                self._describe_output(promise)
            emit.ret(I32(0))
        self.cells.create_all()
        (self._emit_ops if self.keeps_values else self._emit_in_pieces)(list(self.program.block.ops)[len(prologue) :])
        self._observe()
        self._finish()
        emit.ret(I32(0))
        emit.position_at_end(self.failure)
        with self._each_allocated_output() as descriptor:
            self.release(emit.get_field(descriptor, TensorDescriptor.data, POINTER))
        emit.ret(I32(1))

    @contextmanager
    def _each_allocated_output(self) -> Iterator[Value]:
        emit, count = self.emit, sum(isinstance(op, host.OutputOp) for op in self.program.walk())
        with self._in_mode(OutputMode.ALLOCATE), emit.counting(I64(count)) as position:
            yield emit.at(self.outputs, emit.mul(position, I64(ctypes.sizeof(TensorDescriptor))))

    def _in_mode(self, mode: OutputMode) -> Any:
        emit = self.emit
        return emit.if_then(emit.icmp_signed("==", emit.get_field(self.state, CallState.output_mode), I64(mode.value)))

    def _emit_in_pieces(self, ops: Sequence[Operation]) -> None:
        if len(ops) <= _OPS_IN_A_PIECE:
            return self._emit_ops(ops)
        emit = self.emit
        for start in range(0, len(ops), _OPS_IN_A_PIECE):
            piece = copy.copy(self)
            piece._begin(Emitter(emit.module, emit.module.get_unique_name("program.piece"), I32, [POINTER] * 3), ())
            piece._emit_ops(ops[start : start + _OPS_IN_A_PIECE])
            piece.fail_if(piece.sizes.overflowed, "the inputs' sizes are too large to compute with")
            piece.emit.ret(I32(0))
            piece.emit.position_at_end(piece.failure)
            piece.emit.ret(I32(1))
            status = emit.call(piece.emit.function, emit.function.args)
            emit.leave_if(emit.icmp_signed("!=", status, I32(0)), self.failure)

    def _emit_ops(self, ops: Iterable[Operation]) -> None:
        for op in ops:
            if (memory := self._emit_op(op)) is not None:
                self.memory[op.results[0]] = memory

    def _symbol(self, symbol: Symbol) -> Value:
        if symbol.expr == kernel.THREADS:
            return self.emit.get_field(self.services, Services.threads)
        if isinstance(op := self.definitions[symbol], host.LetOp):
            return self.sizes(op.value.data)
        descriptor = self._descriptor(self.inputs, op.input.owner.get("position"))  # type: ignore[union-attr]
        return self.emit.load(self._size_slot(descriptor, op.axis.data), typ=I64)

    def _address(self, ref: SSAValue) -> Value:
        emit = self.emit
        match op := ref.owner:
            case host.InputOp() | host.OutputOp():
                table = self.inputs if isinstance(op, host.InputOp) else self.outputs
                return emit.get_field(self._descriptor(table, op.position.data), TensorDescriptor.data, POINTER)
            case host.ConstantOp():
                table = emit.get_field(self.state, CallState.constants, POINTER)
                return emit.load(emit.at(table, self.constants[op.data.data], POINTER), typ=POINTER)
            case host.SliceOp():
                return emit.at(emit.get_field(self.state, CallState.workspace, POINTER), self.sizes(op.offset.data))
        return self.memory[ref]

    def _emit_op(self, op: Operation) -> Value:
        emit = self.emit
        match op:
            case host.InputOp():
                self._check_input(op)
            case host.AssertOp():
                holds = emit.icmp_signed(op.relation.data, self.sizes(op.lhs.data), self.sizes(op.rhs.data))
                if self.sizes.changes(op.lhs.data, op.rhs.data):
                    self._require_exact()
                self.fail_if(emit.not_(holds), op.message.data, [*map(self.sizes, op.values.data)])
            case host.BindOp() | host.LetOp() | host.ConstantOp() | host.SliceOp():
                pass  # They are looked up where they are used.
            case host.OutputOp():
                self._allocate_output(op)
            case host.WorkspaceOp():
                self._reserve_workspace(op.size.data)
            case host.LaunchOp():
                self._observe()
                self._launch(op)
            case _:
                return self._emit_control(op, [*map(self._address, op.operands)])
        return None

    def _emit_control(self, op: Operation, operands: list[Value]) -> Value:
        emit = self.emit
        match op:
            case host.CellOp() if op.number is not None:
                return self.cells.cell(op.number.data)
            case host.ResizeOp():
                needed = self._byte_count(_bytes_in(op.result), what := f"a tensor at {describe(op)}")
                return self.cells.resize(operands[0], needed, what, keeping=op.keeping is not None)
            case host.SwapOp():
                self.cells.swap(*operands)
            case host.CopyOp():
                target = emit.at(operands[1], self.sizes(op.offset.data * type_of(op.source).dtype.itemsize))
                self.copy(target, operands[0], self.sizes(_bytes_in(op.source)))
            case host.AssignOp():
                self.sizes.assign(op.bound, [*map(self.sizes, op.values.data)])
                self._require_exact()
            case host.FetchOp():
                is_bool, source = type_of(op.source).dtype is DType.bool, self._on_host(operands[0], op)
                element = I8 if is_bool else I64
                values = [emit.load(emit.at(source, n, element), typ=element) for n in range(len(op.bound))]
                if is_bool:
                    values = [emit.zext(emit.icmp_signed("!=", value, I8(0)), I64) for value in values]
                self.sizes.assign(op.bound, values)
            case host.IfOp():
                with emit.if_then(self._holds(op)), self.sizes.region():
                    self._emit_ops(op.block.ops)
            case host.WhileOp():
                with emit.forever() as after, self.sizes.region():
                    emit.leave_if(emit.not_(self._holds(op)), after)
                    self._emit_ops(op.block.ops)
            case _:
                raise FusileError(f"there is no machine code for {op.name}; a pass that lowers it is missing")
        return None

    def _holds(self, op: host.GuardedOp) -> Value:
        condition = self.sizes(op.condition.data)
        self._require_exact()
        return self.emit.icmp_signed(">", condition, I64(0))

    def _require_exact(self) -> None:
        self.fail_if(self.sizes.overflowed, "the sizes that the data gives are too large to compute with")

    def _on_host(self, memory: Value, op: host.FetchOp) -> Value:
        """Where this code can read a tensor's elements."""
        return memory

    def copy(self, target: Value, source: Value, size: Value) -> None:
        with self.emit.if_then(self.emit.icmp_signed(">", size, I64(0))):
            self._copy(target, source, size)

    def _copy(self, target: Value, source: Value, size: Value) -> None:
        self.emit.external("memcpy", POINTER, [target, source, size])

    def _descriptor(self, table: Value, position: int) -> Value:
        return self.emit.at(table, position * ctypes.sizeof(TensorDescriptor))

    def _size_slot(self, descriptor: Value, axis: int) -> Value:
        return self.emit.at(descriptor, TensorDescriptor.shape.offset + 8 * axis)

    def fail_if(self, condition: Value, message: str, values: Sequence[Value] = ()) -> None:
        """Each of the message's last `{}`s takes one of the values, which are i64s and C strings."""
        emit = self.emit
        first, *pieces = message.replace("%", "%%").rsplit("{}", len(values))
        pattern = first + "".join(
            ("%s" if x.type == POINTER else "%lld") + piece for x, piece in zip(values, pieces, strict=True)
        )
        with emit.if_then(condition, likely=False):
            buffer = emit.at(self.state, CallState.error.offset)
            emit.external("snprintf", I32, [buffer, I64(ERROR_BYTES), emit.text(pattern), *values], fixed=3)
            emit.branch(self.failure)

    def _check_input(self, op: host.InputOp) -> None:
        emit, declared, name = self.emit, type_of(op.result), op.title.data
        descriptor = self._descriptor(self.inputs, op.position.data)
        code, rank = (
            emit.sext(emit.get_field(descriptor, x, I32), I64) for x in (TensorDescriptor.dtype, TensorDescriptor.rank)
        )
        wrong_type = emit.icmp_signed("!=", code, I64(declared.dtype.value))
        self.fail_if(wrong_type, f"input {name!r} must be {declared.dtype}, but it is {{}}", [self._dtype_name(code)])
        wanted = f"input {name!r} must have rank {declared.rank}, as in {format_shape(declared.shape)}"
        self.fail_if(emit.icmp_signed("!=", rank, I64(declared.rank)), wanted + ", but it has rank {}", [rank])

    def _dtype_name(self, code: Value) -> Value:
        emit, width = self.emit, 16
        known = {dtype.value: dtype.name for dtype in DType}
        names = "".join(known.get(number, "an unknown type").ljust(width, "\0") for number in range(max(known) + 2))
        if "dtype_names" not in emit.module.globals:
            emit.global_constant(ir.ArrayType(ir.IntType(8), len(names))(bytearray(names.encode())), "dtype_names")
        row = emit.intrinsic("umin", [code, I64(max(known) + 1)])
        return emit.at(emit.module.globals["dtype_names"], emit.mul(row, I64(width)))

    def allocate(self, size: Value, what: str) -> Value:
        emit = self.emit
        allocate = emit.get_field(self.services, Services.allocate, POINTER)
        memory = emit.call_pointer(allocate, POINTER, [I64(ALIGNMENT), self._size_to_ask_for(size)])
        self.fail_if(emit.icmp_unsigned("==", memory, POINTER(None)), f"out of memory: {what} needs {{}} bytes", [size])
        return memory

    def _size_to_ask_for(self, size: Value) -> Value:
        """`aligned_alloc` wants a multiple of the alignment, and may give no pointer for 0."""
        return self.emit.and_(self.emit.add(size, I64(ALIGNMENT)), I64(-ALIGNMENT))

    def release(self, memory: Value) -> None:
        self.emit.call_pointer(self.emit.get_field(self.services, Services.release, POINTER), VOID, [memory])

    def _byte_count(self, size: Dim, what: str) -> Value:
        count = self.sizes(size)
        self.fail_if(self.sizes.overflowed, f"the inputs' sizes make {what} too large to address")
        return count

    def _describe_output(self, op: host.OutputOp | host.PromiseOp) -> Value:
        """Gives its size in bytes."""
        emit, declared, what = self.emit, type_of(op.result), f"output {op.title.data!r}"
        descriptor = self._descriptor(self.outputs, op.position.data)
        for axis, size in enumerate(declared.shape):
            emit.store(self.sizes(size), self._size_slot(descriptor, axis))
        size = self._byte_count(_bytes_in(op.result), what)
        emit.set_field(descriptor, TensorDescriptor.dtype, I32(declared.dtype.value))
        emit.set_field(descriptor, TensorDescriptor.rank, I32(declared.rank))
        return size

    def _allocate_output(self, op: host.OutputOp) -> None:
        emit, size, descriptor = self.emit, self._describe_output(op), self._descriptor(self.outputs, op.position.data)
        with self._in_mode(OutputMode.ALLOCATE):
            emit.set_field(descriptor, TensorDescriptor.data, self.allocate(size, f"output {op.title.data!r}"))

    def _reserve_workspace(self, size: Dim) -> None:
        emit, state = self.emit, self.state
        needed = self._byte_count(size, "the workspace")
        with emit.if_then(emit.icmp_signed(">", needed, emit.get_field(state, CallState.workspace_bytes))):
            self.release(emit.get_field(state, CallState.workspace, POINTER))
            emit.set_field(state, CallState.workspace, POINTER(None))
            emit.set_field(state, CallState.workspace_bytes, I64(0))
            emit.set_field(state, CallState.workspace, self.allocate(needed, "the workspace"))
            emit.set_field(state, CallState.workspace_bytes, needed)

    def _observe(self) -> None:
        emit = self.emit
        observer = emit.get_field(self.services, Services.observe, POINTER)
        with emit.if_then(emit.icmp_unsigned("!=", observer, POINTER(None)), likely=False):
            emit.call_pointer(observer, VOID, [self.state, I64(next(self.steps))])

    def _launch(self, op: host.LaunchOp) -> None:
        self.call_kernel(op)
        self.report_checks(op)

    def _finish(self) -> None:
        """After the last op."""

    def call_kernel(self, op: host.LaunchOp, *extra: Value) -> None:
        function, symbols = self.kernels[op.kernel.data]
        sizes = [self.sizes(symbol.expr) for symbol in symbols]
        emit = self.emit
        emit.call(function, [self.state, *map(self._address, op.operands), *sizes, *extra])
        if op.kernel.data in self.communicating:
            failed = emit.icmp_signed("==", emit.get_field(self.state, CallState.failed_check), I64(CALL_FAILED))
            self.fail_if(failed, f"{describe(op)}: {{}}", [emit.get_field(self.state, CallState.failed_value, POINTER)])

    def report_checks(self, op: host.LaunchOp, first: int = 0) -> None:
        emit = self.emit
        maps: Sequence[IndexMap] = op.get("showing") or ()
        for number, (message, showing) in enumerate(zip(op.get("checks") or (), maps, strict=True)):
            failed = emit.icmp_signed("==", emit.get_field(self.state, CallState.failed_check), I64(first + number + 1))
            values: dict[Atom, Value] = {symbol: self.sizes(symbol.expr) for symbol in symbols_of(*showing.results)}
            values[parameter(0)] = emit.get_field(self.state, CallState.failed_value)
            self.fail_if(failed, message, [*map(Expressions(emit, values), showing.results)])
