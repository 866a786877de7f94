"""A body's weights: the arguments for which every op that runs it gives a constant, though not the same one."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation, SSAValue

from ...ir import graph
from ...ir.structure import remove_unused


def callers_of(module: ModuleOp) -> dict[graph.Function, list[graph.ControlOp]]:
    bodies, callers = graph.bodies_of(module), defaultdict[graph.Function, list[graph.ControlOp]](list)
    for function in graph.functions_of(module) if bodies else ():
        for op in function.block.ops:
            for name in op.BODIES if isinstance(op, graph.ControlOp) else ():
                callers[bodies[op.get(name)]].append(op)  # type: ignore[attr-defined]
    return callers


class Weights:
    def __init__(self, module: ModuleOp) -> None:
        self._module, self._callers, self.arguments = module, callers_of(module), set[SSAValue]()
        for body in reversed(graph.functions_of(module)):
            for number in self.editable_arguments(body):
                if all(self.is_constant(op.operands[number]) for op in self._callers[body]):
                    self.arguments.add(body.block.args[number])

    def callers(self, body: graph.Function) -> list[graph.ControlOp]:
        return self._callers[body]

    def editable_arguments(self, body: graph.Function) -> range:
        """The positions of those that can be changed, in the body and at all its callers."""
        return range(self._first_editable(body), len(body.block.args)) if self._is_editable(body) else range(0)

    def is_constant(self, value: SSAValue) -> bool:
        return isinstance(value.owner, graph.ConstantOp) or value in self.arguments

    def hoist(self, choose: Callable[[graph.Function], list[Operation]]) -> bool:
        """Move ops out to the callers, and on out of those. They must need nothing but constants, at any remove.

        Gives whether there were any. The result of each becomes one more weight.
        """
        found = False
        for body in graph.functions_of(self._module):
            if self.arguments.intersection(body.block.args) and (ops := choose(body)):
                found = True
                for op in ops:
                    self._hoist(op, body)
                remove_unused(body)
                self._drop_unused_weights(body)
        return found

    def _is_editable(self, body: graph.Function) -> bool:
        """A branch's arms take the same arguments, so they must always come as that pair."""
        callers = self._callers[body]
        kinds = {tuple(map(op.get, op.BODIES)) for op in callers}
        return len(kinds) == 1 and all(self._callers[other] == callers for other in callers[0].bodies)

    def _first_editable(self, body: graph.Function) -> int:
        return max(op.get("carried") or 0 for op in self._callers[body])

    def _hoist(self, op: Operation, body: graph.Function) -> None:
        (result,), callers = op.results, self._callers[body]
        for caller in callers:
            copies: dict[SSAValue, SSAValue] = dict(zip(body.block.args, caller.operands, strict=True))
            caller.operands = [*caller.operands, _copy_before(caller, result, copies)]
        for arm in callers[0].bodies:
            self.arguments.add(argument := arm.block.insert_arg(result.type, len(arm.block.args)))
            if arm is body:
                result.replace_all_uses_with(argument)

    def _drop_unused_weights(self, body: graph.Function) -> None:
        arms = self._callers[body][0].bodies
        for number in reversed(range(len(body.block.args))):
            if body.block.args[number] in self.arguments and not any(x.block.args[number].first_use for x in arms):
                for arm in arms:
                    arm.block.erase_arg(arm.block.args[number])
                for caller in self._callers[body]:
                    caller.operands = [*caller.operands[:number], *caller.operands[number + 1 :]]


def _copy_before(place: Operation, value: SSAValue, copies: dict[SSAValue, SSAValue]) -> SSAValue:
    if value not in copies:
        op = graph.producer(value)
        assert op is not None and place.parent is not None
        for operand in op.operands:
            _copy_before(place, operand, copies)
        place.parent.insert_op_before(op.clone(copies), place)
    return copies[value]
