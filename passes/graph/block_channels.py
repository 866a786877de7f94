"""Store a tensor in blocks where a kernel prefers that, and carry the layout back through the ops that compute it.

    %a = graph.conv %x, %w : [1, 64, 8, 8]           %a = graph.conv %x, %w : [1, 64, 8, 8], blocked
    %b = graph.map %a { relu }               ==>     %b = graph.map %a { relu } : [1, 64, 8, 8], blocked
    %c = graph.conv %b, %v                           %c = graph.conv %b, %v

Every op reaches its tensors by coordinate, so a layout changes only speed. It goes back through maps, concatenations
and views that keep the axis, which covers residuals, activations and small pools, as far as a kernel that prefers it
too. A tensor that has to stay row-major, such as an input, gets a `graph.relayout`.
"""

from __future__ import annotations

from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation, SSAValue
from xdsl.passes import ModulePass
from xdsl.rewriter import Rewriter

from ...ir import graph, kernel
from ...ir.attributes import TensorAttr, type_of
from ...ir.expr import linear_in, mod, product
from ...ir.index_map import parameter
from ...ir.layout import Layout
from ...ir.types import TensorType
from .layouts import Layouts

_ANY_LAYOUT = graph.MapOp | graph.ViewOp | graph.ConcatOp | graph.GatherOp | graph.ReduceOp | graph.RelayoutOp


@dataclass(frozen=True)
class _Blocks:
    axis: int
    size: int  # 0 is the whole axis.

    def applied_to(self, tensor: TensorType) -> TensorType:
        whole, later = tensor.shape[self.axis], product(tensor.shape[self.axis + 1 :])
        if 1 in (whole, later) or tensor.size == 0:  # Then the axis is already the fastest.
            return tensor
        size = self.size if self.size and mod(whole, self.size) == 0 else whole
        return TensorType(tensor.dtype, tensor.shape, layout=Layout.blocked(tensor.shape, self.axis, size))


@dataclass(frozen=True)
class BlockChannels(ModulePass):
    name = "block-channels"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        hints = {
            title: {number: _Blocks(axis, size) for number, axis, size in code.get("blocks") or ()}
            for title, code in kernel.kernels_of(op).items()
        }
        if any(hints.values()):
            layouts = Layouts(op)
            for function in graph.functions_of(op):
                _Assignment(hints).run(function, layouts)
            layouts.finish()


class _Assignment:
    def __init__(self, hints: dict[str, dict[int, _Blocks]]) -> None:
        self._hints = hints
        self._wanted: dict[SSAValue, _Blocks] = {}

    def run(self, function: graph.Function, layouts: Layouts) -> None:
        ops = list(function.block.ops)
        for op in reversed(ops):
            self._pass_back(op)
            for result in op.results:
                if (blocks := self._wanted.get(result)) and self._can_store_blocks(result, blocks):
                    Rewriter.replace_value_with_new_type(result, TensorAttr.new(blocks.applied_to(type_of(result))))
        for op in ops:
            for number, operand in enumerate(op.operands):
                if (blocks := self._hint(op, len(op.results) + number)) and not _lies_in(operand, blocks):
                    layouts.give(op, number, blocks.applied_to(type_of(operand)))

    def _hint(self, op: Operation, argument: int) -> _Blocks | None:
        return self._hints.get(op.get("kernel"), {}).get(argument) if isinstance(op, graph.AnchorOp) else None

    def _can_store_blocks(self, value: SSAValue, blocks: _Blocks) -> bool:
        op = value.owner
        assert isinstance(op, Operation)
        own = self._hint(op, op.results.index(value))  # type: ignore[arg-type]
        can_write = isinstance(op, graph.MapOp | graph.ConcatOp) or (own is not None and own.axis == blocks.axis)
        return can_write and all(
            isinstance(use.operation, _ANY_LAYOUT) or self._hint(use.operation, len(use.operation.results) + use.index)
            for use in value.uses
        )

    def _pass_back(self, op: Operation) -> None:
        own = self._wanted.get(op.results[0]) if op.results else None
        for number, operand in enumerate(op.operands):
            blocks = self._hint(op, len(op.results) + number)
            if own and isinstance(op, graph.MapOp | graph.ConcatOp):
                blocks = own
            elif own and isinstance(op, graph.ViewOp):
                blocks = _in_source(op, own)
            if blocks:
                self._wanted[operand] = blocks


def _in_source(view: graph.ViewOp, blocks: _Blocks) -> _Blocks | None:
    """The same blocks in a view's source, if neighbours along the axis are neighbours along one axis there."""
    lines = [linear_in(result, parameter(blocks.axis)) for result in view.map.data.results]
    steps = [line[0] if line else None for line in lines]
    return _Blocks(steps.index(1), blocks.size) if 1 in steps and steps.count(0) == len(steps) - 1 else None


def _lies_in(value: SSAValue, blocks: _Blocks) -> bool:
    while isinstance(view := value.owner, graph.ViewOp):
        if (inner := _in_source(view, blocks)) is None:
            return False
        value, blocks = view.source, inner
    tensor = type_of(value)
    return tensor.layout is not None or blocks.applied_to(tensor) == tensor
