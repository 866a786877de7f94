"""Tensors made from numbers, and numbers taken from tensors."""

from __future__ import annotations

from typing import Any

from ....base.dtypes import DType
from ....ir.expr import Expr
from ...graph import creation
from ...graph.elementwise import astype
from ...graph.primitives import require
from ...graph.sizes import size_from
from ...graph.value import TensorValue
from ...graph.views import reshape
from ..call import Call, operator
from ..symbols import expression_of
from .arithmetic import operand


def _filled(call: Call, value: Any) -> TensorValue:
    return creation.full(call.shape, operand(value, call.dtype), dtype=call.dtype)


@operator("full", "full_like", "fill", "prims::fill")
def full(call: Call, _: Any, value: Any, **__: Any) -> TensorValue:
    return _filled(call, value)


@operator("scalar_tensor", "prims::scalar_tensor")
def scalar_tensor(call: Call, value: Any, **_: Any) -> TensorValue:
    return _filled(call, value)


@operator("empty", "empty_like", "empty_strided", "empty_permuted", "prims::empty_strided", "prims::empty_permuted")
@operator("zeros", "zeros_like", "new_zeros", "new_empty")
def zeros(call: Call, *_: Any, **__: Any) -> TensorValue:
    return _filled(call, 0)


@operator("ones", "ones_like", "new_ones")
def ones(call: Call, *_: Any, **__: Any) -> TensorValue:
    return _filled(call, 1)


@operator("arange")
def arange(call: Call, *bounds: Any, **_: Any) -> TensorValue:
    start, step = (0, 1) if len(bounds) == 1 else (bounds[0], 1) if len(bounds) == 2 else bounds[::2]
    return _progression(call, start, step)


@operator("prims::iota")
def iota(call: Call, _: Any, *, start: Any, step: Any, **__: Any) -> TensorValue:
    return _progression(call, start, step)


def _progression(call: Call, start: Any, step: Any) -> TensorValue:
    (count,) = call.shape
    if isinstance(start, int | Expr) and isinstance(step, int):
        positions = creation.arange(count, dtype=call.dtype if (start, step) == (0, 1) else None)
        return positions if (start, step) == (0, 1) else positions * step + start
    wide = DType.float64 if call.dtype.is_float else DType.int64
    return creation.arange(count, dtype=wide) * operand(step, wide) + operand(start, wide)


@operator("tril")
def tril(_: Call, x: TensorValue, diagonal: Any) -> TensorValue:
    return creation.tril(x, k=diagonal)


@operator("triu")
def triu(_: Call, x: TensorValue, diagonal: Any) -> TensorValue:
    return creation.triu(x, k=diagonal)


@operator("_local_scalar_dense", "item", "prims::item")
def item(_: Call, x: TensorValue) -> TensorValue:
    return reshape(x, ())


@operator("_assert_scalar")
def assert_scalar(call: Call, _: Any, message: str) -> None:
    call.symbols.require(expression_of(call.fake(0)), message)


@operator("_assert_async")
def assert_tensor(_: Call, x: TensorValue, message: str = "the assertion failed") -> None:
    holds = size_from(astype(x, DType.bool))
    require(1, "<=", holds, message.replace("{", "{{").replace("}", "}}"))


@operator("sym_constrain_range", "sym_constrain_range_for_size")
def constrain_range(call: Call, _: Any, *, min: int | None, max: int | None) -> None:
    number = expression_of(call.fake(0))
    least = 0 if min is None and "for_size" in str(call.node.target) else min
    if least is not None:
        call.symbols.require(number >= least, f"the number must be at least {least}")
    if max is not None:
        call.symbols.require(number <= max, f"the number must be at most {max}")


@operator("_assert_tensor_metadata")
def assert_metadata(*_: Any, **__: Any) -> None:
    """The types that it checks were checked when the program was traced."""
