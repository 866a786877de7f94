"""Matrix products, softmax, dropout and normalisations."""

from __future__ import annotations

import math
from collections.abc import Sequence
from string import ascii_letters
from typing import Any

from ....base.errors import FusileError
from ....ir.expr import Dim, floordiv, product
from ...graph import channel_norms, nn, reductions, selection
from ...graph.contraction import einsum
from ...graph.control import loop
from ...graph.creation import full, tril, zeros
from ...graph.elementwise import astype, rsqrt, sqrt
from ...graph.linalg import matmul
from ...graph.primitives import require
from ...graph.reductions import widened
from ...graph.sizes import sizes_from
from ...graph.value import TensorValue
from ...graph.views import concat, expand_dims, moveaxis, narrow, pad, rebind, reshape
from ..call import Call, operator
from .arithmetic import operand, scaled
from .indexing import as_rows


@operator("mm", "bmm", "matmul", "mv", "dot", "_int_mm")
def product_of(call: Call, a: TensorValue, b: TensorValue, *_: Any) -> TensorValue:
    return matmul(astype(a, call.dtype), astype(b, call.dtype))


@operator("_grouped_mm", "transformers::grouped_mm_fallback")
def grouped_product(call: Call, x: TensorValue, weights: TensorValue, ends: Any, bias: Any = None, *_: Any) -> Any:
    """Each run of rows times a matrix of its own, as in a mixture of experts. Rows after the last run give zeros."""
    if (x.ndim, weights.ndim) != (2, 3) or ends is None or bias is not None:
        raise FusileError("only a matrix in runs of rows, times a stack of matrices and without a bias, is supported")
    rows, bounds = x.shape[0], pad(ends, [(1, 0)])

    def step(group: Dim, result: TensorValue) -> tuple[Any, Sequence[Any], Sequence[Any]]:
        start, end = sizes_from(narrow(bounds, 0, group, 2), [rows, rows])
        require(start, "<=", end, "the offsets must not fall, but {} comes before {}", start, end)
        run = astype(matmul(narrow(x, 0, start, end - start), weights[group]), call.dtype)
        pieces = [narrow(result, 0, 0, start), run, narrow(result, 0, end, rows - end)]
        return True, [rebind(concat(pieces), result.shape)], ()

    return loop(step, [zeros(call.shape, dtype=call.dtype)], at_most=weights.shape[0])[0][0]


@operator("linear")
def linear(_: Call, x: TensorValue, weight: TensorValue, bias: TensorValue | None) -> TensorValue:
    result = matmul(x, weight.T)
    return result if bias is None else result + bias


@operator("addmm.default", "baddbmm.default", "addmv")
def add_product(call: Call, x: TensorValue, a: TensorValue, b: TensorValue, *, beta: Any, alpha: Any) -> TensorValue:
    """A `beta` of 0 drops `x`, NaNs and all."""
    result = scaled(matmul(a, b), operand(alpha, call.dtype))
    return result if isinstance(beta, int | float) and beta == 0 else result + scaled(x, operand(beta, call.dtype))


@operator("addbmm.default")
def add_products(call: Call, x: TensorValue, a: TensorValue, b: TensorValue, **factors: Any) -> TensorValue:
    depth = a.shape[0] * a.shape[2]
    rows, columns = reshape(moveaxis(a, 0, 1), [a.shape[1], depth]), reshape(b, [depth, b.shape[2]])
    return add_product(call, x, rows, columns, **factors)


@operator("_trilinear")
def trilinear(_: Call, *arguments: Any) -> TensorValue:
    """The product of three tensors, each with some axes inserted, summed over some axes."""
    tensors, inserted, summed = arguments[:3], arguments[3:6], arguments[6]
    rank = tensors[0].ndim + len(inserted[0])
    terms = ["".join(ascii_letters[n] for n in range(rank) if n not in axes) for axes in (*inserted, summed)]
    return einsum(f"{','.join(terms[:3])}->{terms[3]}", *tensors)


@operator("einsum")
def einsum_(call: Call, equation: str, operands: Sequence[TensorValue], **_: Any) -> TensorValue:
    return einsum(equation, *(astype(x, call.dtype) for x in operands))


@operator("_cdist_forward")
def distances(_: Call, a: TensorValue, b: TensorValue, power: float, __: Any) -> TensorValue:
    gaps = abs(expand_dims(widened(a)[0], -2) - expand_dims(widened(b)[0], -3))
    if power in (0, 1):
        return reductions.sum(gaps != 0 if power == 0 else gaps, -1)
    if power == math.inf:
        return reductions.max(gaps, -1).clip(0)
    return sqrt(reductions.sum(gaps * gaps, -1)) if power == 2 else reductions.sum(gaps**power, -1) ** (1 / power)


@operator("_pdist_forward")
def pairwise_distances(call: Call, x: TensorValue, power: float) -> TensorValue:
    above_diagonal = ~tril(full([x.shape[0], x.shape[0]], True))
    return selection.getitem(distances(call, x, x, power, None), above_diagonal)


@operator("softmax.int", "_softmax")
def softmax(call: Call, x: TensorValue, axis: int, _: Any) -> TensorValue:
    return reshape(nn.softmax(as_rows(astype(x, call.dtype)), axis), x.shape)


@operator("log_softmax.int", "_log_softmax")
def log_softmax(call: Call, x: TensorValue, axis: int, _: Any) -> TensorValue:
    return reshape(nn.log_softmax(as_rows(astype(x, call.dtype)), axis), x.shape)


def refuse_dropout(rate: float, training: bool | None) -> None:
    if training is not False and rate != 0:
        raise FusileError("dropout is random in training mode; call module.eval() first")


@operator("dropout", "feature_dropout", "alpha_dropout", "feature_alpha_dropout")
def dropout(_: Call, x: TensorValue, rate: float, training: bool) -> TensorValue:
    refuse_dropout(rate, training)
    return x


@operator("native_dropout")
def dropout_with_mask(_: Call, x: TensorValue, rate: float, training: bool | None) -> list[TensorValue]:
    refuse_dropout(rate, training)
    return [x, full(x.shape, True)]


def _statistics(x: TensorValue, axes: Sequence[int], epsilon: float) -> list[TensorValue]:
    """The mean and the inverse deviation, which a norm also gives for the sake of its gradient."""
    wide, _ = widened(x)
    return [reductions.mean(wide, axes, keepdims=True), rsqrt(reductions.var(wide, axes, keepdims=True) + epsilon)]


@operator("layer_norm", "native_layer_norm")
def layer_norm(call: Call, x: TensorValue, shape: Sequence[Dim], weight: Any, bias: Any, eps: float, *_: Any) -> Any:
    axes = range(x.ndim - len(shape), x.ndim)
    result = nn.layer_norm(x, weight, bias, axis=axes, eps=eps)
    return [result, *_statistics(x, axes, eps)] if call.wants(1) or call.wants(2) else result


@operator("group_norm")
def group_norm(_: Call, x: TensorValue, groups: int, weight: Any, bias: Any, eps: float, *__: Any) -> TensorValue:
    return channel_norms.group_norm(x, groups, weight, bias, eps=eps)


@operator("native_group_norm")
def group_norm_with_statistics(call: Call, x: TensorValue, weight: Any, bias: Any, *options: Any) -> list[TensorValue]:
    *_, groups, eps = options
    rows = reshape(x, [x.shape[0], groups, floordiv(product(x.shape[1:]), groups)])
    return [group_norm(call, x, groups, weight, bias, eps), *(each[..., 0] for each in _statistics(rows, [2], eps))]


@operator("_native_batch_norm_legit_no_training")
def batch_norm(call: Call, x: TensorValue, weight: Any, bias: Any, mean: Any, variance: Any, *options: float) -> Any:
    result = channel_norms.batch_norm(x, mean, variance, weight, bias, eps=options[-1])
    return [result, *(zeros(call.sizes(fake.shape)) for fake in call.node.meta["val"][1:])]
