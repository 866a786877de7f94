"""Turn the graph into a host program: tensors become memory, and fusions become launches.

graph.func (%x) {                           host.program {
  %y = graph.fusion %x kernel "exp"  ==>      %x = host.input, with its checks
  graph.output %y                             %y = host.output
}                                             host.launch "exp" %y, %x
                                            }
"""

from __future__ import annotations

from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block, Operation, SSAValue
from xdsl.passes import ModulePass

from ...base.errors import FusileError
from ...ir import graph, host, kernel
from ...ir.attributes import RefAttr, type_of
from ...ir.index_map import IndexMap, parameter
from ...ir.locations import describe, inherit, source_name
from ...ir.structure import erase
from ...ir.syntax import terminator
from .arguments import checked_inputs
from .scratch import hoist_scratch


@dataclass(frozen=True)
class Bufferize(ModulePass):
    name = "bufferize"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        for code in kernel.kernels_of(op).values():
            hoist_scratch(code)
        for function in graph.functions_of(op):
            op.body.block.insert_op_before(_program(op, function), function)
            erase(function)


def _program(module: ModuleOp, function: graph.FuncOp) -> host.ProgramOp:
    block = Block()
    memory: dict[SSAValue, SSAValue] = dict(zip(function.block.args, checked_inputs(block, function), strict=True))

    def add(op: Operation, origin: Operation) -> SSAValue:
        block.add_op(inherit(op, origin))
        return op.results[0]

    for fact in function.block.ops:
        if isinstance(fact, graph.AssertOp):
            fields = {name: fact.get(name) for name in ("lhs", "relation", "rhs", "values")}
            block.add_op(inherit(host.AssertOp.make(message=f"{describe(fact)}: {fact.message.data}", **fields), fact))
    outputs = terminator(function.block).operands
    for position, (title, value) in enumerate(zip(function.outputs.data, outputs, strict=True)):
        if value in memory or not isinstance(value.owner, graph.FusionOp):
            raise FusileError(f"bufferize needs each output to be a fusion's own result, but {title!r} is not")
        memory[value] = add(host.OutputOp.make([], [_ref(value)], position=position, title=title), value.owner)

    for op in function.block.ops:
        if isinstance(op, graph.ConstantOp):
            memory[op.result] = add(host.ConstantOp.make([], [_ref(op.result)], data=op.data.data), op)
        elif isinstance(op, graph.ReadOp):
            memory[op.result] = memory[op.buffer]
        elif isinstance(op, graph.FusionOp):
            code = kernel.kernel_named(module, op.get("kernel"))
            memory |= {x: add(host.AllocOp.make([], [_ref(x)]), op) for x in op.results if x not in memory}
            arguments = [memory[value] for value in (*op.results, *op.operands)]
            arguments += [add(host.AllocOp.make([], [each]), op) for each in code.block.arg_types[len(arguments) :]]
            block.add_op(_launch(op, code, arguments))
        elif not isinstance(op, graph.AssertOp | graph.DefaultOp | graph.OutputOp):
            raise FusileError(f"{describe(op)}: bufferize needs every op in a fusion, but this {op.name} is not")
    return host.ProgramOp.make(body=block, title=function.title.data, remarks=function.get("remarks"))


def _ref(value: SSAValue) -> RefAttr:
    return RefAttr.new(type_of(value))


def _launch(fusion: graph.FusionOp, code: kernel.FuncOp, arguments: list[SSAValue]) -> host.LaunchOp:
    origins = {(op.location, source_name(op)): None for op in fusion.block.ops if not isinstance(op, graph.YieldOp)}
    checks = [f"{describe(gather)}: index {{}} is out of range for an axis of size {{}}" for gather, _ in fusion.checks]
    showing = [IndexMap(1, (parameter(0).expr, type_of(gather.table).shape[axis])) for gather, axis in fusion.checks]
    launch = host.LaunchOp.make(
        arguments,
        kernel=fusion.get("kernel"),
        covers=tuple(name for _, name in origins),
        checks=(*checks, *(code.get("checks") or ())) or None,
        showing=(*showing, *(code.get("showing") or ())) or None,
    )
    return inherit(launch, fusion)
