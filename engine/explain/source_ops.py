"""A fusion's primitives, gathered back into the ops that the user wrote."""

from __future__ import annotations

import itertools
from collections import defaultdict
from dataclasses import dataclass

from xdsl.ir import Operation

from ...ir import graph
from ...ir.locations import describe, source_name
from ...passes.graph.fusion.dataflow import final_users, is_free


@dataclass(frozen=True)
class SourceOp:
    """A DSL function or an ONNX node, or the part of one that is in a kernel."""

    name: str
    place: str  # `model.py:14`, if there is a line.
    note: str  # A custom op's parameters, or what the compiler added for the op's sake.
    uses: tuple[int, ...]  # The positions of the kernel's earlier ops that feed it.

    def __str__(self) -> str:
        return f"{self.name} ({self.note})" if self.note else self.name

    @property
    def located(self) -> str:
        return f"{self.place}: {self}" if self.place else str(self)


def members(fusion: graph.FusionOp) -> list[Operation]:
    return list(fusion.block.ops)[:-1]


def source_ops(fusion: graph.FusionOp, working: set[str]) -> list[SourceOp]:
    """Views and literals that only serve a working op, as the broadcast of a bias does, are left out."""
    shown = [op for op in members(fusion) if not is_free(op) or describe(op) not in working]
    runs = [list(run) for _, run in itertools.groupby(shown or members(fusion), describe)]
    position = {op: number for number, run in enumerate(runs) for op in run}
    uses: dict[int, set[int]] = defaultdict(set)
    for op, number in position.items():
        for result in op.results:
            for user in final_users(result, lambda other: is_free(other) and other not in position):
                if position.get(user, number) != number:
                    uses[position[user]].add(number)
    return [
        SourceOp(name := source_name(run[0]), describe(run[0])[: -len(name) - 2], _note(run), tuple(sorted(uses[n])))
        for n, run in enumerate(runs)
    ]


def _note(run: list[Operation]) -> str:
    if all(isinstance(op, graph.RelayoutOp) for op in run):
        return "packing"
    if all(isinstance(op, graph.MapOp) and op.operands and op.block.first_op is op.block.last_op for op in run):
        return "copy"
    anchors = [op for op in run if isinstance(op, graph.AnchorOp)]
    return ", ".join(f"{name}={_literal(value)}" for anchor in anchors for name, value in anchor.op_parameters)


def _literal(value: object) -> str:
    return repr(value) if isinstance(value, str | tuple) else str(value)
