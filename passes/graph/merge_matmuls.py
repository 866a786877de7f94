"""Multiply one tensor by several constant matrices at once, as for attention's queries, keys and values.

    %q = graph.matmul %x, %wq  + %bq             %y = graph.matmul %x, [%wq, %wk]  + [%bq, %bk]
    %k = graph.matmul %x, %wk  + %bk     ==>     %q = graph.view %y (d0, d1) -> (d0, d1)
                                                 %k = graph.view %y (d0, d1) -> (d0, d1 + 64)

No epilogue can follow a slice. So a matmul joins only if those that use it take it as a prologue: not a gate, whose
activation would need a kernel of its own. A weight that has another use stays apart, since it would be stored twice.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Hashable
from dataclasses import dataclass

import numpy as np
from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import BlockArgument, Operation, SSAValue
from xdsl.passes import ModulePass

from ...ir import graph
from ...ir.attributes import TensorAttr, type_of
from ...ir.index_map import coordinates, ravel, unravel
from ...ir.types import TensorType
from .canonicalize import merge_views
from .editing import ConstantMaker, insert_before, new_map, view_before
from .fold_constants import FoldConstants
from .fold_weights import FoldWeights
from .formulas import operands_of
from .fusion.dataflow import final_users
from .weights import Weights


@dataclass(frozen=True)
class MergeMatmuls(ModulePass):
    name = "merge-matmuls"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        weights = _Weights(op)
        families = [each for function in graph.functions_of(op) for each in _families(function, weights)]
        maker = ConstantMaker(op)
        for family in families:
            _merge(family, maker)
        if families:
            for function in graph.functions_of(op):
                merge_views(function)
            FoldConstants().apply(ctx, op)
            FoldWeights().apply(ctx, op)


@dataclass(frozen=True)
class _Sibling:
    matmul: graph.MatmulOp
    result: SSAValue
    bias: SSAValue | None = None  # A constant with an element for each column.


class _Weights(Weights):
    def __init__(self, module: ModuleOp) -> None:
        super().__init__(module)
        ops = (op for function in graph.functions_of(module) for op in function.block.ops)
        self._copies = Counter(op.data.data.name for op in ops if isinstance(op, graph.ConstantOp))

    def is_known(self, value: SSAValue, *, once: bool = False) -> bool:
        """Whether it is a constant whose elements are at hand, and with `once`, that nothing else uses."""
        if once and not value.has_one_use():
            return False
        if isinstance(op := value.owner, graph.ConstantOp):
            data = op.data.data
            return data.array is not None and (not once or data.name is None or self._copies[data.name] == 1)
        if not isinstance(value, BlockArgument) or value not in self.arguments:
            return False
        body = value.block.parent_op()
        assert isinstance(body, graph.Function)
        callers = self.callers(body)
        is_only_arm = len(callers[0].bodies) == 1
        return is_only_arm and all(self.is_known(caller.operands[value.index], once=once) for caller in callers)


def _families(function: graph.Function, weights: _Weights) -> list[list[_Sibling]]:
    families = defaultdict[Hashable, list[_Sibling]](list)
    for op in function.block.ops:
        if not isinstance(op, graph.MatmulOp) or op.lhs.has_one_use() or not op.type.dtype.is_float:
            continue
        if type_of(op.rhs).rank == 2 and weights.is_known(op.rhs, once=True):
            sibling = _with_bias(op, weights)
            if _is_only_loaded(sibling.result):
                families[op.lhs, type_of(op.rhs).dtype].append(sibling)
    return [family for family in families.values() if len(family) > 1]


def _with_bias(matmul: graph.MatmulOp, weights: _Weights) -> _Sibling:
    add = matmul.result.get_user_of_unique_use()
    terms = operands_of("add", add.result) if isinstance(add, graph.MapOp) else ()
    for term in terms:
        if isinstance(add, graph.MapOp) and isinstance(term, SSAValue) and matmul.result in terms:
            bias, at = term, coordinates(matmul.type.shape)
            columns, column = matmul.type.shape[-1], at[-1]
            if isinstance(view := term.owner, graph.ViewOp):
                bias, at = view.source, view.map.data(at)
            if weights.is_known(bias) and type_of(bias).size == columns and ravel(at, type_of(bias).shape) == column:
                return _Sibling(matmul, add.result, bias)
    return _Sibling(matmul, matmul.result)


def _is_only_loaded(value: SSAValue) -> bool:
    """By kernels that take a slice as it is. Attention's also take maps on the way, such as a rotary embedding."""
    return all(isinstance(user, graph.MatmulOp) or _feeds_attention(user) for user in final_users(value))


def _feeds_attention(op: Operation, depth: int = 4) -> bool:
    if depth and isinstance(op, graph.MapOp | graph.ConcatOp):
        return all(_feeds_attention(user, depth - 1) for user in final_users(op.result))
    return isinstance(op, graph.AttentionOp | graph.CacheAppendOp)


def _merge(family: list[_Sibling], maker: ConstantMaker) -> None:
    first = family[0].matmul
    *rows, _ = first.type.shape
    dtype, widths = first.type.dtype, [sibling.matmul.type.shape[-1] for sibling in family]
    whole = TensorType(dtype, (*rows, sum(widths)))

    def early(constant: SSAValue) -> SSAValue:
        """A later sibling's constants may be defined after the first."""
        return insert_before(first, op.clone(), op) if isinstance(op := constant.owner, graph.ConstantOp) else constant

    def joined(parts: list[SSAValue]) -> SSAValue:
        part = type_of(parts[0])
        result = TensorAttr.new(TensorType(part.dtype, (*part.shape[:-1], whole.shape[-1])))
        return insert_before(first, graph.ConcatOp.make(parts, [result], axis=part.rank - 1))

    def bias_of(sibling: _Sibling) -> SSAValue:
        shape = sibling.matmul.type.shape[-1:]
        if sibling.bias is None:
            # Unlike +0, it leaves every number as it is. It is stored, since nothing folds to more than its constants.
            zeros = np.full(int(shape[0]), -0.0, dtype.numpy)
            return insert_before(first, maker.make(zeros, TensorType(dtype, shape), "no_bias"))
        own = type_of(sibling.bias).shape
        return view_before(first, early(sibling.bias), shape, lambda at: unravel(at[0], own))

    matrix = joined([early(sibling.matmul.rhs) for sibling in family])
    merged = insert_before(first, graph.MatmulOp.make([first.lhs, matrix], [TensorAttr.new(whole)]))
    if adds := [graph.producer(sibling.result) for sibling in family if sibling.bias is not None]:
        biases = view_before(first, joined([*map(bias_of, family)]), whole.shape, lambda at: at[-1:])
        merged = insert_before(first, new_map([merged, biases], whole, lambda _, pair: pair[0] + pair[1]), adds[0])
    for number, sibling in enumerate(family):
        start = sum(widths[:number])
        part = view_before(first, merged, sibling.matmul.type.shape, lambda at, x=start: (*at[:-1], at[-1] + x))
        sibling.result.replace_all_uses_with(part)
