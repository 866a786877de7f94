"""Scalar code for one element of any tensor inside a fusion. Fusing is inlining, and this is where it happens."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from xdsl.ir import Operation, SSAValue

from ...base.dtypes import DType
from ...ir import graph
from ...ir.attributes import type_of
from ...ir.builder import Builder, Scalar, inline_region
from ...ir.expr import Dim, floordiv, mod, substitute
from ...ir.index_map import Coordinates
from ..graph.fusion.dataflow import is_padded


@dataclass(frozen=True)
class Elements:
    builder: Builder
    fusion: graph.FusionOp
    refs: Mapping[SSAValue, SSAValue]  # The kernel's argument for each of the fusion's.
    binding: Mapping[Any, Dim] = field(default_factory=dict)  # The kernel's value for each of a domain's variables.
    # By `(tensor, coordinate)`, or by the tensor alone if it is only ever needed where the kernel is now.
    known: ChainMap[Hashable, Any] = field(default_factory=ChainMap[Hashable, Any])

    def nested(self, binding: Mapping[Any, Dim] | None = None) -> Elements:
        """For use inside a loop or a branch, whose values must not be reused after it."""
        return replace(self, binding={**self.binding, **(binding or {})}, known=self.known.new_child())

    def bound(self, at: Sequence[Dim]) -> list[Dim]:
        return [substitute(coordinate, self.binding) for coordinate in at]

    def get(self, tensor: SSAValue, at: Coordinates) -> Scalar:
        if tensor in self.known:
            return self.known[tensor]
        if (tensor, at) in self.known:
            return self.known[tensor, at]
        if (op := graph.producer(tensor)) is None:
            self.known[tensor, at] = self.builder.load(self.refs[tensor], self.bound(at))
        else:
            with self.builder.located_at(op):
                self.known[tensor, at] = self._compute(op, at)
        return self.known[tensor, at]

    def prefetch(self, tensor: SSAValue, at: Coordinates) -> None:
        """Only through views, since any other tensor has no memory to ask for."""
        if (op := graph.producer(tensor)) is None:
            self.builder.prefetch(self.refs[tensor], self.bound(at))
        elif isinstance(op, graph.ViewOp):
            self.prefetch(op.source, op.map.data(at))

    def _compute(self, op: Operation, at: Coordinates) -> Scalar:
        match op:
            case graph.ViewOp():
                return self.get(op.source, op.map.data(at))
            case graph.MapOp():
                operands = [self.get(operand, at) for operand in op.inputs]
                return inline_region(self.builder, op, operands, self.bound(at))[0]
            case graph.GatherOp():
                return self.get(op.table, op.map.data((*at, *self.positions(op, at))))
            case graph.ConcatOp():
                return self._concat(list(op.inputs), op.axis.data, at)
        assert isinstance(op, graph.RelayoutOp), f"{op} is not computed element by element"
        return self._zero_padded(op, at)

    def store_sinks(self, targets: Sequence[SSAValue], chosen: Mapping[int, Coordinates]) -> None:
        """Compute some sinks, by number, and only then store them: one may be a buffer that the others read."""
        sinks, write = self.fusion.sinks, self.fusion.write
        values = [self.get(sinks[number], at) for number, at in chosen.items()]
        for (number, at), value in zip(chosen.items(), values, strict=True):
            if write is not None and number == len(targets):
                self.builder.store(self.refs[write.buffer], self.bound(write.map.data(at)), value)
            else:
                self.builder.store(targets[number], self.bound(at), value)

    def positions(self, gather: graph.GatherOp, at: Coordinates) -> list[Dim]:
        """The indices of a gather's element. A bad one is reported, and 0 is used in its place."""
        if (gather, at) not in self.known:
            pairs = zip(gather.indices, gather.indexed_axes, strict=True)
            self.known[gather, at] = [self._checked(gather, axis, self.get(indices, at)) for indices, axis in pairs]
        return self.known[gather, at]

    def _checked(self, gather: graph.GatherOp, axis: int, index: Scalar) -> Dim:
        builder = self.builder
        size = builder.cast(type_of(gather.table).shape[axis], DType.int64)
        position = wide = index.astype(DType.int64)
        if index.dtype.is_signed:
            position = builder.select(wide < 0, wide + size, wide)
        bad = position.astype(DType.uint64) >= size.astype(DType.uint64)
        builder.check(self.fusion.checks.index((gather, axis)), bad, wide)
        return builder.expression(builder.select(bad, 0, position))

    def _either(
        self, position: Dim, limit: Dim, below: Callable[[Elements], Any], rest: Callable[[Elements], Any]
    ) -> Scalar:
        # Comparing whole vectors' numbers lets the lanes agree when the limit is a multiple of their count.
        unit = next(unit for unit in (64, 32, 16, 8, 4, 1) if mod(limit, unit) == 0)
        (bound,) = self.bound([position])
        test = self.builder.compare("less", floordiv(bound, unit), floordiv(limit, unit))
        return self.builder.branch(test, lambda: [below(self.nested())], lambda: [rest(self.nested())])[0]

    def _concat(self, parts: list[SSAValue], axis: int, at: Coordinates) -> Scalar:
        if len(parts) == 1:
            return self.get(parts[0], at)
        first, second = parts[: len(parts) // 2], parts[len(parts) // 2 :]
        boundary = sum(type_of(part).shape[axis] for part in first)
        shifted = (*at[:axis], at[axis] - boundary, *at[axis + 1 :])
        return self._either(
            at[axis], boundary, lambda arm: arm._concat(first, axis, at), lambda arm: arm._concat(second, axis, shifted)
        )

    def _zero_padded(self, op: graph.RelayoutOp, at: Coordinates, axis: int = 0) -> Scalar:
        if not is_padded(op) or axis == op.type.rank:
            return self.get(op.source, at)
        if op.type.shape[axis] == op.type.padded_shape[axis]:
            return self._zero_padded(op, at, axis + 1)
        return self._either(
            at[axis],
            op.type.shape[axis],
            lambda arm: arm._zero_padded(op, at, axis + 1),
            lambda arm: arm.builder.constant(0, op.type.dtype),
        )
