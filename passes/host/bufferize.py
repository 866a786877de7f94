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
from xdsl.ir import Block, SSAValue
from xdsl.passes import ModulePass

from ...base.errors import FusileError
from ...ir import graph, host, kernel
from ...ir.attributes import RefAttr, type_of
from ...ir.data_sizes import UpperBounds
from ...ir.expr import leaves, maximum
from ...ir.locations import inherit
from ...ir.structure import erase
from ...ir.types import TensorType
from .arguments import checked_inputs
from .scratch import hoist_scratch
from .steps import Steps, ref_like


@dataclass(frozen=True)
class Bufferize(ModulePass):
    name = "bufferize"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        kernels, functions = kernel.kernels_of(op), graph.functions_of(op)
        for code in kernels.values():
            hoist_scratch(code)
        for function in functions:
            if isinstance(function, graph.FuncOp):
                op.body.block.insert_op_before(_program(function, kernels), function)
        for function in functions:
            erase(function)


def _program(function: graph.FuncOp, kernels: dict[str, kernel.FuncOp]) -> host.ProgramOp:
    block = Block()
    steps = Steps(function, checked_inputs(block, function), block, kernels)
    steps.check_arguments()
    bounds, returned = UpperBounds(function), function.returned

    def declare(kind: type[host.OutputOp | host.PromiseOp], position: int, ref: RefAttr, into: Block) -> SSAValue:
        op = kind.make([], [ref], position=position, title=function.outputs.data[position])
        into.add_op(inherit(op, graph.producer(returned[position]) or function))
        return op.result

    early: dict[int, SSAValue] = {}
    for position, value in enumerate(returned):
        if steps.bound.isdisjoint(leaves(*type_of(value).shape)):
            early[position] = declare(host.OutputOp, position, ref_like(value), block)
        elif (largest := _largest(type_of(value), bounds)) is not None:
            declare(host.PromiseOp, position, RefAttr.new(largest), block)
    steps.run(lambda position, ref, into: early.get(position) or declare(host.OutputOp, position, ref, into))
    return host.ProgramOp.make(body=block, title=function.title.data, remarks=function.get("remarks"))


def _largest(tensor: TensorType, bounds: UpperBounds) -> TensorType | None:
    shape = [maximum(most, 0) for most in map(bounds, tensor.shape) if most is not None]
    try:
        return TensorType(tensor.dtype, shape) if len(shape) == tensor.rank else None
    except FusileError:
        return None  # A bound that no memory could hold is as good as none.
