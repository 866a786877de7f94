"""A kernel function as LLVM functions: one for its own code, and one for each parallel loop's tasks."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from xdsl.dialects import scf
from xdsl.ir import Block, BlockArgument, Operation, SSAValue

from ..base.abi import CallState, Services
from ..base.errors import FusileError
from ..base.limits import ALIGNMENT
from ..ir import kernel
from ..ir.attributes import scalar_of, type_of
from ..ir.builder.core import constant_of
from ..ir.expr import Symbol, leaves
from ..ir.index_map import parameter
from ..ir.text import LANE
from .accesses import Access
from .escapes import emit_escape
from .expressions import Expressions
from .llvm import I8, I32, I64, POINTER, VOID, Emitter, Value, ir, lanes_of, vector_of
from .scalars import RULES

_STATE = "state"  # The key of the call's state among a function's values.


def emit_kernel(module: Any, code: kernel.FuncOp, *, distinct_arguments: bool) -> Any:
    """`void (state, the references..., the values of code.symbols...)`."""
    keys = [_STATE, *code.block.args, *code.symbols]
    types = [I64 if isinstance(key, Symbol) else POINTER for key in keys]
    # LLVM's `noalias` does not hold for memory that other threads update, or that is also reached by address.
    shares = any(isinstance(op, kernel.AtomicAccessOp | kernel.AddressOp | kernel.PointeeOp) for op in code.walk())
    function = _Function(module, f"kernel.{code.title.data}", keys, types, distinct_arguments and not shares)
    function.emit_block(code.block)
    function.emit.ret_void()
    return function.emit.function


class _Function:
    def __init__(self, module: Any, name: str, keys: Sequence[Any], types: Sequence[Any], distinct: bool) -> None:
        self.emit = Emitter(module, module.get_unique_name(name), VOID, types)
        self.emit.function.attributes.add("noinline")
        self.values: dict[Any, Value] = dict(zip(keys, self.emit.function.args, strict=False))
        self.distinct = distinct
        self.worker: Value = I64(0)
        for argument in self.emit.function.args:
            if distinct and argument.type == POINTER:
                argument.add_attribute("noalias")

    def emit_block(self, block: Block | None, arguments: Sequence[Value] = ()) -> list[Value]:
        """Gives the values of the terminator's operands."""
        if block is None:
            return []
        self.values.update(zip(block.args, arguments, strict=False))
        for op in block.ops:
            operands = [self.values[operand] for operand in op.operands]
            if isinstance(op, scf.YieldOp | scf.ConditionOp):
                return operands
            self.values.update(zip(op.results, self.emit_op(op, operands), strict=True))
        return []

    def emit_op(self, op: Operation, operands: list[Value]) -> Sequence[Value]:
        if (rule := RULES.get(type(op))) is not None:
            return [rule(self.emit, op, *operands)]
        match op:
            case kernel.IndexOp():
                lanes = scalar_of(op.result)[1]
                return [self.emit.splat(self._expressions(op, lanes)(op.index.results[0]), lanes)]
            case kernel.AccessOp() if op.flat is not None:
                return self._access(op)
            case kernel.LocalOp():
                size = type_of(op.result).storage_size * type_of(op.result).dtype.itemsize
                return [self.emit.stack_slot(ir.ArrayType(I8, size), ALIGNMENT)]
            case kernel.PrivateOp():
                rows = type_of(op.rows)
                row_bytes = Expressions(self.emit, self._symbols(rows.shape[1]))(rows.shape[1] * rows.dtype.itemsize)
                return [self.emit.at(operands[0], self.emit.mul(self.worker, row_bytes))]
            case kernel.PointeeOp():
                return [self.emit.inttoptr(operands[0], POINTER)]
            case kernel.EscapeOp():
                return emit_escape(self.emit, op, operands)
            case kernel.HasFailedOp():
                word = self.emit.at(self.values[_STATE], CallState.failed_check.offset)
                return [self.emit.icmp_signed("!=", self.emit.load_atomic(word, "monotonic", 8, typ=I64), I64(0))]
            case kernel.CheckOp():
                self._check(op.number.data, *operands)
                return []
            case kernel.ParallelOp():
                self._parallel(op, operands[0])
                return []
            case scf.IfOp():
                return self._if(op, operands[0])
            case scf.ForOp():
                return self._for(op, *operands)
            case scf.WhileOp():
                return self._while(op, operands)
        raise FusileError(f"there is no machine code for {op.name}; a pass that lowers it is missing from the pipeline")

    def _symbols(self, *dims: Any) -> dict[Any, Value]:
        return {leaf: self.values[leaf] for leaf in leaves(*dims) if isinstance(leaf, Symbol)}

    def _expressions(self, op: kernel.IndexedOp, lanes: int) -> Expressions:
        values = self._symbols(*op.index.results)
        values |= {parameter(number): self.values[variable] for number, variable in enumerate(op.variables)}
        values[LANE] = vector_of(I64, lanes)(list(range(lanes)) if lanes > 1 else 0)
        counters = {parameter(number) for number, variable in enumerate(op.variables) if _is_counter(variable)}
        return Expressions(self.emit, values, frozenset({LANE, *counters}))

    def _access(self, op: kernel.AccessOp) -> Sequence[Value]:
        moved = op.value if isinstance(op, kernel.StoreOp) else op.result if isinstance(op, kernel.LoadOp) else None
        lanes = 1 if moved is None else scalar_of(moved)[1]
        mask = None if op.mask is None else self.values[op.mask]
        (offset,) = op.index.results
        access = Access(self._expressions(op, lanes), self.values[op.ref], offset, type_of(op.ref).dtype, lanes, mask)
        if isinstance(op, kernel.LoadOp):
            return [access.load()]
        if isinstance(op, kernel.AddressOp):
            return [self.emit.ptrtoint(access.address(offset), I64)]
        if isinstance(op, kernel.AtomicAccessOp):
            return [access.atomic(op.get("kind"), [self.values[value] for value in op.values])]
        if isinstance(op, kernel.StoreOp):
            access.store(self.values[op.value])
        else:  # For reading, into the second-level cache, of data.
            self.emit.intrinsic("prefetch", [access.address(offset), I32(0), I32(2), I32(1)], VOID)
        return []

    def _check(self, number: int, failed: Value, value: Value) -> None:
        emit, state, lanes = self.emit, self.values[_STATE], lanes_of(failed)
        with emit.if_then(failed if lanes == 1 else emit.intrinsic("vector.reduce.or", [failed], ir.IntType(1)), False):
            if lanes > 1:
                first = emit.intrinsic("cttz", [emit.bitcast(failed, ir.IntType(lanes)), ir.IntType(1)(0)])
                value = emit.extract_element(value, first)
            # The first failure claims the status word, so that the value belongs to the check.
            word = emit.at(state, CallState.failed_check.offset)
            with emit.if_then(emit.extract_value(emit.cmpxchg(word, I64(0), I64(number + 1), "monotonic"), 1)):
                emit.set_field(state, CallState.failed_value, value)

    def _phis(self, incoming: Sequence[Value], source: Any) -> list[Value]:
        phis = [self.emit.phi(value.type) for value in incoming]
        _feed(phis, incoming, source)
        return phis

    def _if(self, op: scf.IfOp, condition: Value) -> list[Value]:
        ends = []
        with self.emit.if_else(condition) as arms:
            for arm, region in zip(arms, op.regions, strict=True):
                with arm:
                    ends.append((self.emit_block(region.first_block), self.emit.block))
        phis = self._phis(*ends[0])
        _feed(phis, *ends[1])
        return phis

    def _for(self, op: scf.ForOp, start: Value, stop: Value, step: Value, *initial: Value) -> list[Value]:
        emit, entry = self.emit, self.emit.block
        with emit.forever() as after:
            counter, *carried = phis = self._phis([start, *initial], entry)
            emit.leave_if(emit.icmp_signed(">=", counter, stop), after)
            results = self.emit_block(op.body.block, phis)
            _feed(phis, [emit.add(counter, step, flags=["nsw"]), *results], emit.block)
            last = emit.block
        if (factor := kernel.unroll_factor(op)) > 1:
            emit.unroll(last.terminator, factor)
        return carried

    def _while(self, op: scf.WhileOp, initial: list[Value]) -> list[Value]:
        emit, entry = self.emit, self.emit.block
        with emit.forever() as after:
            phis = self._phis(initial, entry)
            going_on, *forwarded = self.emit_block(op.before_region.block, phis)
            emit.leave_if(emit.not_(going_on), after)
            _feed(phis, self.emit_block(op.after_region.block, forwarded), emit.block)
        return forwarded

    def _parallel(self, op: kernel.ParallelOp, count: Value) -> None:
        """Pack what the body uses into a closure, and hand the pool a task function that unpacks it."""
        emit = self.emit
        used = dict.fromkeys(operand for inner in op.block.walk() for operand in inner.operands)
        outside = [_STATE, *(value for value in used if value in self.values)]
        outside += [key for key in self.values if isinstance(key, Symbol)]
        keys = [key for key in outside if not isinstance(self.values[key], ir.Constant)]
        types = [self.values[key].type for key in keys]
        body = _Function(emit.module, f"{emit.function.name}.body", keys, [*types, I64, I64], self.distinct)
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
        services = emit.get_field(self.values[_STATE], CallState.services, POINTER)
        arguments = [emit.get_field(services, Services.pool, POINTER), task.function, closure, count]
        emit.call_pointer(emit.get_field(services, Services.parallel_for, POINTER), VOID, arguments)


def _feed(phis: Sequence[Value], values: Sequence[Value], source: Any) -> None:
    for phi, value in zip(phis, values, strict=True):
        phi.add_incoming(value, source)


def _is_counter(value: SSAValue) -> bool:
    """Whether a value is the counter of a loop that starts at zero."""
    loop = value.block.parent_op() if isinstance(value, BlockArgument) and value.index == 0 else None
    return isinstance(loop, kernel.LoopOp) or (isinstance(loop, scf.ForOp) and constant_of(loop.lb) == 0)
