"""Replace attention that is spelled out by `graph.attention`, which never stores the scores.

    %p = graph.matmul %q, (transpose of %k)
    %s = graph.map %p, %mask { p * 0.125 + mask }
    %w = softmax of %s                         ==>      %y = graph.attention %q, %k, %v, %mask scale 0.125 guard "none"
    %y = graph.matmul %w, %v

A row with no key to see stays NaN or zero, as its source has it. Any attention's mask is also cut down to one query or
one head if they are all alike, so that the kernel knows it.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation, SSAValue
from xdsl.passes import ModulePass

from ...base.dtypes import DType
from ...ir import graph
from ...ir.attributes import TensorAttr, type_of
from ...ir.builder import Builder, Scalar
from ...ir.expr import exact_quotient, leaves, minimum, product
from ...ir.index_map import Shape, parameter, reshaped
from ...ir.locations import renamed
from ...ir.types import TensorType
from .canonicalize import merge_views
from .editing import insert_before, new_map, view_before
from .formulas import formula, operands_of, varies_along
from .softmax_forms import softmax_of

_MOST_STEPS = 8  # Between the product and the softmax.
_MOST_OPS = 64  # Between the two products.
# Further from 1, it would matter to overflow whether the queries are scaled or the scores.
_WIDEST_SCALE = 2.0**20


@dataclass(frozen=True)
class RecognizeAttention(ModulePass):
    name = "recognize-attention"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        for function in graph.functions_of(op):
            matmuls = [inner for inner in function.block.ops if isinstance(inner, graph.MatmulOp)]
            replaced = sum(map(_replace, matmuls))
            attentions = [inner for inner in function.block.ops if isinstance(inner, graph.AttentionOp)]
            if sum(map(_narrow_mask, attentions)) or replaced:
                merge_views(function)


@dataclass(frozen=True)
class _Mask:
    tensor: SSAValue
    fill: float | None = None  # For bools: the score of a key that they hide,
    hides: bool = False  # and the value by which they do.


@dataclass(frozen=True)
class _Scores:
    """`product * scale * factors`, and then each mask in turn. A factor is the same for all keys."""

    product: graph.MatmulOp
    scale: float = 1.0
    factors: tuple[SSAValue, ...] = ()
    masks: tuple[_Mask, ...] = ()


def _replace(last: graph.MatmulOp) -> bool:
    softmax = softmax_of(last.lhs, partial(_through, may_narrow=True))
    if softmax is None or not _lies_in_rows(last.rhs, -1):
        return False
    for scores in _readings(softmax.scores):
        if _is_legal(scores, last) and _lies_in_rows(scores.product.rhs, -2):
            last.result.replace_all_uses_with(_attend(scores, softmax.guard, last))
            return True
    return False


def _through(value: SSAValue, may_narrow: bool = False) -> SSAValue:
    """Back past casts between floats, and reshapes that keep the rows whole."""
    match operands_of("cast", value):
        case (SSAValue() as source,) if (dtype := type_of(source).dtype).is_float:
            if may_narrow or dtype.accumulator is type_of(value).dtype:
                return _through(source, may_narrow)
    if isinstance(view := value.owner, graph.ViewOp):
        shape, source_shape = view.type.shape, type_of(view.source).shape
        if shape[-1:] == source_shape[-1:] and view.map.data.is_reshape(shape, source_shape):
            return _through(view.source, may_narrow)
    return value


def _readings(value: SSAValue, steps: int = _MOST_STEPS) -> Iterator[_Scores]:
    """Each way to read a tensor as scores. Either side of a sum might be the mask."""
    value, scale = _unscaled(_through(value))
    if isinstance(product := value.owner, graph.MatmulOp):
        yield _Scores(product, scale)
    for inner, step in _last_steps(value) if steps else ():
        for scores in _readings(inner, steps - 1):
            if isinstance(step, _Mask):
                if scale == 1:
                    yield replace(scores, masks=(*scores.masks, step))
            elif step is None and scale == 1:
                yield scores
            elif not scores.masks:
                yield replace(scores, scale=scores.scale * scale, factors=(*scores.factors, *filter(None, [step])))


def _last_steps(value: SSAValue) -> Iterator[tuple[SSAValue, _Mask | SSAValue | None]]:
    """The earlier scores, with the mask or the factor that they met, if any."""
    if (inner := _through(value)) is not value:
        yield inner, None
    match formula(value):
        case "add", (SSAValue() as inner, 0):
            yield inner, None
        case "add", (SSAValue() as first, SSAValue() as second):
            yield from [(first, _Mask(second)), (second, _Mask(first))]
        case "multiply", (SSAValue() as first, SSAValue() as second):
            last = type_of(value).rank - 1
            yield from [pair for pair in [(first, second), (second, first)] if not varies_along(pair[1], last)]
        case "select", (SSAValue() as test, SSAValue() as inner, float(fill)) if fill < 0:
            yield inner, _Mask(test, fill)
        case "select", (SSAValue() as test, float(fill), SSAValue() as inner) if fill < 0:
            yield inner, _Mask(test, fill, hides=True)


def _unscaled(value: SSAValue) -> tuple[SSAValue, float]:
    """A tensor as another times a number."""
    name, terms = formula(value)
    match terms:
        case (SSAValue() as inner, float(number)) if name in ("multiply", "divide") and _is_moderate(number):
            inner, scale = _unscaled(inner)
            return inner, scale * number if name == "multiply" else scale / number
    return value, 1.0


def _is_moderate(scale: float) -> bool:
    return 1 / _WIDEST_SCALE <= abs(scale) <= _WIDEST_SCALE


def _is_legal(scores: _Scores, last: graph.MatmulOp) -> bool:
    first, masks = scores.product, scores.masks
    inside = _ops_between(first, last)
    others = [last.rhs, *scores.factors, *(mask.tensor for mask in masks)]
    if inside is None or any(x.owner in inside for x in others) or first.type.shape != type_of(last.lhs).shape:
        return False
    if type_of(first.rhs).shape[:-2] != type_of(last.rhs).shape[:-2]:
        return False
    # Casts go only if they keep the precision of the products. The kernel's own is that of `sum_type`.
    dtypes = {op.type.dtype for op in inside} - {DType.bool}
    sum_type = last.type.dtype.accumulator
    if not sum_type.is_float or not dtypes <= {last.type.dtype, sum_type}:
        return False
    # A large mask swallows a 16-bit score, where it would not swallow the kernel's.
    if any(mask.fill is None and type_of(mask.tensor).dtype is not sum_type for mask in masks):
        return False
    return len(masks) < 2 or all(mask.fill in (None, -math.inf) for mask in masks)


def _ops_between(first: graph.MatmulOp, last: graph.MatmulOp) -> set[graph.GraphOp] | None:
    """The first product and all that follows from it, if nothing but the last product needs any of that."""
    inside: set[graph.GraphOp] = {first}
    pending: list[Operation] = graph.users(first.result)
    while pending:
        if (op := pending.pop()) is last or op in inside:
            continue
        if not isinstance(op, graph.MapOp | graph.ViewOp | graph.ReduceOp) or len(inside) > _MOST_OPS:
            return None
        inside.add(op)
        pending += [user for result in op.results for user in graph.users(result)]
    return inside


def _lies_in_rows(matrix: SSAValue, axis: int) -> bool:
    """Whether an axis runs along memory. The kernel would have to gather keys or values that lie the other way."""
    axis %= type_of(matrix).rank
    if isinstance(op := matrix.owner, graph.ViewOp):
        moving = [number for number, result in enumerate(op.map.data.results) if parameter(axis) in leaves(result)]
        return not moving or _lies_in_rows(op.source, moving[-1])
    if isinstance(op, graph.MapOp) and len(op.inputs) == 1:
        return _lies_in_rows(op.inputs[0], axis)
    return all(size == 1 for size in type_of(matrix).shape[axis + 1 :])


def _attend(scores: _Scores, guard: str | None, last: graph.MatmulOp) -> SSAValue:
    first, dtype = scores.product, last.type.dtype
    rows, key_rows = _heads_of(scores)
    keys, size = first.type.shape[-1], first.depth
    (q, query_scale), (k, key_scale) = _unscaled(first.lhs), _unscaled(first.rhs)
    q = _reshape(last, q, (*rows, size))
    if scores.factors or type_of(q).dtype is not dtype:
        q = _cast(last, q, dtype.accumulator)
    for factor in scores.factors:
        spread = view_before(last, _reshape(last, factor, (*rows, keys)), (*rows, size), lambda at: (*at[:3], 0))
        q = insert_before(last, new_map([q, spread], type_of(q), lambda _, pair: pair[0] * pair[1]))
    k = _reshape(last, k, (*key_rows, size, keys))
    k = view_before(last, k, (*key_rows, keys, size), lambda at: (*at[:2], at[3], at[2]))
    operands = [q, k, _reshape(last, last.rhs, (*key_rows, keys, last.type.shape[-1]))]
    options = {"scale": scores.scale * query_scale * key_scale, "guard": guard}
    if masks := [replace(mask, tensor=_reshape(last, mask.tensor, (*rows, keys))) for mask in scores.masks]:
        operands.append(_joined(last, masks, dtype.accumulator))
        options |= {"given": ("mask",), "fill": None if masks[0].fill == -math.inf else masks[0].fill}
    result = TensorAttr.new(TensorType(type_of(q).dtype, (*rows, last.type.shape[-1])))
    attention = graph.AttentionOp.make(operands, [result], **options)
    insert_before(last, attention)
    attention.location = renamed(last, "attention")
    return _reshape(last, _cast(last, attention.result, dtype), last.type.shape)


def _heads_of(scores: _Scores) -> tuple[Shape, Shape]:
    """`[batch, heads, queries]` and `[batch, key heads]`. The rows of one product may be those of several heads."""
    shape, batches = scores.product.type.shape, type_of(scores.product.rhs).shape[:-2]
    height = product(shape[len(batches) : -1])
    for each in [*(type_of(mask.tensor).shape for mask in scores.masks), shape]:
        *batch, heads, queries, _ = (1, *each)
        group = exact_quotient(height, queries)
        if isinstance(heads, int) and isinstance(group, int) and group > 0 and heads % group == 0:
            return (product(batch), heads, queries), (product(batch), heads // group)
    return (product(batches), 1, height), (product(batches), 1)


def _reshape(place: Operation, tensor: SSAValue, shape: Shape) -> SSAValue:
    own = type_of(tensor).shape
    return tensor if own == shape else view_before(place, tensor, shape, lambda at: reshaped(at, shape, own))


def _cast(place: Operation, tensor: SSAValue, dtype: DType) -> SSAValue:
    if (own := type_of(tensor)).dtype is dtype:
        return tensor
    return insert_before(place, new_map([tensor], TensorType(dtype, own.shape), lambda _, x: x[0].astype(dtype)))


def _joined(place: Operation, masks: list[_Mask], dtype: DType) -> SSAValue:
    """One mask: of bools that keep if all are of bools, and otherwise of numbers to add."""
    if len(masks) == 1 and not masks[0].hides:
        return masks[0].tensor
    is_bool = all(mask.fill is not None for mask in masks)

    def element(builder: Builder, elements: list[Scalar]) -> Scalar:
        joined = builder.constant(True, DType.bool) if is_bool else builder.constant(0, dtype)
        hidden = builder.constant(False, DType.bool) if is_bool else builder.constant(-math.inf, dtype)
        for mask, x in zip(masks, elements, strict=True):
            arms = (hidden, joined) if mask.hides else (joined, hidden)
            joined = joined + x if mask.fill is None else builder.select(x, *arms)
        return joined

    result = TensorType(DType.bool if is_bool else dtype, type_of(masks[0].tensor).shape)
    return insert_before(place, new_map([mask.tensor for mask in masks], result, element))


def _narrow_mask(attention: graph.AttentionOp) -> bool:
    if "mask" not in (attention.get("given") or ()):
        return False
    mask, own = attention.extras[0], type_of(attention.extras[0]).shape
    alike = [axis for axis in (1, 2) if own[axis] != minimum(own[axis], 1) and not varies_along(mask, axis)]
    if alike:
        shape = tuple(minimum(size, 1) if axis in alike else size for axis, size in enumerate(own))
        first = view_before(attention, mask, shape, lambda at: [0 if n in alike else x for n, x in enumerate(at)])
        attention.operands[3] = first
    return bool(alike)
