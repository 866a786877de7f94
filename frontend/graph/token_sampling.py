"""Drawing tokens from logits."""

from __future__ import annotations

import math
import numbers
from typing import Any

import numpy as np

from ...base import sampling
from ...base.dtypes import DType
from ...base.errors import FusileError
from ...base.splitmix import random_bits
from ...ir import graph
from ...ir.builder import Scalar
from ...ir.expr import product
from ...ir.index_map import Shape
from .broadcasting import stretch_to
from .elementwise import FLOAT, astype, check_kind, minimum
from .operation import operation
from .primitives import MapRegion, add_op, as_tensor, make_map, require, tensor_attr
from .value import TensorValue
from .views import reshape


@operation
def sample(logits: Any, seed: Any, *, temperature: Any = 1.0, top_k: Any = None, top_p: Any = None) -> TensorValue:
    """For each row of `logits [..., vocabulary]`, an int64 position drawn from `softmax(logits / temperature)`.

    Only the `top_k` largest logits count, and of those only the largest that make up `top_p` of the probability. A
    `top_k` of 0 keeps all, and a temperature of 0 gives the first of the largest. Each setting, and the integer `seed`,
    is a number or a tensor that broadcasts to the rows. The same seed gives the same draw, so change it at each step.
    """
    logits = as_tensor(logits)
    check_kind(logits.dtype, FLOAT)
    if logits.ndim == 0:
        raise FusileError(f"logits must be [..., vocabulary], but they are {logits.type}")
    rows, vocabulary = logits.shape[:-1], logits.shape[-1]
    require(1, "<=", vocabulary, "there is nothing to draw from a vocabulary of {}", vocabulary)
    top_k, top_p = 0 if top_k is None else top_k, 1.0 if top_p is None else top_p
    for value, most, problem in (
        (temperature, np.finfo(np.float32).max, sampling.BAD_TEMPERATURE),
        (top_k, math.inf, sampling.BAD_TOP_K),
        (top_p, 1, sampling.BAD_TOP_P),
    ):
        if isinstance(value, numbers.Real) and not 0 <= float(value) <= float(most):
            raise FusileError(f"{problem}, but it is {value}")
    top_k = _integers(top_k, "top_k")
    operands = [
        reshape(logits, [product(rows), vocabulary]),
        _keys(_integers(np.uint64(seed % 2**64) if isinstance(seed, int) else seed, "the seed"), rows),
        _for_each_row(temperature, rows, DType.float32),
        _for_each_row(minimum(top_k, 2**63 - 1) if top_k.dtype is DType.uint64 else top_k, rows, DType.int64),
        _for_each_row(top_p, rows, DType.float32),
    ]
    (tokens,) = add_op(graph.SampleOp.make([x._ssa for x in operands], [tensor_attr(DType.int64, [product(rows)])]))
    return reshape(tokens, rows)


def _integers(value: Any, name: str) -> TensorValue:
    x = as_tensor(value)
    if not x.dtype.is_integer:
        raise FusileError(f"{name} must be an integer, but it is {x.type}")
    return x


def _for_each_row(value: Any, rows: Shape, dtype: DType) -> TensorValue:
    return reshape(stretch_to(astype(as_tensor(value), dtype), rows), [product(rows)])


def _keys(seed: TensorValue, rows: Shape) -> TensorValue:
    """Rows that share a seed are told apart by their number. A row with a seed of its own draws as it would alone."""
    seeds, is_own = _for_each_row(seed, rows, DType.uint64), seed.shape == rows

    def fill(region: MapRegion) -> Scalar:
        return random_bits(region.elements[0], region.index(0 if is_own else region.at[0]).astype(DType.uint64))

    return make_map([seeds], seeds.shape, fill)
