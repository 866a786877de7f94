"""Move the code between an op's parallel loops onto the GPU, since the host cannot reach the tensors.

    %first = kernel.load %x[0]                  kernel.grid of one thread { %cell[0] = %x[0] }
    kernel.foreach { %y[i] = %first }    ==>    kernel.foreach { %y[i] = %cell[0] }

What depends only on sizes stays on the host. A branch or loop that depends on data moves whole, and so runs the
parallel loops in it on one thread.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block, Operation, SSAValue
from xdsl.passes import ModulePass
from xdsl.traits import IsTerminator, Pure

from ...base.errors import LocatedError
from ...ir import kernel
from ...ir.attributes import RefAttr, scalar_of
from ...ir.builder import Builder, Index
from ...ir.expr import ceildiv, maximum, product
from ...ir.index_map import unravel
from ...ir.locations import error_at
from ...ir.provider import provider_of
from ...ir.structure import erase, inline_body, replace
from ...ir.types import TensorType
from ..graph.editing import insert_before

# The host cannot size a grid from data, so such a loop is shared among this many threads, which fill any GPU.
_THREADS_FOR_UNKNOWN_EXTENT = 1 << 15

_HOSTS_OWN = kernel.GridOp | kernel.CommunicateOp


@dataclass(frozen=True)
class PlaceOnDevice(ModulePass):
    name = "place-on-device"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        for code in kernel.kernels_of(op).values() if provider_of(ctx).target.is_gpu else ():
            _Placer().place(code.block)


def _is_launch(op: Operation) -> bool:
    """Whether the host must start it, in order with the other such ops."""
    return isinstance(op, kernel.LoopOp | kernel.CommunicateOp)


class _Placer:
    def __init__(self) -> None:
        self.on_device: set[SSAValue] = set()
        self.cells: dict[SSAValue, SSAValue] = {}  # Where a value waits between two launches.

    def needs_device(self, op: Operation) -> bool:
        """Whether an op must run on one thread of the GPU. It notes the values that then exist only there."""
        if _is_launch(op) or isinstance(op, kernel.ScratchOp | kernel.LocalOp):
            return False
        needs = not self.on_device.isdisjoint(op.operands)
        if op.regions:
            inner = [(each, self.needs_device(each)) for region in op.regions for b in region.blocks for each in b.ops]
            steered = any(moves for each, moves in inner if each.has_trait(IsTerminator))
            # A vector cannot be a launch's parameter.
            steered = steered or any(scalar_of(result)[1] > 1 for result in op.results)
            needs = needs or steered or (any(moves for _, moves in inner) and not any(map(_is_launch, op.walk())))
        elif not op.has_trait(Pure) and not op.has_trait(IsTerminator):
            needs = True
        if needs:
            self.on_device.update(op.results)
        return needs

    def place(self, block: Block) -> None:
        run: list[Operation] = []
        for op in list(block.ops):
            if self.needs_device(op):
                run.append(op)
            elif isinstance(op, kernel.LocalOp):
                replace(op, [insert_before(op, kernel.ScratchOp.make([], op.result_types))])
            elif any(map(_is_launch, op.walk())):
                self._run_on_one_thread(run)
                run = []
                if isinstance(op, kernel.LoopOp):
                    self._load_captured(self._with_host_extents(op))
                elif isinstance(op, kernel.CommunicateOp) and not self.on_device.isdisjoint(op.operands):
                    raise _depends_on_data(op, "an argument of this call")
                for inner in [] if _is_launch(op) else [b for region in op.regions for b in region.blocks]:
                    self.place(inner)
        self._run_on_one_thread(run)

    def _run_on_one_thread(self, run: Sequence[Operation]) -> None:
        if not run:
            return
        for inner in (inner for op in run for inner in op.walk() if isinstance(inner, _HOSTS_OWN)):
            what = "launch" if isinstance(inner, kernel.GridOp) else "call"
            raise _depends_on_data(inner, f"whether this {what} happens, or how often,")
        builder = Builder(run[-1])
        inside = {inner for op in run for inner in op.walk()}
        escaping = [x for op in run for x in op.results if any(use.operation not in inside for use in x.uses)]
        for value in escaping:
            dtype, lanes = scalar_of(value)
            self.cells[value] = builder.insert(
                kernel.ScratchOp.make([], [RefAttr.new(TensorType(dtype, [lanes]))])
            ).result
        builder.independent_loop(kernel.GridOp, [1] * 6, lambda *_: None)
        grid = run[-1].prev_op
        assert isinstance(grid, kernel.GridOp)
        for op in run:
            op.detach()
            grid.block.add_op(op)
        builder.move_to(grid.block)
        for value in escaping:
            dtype, lanes = scalar_of(value)
            builder.store(self.cells[value], [builder.lanes(lanes)], builder.scalar(value, dtype, lanes))
        self._load_captured(grid)

    def _with_host_extents(self, loop: kernel.LoopOp) -> kernel.LoopOp:
        """A loop that the host can launch. One whose iterations were to be lanes becomes a `foreach`."""
        if self.on_device.isdisjoint(loop.operands) and not isinstance(loop, kernel.SimdOp):
            return loop
        if isinstance(loop, kernel.GridOp):
            raise _depends_on_data(loop, "the size of this launch")
        builder = Builder(loop)
        sizes = [maximum(builder.expression(builder.wrap(extent)), 0) for extent in loop.operands]

        def share(thread: Any) -> None:
            def run(step: Index, _: object) -> None:
                position = builder.expression(thread + step * _THREADS_FOR_UNKNOWN_EXTENT)
                inline_body(loop, builder.scope.block, [*map(builder.materialize, unravel(position, sizes))])

            builder.loop(ceildiv(product(sizes) - builder.expression(thread), _THREADS_FOR_UNKNOWN_EXTENT), [], run)

        if self.on_device.isdisjoint(loop.operands):
            builder.insert(kernel.ForeachOp.make(loop.operands, body=loop.body.detach_block(0)))
        else:
            builder.independent_loop(kernel.ParallelOp, [_THREADS_FOR_UNKNOWN_EXTENT], share)
        made = loop.prev_op
        assert isinstance(made, kernel.LoopOp)
        erase(loop)
        return made

    def _load_captured(self, launch: kernel.LoopOp) -> None:
        inside = dict.fromkeys(launch.block.walk())
        used = dict.fromkeys(x for op in inside for x in op.operands if x in self.cells and x.owner not in inside)
        for value in used:
            assert launch.block.first_op is not None
            builder = Builder(launch.block.first_op)
            loaded = builder.load(self.cells[value], [builder.lanes(scalar_of(value)[1])])
            value.replace_uses_with_if(loaded.ssa, lambda use: use.operation in inside)


def _depends_on_data(grid: Operation, what: str) -> LocatedError:
    is_launch = isinstance(grid, kernel.GridOp)
    advice = "launch for the largest case, and test inside the kernel" if is_launch else "use shapes or parameters"
    return error_at(grid, f"{what} depends on data, which only the GPU can read; {advice}")
