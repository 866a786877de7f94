"""Copy wherever a tensor needs memory of its own. Fusion then removes the copies that it can.

    %v = graph.view %x ...             %v = graph.view %x ...
    graph.output %v, %x       ==>      graph.output (copy of %v), (copy of %x)

That is: outputs, what is written to a buffer, views that a kernel cannot take as a prologue or that a body takes, and
the read of a buffer that is still in use during or after the next write, or the next call between ranks.
"""

from __future__ import annotations

from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation, SSAValue
from xdsl.passes import ModulePass

from ...ir import graph, kernel
from ...ir.syntax import terminator
from .editing import insert_before, new_copy
from .effects import changed_during
from .fusion.dataflow import final_users, is_free
from .fusion.legality import prologue_refusal


@dataclass(frozen=True)
class InsertCopies(ModulePass):
    name = "insert-copies"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        for function in graph.functions_of(op):
            for inner in list(function.block.ops):
                if isinstance(inner, graph.WriteOp):
                    _copy_operand(inner, 0)
                elif isinstance(inner, graph.AnchorOp):
                    _copy_unfusable_operands(inner, kernel.kernel_named(op, inner.get("kernel")))
                elif isinstance(inner, graph.BindingOp):
                    for number in [n for n, operand in enumerate(inner.operands) if is_free(graph.producer(operand))]:
                        _copy_operand(inner, number)
            _copy_outputs(terminator(function.block))
            _copy_stale_reads(function)


def _copy_operand(user: Operation, number: int) -> None:
    user.operands[number] = insert_before(user, new_copy(user.operands[number]))


def _copy_unfusable_operands(anchor: graph.AnchorOp, code: kernel.FuncOp) -> None:
    for number, argument in enumerate(code.block.args[len(anchor.results) :]):
        if is_free(graph.producer(anchor.operands[number])) and prologue_refusal(argument):
            _copy_operand(anchor, number)


def _copy_outputs(output: Operation) -> None:
    taken: set[SSAValue] = set()
    values = list(output.operands)
    for number, value in enumerate(values):
        source = graph.producer(value)
        if value in taken or source is None or is_free(source) or isinstance(source, graph.ConstantOp | graph.ReadOp):
            values[number] = insert_before(output, new_copy(value), source)
        taken.add(value)
    output.operands = values


def _copy_stale_reads(function: graph.Function) -> None:
    position = {op: number for number, op in enumerate(function.block.ops)}
    next_write: dict[SSAValue, int] = {}
    for op in reversed(position):
        next_write |= dict.fromkeys(changed_during(op), position[op])
        if isinstance(op, graph.ReadOp) and any(
            position[user] >= next_write.get(op.buffer, len(position)) for user in final_users(op.result)
        ):
            assert op.next_op is not None
            copy = new_copy(op.result)
            insert_before(op.next_op, copy, op)
            op.result.replace_uses_with_if(copy.result, lambda use, copy=copy: use.operation is not copy)
