"""Wrap each group of ops that will be one kernel in a `graph.fusion`. `fusion/` decides on the groups.

    %m = graph.matmul %x, %w                 %y = graph.fusion %x, %w, %b {
    %v = graph.view %b               ==>       matmul, view, map
    %y = graph.map %m, %v { add }            }

Each tensor that passes between two fusions leaves a remark on the function: the two fusions' numbers, the op on each
side, and why they are apart.
"""

from __future__ import annotations

from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block, Operation, SSAValue
from xdsl.passes import ModulePass

from ...ir import graph, kernel
from ...ir.index_map import IndexMap
from ...ir.locations import describe, inherit
from ...ir.structure import erase, replace_operands
from ...ir.syntax import terminator
from .fusion.dataflow import final_users
from .fusion.group import Group
from .fusion.grouping import Grouping
from .fusion.order import Order, Step


@dataclass(frozen=True)
class FormFusions(ModulePass):
    name = "form-fusions"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        for function in graph.functions_of(op):
            grouping = Grouping(function.block, lambda anchor: kernel.kernel_named(op, anchor.get("kernel")))
            steps = grouping.order.schedule()
            if remarks := _remarks(grouping, steps):
                function.set("remarks", remarks)
            _rebuild(function.block, grouping.order, steps)


def _remarks(grouping: Grouping, steps: list[Step]) -> tuple[tuple[int, int, str, str, str], ...]:
    groups = [step for step in steps if isinstance(step, Group)]
    number = {op: number for number, group in enumerate(groups, 1) for op in group.members}
    remarks = ((number[a], number[b], describe(a), describe(b), reason) for a, b, reason in grouping.refusals())
    return tuple(sorted(set(remarks)))


def _rebuild(block: Block, order: Order, steps: list[Step]) -> None:
    end = terminator(block)
    wrapped = [_wrap(step, order) if isinstance(step, Group) else (step, []) for step in steps if step is not end]
    stored: dict[SSAValue, SSAValue] = {}
    for op, originals in wrapped:
        block.insert_op_before(block.detach_op(op) if op.parent else op, end)
        stored.update(zip(originals, op.results, strict=False))
    replace_operands([*(op for op, _ in wrapped), end], stored)
    for op in reversed(order.position):
        if op in order.group_of or order.is_free(op):
            erase(op)


def _wrap(group: Group, order: Order) -> tuple[Operation, list[SSAValue]]:
    """A fusion with a copy of the group's ops, and the values that its results stand for."""
    inside: dict[Operation, None] = {}

    def take(op: Operation) -> None:
        """A view goes just before its first user, so that equal layers are equal even if they share it."""
        for source in map(graph.producer, op.operands):
            if source is not None and source not in inside and order.is_free(source):
                take(source)
        inside[op] = None

    for member in sorted(group.members, key=order.position.__getitem__):
        take(member)
    ops = list(inside)
    inputs = list(dict.fromkeys(operand for op in ops for operand in op.operands if operand.owner not in inside))

    def is_stored(value: SSAValue) -> bool:
        users = final_users(value, order.is_free)
        return any(user not in inside for user in users) or (not users and value.owner is group.anchor)

    outputs: list[SSAValue] = [x for op in ops if op in order.group_of for x in op.results if is_stored(x)]
    block = Block(arg_types=[value.type for value in inputs])
    copies: dict[SSAValue, SSAValue] = dict(zip(inputs, block.args, strict=True))
    block.add_ops(op.clone(copies) for op in ops)
    block.add_op(graph.YieldOp.make([copies[value] for value in outputs]))

    placements = [group.placements[value] for value in outputs]
    if group.write is not None:
        placements.append((0, group.accesses[group.write.value][0].at or ()))
    at = tuple(IndexMap.of(group.domains[number].at, coordinate) for number, coordinate in placements)
    space = {"over": group.domains[0].shape, "row": group.domains[0].row}
    if group.anchor is not None:
        space = {"follows": tuple(number for number, _ in placements)}
    fusion = graph.FusionOp.make(inputs, [value.type for value in outputs], block, at=at, **space)
    return inherit(fusion, group.members[0]), outputs
