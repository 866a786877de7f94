"""An ONNX node, as the function for its operator sees it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import onnx

from ...base.arrays import Array
from ...base.errors import FusileError
from ...ir.expr import Dim, Expr
from ..graph.value import TensorValue
from . import data_sizes
from .scope import Scope
from .tensors import array_of, dtype_of
from .values import Stored, Value

__all__ = ["OPERATORS", "NeedsValue", "Node", "array_of", "dtype_of", "operator"]

Converter = Callable[["Node"], Any]
OPERATORS: dict[str, Converter] = {}
_MOST_SIZES = 1024  # Each that is data becomes a symbol.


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

    def choice(self, position: int) -> bool | None:
        """A condition of one element, unless it is decided when the model runs."""
        elements = self._known.unless_data(self[position]._ssa, fixes_defaults=False)
        return None if elements is None or isinstance(elements.flat[0], Expr) else bool(elements.flat[0])

    def is_data(self, position: int) -> bool:
        """Whether an input is a short list whose elements are read when the model runs."""
        if not self.has(position) or self.known(position) is not None:
            return False
        is_short = isinstance(count := self[position].size, int) and 0 < count <= _MOST_SIZES
        return is_short and self._known.unless_data(self[position]._ssa, fixes_defaults=True) is None

    def partly_known(self, position: int) -> list[Dim | None]:
        return list(data_sizes.partly_known(self[position]._ssa, self._known.of))

    def sizes(self, position: int, attribute: str = "", *, signed: bool = False) -> list[Any]:
        """An input's elements, as numbers and symbolic sizes. Older opsets have them in `attribute`.

        One that is data must not be negative when the model runs, unless they are `signed`.
        """
        if not self.has(position):
            return list(self.get(attribute, ()))
        if self.is_data(position) and self[position].dtype.is_integer:
            read = data_sizes.integers_in if signed else data_sizes.sizes_in
            return read(self[position], self.partly_known(position))
        if (elements := self._decided(position)) is None:
            raise self._needs_value(position)
        return elements

    def size(self, position: int, *, signed: bool = False) -> Dim:
        return self._only(position, self.sizes(position, signed=signed))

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
        if elements is None and self[position].size == 0:
            return []
        if elements is None and (elements := self._known.at_any_cost(self[position]._ssa)) is None:
            return None
        return [x if isinstance(x, Expr | int) else x.item() for x in elements.reshape(-1)]

    def _needs_value(self, position: int) -> NeedsValue:
        name, reason = self.input_names[position], self._known.why_unknown(self[position]._ssa)
        return NeedsValue(f"its input {name!r} must be computed from constants and shapes, but {reason}", name)

    def _only(self, position: int, elements: list[Any]) -> Any:
        if len(elements) != 1:
            name = self.input_names[position]
            raise FusileError(f"its input {name!r} must have one element, but it has {len(elements)}")
        return elements[0]
