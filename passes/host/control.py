"""Branches, calls and loops as steps of the host program.

A body computes its outputs where the op's results are to be. Where it alone knows their size, that place is a cell.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

from xdsl.ir import Block, Operation, SSAValue

from ...ir import graph, host
from ...ir.attributes import RefAttr, type_of
from ...ir.data_sizes import UNEVEN_ROWS
from ...ir.expr import Dim, Symbol, leaves, maximum, minimum, symbol
from ...ir.index_map import Shape
from ...ir.locations import describe, inherit
from ...ir.types import TensorType

if TYPE_CHECKING:
    from .steps import Steps


class _Writer:
    """Adds one op's steps to blocks."""

    def __init__(self, origin: Operation) -> None:
        self.origin = origin

    def add(self, block: Block, op: Operation) -> Sequence[SSAValue]:
        block.add_op(inherit(op, self.origin))
        return op.results

    def cell(self, block: Block) -> SSAValue:
        return self.add(block, host.CellOp.new())[0]

    def resize(self, block: Block, cell: SSAValue, tensor: TensorType, *, keeping: bool = False) -> SSAValue:
        return self.add(block, host.ResizeOp.make([cell], [RefAttr.new(tensor)], keeping=keeping))[0]

    def assign(self, block: Block, sizes: Mapping[Symbol, Dim]) -> None:
        if sizes:
            self.add(block, host.AssignOp.make(symbols=tuple(x.expr for x in sizes), values=tuple(sizes.values())))


def _shapes(values: Sequence[SSAValue], first_axis: int = 0) -> list[Shape]:
    return [type_of(value).shape[first_axis:] for value in values]


def lower_alternatives(steps: Steps, op: graph.ControlOp) -> None:
    """A call, or the two arms of a branch."""
    write = _Writer(op)
    cells = {x: write.cell(steps.block) for x in op.results if not leaves(*type_of(x).shape).isdisjoint(op.bound)}
    places = {x: steps.place(x, op) for x in op.results if x not in cells}

    def destination(position: int, ref: RefAttr, block: Block) -> SSAValue:
        result = op.results[position]
        return places.get(result) or write.resize(block, cells[result], ref.data)

    def run(body: graph.BodyOp, block: Block) -> Block:
        steps.run_body(body, [steps.memory[operand] for operand in op.operands], block, destination)
        write.assign(block, op.sizes_given(_shapes(op.results), _shapes(body.returned)))
        return block

    if isinstance(op, graph.IfOp):
        for body, condition in zip(op.bodies, (op.condition.data, 1 - op.condition.data), strict=True):
            write.add(steps.block, host.IfOp.make(body=run(body, Block()), condition=condition))
    else:
        run(op.bodies[0], steps.block)
    for result, cell in cells.items():
        steps.found_in(result, cell, op)


def lower_loop(steps: Steps, op: graph.WhileOp) -> None:
    """Each carried value has two cells. The body reads one and writes the other, and then they swap."""
    write, (body,), count, before, inside = _Writer(op), op.bodies, op.carried.data, steps.block, Block()
    carried, stacked = op.results[:count], op.results[count:]
    counter, going_on = op.bound[0], symbol(f"#{op.bound[0].name}.goes_on")
    current, following, stacks = ([write.cell(before) for _ in values] for values in (carried, carried, stacked))
    for cell, first in zip(current, op.operands, strict=False):
        write.add(before, host.CopyOp.make([steps.memory[first], write.resize(before, cell, type_of(first))], offset=0))
    start = op.sizes_given(_shapes(carried), _shapes(op.operands[:count]))
    write.assign(before, dict.fromkeys(op.bound, 0) | start | {going_on.atom: op.condition.data})  # type: ignore

    outputs: dict[int, SSAValue] = {}

    def destination(position: int, ref: RefAttr, block: Block) -> SSAValue:
        if position < count:
            return write.resize(block, following[position], ref.data)
        # A row of the stack may not be aligned as a kernel needs, so it is copied there.
        return outputs.setdefault(position, write.add(block, host.AllocOp.make([], [ref]))[0])

    arguments = [write.resize(inside, cell, type_of(value)) for cell, value in zip(current, carried, strict=True)]
    steps.run_body(body, [*arguments, *(steps.memory[x] for x in op.operands[count:])], inside, destination)
    row_sizes = op.sizes_given(_shapes(stacked, first_axis=1), _shapes(body.returned[count:]))
    for earlier, size in row_sizes.items():
        change = minimum(counter.expr, maximum(size - earlier.expr, earlier.expr - size))
        message, values = f"{describe(op)}: {UNEVEN_ROWS}", (earlier.expr, size)
        write.add(inside, host.AssertOp.make(lhs=change, relation="==", rhs=0, message=message, values=values))
    rows = counter.expr + 1 if op.trip_count == counter.expr else op.trip_count
    for position, cell in enumerate(stacks, count):
        row = type_of(outputs[position])
        stack = write.resize(inside, cell, TensorType(row.dtype, (rows, *row.shape)), keeping=True)
        write.add(inside, host.CopyOp.make([outputs[position], stack], offset=counter.expr * row.size))
    for pair in zip(current, following, strict=True):
        write.add(inside, host.SwapOp.make(pair))
    changed = op.sizes_given(_shapes(carried), _shapes(body.returned[:count]))
    write.assign(inside, changed | row_sizes | {counter: counter.expr + 1, going_on.atom: op.again.data})  # type: ignore

    limit = op.get("at_most")
    condition = going_on if limit is None else minimum(going_on, limit - counter.expr)
    write.add(before, host.WhileOp.make(body=inside, condition=condition))
    for result, cell in zip(op.results, (*current, *stacks), strict=True):
        steps.found_in(result, cell, op)
