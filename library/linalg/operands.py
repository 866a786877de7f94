"""What the matmul takes, and how it wants it."""

from __future__ import annotations

from contextlib import suppress

from ...base.dtypes import DType
from ...base.errors import FusileError
from ...frontend.lang import api as lang
from ...ir.types import TensorType
from .tiles import Tiles


def result_type(a: TensorType, b: TensorType) -> TensorType:
    if a.rank < 2 or b.rank < 2:
        raise FusileError(f"matmul takes matrices, but got {a} @ {b}")
    if a.dtype.accumulator is not b.dtype.accumulator or a.dtype is DType.bool:
        raise FusileError(f"matmul takes numbers of one dtype, or float32 and 16-bit floats, but got {a} @ {b}")
    if a.shape[-1] != b.shape[-2]:
        raise FusileError(f"matmul's inner dimensions differ: {a} @ {b}")
    if b.rank > 2 and a.shape[:-2] != b.shape[:-2]:
        raise FusileError(f"matmul's batch dimensions differ: {a} @ {b}; only a lone right-hand matrix is shared")
    return TensorType(a.dtype if a.dtype is b.dtype else DType.float32, [*a.shape[:-1], b.shape[-1]])


def check_operands(out: lang.Ref, a: lang.Ref, b: lang.Ref) -> None:
    for operand in (out, a, b):
        if not isinstance(operand, lang.Ref):
            raise FusileError(f"matmul takes an op's tensors or scratch memory, but got {operand!r}")
    if out is a or out is b:
        raise FusileError("matmul cannot store into one of its operands; use lang.scratch")
    result = result_type(a.type, b.type)
    is_wider = out.dtype.is_float == a.dtype.is_float and out.dtype.bits > result.dtype.bits
    if out.type.shape != result.shape or not (out.dtype is result.dtype or is_wider):
        raise FusileError(f"matmul of {a.type} @ {b.type} gives {result}, and cannot store that into {out.type}")


def pack_if_possible(b: lang.Ref, tiles: Tiles) -> bool:
    """Whether `b` now lies in panels, in bands that make a block's slice contiguous."""
    if not isinstance(b, lang.Input) or not b.is_constant:
        return False
    panels = lang.column_panels(b.shape, tiles.columns, tiles.depth)
    if b.type.layout is None:
        with suppress(FusileError):  # It is too late if the calling op has read it.
            b.pack(panels)
    return b.type.layout == panels
