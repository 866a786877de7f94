"""Kernel IR as LLVM IR: what is the same for a CPU's thread, a GPU's, and the host that launches it."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, ClassVar

from xdsl.dialects import scf
from xdsl.ir import Block, BlockArgument, Operation, SSAValue

from ..base.errors import FusileError
from ..base.limits import ALIGNMENT
from ..base.ranks import Call, Word
from ..ir import kernel
from ..ir.attributes import scalar_of, type_of
from ..ir.builder.core import constant_of
from ..ir.expr import Dim, Symbol, leaves
from ..ir.index_map import parameter
from ..ir.text import LANE
from .accesses import Access
from .escapes import emit_escape
from .expressions import Expressions
from .llvm import I8, I64, POINTER, Emitter, Value, ir, lane_numbers, lanes_of
from .ranks import emit_call
from .scalars import RULES

STATE = "state"  # The key of the call's state among a function's values.


class Function:
    """`keys` says what the LLVM function's parameters stand for: values of the IR, symbols, or names."""

    ACCESS: ClassVar[type[Access]] = Access

    def __init__(self, emit: Emitter, keys: Sequence[Any]) -> None:
        self.emit = emit
        self.values: dict[Any, Value] = dict(zip(keys, emit.function.args, strict=False))
        self.worker: Value = I64(0)  # The row of `kernel.private` memory that is this thread's.

    def status_words(self) -> tuple[Value, Value]:
        """Where a failed check puts its number and its value, and what is added to the number."""
        raise NotImplementedError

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
                row_bytes = self.size(rows.shape[1] * rows.dtype.itemsize)
                return [self.emit.at(operands[0], self.emit.mul(self.worker, row_bytes))]
            case kernel.PointeeOp():
                return [self.emit.inttoptr(operands[0], POINTER)]
            case kernel.EscapeOp():
                return emit_escape(self.emit, op, operands)
            case kernel.CommunicateOp():
                call = I64(Call[op.call.data.upper()].value)
                emit_call(self.emit, self.values[STATE], (Word.CALL, *op.words.data), [call, *operands])
                return []
            case kernel.HasFailedOp():
                word, _ = self.status_words()
                return [self.emit.icmp_signed("!=", self.emit.load_atomic(word, "monotonic", 8, typ=I64), I64(0))]
            case kernel.CheckOp():
                self._check(op.number.data, *operands)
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
        values[LANE] = lane_numbers(lanes)
        counters = {parameter(number) for number, variable in enumerate(op.variables) if _is_counter(variable)}
        return Expressions(self.emit, values, frozenset({LANE, *counters}))

    def access_of(self, op: kernel.AccessOp) -> Any:
        moved = op.value if isinstance(op, kernel.StoreOp) else op.result if isinstance(op, kernel.LoadOp) else None
        lanes = 1 if moved is None else scalar_of(moved)[1]
        mask = None if op.mask is None else self.values[op.mask]
        return self.ACCESS(self._expressions(op, lanes), self.values[op.ref], op, lanes, mask)

    def size(self, dim: Dim) -> Value:
        """The value of an expression of the symbols."""
        return Expressions(self.emit, self._symbols(dim))(dim)

    def _access(self, op: kernel.AccessOp) -> Sequence[Value]:
        access, (offset,) = self.access_of(op), op.index.results
        if isinstance(op, kernel.LoadOp):
            return [access.load()]
        if isinstance(op, kernel.AddressOp):
            return [self.emit.ptrtoint(access.address(offset), I64)]
        if isinstance(op, kernel.AtomicAccessOp):
            return [access.atomic(op.get("kind"), [self.values[value] for value in op.values])]
        if isinstance(op, kernel.StoreOp):
            access.store(self.values[op.value])
        else:
            access.prefetch()
        return []

    def _check(self, number: int, failed: Value, value: Value) -> None:
        emit, lanes = self.emit, lanes_of(failed)
        with emit.if_then(failed if lanes == 1 else emit.intrinsic("vector.reduce.or", [failed], ir.IntType(1)), False):
            if lanes > 1:
                first = emit.intrinsic("cttz", [emit.bitcast(failed, ir.IntType(lanes)), ir.IntType(1)(0)])
                value = emit.extract_element(value, first)
            # The first failure claims the status word, so that the value belongs to the check.
            word, first_number = self.status_words()
            claim = emit.cmpxchg(word, I64(0), emit.add(first_number, I64(number + 1)), "monotonic")
            with emit.if_then(emit.extract_value(claim, 1)):
                emit.store(value, emit.at(word, 1, I64))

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


def _feed(phis: Sequence[Value], values: Sequence[Value], source: Any) -> None:
    for phi, value in zip(phis, values, strict=True):
        phi.add_incoming(value, source)


def _is_counter(value: SSAValue) -> bool:
    """Whether a value is the counter of a loop that starts at zero."""
    loop = value.block.parent_op() if isinstance(value, BlockArgument) and value.index == 0 else None
    return isinstance(loop, kernel.LoopOp) or (isinstance(loop, scf.ForOp) and constant_of(loop.lb) == 0)
