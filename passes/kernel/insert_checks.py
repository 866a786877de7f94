"""Checked mode: make an access outside a tensor, and an output element that is never written, errors at run time.

                                 kernel.check 0 fails if %i < 0 or %i >= n with %i
    kernel.load %x[%i]    ==>    scf.if it is inside { kernel.load %x[%i] } else { 0 }

It runs before fusion, so coordinates are still those that the op's author wrote, and the op fuses as usual.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from xdsl.context import Context
from xdsl.dialects import scf
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import BlockArgument, Operation, SSAValue
from xdsl.passes import ModulePass

from ...base.dtypes import DType
from ...ir import graph, kernel
from ...ir.attributes import RefAttr, scalar_of, type_of
from ...ir.builder import Builder, Index, Scalar
from ...ir.expr import Dim
from ...ir.index_map import IndexMap, parameter, unravel
from ...ir.locations import describe, quote
from ...ir.structure import replace
from ...ir.types import TensorType

_VALUE = parameter(0).expr
_TOUCHES_MEMORY = kernel.LoadOp | kernel.StoreOp | kernel.AtomicAccessOp


@dataclass(frozen=True)
class InsertChecks(ModulePass):
    name = "insert-checks"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        anchors = [inner for function in graph.functions_of(op) for inner in function.block.ops]
        outputs = {inner.get("kernel"): len(inner.results) for inner in anchors if isinstance(inner, graph.AnchorOp)}
        for title, count in outputs.items():
            _Checker(kernel.kernel_named(op, title), count).run()


class _Checker:
    def __init__(self, code: kernel.FuncOp, output_count: int) -> None:
        self.code, self.outputs = code, code.block.args[:output_count]
        self.builder = Builder(code.block)
        self.messages: list[tuple[str, IndexMap]] = [
            *zip(code.get("checks") or (), code.get("showing") or (), strict=True)
        ]
        self.written: dict[SSAValue, SSAValue] = {}  # For each output, a flag for each of its elements.

    def run(self) -> None:
        ops = list(self.code.block.walk())
        for output in self.outputs if ops else ():
            if not any(isinstance(user, kernel.AddressOp | kernel.TensorMapOp) for user in graph.users(output)):
                self._start_tracking(output)
        for op in ops:
            if isinstance(op, _TOUCHES_MEMORY) and not isinstance(op.ref.owner, kernel.PointeeOp):
                self._guard(op)
            elif isinstance(op, scf.ConditionOp):
                self.builder.move_to(op)
                op.operands[0] = (self.builder.wrap(op.operands[0]) & ~self.builder.has_failed()).ssa
        for output in self.written:
            self._require_all_written(output)
        if self.messages:
            self.code.set("checks", tuple(message for message, _ in self.messages))
            self.code.set("showing", tuple(showing for _, showing in self.messages))

    def _check(self, failed: Any, value: Index, origin: Operation, problem: str, shown: Sequence[Dim]) -> None:
        if failed is False:
            return
        source = quote(origin).replace("{}", "{ }")
        self.messages.append((f"{describe(origin)}: {problem}{source}", IndexMap(1, tuple(shown))))
        builder = self.builder
        builder.check(len(self.messages) - 1, builder.cast(failed, DType.bool), builder.cast(value, DType.int64))

    def _check_written(self, output: SSAValue, position: Index, origin: Operation, problem: str) -> None:
        shape = type_of(output).shape
        element = f"{self._name(output)}[{', '.join(['{}'] * len(shape))}]"
        unwritten = ~self.builder.load(self.written[output], [position])
        self._check(unwritten, position, origin, f"{element} {problem}", unravel(_VALUE, shape))

    def _start_tracking(self, output: SSAValue) -> None:
        builder, size = self.builder, type_of(output).size
        assert self.code.block.first_op is not None
        builder.move_to(self.code.block.first_op)
        flags = builder.insert(kernel.ScratchOp.make([], [RefAttr.new(TensorType(DType.bool, [size]))])).result
        builder.independent_loop(kernel.SimdOp, [size], lambda position: builder.store(flags, [position], False))
        self.written[output] = flags

    def _require_all_written(self, output: SSAValue) -> None:
        builder = self.builder
        builder.move_to(self.code.block)
        builder.mask, builder.location = None, self.code.location
        builder.independent_loop(
            kernel.SimdOp,
            [type_of(output).size],
            lambda position: self._check_written(output, position, self.code, "is never written"),
        )

    def _guard(self, access: kernel.AccessOp) -> None:
        builder, tensor, name = self.builder, type_of(access.ref), self._name(access.ref)
        builder.move_to(access)
        builder.mask = None if access.mask is None else builder.wrap(access.mask)
        dtype, lanes = scalar_of(access.value if isinstance(access, kernel.StoreOp) else access.results[0])
        at = builder.coordinates_of(access, lanes)
        verb = "reads" if isinstance(access, kernel.LoadOp) else "writes"
        stray: Any = False
        for axis, size in enumerate([tensor.storage_size] if access.flat else tensor.padded_shape):
            place = "offset {} of" if access.flat else f"index {{}} on axis {axis} of"
            outside = builder.compare("less", at[axis], 0) | builder.compare("greater_equal", at[axis], size)
            problem = f"it {verb} {place} {name}, whose size is {{}}"
            self._check(outside, builder.index(at[axis]), access, problem, (_VALUE, size))
            stray = outside if stray is False else stray if outside is False else stray | outside

        def proceed() -> list[Scalar]:
            if access.ref in self.written:
                position = builder.index(at[0] if access.flat else tensor.offset(at))
                if not isinstance(access, kernel.StoreOp):
                    self._check_written(access.ref, position, access, "is read before it is written")
                if not isinstance(access, kernel.LoadOp):
                    builder.store(self.written[access.ref], [position], True)
            copy = builder.insert(access.clone())
            if lanes > 1 and builder.mask is not None:
                copy.operands = [*access.operands[: None if access.mask is None else -1], builder.mask.ssa]
            return [builder.scalar(result, dtype, lanes) for result in copy.results]

        results = builder.branch(stray, lambda: [builder.convert(0, dtype, lanes) for _ in access.results], proceed)
        replace(access, [result.ssa for result in results])

    def _name(self, ref: SSAValue) -> str:
        if isinstance(ref, BlockArgument):
            return (self.code.get("names") or ["a tensor"] * (ref.index + 1))[ref.index]
        return "a local" if isinstance(ref.owner, kernel.LocalOp) else "scratch memory"
