"""Give each matmul and custom op its code. Ops with one signature share one trace.

%y = graph.matmul %a, %b      ==>      %y = graph.matmul %a, %b kernel "matmul"
                                       kernel.func "matmul" (%y, %a, %b) { ... }
"""

from __future__ import annotations

from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass

from ...base.errors import FusileError, LocatedError
from ...ir import graph, kernel
from ...ir.attributes import BufferAttr, LiteralAttr, type_of
from ...ir.locations import describe
from ...ir.provider import Signature, provider_of
from .weights import Weights


@dataclass(frozen=True)
class SelectKernels(ModulePass):
    name = "select-kernels"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        selected: dict[Signature, str] = {}
        weights = Weights(op)
        for function in graph.functions_of(op):
            for anchor in function.block.ops:
                if not isinstance(anchor, graph.AnchorOp) or anchor.kernel is not None:
                    continue
                signature = _signature(anchor, weights)
                if signature not in selected:
                    selected[signature] = kernel.unused_title(op, anchor.op_name)
                    try:
                        op.body.block.add_op(provider_of(ctx).instantiate(signature, selected[signature]))
                    except LocatedError:
                        raise
                    except FusileError as error:
                        raise LocatedError(f"{describe(anchor)}: {error}") from None
                anchor.set("kernel", selected[signature])


def _signature(anchor: graph.AnchorOp, weights: Weights) -> Signature:
    return Signature(
        name=anchor.op_name,
        is_custom=isinstance(anchor, graph.CallOp),
        outputs=tuple(map(type_of, anchor.results)),
        inputs=tuple(map(type_of, anchor.operands)),
        constant_inputs=tuple(map(weights.is_constant, anchor.operands)),
        parameters=LiteralAttr.new(anchor.op_parameters),
        buffers=tuple(number for number, operand in enumerate(anchor.operands) if isinstance(operand.type, BufferAttr)),
        lists=anchor.get("lists") or (),
    )
