"""The names that a node can see."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import onnx

from ...base.arrays import Array
from ...base.errors import FusileError
from ...base.limits import MAX_ONNX_NESTING
from ..graph.value import TensorValue
from .values import EmptyOptional, Stored, TensorSequence, Value

if TYPE_CHECKING:
    from .conversion import Conversion


class Attribute(NamedTuple):
    """With the scope where it was written, whose names it may use if it is a graph."""

    proto: onnx.AttributeProto
    scope: Scope


@dataclass(eq=False)
class Scope:
    """The model's graph, a subgraph, which also sees the names around it, or one call of a function."""

    conversion: Conversion
    opset: int
    depth: int = 0
    outer: Scope | None = None
    prefix: str = ""  # Of its nodes' names. It tells two calls of one function apart.
    is_definition: bool = False  # Its nodes are ONNX's definition of an operator, and so none of the user's.
    arguments: dict[str, Attribute] = field(default_factory=dict)  # What `@name` refers to in a function.
    values: dict[str, Value | None] = field(default_factory=dict)  # None for an input that a call left out.
    constants: dict[Stored, TensorValue] = field(default_factory=dict)  # Those in the block that is being built.

    def __post_init__(self) -> None:
        if self.depth > MAX_ONNX_NESTING:
            raise FusileError(f"subgraphs and functions are nested more than {MAX_ONNX_NESTING} deep")

    def for_subgraph(self, depth: int) -> Scope:
        return replace(self, depth=depth, outer=self, values={}, constants={})

    def define(self, name: str, value: Value | Array | None) -> None:
        if name in self.values:
            raise FusileError(f"the name {name!r} is defined twice")
        self.values[name] = Stored(value, name) if isinstance(value, np.ndarray) else value

    def find(self, name: str) -> Value | None:
        """None for an optional input that is left out."""
        scope = self
        while name and name not in scope.values:
            if scope.outer is None:
                raise FusileError(f"{name!r} is used, but no input, initializer or node defines it")
            scope = scope.outer
        return scope.values[name] if name else None

    def value(self, name: str) -> Value:
        if (found := self.find(name)) is None:
            raise FusileError(f"it needs {name!r}, which is left out" if name else "an input that it needs is left out")
        return found

    def tensor(self, name: str) -> TensorValue:
        found = self.in_graph(self.value(name))
        if not isinstance(found, TensorValue):
            kind = "a sequence" if isinstance(found, TensorSequence) else "an empty optional"
            raise FusileError(f"{name!r} must be a tensor, but it is {kind}")
        return found

    def in_graph(self, value: Value) -> TensorValue | TensorSequence | EmptyOptional:
        if not isinstance(value, Stored):
            return value
        if value not in self.constants:
            self.constants[value] = value.add_to_graph()
        return self.constants[value]

    def attributes_of(self, node: onnx.NodeProto) -> dict[str, Attribute]:
        """An attribute that refers to one which the call left out is left out too."""
        return {
            each.name: self.arguments[each.ref_attr_name] if each.ref_attr_name else Attribute(each, self)
            for each in node.attribute
            if not each.ref_attr_name or each.ref_attr_name in self.arguments
        }
