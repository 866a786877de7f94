"""The types and shapes that a model declares for its inputs, its outputs and the tensors between them."""

from __future__ import annotations

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import onnx

from ...base.dtypes import DType
from ...base.errors import FusileError, LocatedError
from ...ir.expr import Dim, format_shape, symbol
from ...ir.index_map import Shape
from ..graph.value import TensorValue
from .tensors import dtype_of
from .values import Stored, Value


def declared_dtype(value: onnx.ValueInfoProto) -> DType:
    if not value.type.HasField("tensor_type"):
        raise FusileError("it is not a tensor; sequences, maps and optionals cannot be a model's inputs")
    return dtype_of(value.type.tensor_type.elem_type)


def has_rank(value: onnx.ValueInfoProto) -> bool:
    return value.type.tensor_type.HasField("shape")


def declared_shape(value: onnx.ValueInfoProto) -> Shape:
    def size(axis: int, dim: Any) -> Dim:
        if dim.HasField("dim_value") and dim.dim_value >= 0:
            return dim.dim_value
        named = dim.dim_param not in ("", "?", "None", "-1") and not dim.dim_param.startswith("#")
        return symbol(dim.dim_param if named else f"{value.name}.{axis}")

    return tuple(size(axis, dim) for axis, dim in enumerate(value.type.tensor_type.shape.dim))


def check_output(value: onnx.ValueInfoProto, tensor: TensorValue) -> None:
    code = value.type.tensor_type.elem_type
    if code != onnx.TensorProto.UNDEFINED and dtype_of(code) is not tensor.dtype:
        raise FusileError(f"{value.name!r} is declared as {dtype_of(code)}, but it is {tensor.dtype}")


class DeclaredShapes:
    """Finds the first node whose result contradicts its declared shape.

    Declarations are often stale after a model was edited, and other runtimes take such models. So that is a warning,
    unless the import then fails: in that case it is the likely cause.
    """

    def __init__(self, graph: onnx.GraphProto) -> None:
        self._declared = {each.name: each for each in (*graph.value_info, *graph.output) if has_rank(each)}
        self._contradiction: str | None = None

    def compare(self, title: str, name: str, value: Value) -> None:
        if self._contradiction or name not in self._declared or not isinstance(value, TensorValue | Stored):
            return
        declared = declared_shape(self._declared[name])
        if len(declared) != len(value.shape) or any(
            isinstance(first, int) and isinstance(second, int) and first != second
            for first, second in zip(declared, value.shape, strict=True)
        ):
            self._contradiction = (
                f"{title} gives {name!r} the shape {format_shape(value.shape)}, "
                f"but the model declares {format_shape(declared)}"
            )

    @contextmanager
    def explaining_errors(self) -> Iterator[None]:
        try:
            yield
        except LocatedError as error:
            if self._contradiction is None:
                raise
            raise LocatedError(f"{error}; before that, {self._contradiction}") from None

    def warn(self) -> None:
        if self._contradiction is not None:
            warnings.warn(f"{self._contradiction}; the declaration is ignored", stacklevel=2)
