"""Comparing ops by structure, and removing those that nothing uses."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Mapping, Sequence

from xdsl.dialects import scf
from xdsl.ir import Block, BlockArgument, Operation, Region, SSAValue
from xdsl.rewriter import InsertPoint, Rewriter
from xdsl.traits import NoMemoryEffect, Pure

from . import graph, kernel
from .syntax import terminator

_READS_OR_ALLOCATES = graph.ReadOp | kernel.LoadOp | kernel.LocalOp | kernel.ScratchOp | kernel.SharedOp


def structure_of(op: Operation) -> Hashable:
    """A key that is equal for ops that do the same to their operands. Locations do not count."""
    return _structure(op, {})


def _structure(op: Operation, numbers: dict[SSAValue, int]) -> Hashable:
    blocks = tuple(_block_structure(block, numbers) for region in op.regions for block in region.blocks)
    return type(op), op.result_types, frozenset(op.properties.items()), frozenset(op.attributes.items()), blocks


def _block_structure(block: Block, numbers: dict[SSAValue, int]) -> Hashable:
    for argument in block.args:
        numbers[argument] = len(numbers)
    parts: list[Hashable] = [block.arg_types]
    for op in block.ops:
        parts += [tuple(numbers.get(operand, operand) for operand in op.operands), _structure(op, numbers)]
        for result in op.results:
            numbers[result] = len(numbers)
    return tuple(parts)


def comes_from_data(values: Sequence[SSAValue]) -> bool:
    """Whether any of the values may be more than a function of sizes and counters."""
    pending, seen = list(values), set[SSAValue]()
    while pending:
        if (value := pending.pop()) in seen:
            continue
        seen.add(value)
        if isinstance(value, BlockArgument):
            if value.index > 0:  # What a loop carries.
                return True
        elif isinstance(op := value.owner, scf.IfOp):
            pending += [op.cond, *(x for region in op.regions for x in terminator(region.block).operands)]
        elif isinstance(op, Operation) and op.has_trait(Pure):
            pending += op.operands
        else:
            return True
    return False


def erase(op: Operation) -> None:
    op.detach()
    op.erase()
    if isinstance(op, graph.ConstantOp):
        op.properties.clear()  # An op is part of a cycle, so its data would wait for the garbage collector.


def replace(op: Operation, values: list[SSAValue]) -> None:
    """Give the op's users other values, and remove it."""
    for result, value in zip(op.results, values, strict=True):
        result.replace_all_uses_with(value)
    erase(op)


def replace_operands(ops: Iterable[Operation], new_values: Mapping[SSAValue, SSAValue]) -> None:
    """In these ops and the ops inside them. Replacing one value at a time is quadratic for an op with many operands."""
    for op in (inner for outer in ops for inner in outer.walk()):
        if any(operand in new_values for operand in op.operands):
            op.operands = [new_values.get(operand, operand) for operand in op.operands]


def copy_of(block: Block, values: dict[SSAValue, SSAValue]) -> Block:
    """`values` has what stands for values from outside, and gains the copy's. xDSL's `clone` takes twice as long."""
    copy = Block(arg_types=block.arg_types)
    values.update(zip(block.args, copy.args, strict=True))
    for op in block.ops:
        copy.add_op(copy_of_op(op, values))
    return copy


def copy_of_op(op: Operation, values: dict[SSAValue, SSAValue]) -> Operation:
    twin = op.create(
        operands=[values.get(operand, operand) for operand in op.operands],
        result_types=op.result_types,
        properties=op.properties,
        attributes=op.attributes,
        location=op.location,
        regions=[Region([copy_of(inner, values) for inner in region.blocks]) for region in op.regions],
    )
    values.update(zip(op.results, twin.results, strict=True))
    return twin


def inline_body(op: Operation, into: Block, arguments: Sequence[SSAValue]) -> None:
    """Move an op's body to the end of a block, with values for its arguments."""
    Rewriter.inline_block(op.regions[0].detach_block(0), InsertPoint.at_end(into), arguments)


def remove_unused(root: Operation) -> None:
    for op in list(root.walk(reverse=True)):
        if op.results and op.parent is not None and all(x.first_use is None for x in op.results) and _is_harmless(op):
            erase(op)


def _is_harmless(op: Operation) -> bool:
    if isinstance(op, kernel.EscapeOp):
        return op.effects is None
    return isinstance(op, _READS_OR_ALLOCATES) or op.has_trait(NoMemoryEffect)
