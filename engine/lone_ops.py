"""Custom ops for the interpreter: each is compiled alone, so that nothing is fused into it."""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence

import numpy as np
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block, SSAValue

from ..base.arrays import Array
from ..base.dtypes import DType
from ..codegen.machine import host_target
from ..frontend.lang.op import Op
from ..ir import graph
from ..ir.attributes import BufferAttr, ShapedAttr, TensorAttr, type_of
from ..ir.expr import Symbol
from ..ir.locations import inherit
from ..ir.structure import structure_of
from ..ir.types import TensorType
from ..passes.pipeline import with_checks
from ..runtime.tensor import Tensor
from .loading import build_model
from .model import Model
from .sources import Source


class LoneOps:
    """The interpreter's `run_custom`. One compilation serves an op at every size."""

    def __init__(self, custom_ops: Mapping[str, Op]) -> None:
        self._custom_ops = custom_ops
        self._models: dict[Hashable, Model] = {}

    def __call__(self, op: graph.CallOp, operands: Sequence[Array], sizes: Mapping[Symbol, int]) -> list[Array]:
        symbols = graph.symbols_in(op)
        function = _alone(op, symbols)
        key = structure_of(function)
        if key not in self._models:
            # Random data may send an op out of bounds, and on one thread its atomics always come in the same order.
            source = Source(ModuleOp([function]), self._custom_ops)
            self._models[key] = build_model(source, host_target(), 1, with_checks(None))
        arrays = [*operands, *(np.empty((sizes[symbol], 0), np.bool_) for symbol in symbols)]
        return [result.to_numpy() for result in self._models[key].execute(*map(Tensor.from_numpy, arrays))]


def _alone(op: graph.CallOp, symbols: Sequence[Symbol]) -> graph.FuncOp:
    """A model of one op. Its operands need not determine the symbols, so an empty input brings in each of those."""
    sizes = [TensorAttr.new(TensorType(DType.bool, [symbol.expr, 0])) for symbol in symbols]
    block = Block(arg_types=[*map(_row_major, op.operands), *sizes])
    call = type(op).make(
        block.args[: len(op.operands)],
        [_row_major(result) for result in op.results],
        **{name: op.get(name) for name in op.properties if name != "kernel"},
    )
    block.add_ops([inherit(call, op), graph.OutputOp.make(call.results)])
    inputs, outputs = (tuple(map(str, range(len(values)))) for values in (block.args, call.results))
    return graph.FuncOp.make(body=block, title=op.op_name, inputs=inputs, outputs=outputs)


def _row_major(value: SSAValue) -> ShapedAttr:
    kind = BufferAttr if isinstance(value.type, BufferAttr) else TensorAttr
    return kind.new(TensorType(type_of(value).dtype, type_of(value).shape))
