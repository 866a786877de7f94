"""Map each `kernel.foreach` to tasks for the thread pool, and its last axis to vectors.

    kernel.foreach %rows, %columns {             kernel.parallel tasks {
      body                              ==>        scf.for rows { kernel.simd columns { body } }
    }                                            }

Trailing axes that every access walks through in order are joined first, so that short rows still fill vectors.
A loop that transposes goes down narrow strips instead of along whole rows. A `kernel.parallel` whose tasks are too
small to be worth claiming is taken as a `kernel.foreach`. On a GPU, a task is one vector.
"""

from __future__ import annotations

from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects import scf
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation
from xdsl.passes import ModulePass

from ...base.target import Target
from ...ir import kernel
from ...ir.attributes import type_of
from ...ir.builder import Builder, Index, can_replay
from ...ir.expr import (
    Dim,
    Var,
    ceildiv,
    estimate,
    floordiv,
    leaves,
    linear_in,
    maximum,
    minimum,
    product,
    round_up,
    variables_of,
)
from ...ir.index_map import unravel
from ...ir.provider import provider_of
from ...ir.scalar_table import price_of
from ...ir.structure import erase, inline_body
from .trip_counts import TripCounts

# In the units of a scalar primitive's price: a few microseconds, which is well above the cost of claiming a task.
_WORK_PER_TASK = 1 << 17
# A task's part of a row is whole vectors and whole cache lines.
_PIECE_MULTIPLE = 64
# A transposing loop touches a cache line for each element of a piece. This many stay cached until they are used up.
_STRIP = 32
# The widest access that a GPU's thread can make. Beyond this many elements, their code outweighs the gain.
_GPU_ACCESS_BYTES, _MOST_PER_THREAD = 16, 8


@dataclass(frozen=True)
class LowerForeach(ModulePass):
    name = "lower-foreach"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        for code in kernel.kernels_of(op).values():
            for loop in [inner for inner in code.walk() if isinstance(inner, kernel.LoopOp)]:
                if isinstance(loop, kernel.ForeachOp) or _is_one_element_per_task(loop):
                    _lower(loop, provider_of(ctx).target)


def _is_one_element_per_task(loop: kernel.LoopOp) -> bool:
    has_loops = any(isinstance(op, scf.ForOp | scf.WhileOp) for op in loop.block.walk())
    return isinstance(loop, kernel.ParallelOp) and not has_loops and can_replay(loop.block)


def _lower(loop: kernel.LoopOp, target: Target) -> None:
    builder = Builder(loop)
    shape = [builder.expression(builder.wrap(extent)) for extent in loop.operands]
    counters = [builder.expression(builder.wrap(counter)) for counter in loop.block.args]
    moving = [axis for axis, size in enumerate(shape) if size != 1]
    joined = moving[-1:]
    while len(joined) < len(moving) and _walks_in_order(
        builder, loop, moving[-len(joined) - 1], joined[0], shape, counters
    ):
        joined.insert(0, moving[-len(joined) - 1])
    outer = moving[: len(moving) - len(joined)]
    sizes = [maximum(size, 0) for size in shape]
    length = product(sizes[axis] for axis in joined)

    if target.is_gpu:
        grain, across = _elements_per_thread(builder, loop, counters[joined[-1]] if joined else 0), None
    else:
        grain = int(round_up(max(int(_WORK_PER_TASK / _work_per_element(loop)), 1), _PIECE_MULTIPLE))
        across = _transposed_axis(builder, loop, outer, joined, counters)
    width = grain if across is None else _STRIP
    # The order in which pieces are visited. None stands for the pieces of one row.
    order = [*outer, None] if across is None else [*(axis for axis in outer if axis != across), None, across]
    counts = [ceildiv(length, width) if axis is None else sizes[axis] for axis in order]
    pieces = product(counts)
    pieces_per_task = (
        1 if target.is_gpu else maximum(floordiv(grain, maximum(length, 1) if across is None else width), 1)
    )

    def run_piece(piece: Dim) -> None:
        place = dict(zip(order, unravel(piece, counts), strict=True))
        at = [place.get(axis, 0) for axis in range(len(shape))]
        start = place[None] * width

        def run_element(position: Index) -> None:
            if joined:  # Every access is linear in the joined axes, so the last can count through them all.
                at[joined[-1]] = start + builder.expression(position)
            inline_body(loop, builder.scope.block, [*map(builder.materialize, at)])

        builder.independent_loop(kernel.SimdOp, [minimum(length - start, width)], run_element)

    def run_task(task: Index) -> None:
        first = builder.expression(task) * pieces_per_task
        builder.loop(
            minimum(pieces - first, pieces_per_task), [], lambda n, _: run_piece(first + builder.expression(n))
        )

    builder.independent_loop(kernel.ParallelOp, [ceildiv(pieces, pieces_per_task)], run_task)
    erase(loop)


def _elements_per_thread(builder: Builder, loop: kernel.LoopOp, counter: Dim) -> int:
    """As many as make the widest contiguous access 16 bytes, unless the threads are better off alone."""
    ops = list(loop.block.walk())
    if (
        isinstance(counter, int)
        or not can_replay(loop.block)
        or any(isinstance(op, scf.ForOp | scf.WhileOp) for op in ops)
    ):
        return 1
    accesses = [op for op in ops if isinstance(op, kernel.LoadOp | kernel.StoreOp) and op.flat is not None]
    lines = [(op, linear_in(builder.coordinates_of(op, 1)[0], *variables_of(counter))) for op in accesses]
    sizes = [type_of(op.ref).dtype.itemsize for op, line in lines if line and line[0] == 1]
    return min(_GPU_ACCESS_BYTES // max(sizes, default=_GPU_ACCESS_BYTES), _MOST_PER_THREAD)


def _work_per_element(loop: kernel.LoopOp) -> float:
    counts = TripCounts(loop)
    inner = [op for op in loop.block.walk() if not op.regions]
    return max(sum(counts.executions(op) * (2 if isinstance(op, kernel.AccessOp) else price_of(op)) for op in inner), 1)


def _transposed_axis(
    builder: Builder, loop: kernel.LoopOp, outer: list[int], joined: list[int], counters: list[Dim]
) -> int | None:
    """An outer axis along which an access is contiguous while it jumps along the vectors' axis."""

    def stride(offset: Dim, axis: int) -> Dim | None:
        line = linear_in(offset, *variables_of(counters[axis]))
        return line and line[0]

    for op in loop.block.ops if outer else ():
        if isinstance(op, kernel.AccessOp) and op.flat is not None:
            (offset,) = builder.coordinates_of(op, 2)
            step = stride(offset, joined[-1])
            if step is not None and estimate(step) >= _STRIP:
                return next((axis for axis in outer if stride(offset, axis) == 1), None)
    return None


def _walks_in_order(
    builder: Builder, loop: kernel.LoopOp, slow: int, fast: int, shape: list[Dim], counters: list[Dim]
) -> bool:
    """Whether one step on the slow axis is, for every index in the loop, the same as a whole run of the fast one."""
    arguments = [loop.block.args[slow], loop.block.args[fast]]
    if not all(
        isinstance(use.operation, kernel.IndexedOp) and _is_variable(use.operation, use.index)
        for x in arguments
        for use in x.uses
    ):
        return False
    (slow_var,), (fast_var,) = leaves(counters[slow]), leaves(counters[fast])
    for op in loop.block.walk():
        if isinstance(op, kernel.AccessOp) and op.flat is None:
            return False
        if isinstance(op, kernel.IndexedOp):
            (index,) = builder.coordinates_of(op, 2)
            slow_line, fast_line = linear_in(index, slow_var), linear_in(index, fast_var)
            if not slow_line or not fast_line or slow_line[0] != fast_line[0] * shape[fast]:
                return False
            if any(isinstance(leaf, Var) for leaf in leaves(fast_line[0])):
                return False
    return True


def _is_variable(op: Operation, operand: int) -> bool:
    assert isinstance(op, kernel.IndexedOp)
    return 0 <= operand - op.FIRST_VARIABLE < op.index.rank
