"""Turn each `kernel.simd` loop of element code into vector code: a main loop without masks, and one masked tail.

    kernel.simd %n (%i) {             scf.for %j < %n floordiv 8 { %y[%j * 8 + lane] = %x[%j * 8 + lane] }
      %y[%i] = %x[%i]        ==>      the same once more, for the lanes below %n mod 8
    }

Branches and loops that the lanes may disagree on run under masks. A body that already has vectors, or memory of its
own, becomes a plain loop.
"""

from __future__ import annotations

from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects import scf
from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass

from ...base.target import Target
from ...ir import kernel
from ...ir.builder import Builder, Index, Scalar, can_replay, replay
from ...ir.expr import floordiv, interval, maximum, mod
from ...ir.provider import provider_of
from ...ir.scalar_table import price_of
from ...ir.structure import erase, inline_body

# Prices of a body that is about one math function, whose polynomial is a chain too. A longer one would spill registers.
_ONE_LONG_CHAIN = range(16, 64)


@dataclass(frozen=True)
class Vectorize(ModulePass):
    name = "vectorize"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        target = provider_of(ctx).target
        for code in kernel.kernels_of(op).values():
            for loop in [inner for inner in code.walk(region_first=True) if isinstance(inner, kernel.SimdOp)]:
                _vectorize(loop, target)
                erase(loop)


def _lane_count(loop: kernel.SimdOp, target: Target, longest: float) -> int:
    lanes = target.lanes(4)
    # What an inner loop carries is a chain of dependent steps, and a second register's worth hides its latency.
    has_loops = any(isinstance(op, scf.ForOp | scf.WhileOp) for op in loop.block.walk())
    if target.is_gpu:  # There, other threads hide it. A thread's share of a `foreach` is one vector.
        lanes = 1 if has_loops else 2 * lanes if longest <= 2 * lanes else lanes
    elif has_loops or sum(map(price_of, loop.block.walk())) in _ONE_LONG_CHAIN:
        lanes *= 2
    while lanes >= 2 * longest:
        lanes //= 2
    return lanes


def _vectorize(loop: kernel.SimdOp, target: Target) -> None:
    builder = Builder(loop)
    count = maximum(builder.expression(builder.wrap(loop.operands[0])), 0)
    lanes = _lane_count(loop, target, max(interval(count)[1], 1))
    if lanes == 1 or not can_replay(loop.block):

        def inline(counter: Index, _: object) -> None:
            inline_body(loop, builder.scope.block, [builder.index_operand(counter)])

        builder.loop(count, [], inline)
        return
    lane = builder.lanes(lanes)
    whole, rest = builder.index(floordiv(count, lanes)), builder.index(mod(count, lanes))
    if target.is_gpu and interval(count)[1] <= lanes:  # A GPU's masked access is as fast if all lanes are running.
        whole, rest = 0, builder.index(count)

    def tail() -> None:
        running = lane < rest
        with builder.masked(running if isinstance(running, Scalar) else None):
            replay(builder, loop.block, [whole * lanes + lane])

    builder.loop(whole, [], lambda vector, _: replay(builder, loop.block, [vector * lanes + lane]))
    builder.branch(rest > 0, tail)
