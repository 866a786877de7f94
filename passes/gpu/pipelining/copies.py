"""Which of a pipelined loop's stores may be `cp.async`, which reads its source anew and lands in no fixed order."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from xdsl.dialects import scf
from xdsl.ir import Operation, SSAValue

from ....ir import graph, kernel
from ....ir.builder import Builder
from ....ir.builder.core import constant_of
from ....ir.expr import proves_lt
from .bodies import PlainLoop, within, written_by


def may_land_late(loop: scf.ForOp, body: PlainLoop) -> Iterator[kernel.StoreOp]:
    """The stores of what the step itself has loaded, which it does not go on to overwrite."""
    builder, early = Builder(loop), set(within(body.loads))
    writes = [op for op in within(body.loads) if written_by(op) in body.staged]
    for position, store in enumerate(writes):
        if isinstance(store, kernel.StoreOp) and graph.producer(store.value) in early and not _repeats(store, loop):
            later = [op for op in writes[position + 1 :] if written_by(op) is store.ref]
            if all(_in_other_arms(store, op) or _are_apart(builder, store, op) for op in later):
                yield store


def _around(op: Operation) -> Iterator[Operation]:
    while (parent := op.parent_op()) is not None:
        yield (op := parent)


def _repeats(store: kernel.StoreOp, loop: scf.ForOp) -> bool:
    """Whether a loop in the step comes back to the same place."""
    sources = _sources(store.variables)
    for inner in _around(store):
        if inner is loop:
            break
        runs_once = isinstance(inner, scf.IfOp) or (isinstance(inner, scf.ForOp) and constant_of(inner.ub) == 1)
        if not runs_once and all(sources.isdisjoint(region.block.args) for region in inner.regions):
            return True
    return False


def _sources(values: Sequence[SSAValue]) -> set[SSAValue]:
    found, waiting = set[SSAValue](), [*values]
    while waiting:
        if (value := waiting.pop()) not in found:
            found.add(value)
            if (op := graph.producer(value)) is not None:
                waiting += [operand for inner in op.walk() for operand in inner.operands]
    return found


def _in_other_arms(first: Operation, second: Operation) -> bool:
    common = next(op for op in _around(first) if op.is_ancestor(second))
    return isinstance(common, scf.IfOp) and common.true_region.is_ancestor(first) != common.true_region.is_ancestor(
        second
    )


def _are_apart(builder: Builder, first: kernel.AccessOp, second: Operation) -> bool:
    if not isinstance(second, kernel.StoreOp) or first.lanes != second.lanes:
        return False
    (one,), (other,) = (builder.coordinates_of(access, access.lanes) for access in (first, second))
    return proves_lt(one + first.lanes - 1, other) or proves_lt(other + first.lanes - 1, one)
