"""An ONNX node, as the function for its operator sees it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import onnx

from ...base.arrays import Array
from ...base.errors import FusileError
from ...ir.expr import Dim, Expr
from ..graph.value import TensorValue
from .scope import Scope
from .tensors import array_of, dtype_of
from .values import Stored, Value

__all__ = ["OPERATORS", "NeedsValue", "Node", "array_of", "dtype_of", "operator"]

Converter = Callable[["Node"], Any]
OPERATORS: dict[str, Converter] = {}


def operator(*names: str) -> Callable[[Converter], Converter]:
    """Register a function that gives a node's output, or a list of them."""

    def register(convert: Converter) -> Converter:
        OPERATORS.update(dict.fromkeys(names, convert))
        return convert

    return register


class NeedsValue(FusileError):
    """An input of a node decides a shape or an axis, but its elements are not known."""

    def __init__(self, message: str, name: str) -> None:
        super().__init__(message)
        self.name = name


class Node:
    def __init__(self, proto: onnx.NodeProto, scope: Scope) -> None:
        self.proto, self.scope, self.type, self.opset = proto, scope, proto.op_type, scope.opset
        self.input_names = [name if scope.find(name) is not None else "" for name in proto.input]
        self.input_count, self.output_count = len(proto.input), len(proto.output)
        self.attributes = scope.attributes_of(proto)
        self._known = scope.conversion.known

    def has(self, position: int) -> bool:
        return position < self.input_count and bool(self.input_names[position])

    def wants(self, position: int) -> bool:
        """Whether an output is named."""
        return position < self.output_count and bool(self.proto.output[position])

    def __getitem__(self, position: int) -> TensorValue:
        return self.scope.tensor(self.input_names[position])

    def optional(self, position: int) -> TensorValue | None:
        return self[position] if self.has(position) else None

    @property
    def inputs(self) -> list[TensorValue]:
        return [self.scope.tensor(name) for name in self.input_names]

    def value(self, position: int) -> Any:
        """An input that may also be a sequence or an optional."""
        return self.scope.in_graph(self.scope.value(self.input_names[position]))

    def get(self, name: str, default: Any = None) -> Any:
        """An attribute."""
        if name not in self.attributes:
            return default
        value = onnx.helper.get_attribute_value(self.attributes[name].proto)
        if isinstance(value, onnx.TensorProto | onnx.SparseTensorProto):
            return array_of(value, self.scope.conversion.external)
        if isinstance(value, list):
            return [each.decode() if isinstance(each, bytes) else each for each in value]
        return value.decode() if isinstance(value, bytes) else value

    def body(self, name: str) -> onnx.GraphProto:
        return self.attributes[name].proto.g

    def subgraph(self, name: str, inputs: Sequence[Value | Array] = ()) -> list[Any]:
        """Add the nodes of a graph attribute to the block that is being built, and give that graph's outputs."""
        body, home = self.body(name), self.attributes[name].scope
        return self.scope.conversion.add_subgraph(body, home.for_subgraph(self.scope.depth + 1), inputs)

    def known(self, position: int) -> Array | None:
        """An input's elements, as numbers and sizes, unless they depend on data."""
        value = self.scope.value(self.input_names[position])
        return value.array if isinstance(value, Stored) else self._known.of(self[position]._ssa)

    def before_cast(self, position: int) -> Dim | None:
        """The size that an input was cast from, if that is all it is."""
        return self._known.before_cast(self[position]._ssa)

    def sizes(self, position: int, attribute: str = "") -> list[Any]:
        """An input's elements, as numbers and symbolic sizes. Older opsets have them in `attribute`."""
        if not self.has(position):
            return list(self.get(attribute, ()))
        elements = self._decided(position)
        return self._sizes_from_data(position) if elements is None else elements

    def size(self, position: int) -> Dim:
        return self._only(position, self.sizes(position))

    def numbers(self, position: int, attribute: str = "") -> list[Any]:
        """Like `sizes`, for what cannot wait until the model runs: axes, steps and flags."""
        if not self.has(position):
            return list(self.get(attribute, ()))
        if (elements := self._decided(position)) is None:
            raise self._needs_value(position)
        if any(isinstance(each, Expr) for each in elements):
            name = self.input_names[position]
            raise FusileError(f"its input {name!r} must be a constant, but it is {elements}; pin it with input_shapes")
        return elements

    def number(self, position: int) -> Any:
        return self._only(position, self.numbers(position))

    def _decided(self, position: int) -> list[Any] | None:
        elements = self.known(position)
        if elements is None and (elements := self._known.at_any_cost(self[position]._ssa)) is None:
            return None
        return [x if isinstance(x, Expr | int) else x.item() for x in elements.reshape(-1)]

    def _sizes_from_data(self, position: int) -> list[Dim]:
        raise self._needs_value(position)

    def _needs_value(self, position: int) -> NeedsValue:
        name, reason = self.input_names[position], self._known.why_unknown(self[position]._ssa)
        return NeedsValue(f"its input {name!r} must be computed from constants and shapes, but {reason}", name)

    def _only(self, position: int, elements: list[Any]) -> Any:
        if len(elements) != 1:
            name = self.input_names[position]
            raise FusileError(f"its input {name!r} must have one element, but it has {len(elements)}")
        return elements[0]
