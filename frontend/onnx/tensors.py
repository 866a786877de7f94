"""ONNX's element types, and the elements of its dense and sparse tensors."""

from __future__ import annotations

import math

import numpy as np
import onnx

from ...base.arrays import Array
from ...base.dtypes import DType
from ...base.errors import FusileError
from .external_data import ExternalData

_DTYPES = {dtype.value: dtype for dtype in DType}
_FIELDS = {DType.float32: "float_data", DType.int32: "int32_data", DType.int64: "int64_data"}
_MOST_DENSE_BYTES = 2**32  # A few bytes of a sparse tensor can stand for any number of zeros.


def dtype_of(code: int) -> DType:
    if code not in _DTYPES:
        name = onnx.TensorProto.DataType.Name(code).lower() if code in onnx.TensorProto.DataType.values() else code
        raise FusileError(f"the element type {name} is not supported; the types are {', '.join(map(str, DType))}")
    return _DTYPES[code]


def array_of(tensor: onnx.TensorProto | onnx.SparseTensorProto, external: ExternalData | None = None) -> Array:
    if any(size < 0 for size in tensor.dims):
        raise FusileError(f"the tensor {tensor_name(tensor)!r} has a negative size: {list(tensor.dims)}")
    if isinstance(tensor, onnx.SparseTensorProto):
        return _densified(tensor, external)
    dtype = dtype_of(tensor.data_type)
    if tensor.data_location == onnx.TensorProto.EXTERNAL:
        if external is None:
            raise FusileError(f"the tensor {tensor.name!r} is in an external file; load the model by its path")
        return external.read(tensor, dtype)
    try:
        return _elements(tensor, dtype)
    except (ValueError, TypeError) as error:
        raise FusileError(f"the data of the tensor {tensor.name!r} does not fit its shape: {error}") from None


def _elements(tensor: onnx.TensorProto, dtype: DType) -> Array:
    """The usual forms are read here, since ONNX's own reader imports `ml_dtypes`, which is slow."""
    if not tensor.HasField("segment"):
        if tensor.HasField("raw_data"):
            return np.frombuffer(tensor.raw_data, dtype.numpy).reshape(tensor.dims)
        if dtype in _FIELDS:
            return np.array(getattr(tensor, _FIELDS[dtype]), dtype.numpy).reshape(tensor.dims)
    return onnx.numpy_helper.to_array(tensor).view(dtype.numpy)


def tensor_name(tensor: onnx.TensorProto | onnx.SparseTensorProto) -> str:
    return tensor.name if isinstance(tensor, onnx.TensorProto) else tensor.values.name


def _densified(tensor: onnx.SparseTensorProto, external: ExternalData | None) -> Array:
    shape, title = tuple(tensor.dims), f"the sparse tensor {tensor.values.name!r}"
    values = array_of(tensor.values, external)
    if math.prod(shape) * values.itemsize > _MOST_DENSE_BYTES:
        raise FusileError(f"{title} has the shape {list(shape)}, which is too large to be made dense")
    dense = np.zeros(shape, values.dtype)
    if not values.size:
        return dense
    indices = array_of(tensor.indices, external)
    if values.ndim != 1 or indices.dtype.kind != "i" or indices.shape not in [values.shape, (len(values), len(shape))]:
        raise FusileError(f"{title} needs an integer position or a row of coordinates for each value")
    if ((indices < 0) | (indices >= (dense.size if indices.ndim == 1 else shape))).any():
        raise FusileError(f"{title} has an index outside its shape, {list(shape)}")
    dense.flat[indices if indices.ndim == 1 else np.ravel_multi_index(tuple(indices.T), shape)] = values
    return dense
