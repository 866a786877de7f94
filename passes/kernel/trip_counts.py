"""Estimates of how often a kernel's ops run. They decide only speed."""

from __future__ import annotations

from typing import Any

from xdsl.dialects import scf
from xdsl.ir import Operation, SSAValue

from ...ir import kernel
from ...ir.builder import Builder
from ...ir.expr import Dim, estimate, substitute

_TYPICAL_THREADS = 4
_TYPICAL_WHILE_TRIPS = 16


class _Reader(Builder):
    """It builds nothing. It sees through `opaque`, whose least value is often 0 and says nothing of a typical one."""

    def _opaque_variable(self, ssa: SSAValue, dim: Dim) -> Any:
        return dim


class TripCounts:
    def __init__(self, root: Operation) -> None:
        self._root = root
        self._reader = _Reader(root.regions[0].block)
        self._per_body: dict[Operation, float] = {root: 1.0}

    def executions(self, op: Operation) -> float:
        """How often an op runs each time that the root's body does."""
        parent = op.parent_op()
        assert parent is not None
        if parent not in self._per_body:
            self._per_body[parent] = self.executions(parent) * self._trips(parent)
        return self._per_body[parent]

    def _trips(self, op: Operation) -> float:
        trips = float(_TYPICAL_WHILE_TRIPS if isinstance(op, scf.WhileOp) else 1)
        for extent in op.operands if isinstance(op, kernel.LoopOp) else [op.ub] if isinstance(op, scf.ForOp) else []:
            trips *= self._estimate(extent)
        return trips

    def _estimate(self, extent: SSAValue) -> int:
        dim = self._reader.expression(self._reader.wrap(extent))
        return max(estimate(substitute(dim, {kernel.THREADS.atom: _TYPICAL_THREADS})), 0)
