"""One function's ops as steps of the host program. A body's steps are spelled out wherever it runs."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TypeVar

from xdsl.ir import Block, Operation, SSAValue

from ...base.errors import FusileError
from ...ir import graph, host, kernel
from ...ir.attributes import RefAttr, type_of
from ...ir.data_sizes import assertions_of
from ...ir.expr import leaves
from ...ir.index_map import IndexMap, parameter
from ...ir.locations import describe, inherit, source_name
from .control import lower_alternatives, lower_loop

OpT = TypeVar("OpT", bound=Operation)
# Gives the memory for a function's output, from its position and type. It may add ops to the block to find it.
Destinations = Callable[[int, RefAttr, Block], SSAValue]


def ref_like(value: SSAValue) -> RefAttr:
    return RefAttr.new(type_of(value))


class Steps:
    def __init__(
        self, function: graph.Function, arguments: Sequence[SSAValue], block: Block, kernels: dict[str, kernel.FuncOp]
    ) -> None:
        self.function, self.block, self._kernels = function, block, kernels
        self.memory: dict[SSAValue, SSAValue] = dict(zip(function.block.args, arguments, strict=True))
        self.bound = {symbol for op in function.block.ops if isinstance(op, graph.BindingOp) for symbol in op.bound}
        self._positions = {value: position for position, value in enumerate(function.returned)}
        self._destinations: Destinations

    def add(self, op: OpT, origin: Operation) -> OpT:
        self.block.add_op(inherit(op, origin))
        return op

    def check_arguments(self) -> None:
        """The assertions that need not wait for data come before anything runs."""
        for op in self.function.block.ops:
            if isinstance(op, graph.AssertOp) and not self._must_wait(op):
                self.check(op)

    def run(self, destinations: Destinations) -> None:
        self._destinations = destinations
        for position, value in enumerate(self.function.returned):
            if self._positions[value] != position or not isinstance(value.owner, graph.FusionOp | graph.ControlOp):
                title = (self.function.get("outputs") or range(position + 1))[position]
                raise FusileError(f"bufferize needs each output to be a fusion's own result, but {title!r} is not")
        for op in self.function.block.ops:
            self._lower(op)

    def run_body(
        self, body: graph.BodyOp, arguments: Sequence[SSAValue], block: Block, destinations: Destinations
    ) -> None:
        inner = Steps(body, arguments, block, self._kernels)
        inner.check_arguments()
        inner.run(destinations)

    def place(self, value: SSAValue, origin: Operation) -> SSAValue:
        """Find memory for a value that is about to be computed."""
        if value in self._positions:
            self.memory[value] = self._destinations(self._positions[value], ref_like(value), self.block)
        else:
            self.memory[value] = self.add(host.AllocOp.make([], [ref_like(value)]), origin).result
        return self.memory[value]

    def found_in(self, value: SSAValue, cell: SSAValue, origin: Operation) -> None:
        """A value has been computed in a cell."""
        self.memory[value] = held = self.add(host.ResizeOp.make([cell], [ref_like(value)]), origin).result
        if value in self._positions:
            self.add(host.CopyOp.make([held, self.place(value, origin)], offset=0), origin)

    def check(self, fact: graph.AssertOp) -> None:
        fields = {name: fact.get(name) for name in ("lhs", "relation", "rhs", "values")}
        self.add(host.AssertOp.make(message=f"{describe(fact)}: {fact.message.data}", **fields), fact)

    def _must_wait(self, fact: graph.AssertOp) -> bool:
        return not self.bound.isdisjoint(leaves(fact.lhs.data, fact.rhs.data, *fact.values.data))

    def _lower(self, op: Operation) -> None:
        match op:
            case graph.ConstantOp():
                constant = host.ConstantOp.make([], [ref_like(op.result)], data=op.data.data)
                self.memory[op.result] = self.add(constant, op).result
            case graph.ReadOp():
                self.memory[op.result] = self.memory[op.buffer]
            case graph.FusionOp():
                self._launch(op)
            case graph.AssertOp() if self._must_wait(op):
                self.check(op)
            case graph.SizesOp():
                self.add(host.FetchOp.make([self.memory[op.source]], symbols=op.get("binds")), op)
                for fact in assertions_of(op):
                    self.check(fact)
            case graph.WhileOp():
                lower_loop(self, op)
            case graph.ControlOp():
                lower_alternatives(self, op)
            case graph.AssertOp() | graph.DefaultOp() | graph.OutputOp():
                pass
            case _:
                raise FusileError(f"{describe(op)}: bufferize needs every op in a fusion, but this {op.name} is not")

    def _launch(self, fusion: graph.FusionOp) -> None:
        code = self._kernels.get(fusion.get("kernel")) or kernel.kernel_named(
            self.function.get_toplevel_object(),  # type: ignore[arg-type]
            fusion.get("kernel"),
        )
        arguments = [*(self.place(x, fusion) for x in fusion.results), *(self.memory[x] for x in fusion.operands)]
        for scratch in code.block.arg_types[len(arguments) :]:
            arguments.append(self.add(host.AllocOp.make([], [scratch]), fusion).result)
        self.add(_launch_of(fusion, code, arguments), fusion)


def _launch_of(fusion: graph.FusionOp, code: kernel.FuncOp, arguments: list[SSAValue]) -> host.LaunchOp:
    origins = {(op.location, source_name(op)): None for op in fusion.block.ops if not isinstance(op, graph.YieldOp)}
    checks = [f"{describe(gather)}: index {{}} is out of range for an axis of size {{}}" for gather, _ in fusion.checks]
    showing = [IndexMap(1, (parameter(0).expr, type_of(gather.table).shape[axis])) for gather, axis in fusion.checks]
    caller = describe(fusion.anchor or fusion)
    checks += [message.replace(code.CALLER, caller, 1) for message in code.get("checks") or ()]
    return host.LaunchOp.make(
        arguments,
        kernel=fusion.get("kernel"),
        covers=tuple(name for _, name in origins),
        checks=tuple(checks) or None,
        showing=(*showing, *(code.get("showing") or ())) or None,
    )
