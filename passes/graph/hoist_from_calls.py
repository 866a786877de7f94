"""Compute once what every call of a subgraph would compute from the same operands.

    graph.body "layer" (%x, %angles) {               graph.body "layer" (%x, %angles, %sines) { ... }
      %sines = graph.map %angles { sin }    ==>
      ...                                            %sines = graph.map %angles { sin }
    }                                                and each call passes %sines

Only what needs a kernel or is costly moves. Cheap work is better off fused into what uses it, and so is
what would dwarf the body's arguments if it were stored, such as a mask for attention.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation, SSAValue
from xdsl.passes import ModulePass
from xdsl.traits import Pure

from ...ir import graph
from ...ir.attributes import BufferAttr, type_of
from ...ir.expr import estimate, leaves, substitute
from ...ir.structure import remove_unused
from .fusion.dataflow import price
from .weights import callers_of

# In the units of `price`: well above storing an element and loading it again.
_COSTLY = 16
# A result that could have been fused is stored only up to this many times the size of the body's largest argument.
_MOST_GROWTH = 4
_LONG = 1 << 20


@dataclass(frozen=True)
class HoistFromCalls(ModulePass):
    name = "hoist-from-calls"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        callers = callers_of(op)
        for body in graph.functions_of(op):  # Each before those that call it, so that ops can move on outwards.
            calls = callers[body]
            if len(calls) > 1 and all(isinstance(x, graph.CallBodyOp) and x.parent is calls[0].parent for x in calls):
                _hoist(body, calls)


def _hoist(body: graph.Function, calls: Sequence[graph.ControlOp]) -> None:
    first = calls[0]
    outside: dict[SSAValue, SSAValue] = {
        argument: operand
        for argument, operand in zip(body.block.args, first.operands, strict=True)
        if not isinstance(operand.type, BufferAttr) and all(x.operands[argument.index] is operand for x in calls)
    }
    same = _same_in_each_call(body, set(outside))
    moving = [op for op in same if _is_worth_moving(op, body)]
    if not moving:
        return
    assert first.parent is not None
    first.parent.insert_ops_before([op.clone(outside) for op in same], first)
    for result in (result for op in reversed(moving) for result in op.results):
        if result.first_use is not None:
            for call in calls:
                call.operands = [*call.operands, outside[result]]
            result.replace_all_uses_with(body.block.insert_arg(result.type, len(body.block.args)))
            remove_unused(body)
    remove_unused(first.parent_op())  # type: ignore[arg-type]


def _is_worth_moving(op: Operation, body: graph.Function) -> bool:
    if not op.operands:
        return False
    if isinstance(op, graph.AnchorOp):
        return True
    room = _MOST_GROWTH * max(map(_size_at_length, body.block.args), default=0)
    return price(op) > _COSTLY and all(_size_at_length(result) <= room for result in op.results)


def _size_at_length(value: SSAValue) -> float:
    """With every symbolic size long, so that a square of them outweighs any constant factor."""
    size = type_of(value).size
    return estimate(substitute(size, dict.fromkeys(leaves(size), _LONG)))


def _same_in_each_call(body: graph.Function, known: set[SSAValue]) -> list[Operation]:
    """With the assertions, which those ops may rely on."""
    found: list[Operation] = []
    for op in body.block.ops:
        if isinstance(op, graph.BindingOp) and op.bound:
            break
        if isinstance(op, graph.AssertOp) or (op.has_trait(Pure) and known.issuperset(op.operands)):
            found.append(op)
            known.update(op.results)
    return found
