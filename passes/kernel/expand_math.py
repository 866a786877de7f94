"""Replace what LLVM would leave to the C library, or cannot do, with our own vector code.

    %y = math.exp %x      ==>      range reduction, a polynomial, and a scale by a power of two

16-bit floats are widened for each operation and rounded after it.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation
from xdsl.passes import ModulePass

from ...base.dtypes import DType, integer_type
from ...base.target import Target
from ...ir import kernel
from ...ir.attributes import scalar_of
from ...ir.builder import Builder, Scalar
from ...ir.provider import provider_of
from ...ir.scalar_ops import CastOp
from ...ir.scalar_table import primitive_of
from ...ir.structure import replace
from .math import EXPANSIONS
from .math.narrow_floats import convert, is_native_cast
from .math.remainder import fmod


@dataclass(frozen=True)
class ExpandMath(ModulePass):
    name = "expand-math"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        target = provider_of(ctx).target
        for code in kernel.kernels_of(op).values():
            builder = Builder(code.block)
            for inner in list(code.walk()):
                if _needs_expansion(inner, target):
                    builder.move_to(inner)
                    replace(inner, [_expand(builder, inner, target).ssa])


def _needs_expansion(op: Operation, target: Target) -> bool:
    if isinstance(op, CastOp):
        return not is_native_cast(op.source.data, op.target.data, target)
    if (found := primitive_of(op)) is None:
        return False
    dtype, _ = scalar_of(op.operands[0])
    return _expansion(found[0].name, dtype, target) is not None or dtype.accumulator is not dtype


def _expansion(name: str, dtype: DType, target: Target) -> Callable[..., Scalar] | None:
    return fmod if name == "fmod" and dtype.is_float and target.is_gpu else EXPANSIONS.get(name)


def _expand(builder: Builder, op: Operation, target: Target) -> Scalar:
    dtype, lanes = scalar_of(op.operands[0])
    if isinstance(op, CastOp):
        return convert(builder.scalar(op.value, op.source.data, lanes), op.target.data, target)
    primitive, unsigned = primitive_of(op) or (None, False)
    assert primitive is not None
    dtype = integer_type(dtype.bits, signed=False) if unsigned else dtype
    operands = [convert(builder.scalar(x, dtype, lanes), dtype.accumulator, target) for x in op.operands]
    expansion = _expansion(primitive.name, dtype, target)
    result = expansion(*operands) if expansion else builder.apply(primitive.name, *operands)
    return result if result.dtype is DType.bool else convert(result, dtype, target)
