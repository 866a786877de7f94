"""What an op does that other ops must be kept in order with."""

from __future__ import annotations

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation, SSAValue

from ...ir import graph, kernel
from ...ir.attributes import BufferAttr


def may_communicate(op: Operation) -> bool:
    """Whether an op calls other ranks. Until its kernel is chosen, any custom op that has a buffer might."""
    if isinstance(op, graph.ControlOp):
        return any(may_communicate(inner) for body in op.bodies for inner in body.block.ops)
    if isinstance(op, graph.UpdateOp):
        module, title = op.get_toplevel_object(), op.get("kernel")
        return title is None or not isinstance(module, ModuleOp) or bool(kernel.kernel_named(module, title).calls)
    return isinstance(op, graph.CollectiveOp)


def changed_during(op: Operation) -> list[SSAValue]:
    """The buffers that an op writes. Where ranks meet that is all of them, since any may be symmetric memory."""
    if op.parent is None or not may_communicate(op):
        return graph.updated_by(op)
    return [argument for argument in op.parent.args if isinstance(argument.type, BufferAttr)]
