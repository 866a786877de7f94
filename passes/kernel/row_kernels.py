"""The kernel for a fusion with reductions. Each reduction is one phase over a row, and the stores are the last."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from xdsl.ir import SSAValue

from ...base.target import Target
from ...ir import graph, kernel
from ...ir.attributes import RefAttr, type_of
from ...ir.builder import Index, Scalar, inline_region
from ...ir.expr import Dim, Expr, leaves, linear_in, proves_le, proves_lt, substitute
from ...ir.index_map import Coordinates, coordinates
from ...ir.provider import KernelProvider, Row
from ...ir.types import TensorType
from ..graph.fusion.dataflow import price, sources
from ..graph.fusion.group import Domain, row_variable
from .elements import Elements

Element = tuple[SSAValue, Coordinates]

# An element that costs more than this to compute again is kept for the later phases.
_WORTH_KEEPING = 6
# Rows that are shorter than this would leave most of a vector empty.
_SHORT_ROW = 8


@dataclass
class _Phase:
    roots: list[Element]
    reduction: tuple[graph.ReduceOp, Coordinates] | None = None
    hoisted: list[Element] = field(default_factory=list)  # The same along the row, so computed before the loop.
    gathers: list[tuple[graph.GatherOp, Coordinates]] = field(default_factory=list)  # Their indices likewise.
    kept: list[Element] = field(default_factory=list)
    reused: list[Element] = field(default_factory=list)


class RowKernel:
    def __init__(self, fusion: graph.FusionOp, target: Target) -> None:
        shape, self.axis = fusion.get("over"), fusion.get("row")
        at = coordinates(shape)
        self.domain = Domain((*at[: self.axis], row_variable(shape[self.axis]), *at[self.axis + 1 :]), shape, self.axis)
        self.sinks = [
            (sink, index_map(self.domain.at)) for sink, index_map in zip(fusion.sinks, fusion.at.data, strict=True)
        ]
        self._elements = self._reachable()
        self.across = self._runs_across_rows()
        # On a GPU, a short row stays in registers anyway, and a long one costs less to compute again than to store.
        self.keeps = not self.across and not target.is_gpu
        reductions = {tensor.owner: at for tensor, at in self._elements if isinstance(tensor.owner, graph.ReduceOp)}
        self.phases = [
            _Phase(list(self._operands((op.results[0], reductions[op]))), (op, reductions[op]))
            for op in fusion.block.ops
            if isinstance(op, graph.ReduceOp)
        ]
        self.phases.append(_Phase(self.sinks))
        self._plan()

    def _operands(self, element: Element) -> Iterator[Element]:
        tensor, at = element
        if (op := graph.producer(tensor)) is not None:
            yield from ((x, where) for x, where in sources(op, at, self.domain.row_position) if where is not None)

    def _reachable(self) -> dict[Element, None]:
        found: dict[Element, None] = {}
        pending = list(self.sinks)
        while pending:
            if (element := pending.pop()) not in found:
                found[element] = None
                pending += self._operands(element)
        return found

    def _runs_across_rows(self) -> bool:
        """Whether neighbouring rows, and not a row's own elements, should share a vector."""
        if (last := self._fastest_row_axis()) is None:
            return False
        in_memory = [type_of(x).offset(at) for x, at in self._elements if graph.producer(x) is None]
        streamed = [offset for offset in in_memory if not self.domain.is_per_row((offset,))]
        across, along = (sum(_is_contiguous(x, axis) for x in streamed) for axis in (last, self.domain.row_position))
        length = self.domain.shape[self.axis]
        return (isinstance(length, int) and length < _SHORT_ROW) or across > along

    def _fastest_row_axis(self) -> Expr | None:
        return next((x for x in reversed(self.domain.without(self.axis).at) if isinstance(x, Expr)), None)

    def _plan(self) -> None:
        first_phase: dict[Element, _Phase] = {}
        for phase in self.phases:
            pending, seen = list(phase.roots), set[Element]()
            while pending:
                if (element := pending.pop()) in seen:
                    continue
                seen.add(element)
                tensor, at = element
                earlier = first_phase.setdefault(element, phase)
                if self._can_hoist(element):
                    phase.hoisted.append(element)
                elif earlier is not phase and self.keeps and self._cost(element) > _WORTH_KEEPING:
                    phase.reused.append(element)
                    earlier.kept += [element] * (element not in earlier.kept)
                else:
                    operands = list(self._operands(element))
                    pending += operands
                    if isinstance(tensor.owner, graph.GatherOp) and self._indices_are_per_row(operands):
                        phase.gathers.append((tensor.owner, at))

    def _can_hoist(self, element: Element) -> bool:
        """An element that is the same along the row may not exist if the row is empty, as in `x - x[:1]`."""
        tensor, at = element
        return self.domain.is_per_row(at) and (
            isinstance(tensor.owner, graph.ReduceOp)
            or proves_lt(0, self.domain.shape[self.axis])
            or all(proves_le(0, x) and proves_lt(x, size) for x, size in zip(at, type_of(tensor).shape, strict=True))
        )

    def _indices_are_per_row(self, elements: list[Element]) -> bool:
        return all(
            self._can_hoist((x, at))
            or (isinstance(x.owner, graph.ViewOp) and self._indices_are_per_row([*self._operands((x, at))]))
            for x, at in elements
        )

    def _cost(self, root: Element) -> int:
        total, pending, seen = 0, [root], set[Element]()
        while pending and total <= _WORTH_KEEPING:
            if (element := pending.pop()) not in seen and not self.domain.is_per_row(element[1]):
                seen.add(element)
                op = graph.producer(element[0])
                total += 1 if op is None else price(op)
                pending += self._operands(element)
        return total

    def build(self, elements: Elements, targets: Sequence[SSAValue], provider: KernelProvider) -> None:
        rows = self.domain.without(self.axis)
        builder, length = elements.builder, self.domain.shape[self.axis]

        def body(row: Row) -> None:
            pairs = zip(rows.at, row.at, strict=True)
            in_row = elements.nested({x.atom: builder.expression(at) for x, at in pairs if isinstance(x, Expr)})
            memory: dict[Element, SSAValue] = {
                element: builder.insert(
                    kernel.ScratchOp.make([], [RefAttr.new(TensorType(type_of(element[0]).dtype, [length]))])
                ).result
                for phase in self.phases
                for element in phase.kept
            }
            for phase in self.phases:
                self._build_phase(phase, row, in_row, memory, targets)

        provider.rowwise(builder, rows.shape, length, body, self.across)

    def _prefetch(self, here: Elements, phase: _Phase, targets: Sequence[SSAValue]) -> None:
        """The first phase would wait for memory and the last for its stores, while the others only compute."""
        if (step := self._fastest_row_axis()) is None:
            return
        for tensor, at in self._elements:
            if graph.producer(tensor) is None and self._is_streamed(tensor, at, step):
                here.prefetch(tensor, tuple(substitute(x, {step.atom: step + 1}) for x in at))
        for target, (sink, at) in zip(targets if phase.reduction else (), self.sinks, strict=False):
            if self._is_streamed(sink, at, step):
                here.builder.prefetch(target, here.bound(at))

    def _is_streamed(self, tensor: SSAValue, at: Coordinates, step: Expr) -> bool:
        """Whether each row has a contiguous stretch of the tensor to itself."""
        offset = type_of(tensor).offset(at)
        return _is_contiguous(offset, self.domain.row_position) and step.atom in leaves(offset)

    def _build_phase(
        self, phase: _Phase, row: Row, in_row: Elements, memory: dict[Element, SSAValue], targets: Sequence[SSAValue]
    ) -> None:
        builder = in_row.builder
        for element in phase.hoisted:
            in_row.get(*element)
        for gather, at in phase.gathers:
            in_row.positions(gather, at)

        def at_position(position: Index) -> Elements:
            (variable,) = leaves(self.domain.row_position)
            here = in_row.nested({variable: builder.expression(position)})
            here.known.update({element: builder.load(memory[element], [position]) for element in phase.reused})
            for element in phase.kept:
                builder.store(memory[element], [position], here.get(*element))
            if self.keeps and phase is self.phases[1]:
                self._prefetch(here, phase, targets)
            return here

        if phase.reduction is None:
            per_row = {n: at for n, (_, at) in enumerate(self.sinks) if self.domain.is_per_row(at)}
            along = {n: at for n, (_, at) in enumerate(self.sinks) if n not in per_row}
            if along:
                row.each(lambda position: at_position(position).store_sinks(targets, along))
            in_row.store_sinks(targets, per_row)
            return
        reduce, at = phase.reduction

        def operands(position: Index) -> list[Scalar]:
            here = at_position(position)
            return [here.get(*root) for root in phase.roots]

        identity = [(n, type_of(x).dtype) for n, x in zip(reduce.identity.data, reduce.inputs, strict=True)]
        results = row.reduce(identity, operands, lambda a, b: inline_region(builder, reduce, [*a, *b]))
        in_row.known.update({(result, at): value for result, value in zip(reduce.results, results, strict=True)})


def _is_contiguous(offset: Dim, along: Dim) -> bool:
    (variable,) = leaves(along)
    line = linear_in(offset, variable)
    return line is not None and line[0] == 1
