"""Fold the scaling and shifting of a convolution's channels, as by a bias and a batch norm, into its constants.

    %a = graph.conv %x, %w
    %b = graph.map %a, %bias { add }             %a = graph.conv %x, (%w * %scale)
    %c = graph.map %b, %scale { multiply }  ==>  %d = graph.map %a, (%bias * %scale + %shift) { add }
    %d = graph.map %c, %shift { add }

It changes the rounding, so it leaves 16-bit floats alone, and any case where a constant would overflow or underflow.
It stops at a shift that undoes the one before, since `(x + big) - big` is a way to round.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import SSAValue
from xdsl.passes import ModulePass

from ...base.arrays import Array, aligned_zeros
from ...base.deferred import Deferred
from ...base.dtypes import DType
from ...ir import graph
from ...ir.attributes import type_of
from ...ir.expr import evaluate, leaves
from ...ir.index_map import IndexMap, parameter
from ...ir.scalar_table import primitive_of
from ...ir.structure import remove_unused
from ...ir.types import TensorType
from .editing import ConstantMaker, insert_before, new_map

_Step = tuple[graph.MapOp, str, Array]


@dataclass(frozen=True)
class FoldBatchNorm(ModulePass):
    name = "fold-batch-norm"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        for function in graph.functions_of(op):
            convs = [inner for inner in function.block.ops if isinstance(inner, graph.ConvOp)]
            if convs:
                maker = ConstantMaker(op)
                with np.errstate(all="ignore"):
                    for conv in convs:
                        _fold(conv, maker)
                remove_unused(function)


def _fold(conv: graph.ConvOp, maker: ConstantMaker) -> None:
    weights, dtype = _elements(conv.weights), conv.type.dtype
    if weights is None or dtype not in (DType.float32, DType.float64):
        return
    scale, shift, end = np.ones(len(weights)), np.zeros(len(weights)), None
    for step, name, terms in _until_one_is_undone(list(_steps_after(conv.result))):
        if name in ("multiply", "divide"):
            scale, shift = (scale * terms, shift * terms) if name == "multiply" else (scale / terms, shift / terms)
            continue
        shift = shift + terms
        if end or (scale != 1).any():  # It ends with a shift, since scaling alone must keep the sign of a zero.
            end = step, scale, shift
    if end is None:
        return
    last, scale, shift = end
    scaled, bias = _scaled(weights, scale), aligned_zeros(shift.shape, dtype.numpy)
    bias[...] = shift
    tiny = np.finfo(dtype.numpy).tiny
    if (
        not (np.isfinite(scaled).all() and np.isfinite(bias).all())
        or ((abs(scaled) < tiny) > (abs(weights) < tiny)).any()
    ):
        return
    source = conv.weights.owner
    assert isinstance(source, graph.ConstantOp)
    if isinstance(unscaled := source.data.data.deferred_elements(source.type), Deferred):  # Other graphs may share it.
        scaled = Deferred("scale channels", dtype.numpy, weights.shape, _scaled, [unscaled, scale])
    # Any transform for Winograd's method is of the old filters, so it goes too.
    conv.operands = [conv.source, insert_before(conv, maker.make(scaled, type_of(conv.weights), "scaled"))]
    biases = insert_before(last, maker.make(bias, TensorType(dtype, bias.shape), "shifted"))
    spread = graph.ViewOp.make([biases], conv.result_types, map=IndexMap(conv.type.rank, (parameter(1).expr,)))
    add = new_map([conv.result, insert_before(last, spread)], conv.type, lambda _, pair: pair[0] + pair[1])
    last.result.replace_all_uses_with(insert_before(last, add))


def _scaled(weights: Array, scale: Array) -> Array:
    scaled = aligned_zeros(weights.shape, weights.dtype)
    return np.multiply(weights, scale.reshape(-1, *[1] * (weights.ndim - 1)), out=scaled, casting="same_kind")


def _until_one_is_undone(steps: list[_Step]) -> list[_Step]:
    for number, ((_, name, terms), (_, next_name, next_terms)) in enumerate(pairwise(steps)):
        if name == next_name == "add" and terms.any() and (terms == -next_terms).all():
            return steps[:number]
    return steps


def _steps_after(value: SSAValue) -> Iterator[_Step]:
    """The maps that follow one another from a value, each with one operation and its constant for every channel."""
    while isinstance(op := value.get_user_of_unique_use(), graph.MapOp) and len(op.inputs) == 2:
        *body, end = op.block.ops
        found = primitive_of(body[0]) if len(body) == 1 and end.operands[0].owner is body[0] else None
        if found is None or set(body[0].operands) != set(op.block.args):
            return
        name, place = found[0].name, op.inputs.index(value)
        comes_first = body[0].operands[0] is op.block.args[place]
        terms = _per_channel(op.inputs[1 - place])
        if terms is None or not (name in ("add", "multiply") or (name in ("subtract", "divide") and comes_first)):
            return
        yield (op, "add", -terms) if name == "subtract" else (op, name, terms)
        value = op.result


def _per_channel(value: SSAValue) -> Array | None:
    """The elements along axis 1 of a constant that varies along no other."""
    view, (batch, channels, *space) = value.owner, type_of(value).shape
    if not isinstance(view, graph.ViewOp):
        elements = _elements(value) if all(size == 1 for size in (batch, *space)) else None
        return None if elements is None else elements.reshape(-1).astype(np.float64)
    source = _elements(view.source)
    if source is None or not leaves(*view.map.data.results) <= {parameter(1)}:
        return None
    at = tuple(evaluate(result, {parameter(1): np.arange(int(channels))}) for result in view.map.data.results)
    return np.broadcast_to(source[at], int(channels)).astype(np.float64)


def _elements(value: SSAValue) -> Array | None:
    op = value.owner
    if isinstance(op, graph.ConstantOp) and op.data.data.array is not None:
        return op.data.data.elements(op.type)
    return None
