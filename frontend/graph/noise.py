"""Random numbers without state: each element is a hash of a key and of its own position.

The hash is SplitMix64's, so the bits under one key are that generator's sequence, in row-major order.
"""

from __future__ import annotations

import math

from ...base.dtypes import DType
from ...base.splitmix import random_bits
from ...ir.builder import Scalar
from ...ir.expr import Dim
from ...ir.index_map import Shape, ravel
from .broadcasting import stretch_to
from .elementwise import astype, cos, log, sqrt
from .primitives import MapRegion, make_map, require_sizes
from .value import TensorValue

_FRACTION_BITS = {DType.bfloat16: 7, DType.float16: 10, DType.float32: 23, DType.float64: 52}


def _bits(key: Scalar, position: Scalar) -> Scalar:
    return random_bits(key, position.astype(DType.uint64))


def subkey(key: TensorValue, number: Dim) -> TensorValue:
    """A key whose draws are independent of those for any other number. A key is a uint64 of rank 0."""
    return make_map([key], (), lambda region: _bits(region.elements[0], region.index(number)))


def uniform(key: TensorValue, shape: Shape, dtype: DType) -> TensorValue:
    """The middles of equal steps from 0 to 1, which `dtype` holds exactly. So none is 0 or 1."""
    require_sizes(shape)
    count, wide = _FRACTION_BITS[dtype], _wide(dtype)

    def fill(region: MapRegion) -> Scalar:
        step = _bits(region.elements[0], region.index(ravel(region.at, shape))) >> (64 - count)
        return ((step.astype(DType.int64).astype(wide) + 0.5) * 2.0**-count).astype(dtype)

    return make_map([stretch_to(key, shape)], shape, fill)


def normal(key: TensorValue, shape: Shape, dtype: DType) -> TensorValue:
    """By the Box-Muller transform."""
    radius, angle = (uniform(subkey(key, part), shape, _wide(dtype)) for part in range(2))
    return astype(sqrt(-2 * log(radius)) * cos(2 * math.pi * angle), dtype)


def gumbel(key: TensorValue, shape: Shape, dtype: DType) -> TensorValue:
    """Once this is added to logits, the position of the largest is a draw from their softmax."""
    return -log(-log(uniform(key, shape, dtype)))


def _wide(dtype: DType) -> DType:
    return dtype if dtype is DType.float64 else DType.float32
