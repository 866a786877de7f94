"""Reading a pipelined loop's body: which part loads, whether that may run ahead, and whether its end may lag."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass

from xdsl.dialects import scf
from xdsl.ir import Operation, SSAValue
from xdsl.traits import IsTerminator, Pure

from ....ir import graph, kernel
from ....ir.builder.core import constant_of
from ....ir.locations import error_at

_WRITES = kernel.StoreOp | kernel.StoreMatricesOp | kernel.AtomicAccessOp
_READS = kernel.LoadOp | kernel.LoadMatricesOp | kernel.AtomicAccessOp
_CHECKS = kernel.CheckOp | kernel.HasFailedOp
_HARMLESS = kernel.LoadOp | kernel.TensorMapOp | kernel.ClusterOp | kernel.PrefetchOp | kernel.FastExp2Op | _CHECKS
_SIGNALS = kernel.ArriveOp | kernel.BarrierOp | kernel.NamedBarrierOp | kernel.ClusterBarrierOp | kernel.AtomicAccessOp
_WGMMA = kernel.WgmmaOp | kernel.WgmmaFenceOp | kernel.WaitForWgmmaOp


def loop_marked_by(mark: Operation) -> scf.ForOp:
    if not isinstance(loop := mark.parent_op(), scf.ForOp):
        raise error_at(mark, "a pipelined loop cannot `break` or `return`, since later steps' loads have already begun")
    if (constant_of(loop.lb), constant_of(loop.step)) != (0, 1):
        raise error_at(mark, "a pipelined loop must count from 0 in steps of 1")
    return loop


def within(ops: Iterable[Operation]) -> Iterator[Operation]:
    return (inner for op in ops for inner in op.walk())


def _memory_at(address: SSAValue) -> SSAValue | None:
    op = address.owner
    return op.ref if isinstance(op, kernel.AddressOp) else None


def written_by(op: Operation) -> SSAValue | None:
    if isinstance(op, kernel.TmaOp):
        return _memory_at(op.shared) if isinstance(op, kernel.TmaLoadOp) else op.described.ref
    return op.sums if isinstance(op, kernel.WgmmaOp) else op.ref if isinstance(op, _WRITES) else None


def _read_by(op: Operation) -> SSAValue | None:
    return op.described.ref if isinstance(op, kernel.TmaLoadOp) else op.ref if isinstance(op, _READS) else None


def only_computes(op: Operation) -> bool:
    return all(x.regions or _is_pure(x) or x.has_trait(IsTerminator) or isinstance(x, _HARMLESS) for x in op.walk())


def _is_pure(op: Operation) -> bool:
    return not (op.effects or op.pointers) if isinstance(op, kernel.EscapeOp) else op.has_trait(Pure)


def tma_loads_in(ops: Sequence[Operation]) -> list[kernel.TmaLoadOp]:
    """Those that the stage's barrier counts. Their bytes are announced beforehand, so each must run exactly once."""
    loads = [op for op in within(ops) if isinstance(op, kernel.TmaLoadOp) and op.barrier is None]
    for load in loads:
        if load not in ops:
            raise error_at(load, "a stage's tma_load cannot be in a run-time branch or inner loop; use static_range")
    return loads


def lagging_wait(loop: scf.ForOp, ops: Sequence[Operation]) -> kernel.WaitForWgmmaOp | None:
    """The wait that ends a step, if nothing in the loop needs its sums, so that it can wait for the step before."""
    wait = ops[-1] if ops else None
    if not isinstance(wait, kernel.WaitForWgmmaOp) or wait.pending.data:
        return None
    inside = list(within(ops))
    commits = [op for op in inside if isinstance(op, kernel.CommitWgmmaOp)]
    products = [op for op in inside if isinstance(op, kernel.WgmmaOp)]
    if len(commits) != 1 or commits[0] not in ops or any(op.part is not None for op in products):
        return None
    # Only the stage is kept for another turn, so no other shared memory may be written meanwhile.
    if any(isinstance(_owner(written_by(op)), kernel.SharedOp | kernel.PointeeOp) for op in inside):
        return None
    # A signal would tell other threads that the step before is over.
    if any(isinstance(op, _SIGNALS) for op in inside):
        return None
    sums = {*wait.matrices, *(op.sums for op in products)}
    uses = [user for matrix in sums for user in graph.users(matrix) if loop.is_ancestor(user)]
    is_untouched = all(isinstance(user, _WGMMA) for user in uses)
    return wait if is_untouched and not any(loop.is_ancestor(matrix.owner) for matrix in sums) else None


def require_finished(ops: Sequence[Operation], filled: Collection[SSAValue | None]) -> None:
    """A step's buffer is given up when it ends, so nothing that it has started may still be reading the buffer."""
    inside = list(within(ops))
    multiplies = any(isinstance(op, kernel.DescriptorOp) and _memory_at(op.address) in filled for op in inside)
    for position, op in enumerate(inside):
        if isinstance(op, kernel.WgmmaOp) and multiplies:
            kind, name = kernel.WaitForWgmmaOp, "wait_for_wgmma"
        elif isinstance(op, kernel.TmaStoreOp) and _memory_at(op.shared) in filled:
            kind, name = kernel.WaitForStoresOp, "wait_for_stores"
        else:
            continue
        if not any(isinstance(later, kind) and not later.pending.data for later in inside[position:]):
            raise error_at(
                op, f"a later step's load would overwrite what this reads; call {name}, with none pending, in its step"
            )


def threads_touch_shared(ops: Sequence[Operation]) -> bool:
    """By their own loads and stores, rather than by TMA or `wgmma`."""
    return any(
        (isinstance(op, kernel.EscapeOp) and not _is_pure(op))
        or (isinstance(op, _READS | _WRITES) and isinstance(op.ref.owner, kernel.SharedOp | kernel.PointeeOp))
        for op in within(ops)
    )


def _owner(ref: SSAValue | None) -> object:
    return None if ref is None else ref.owner


@dataclass(frozen=True)
class PlainLoop:
    """A loop with a `kernel.pipelined`, cut at its first barrier."""

    loads: list[Operation]
    computes: list[Operation]  # With the ops before the barrier whose results they need.
    staged: list[SSAValue]  # The shared memory that the loads fill.

    @property
    def uses_tma(self) -> bool:
        return any(isinstance(op, kernel.TmaLoadOp) for op in within(self.loads))

    @staticmethod
    def of(loop: scf.ForOp, mark: Operation) -> PlainLoop:
        *ops, end = (op for op in loop.body.block.ops if op is not mark and not isinstance(op, kernel.SharedOp))
        barriers = [op for op in ops if isinstance(op, kernel.BarrierOp) and op.lanes is None]
        if not barriers:
            raise error_at(mark, "a pipelined loop needs a lang.barrier() between its loads and their use")
        cut = ops.index(barriers[0])
        loads, computes = ops[:cut], ops[cut + 1 : -1 if ops[-1] is barriers[-1] else None]
        filled = set(map(written_by, within(loads)))
        made = [op.result for op in loop.body.block.ops if isinstance(op, kernel.SharedOp) and op.aliased is None]
        staged: list[SSAValue] = [memory for memory in made if memory in filled]
        if not staged:
            raise error_at(mark, "before its barrier, a pipelined loop must fill lang.shared memory that is made in it")
        _check_loads(loop, loads, computes, staged)
        _check_tma(loads, staged)
        require_finished(computes, staged)
        return PlainLoop(loads, [*_needed(loads, [*computes, end]), *computes], staged)


def _check_loads(loop: scf.ForOp, loads: list[Operation], computes: list[Operation], staged: list[SSAValue]) -> None:
    """That they mean the same when they run some steps early."""
    early, carried = set(within(loads)), set(loop.body.block.args[1:])
    changed = {ref for op in within(computes) if (ref := written_by(op)) is not None}
    for op in within([*loads, *computes]):
        if isinstance(op, kernel.CommitCopiesOp | kernel.WaitForCopiesOp | kernel.PipelinedOp | kernel.RingOp):
            raise error_at(op, "a pipelined loop commits and waits for its copies itself, and cannot hold another")
        if isinstance(op, kernel.AccessOp) and op.flat is None:
            raise error_at(op, "pipeline-loops needs offsets; run lower-layouts first")
        if op not in early and written_by(op) in staged:
            raise error_at(op, "after a pipelined loop's barrier, the memory that it has loaded can only be read")
    for op in within(loads):
        read, written = _read_by(op), written_by(op)
        is_own = written in staged or (isinstance(local := _owner(written), kernel.LocalOp) and local in early)
        is_allowed = is_own or op.regions or isinstance(op, kernel.LocalOp) or only_computes(op)
        if not is_allowed:
            raise error_at(
                op, "before its barrier, a pipelined loop can only fill the shared memory that is made in it"
            )
        if not carried.isdisjoint(op.operands) or (read is not None and _may_overlap(read, changed)):
            raise error_at(
                op, "a pipelined loop's loads run ahead, so they cannot depend on what earlier steps compute"
            )
        if read is not None and _may_overlap(read, staged):
            raise error_at(op, "a pipelined loop can read what it has loaded only after its barrier")


def _check_tma(loads: list[Operation], staged: list[SSAValue]) -> None:
    """One thread runs TMA's loads, and all threads any others."""
    plain = tma_loads_in(loads)
    for op in within(loads) if any(isinstance(op, kernel.TmaLoadOp) for op in within(loads)) else ():
        if written_by(op) in staged and (op not in plain or op.properties.get("blocks")):
            raise error_at(op, "with TMA, a pipelined loop's loads must all be tma_load, with no barrier or blocks")


def _may_overlap(ref: SSAValue, others: Iterable[SSAValue]) -> bool:
    return any(ref is other or _may_lead_to(ref, other) or _may_lead_to(other, ref) for other in others)


def _may_lead_to(ref: SSAValue, other: SSAValue) -> bool:
    """A pointer may lead to any tensor, and to the kernel's own memory if the author has taken its address."""
    if isinstance(ref.owner, kernel.SharedOp) and isinstance(other.owner, kernel.SharedOp):
        return bool(ref.owner.aliased and other.owner.aliased)
    if not isinstance(ref.owner, kernel.PointeeOp):
        return False
    addresses = [op.result for op in graph.users(other) if isinstance(op, kernel.AddressOp)]
    return not isinstance(other.owner, kernel.LocalOp | kernel.SharedOp) or any(
        not isinstance(user, kernel.TmaOp | kernel.DescriptorOp) for each in addresses for user in graph.users(each)
    )


def _needed(loads: list[Operation], users: list[Operation]) -> list[Operation]:
    """The ops among the loads that must run again in the step's own turn."""
    wanted, again = {operand for op in within(users) for operand in op.operands}, list[Operation]()
    for op in reversed(loads):
        if not wanted.isdisjoint(op.results):
            if not only_computes(op):
                raise error_at(
                    op, "this runs ahead with a pipelined loop's loads; move what is used later past the barrier"
                )
            again.insert(0, op)
            wanted.update(operand for inner in op.walk() for operand in inner.operands)
    return again
