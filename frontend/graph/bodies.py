"""Tracing the code of a branch, a loop or a subgraph. While it is traced, it uses outer values as any op does."""

from __future__ import annotations

from collections.abc import Generator, Sequence
from contextlib import contextmanager
from typing import Self

from xdsl.ir import Attribute, Block, Operation, SSAValue

from ...base.errors import FusileError
from ...base.limits import MAX_NESTED_BODIES
from ...ir import graph
from ...ir.attributes import BufferAttr
from ...ir.expr import Dim, Symbol, leaves
from ...ir.locations import located
from .graph import block_of, current_graph
from .value import BufferValue, TensorValue


class Body:
    """A block under construction. Leaving its `with` statement drops it, unless it has been added to the module."""

    def __init__(self, argument_types: Sequence[Attribute] = ()) -> None:
        self.graph, self.block = current_graph(), Block(arg_types=argument_types)
        if len(self.graph._blocks) > MAX_NESTED_BODIES:
            raise FusileError(
                f"branches, loops and subgraphs can be nested {MAX_NESTED_BODIES} deep; does a function call itself?"
            )
        self.arguments = [
            (BufferValue if isinstance(argument.type, BufferAttr) else TensorValue)(self.graph, argument)
            for argument in self.block.args
        ]
        self._symbols: dict[Symbol, None] = {}  # Those that its own ops bind.
        self._facts: dict[object, object] = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self.block.parent is None:
            self.block.drop_all_references()

    @contextmanager
    def open(self) -> Generator[None, None, None]:
        """New ops go in this body, and the symbols that they bind stay in it."""
        owner = self.graph
        outside, count = (owner._facts, owner._location), len(owner._symbols)
        owner._facts = self._facts
        owner._symbols.update(self._symbols)
        owner._blocks.append(self.block)
        try:
            yield
        finally:
            owner._blocks.pop()
            owner._facts, owner._location = outside
            self._symbols = dict(owner._symbols.popitem() for _ in range(len(owner._symbols) - count))

    def give(self, results: Sequence[TensorValue]) -> None:
        with self.open():
            self.graph._add(graph.OutputOp.make([result._ssa for result in results]))

    @property
    def function(self) -> graph.BodyOp:
        """Once it is in the module."""
        function = self.block.parent_op()
        assert isinstance(function, graph.BodyOp)
        return function

    def is_private(self, size: Dim) -> bool:
        """Whether a size cannot be written outside."""
        return any(leaf in self._symbols for leaf in leaves(size))

    def outer_values(self) -> list[SSAValue]:
        operands = (operand for op in self.block.ops for operand in op.operands)
        return list(dict.fromkeys(operand for operand in operands if block_of(operand) is not self.block))

    def _replace(self, outer: SSAValue, inner: SSAValue) -> None:
        outer.replace_uses_with_if(inner, lambda use: use.operation.parent is self.block)

    def _copy_in(self) -> None:
        """Constants and views cost nothing to repeat, and inside they can be folded, packed and fused."""
        copies: dict[SSAValue, SSAValue] = {}
        first = self.block.first_op
        assert first is not None
        for value in self.outer_values():
            chain, source = [], value
            while source not in copies and (op := graph.producer(source)) is not None and _is_cheap(op):
                chain.append(op)
                if not op.operands:
                    break
                source = op.operands[0]
            self.block.insert_ops_before([op.clone(copies) for op in reversed(chain)], first)
            if value in copies:
                self._replace(value, copies[value])


def _is_cheap(op: Operation) -> bool:
    return isinstance(op, graph.ConstantOp | graph.ViewOp) or (isinstance(op, graph.MapOp) and not op.operands)


def add_bodies(bodies: Sequence[Body], stems: Sequence[str]) -> tuple[list[str], list[SSAValue]]:
    """Put the bodies of one op in the module. Gives their names, and the outer values that each now takes last."""
    owner = current_graph()
    for body in bodies:
        body._copy_in()
    captured = list(dict.fromkeys(value for body in bodies for value in body.outer_values()))
    titles = [owner._new_name(stem) for stem in stems]
    for body, title in zip(bodies, titles, strict=True):
        for value in captured:
            body._replace(value, body.block.insert_arg(value.type, len(body.block.args)))
        function = graph.BodyOp.make(body=body.block, title=title)
        if owner._location is not None:
            located(function, owner._location)
        owner._module.body.block.insert_op_before(function, owner._function)
    return titles, captured
