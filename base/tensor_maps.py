"""The arguments of `cuTensorMapEncodeTiled`, which describes a tensor in global memory to the TMA unit."""

import ctypes

from .dtypes import DType

TENSOR_MAP_BYTES, TENSOR_MAP_ALIGNMENT = 128, 64
MAX_TENSOR_MAP_RANK, MAX_BOX_SIZE = 5, 256
TMA_ALIGNMENT = 16  # Of a tensor's address, of its strides, and of the rows of a box, in bytes.

# CUtensorMapDataType. A copy only moves bits, so a type that it lacks goes as the unsigned one of its size.
DATA_TYPE_CODES = {
    **{dtype: {1: 0, 2: 1, 4: 2, 8: 4}[dtype.itemsize] for dtype in DType},
    DType.int32: 3,
    DType.int64: 5,
    DType.float16: 6,
    DType.float32: 7,
    DType.float64: 8,
    DType.bfloat16: 9,
}
SWIZZLE_CODES = {0: 0, 32: 1, 64: 2, 128: 3}  # CUtensorMapSwizzle, by the bytes of the swizzled row.
PROMOTE_128_BYTES = 2  # CUtensorMapL2promotion

# The map, data type, rank, address, sizes, strides, box, steps, interleave, swizzle, L2 promotion and fill. The arrays
# start with the innermost dimension, whose stride is left out.
_Sizes, _Counts = ctypes.POINTER(ctypes.c_uint64), ctypes.POINTER(ctypes.c_uint32)
ENCODER_ARGUMENTS = (
    *(ctypes.c_void_p, ctypes.c_uint, ctypes.c_uint, ctypes.c_void_p),
    *(_Sizes, _Sizes, _Counts, _Counts),
    *[ctypes.c_uint] * 4,
)
