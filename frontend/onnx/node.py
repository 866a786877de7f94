"""An ONNX node, as the function for its operator sees it."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import onnx
import onnx.external_data_helper

from ...base.arrays import Array
from ...base.dtypes import DType
from ...base.errors import FusileError
from ...ir.expr import Dim, Expr
from ...ir.shape_values import ShapeValues
from ..graph.primitives import make_constant
from ..graph.value import TensorValue

Converter = Callable[["Node"], Any]
OPERATORS: dict[str, Converter] = {}


def operator(*names: str) -> Callable[[Converter], Converter]:
    """Register a function that gives a node's output, or a list of them."""

    def register(convert: Converter) -> Converter:
        OPERATORS.update(dict.fromkeys(names, convert))
        return convert

    return register


def dtype_of(code: int) -> DType:
    if code not in {dtype.value for dtype in DType}:
        name = onnx.TensorProto.DataType.Name(code).lower() if code in onnx.TensorProto.DataType.values() else code
        raise FusileError(f"the element type {name} is not supported; the types are {', '.join(map(str, DType))}")
    return DType(code)


def array_of(tensor: onnx.TensorProto) -> Array:
    dtype = dtype_of(tensor.data_type)
    if onnx.external_data_helper.uses_external_data(tensor):
        raise FusileError(f"the tensor {tensor.name!r} is in an external file; load the model by its path")
    try:
        return onnx.numpy_helper.to_array(tensor).view(dtype.numpy)
    except (ValueError, TypeError) as error:
        raise FusileError(f"the data of the tensor {tensor.name!r} does not fit its shape: {error}") from None


class NeedsValue(FusileError):
    """An input of a node decides a shape or an axis, but its elements are not known."""

    def __init__(self, message: str, name: str) -> None:
        super().__init__(message)
        self.name = name


class Values:
    """Every tensor so far, by name. An array becomes a constant of the graph only if an op computes with it."""

    def __init__(self) -> None:
        self._arrays: dict[str, Array] = {}
        self._tensors: dict[str, TensorValue] = {}
        self._shapes = ShapeValues(through_int32=True)

    def __setitem__(self, name: str, value: TensorValue | Array) -> None:
        if name in self._arrays or name in self._tensors:
            raise FusileError(f"the name {name!r} is defined twice")
        if isinstance(value, TensorValue):
            self._tensors[name] = value
        else:
            self._arrays[name] = value

    def tensor(self, name: str) -> TensorValue:
        if name not in self._tensors:
            if name not in self._arrays:
                raise FusileError(f"{name!r} is used, but no input, initializer or earlier node defines it")
            self._tensors[name] = make_constant(self._arrays[name], name)
        return self._tensors[name]

    def dtype(self, name: str) -> DType:
        return DType.of(self._arrays[name].dtype) if name in self._arrays else self.tensor(name).dtype

    def known(self, name: str) -> Array | None:
        """The elements, as numbers and sizes, unless they depend on data."""
        return self._arrays[name] if name in self._arrays else self._shapes.of(self.tensor(name)._ssa)

    def before_cast(self, name: str) -> Dim | None:
        return self._shapes.before_cast(self.tensor(name)._ssa)


class Node:
    def __init__(self, proto: onnx.NodeProto, opset: int, values: Values) -> None:
        self.type, self.opset, self._values = proto.op_type, opset, values
        self._inputs, self.output_count = list(proto.input), len(proto.output)
        self._attributes = {attribute.name: attribute for attribute in proto.attribute}

    def has(self, position: int) -> bool:
        return position < len(self._inputs) and bool(self._inputs[position])

    def __getitem__(self, position: int) -> TensorValue:
        return self._values.tensor(self._inputs[position])

    def optional(self, position: int) -> TensorValue | None:
        return self[position] if self.has(position) else None

    @property
    def inputs(self) -> list[TensorValue]:
        return [self._values.tensor(name) for name in self._inputs]

    def get(self, name: str, default: Any = None) -> Any:
        """An attribute."""
        if name not in self._attributes:
            return default
        value = onnx.helper.get_attribute_value(self._attributes[name])
        if isinstance(value, onnx.TensorProto):
            return array_of(value)
        if isinstance(value, list):
            return [each.decode() if isinstance(each, bytes) else each for each in value]
        return value.decode() if isinstance(value, bytes) else value

    def known(self, position: int) -> Array | None:
        return self._values.known(self._inputs[position])

    def before_cast(self, position: int) -> Dim | None:
        """The size that an input was cast from, if that is all it is."""
        return self._values.before_cast(self._inputs[position])

    def sizes(self, position: int, attribute: str = "") -> list[Any]:
        """An input's elements, which must not depend on data. Older opsets have them in `attribute`."""
        if not self.has(position):
            return list(self.get(attribute, ()))
        elements = self.known(position)
        if elements is None:
            name = self._inputs[position]
            raise NeedsValue(f"its input {name!r} must be computed from constants and shapes", name)
        return [x if isinstance(x, Expr | int) else x.item() for x in elements.reshape(-1)]

    def size(self, position: int) -> Dim:
        elements = self.sizes(position)
        if len(elements) != 1:
            raise FusileError(f"its input {self._inputs[position]!r} must have one element, but it has {len(elements)}")
        return elements[0]
