"""Replace attention that is spelled out by `graph.attention`, which never stores the scores.

    %p = graph.matmul %q, (transpose of %k)
    %s = graph.map %p, %mask { p * 0.125 + mask }
    %w = softmax of %s                         ==>      %y = graph.attention %q, %k, %v, %mask scale 0.125 guard "none"
    %y = graph.matmul %w, %v

A row with no key to see stays NaN or zero, as its source has it. A triangular mask becomes `causal`. Any attention's
mask is also cut down to one query or one head if they are all alike, so that the kernel knows it.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Sequence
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
from ...ir.index_map import Shape, coordinates, parameter, reshaped
from ...ir.locations import renamed
from ...ir.types import TensorType
from .canonicalize import merge_views
from .editing import insert_before, new_map, view_before
from .formulas import Step, operands_of, step_at, varies_along
from .score_forms import Factor, Mask, Scores, readings, through, unscaled
from .softmax_forms import softmax_of

_MOST_OPS = 64  # Between the two products.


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


def _replace(last: graph.MatmulOp) -> bool:
    weights = _weights_of(last)
    softmax = softmax_of(weights, partial(through, may_narrow=True))
    if softmax is None or not _lies_in_rows(last.rhs, -1):
        return False
    for scores in readings(softmax.scores):
        fits = scores.shape == type_of(weights).shape and scores.key_batches == type_of(last.rhs).shape[:-2]
        if fits and _is_legal(scores, last) and _lies_in_rows(scores.product.rhs, -2):
            last.result.replace_all_uses_with(_attend(scores, softmax.guard, last))
            return True
    return False


def _weights_of(last: graph.MatmulOp) -> SSAValue:
    """The left operand, before any view that only renames its last size to one that is asserted to be equal."""
    if not isinstance(view := last.lhs.owner, graph.ViewOp) or last.parent is None:
        return last.lhs
    shape, own, at = view.type.shape, type_of(view.source).shape, coordinates(view.type.shape)
    if shape[:-1] != own[:-1] or view.map.data(at) != at:
        return last.lhs
    asserts = (op for op in last.parent.ops if isinstance(op, graph.AssertOp) and op.relation.data == "==")
    return view.source if any({op.lhs.data, op.rhs.data} == {shape[-1], own[-1]} for op in asserts) else last.lhs


def _is_legal(scores: Scores, last: graph.MatmulOp) -> bool:
    first, masks = scores.product, scores.masks
    inside = _ops_between(first, last)
    others = [last.rhs, *(factor.spread.result for factor in scores.factors), *(mask.tensor for mask in masks)]
    if inside is None or any(x.owner in inside for x in others):
        return False
    # Casts go only if they keep the precision of the products. The kernel's own is that of `sum_type`.
    dtypes = {op.type.dtype for op in inside} - {DType.bool}
    sum_type = last.type.dtype.accumulator
    if not sum_type.is_float or not dtypes <= {last.type.dtype, sum_type}:
        return False
    # Two masks are added to each other first, which in 16 bits would round too much.
    added = [mask.rounded_to or type_of(mask.tensor).dtype for mask in masks if mask.fill is None]
    if len(added) > 1 and set(added) != {sum_type}:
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


def _attend(scores: Scores, guard: str | None, last: graph.MatmulOp) -> SSAValue:
    first, dtype = scores.product, last.type.dtype
    rows, key_rows = _heads_of(scores)
    keys, size, value_size = scores.shape[-1], first.depth, last.type.shape[-1]
    (q, query_scale), (k, key_scale) = unscaled(first.lhs), unscaled(first.rhs)
    if stretch := scores.stretch:
        to_source, (*batches, height, _) = stretch.map.data, scores.shape
        q = view_before(last, q, (*batches, height, size), lambda at: (*to_source(at)[:-1], at[-1]))
        k = view_before(last, k, (*batches, size, keys), lambda at: (*to_source(at)[:-2], at[-2], to_source(at)[-1]))
    v = view_before(last, last.rhs, (*scores.key_batches, keys, value_size), lambda at: at)
    q = _queries(last, q, scores.factors, (*rows, size))
    k = _reshape(last, _unwidened(last, k), (*key_rows, size, keys))
    k = view_before(last, k, (*key_rows, keys, size), lambda at: (*at[:2], at[3], at[2]))
    operands = [q, k, _reshape(last, _unwidened(last, v), (*key_rows, keys, value_size))]
    masks = [mask for mask in scores.masks if not _is_causal(mask, (*rows, keys))]
    options = {"scale": scores.scale * query_scale * key_scale, "guard": guard, "causal": masks != [*scores.masks]}
    if masks:
        masks = [replace(mask, tensor=_unwidened(last, mask.tensor)) if mask.rounded_to else mask for mask in masks]
        mask = _joined(last, [replace(mask, tensor=_reshape(last, mask.tensor, (*rows, keys))) for mask in masks])
        operands.append(mask)
        fill = None if masks[0].fill == -math.inf else masks[0].fill
        options |= {"given": ("mask",), "fill": fill, "rounds": type_of(mask).dtype.bits == 16}
    result = TensorAttr.new(TensorType(type_of(q).dtype, (*rows, value_size)))
    attention = graph.AttentionOp.make(operands, [result], **options)
    insert_before(last, attention)
    attention.location = renamed(last, "attention")
    return _reshape(last, _cast(last, attention.result, dtype), last.type.shape)


def _queries(last: graph.MatmulOp, q: SSAValue, factors: Sequence[Factor], shape: Shape) -> SSAValue:
    """The result will have their dtype. Tensor cores need 16 bits, which will do if the result is rounded so anyway."""
    narrow, user = _unwidened(last, q), last.result.get_user_of_unique_use()
    result = user if isinstance(user, graph.MapOp) and operands_of("cast", user.result) else last
    if not factors and type_of(narrow).dtype in (last.type.dtype, result.type.dtype):
        return _reshape(last, narrow, shape)
    q = _cast(last, _reshape(last, q, shape), last.type.dtype.accumulator)
    for factor in factors:
        view, apply = factor.spread, operator.truediv if factor.divides else operator.mul
        spread = _reshape(
            last, view_before(last, view.source, (*view.type.shape[:-1], shape[-1]), view.map.data), shape
        )
        q = insert_before(last, new_map([q, spread], type_of(q), lambda _, pair, apply=apply: apply(*pair)))
    return q


def _unwidened(place: Operation, tensor: SSAValue) -> SSAValue:
    """The 16-bit floats from which a tensor was cast, if it was. The kernel widens them itself."""
    if isinstance(view := tensor.owner, graph.ViewOp):
        source = _unwidened(place, view.source)
        return tensor if source is view.source else view_before(place, source, view.type.shape, view.map.data)
    match operands_of("cast", tensor):
        case (SSAValue() as source,) if type_of(source).dtype.accumulator is type_of(tensor).dtype:
            return source
    return tensor


def _is_causal(mask: Mask, shape: Shape) -> bool:
    """Whether it hides just what `causal` does, which needs no tensor and lets the kernel skip half of the work."""
    at, (*_, queries, keys) = coordinates(shape), shape
    step = step_at(mask.tensor, reshaped(at, shape, type_of(mask.tensor).shape))
    if step is None or mask.fill not in (None, -math.inf):
        return False
    kept, hidden = (0, -math.inf) if mask.fill is None else (not mask.hides, mask.hides)
    behind = at[2] + keys - queries - at[3]
    return step in (Step(behind, kept, hidden), Step(-1 - behind, hidden, kept))


def _heads_of(scores: Scores) -> tuple[Shape, Shape]:
    """`[batch, heads, queries]` and `[batch, key heads]`. The rows of one product may be those of several heads."""
    shape, batches = scores.shape, scores.key_batches
    height = product(shape[len(batches) : -1])
    for each in [*(type_of(mask.tensor).shape for mask in scores.masks), shape]:
        *batch, heads, queries, _ = (1, 1, *each)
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


def _joined(place: Operation, masks: list[Mask]) -> SSAValue:
    """One mask: of bools that keep if all are of bools, and otherwise of numbers to add."""
    if len(masks) == 1 and not masks[0].hides:
        return masks[0].tensor
    dtype = next((type_of(mask.tensor).dtype for mask in masks if mask.fill is None), DType.bool)
    kept, dropped = (True, False) if dtype is DType.bool else (0, -math.inf)

    def element(builder: Builder, elements: list[Scalar]) -> Scalar:
        joined, hidden = builder.constant(kept, dtype), builder.constant(dropped, dtype)
        for mask, x in zip(masks, elements, strict=True):
            arms = (hidden, joined) if mask.hides else (joined, hidden)
            joined = joined + x if mask.fill is None else builder.select(x, *arms)
        return joined

    result = TensorType(dtype, type_of(masks[0].tensor).shape)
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
