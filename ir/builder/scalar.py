"""A run-time number, with Python's operators."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeAlias

from xdsl.ir import SSAValue

from ...base.dtypes import DType, Number
from ...base.errors import FusileError
from ..expr import Expr

if TYPE_CHECKING:
    from .control import Builder
    from .core import Scope

FORMAT_MARK = "\ue000"  # A character that is reserved for private use.


def _forward(method: str, *name: str) -> Callable[[Scalar, Any], Scalar]:
    return lambda self, other: getattr(self.builder, method)(*name, self, other)


def _reflected(method: str, *name: str) -> Callable[[Scalar, Any], Scalar]:
    return lambda self, other: getattr(self.builder, method)(*name, other, self)


class Scalar:
    """A number that is known only at run time, or one such number for each lane of a vector.

    An index keeps its integer expression in `expr`, and becomes an op only when arithmetic needs its value.
    A *weak* scalar began as a Python number, and like one takes the type of whatever it meets.
    """

    __slots__ = ("_ssa", "builder", "dtype", "expr", "lanes", "scope", "weak")
    __array_ufunc__ = None

    def __init__(
        self,
        builder: Builder,
        ssa: SSAValue | None,
        dtype: DType,
        lanes: int = 1,
        *,
        expr: Expr | None = None,
        weak: bool = False,
    ) -> None:
        self.builder, self._ssa, self.dtype, self.lanes, self.expr, self.weak = builder, ssa, dtype, lanes, expr, weak
        self.scope: Scope = builder.scope

    @property
    def ssa(self) -> SSAValue:
        if self._ssa is None:
            assert self.expr is not None
            return self.builder.materialize(self.expr)
        if not self.scope.is_open:
            raise FusileError("this value was computed inside a run-time branch or loop, and cannot be used after it")
        return self._ssa

    def __repr__(self) -> str:
        lanes = f" x {self.lanes}" if self.lanes > 1 else ""
        return f"<run-time {self.dtype}{lanes}{'' if self.expr is None else f': {self.expr}'}>"

    def __format__(self, specification: str) -> str:
        """A marker, which `print` in a kernel replaces by the value."""
        self.builder.formatted.append((self, specification))
        return f"{FORMAT_MARK}{len(self.builder.formatted) - 1}{FORMAT_MARK}"

    def astype(self, dtype: DType) -> Scalar:
        """Convert, as `ops.astype` does."""
        return self.builder.cast(self, DType.of(dtype))

    def bitcast(self, dtype: DType) -> Scalar:
        """The same bits as another dtype of the same width."""
        return self.builder.bitcast(self, DType.of(dtype))

    __add__, __radd__ = _forward("apply", "add"), _reflected("apply", "add")
    __sub__, __rsub__ = _forward("apply", "subtract"), _reflected("apply", "subtract")
    __mul__, __rmul__ = _forward("apply", "multiply"), _reflected("apply", "multiply")
    __truediv__, __rtruediv__ = _forward("divide"), _reflected("divide")
    __floordiv__, __rfloordiv__ = _forward("floor_divide"), _reflected("floor_divide")
    __mod__, __rmod__ = _forward("remainder"), _reflected("remainder")
    __pow__, __rpow__ = _forward("power"), _reflected("power")
    __and__, __rand__ = _forward("apply", "and"), _reflected("apply", "and")
    __or__, __ror__ = _forward("apply", "or"), _reflected("apply", "or")
    __xor__, __rxor__ = _forward("apply", "xor"), _reflected("apply", "xor")
    __lshift__, __rlshift__ = _forward("apply", "left_shift"), _reflected("apply", "left_shift")
    __rshift__, __rrshift__ = _forward("apply", "right_shift"), _reflected("apply", "right_shift")
    __lt__, __le__ = _forward("compare", "less"), _forward("compare", "less_equal")
    __gt__, __ge__ = _forward("compare", "greater"), _forward("compare", "greater_equal")
    __eq__: Any = _forward("compare", "equal")
    __ne__: Any = _forward("compare", "not_equal")
    __hash__ = object.__hash__

    def __neg__(self) -> Scalar:
        return self.builder.apply("negative", self) if self.dtype.is_float else 0 - self

    def __pos__(self) -> Scalar:
        return self

    def __abs__(self) -> Scalar:
        return self if self.dtype.is_unsigned else self.builder.apply("abs", self)

    def __invert__(self) -> Scalar:
        return self ^ (-1 if self.dtype.is_signed or self.dtype.is_float else self.dtype.highest)

    def _unknown_until_run_time(self) -> Any:  # Not NoReturn, or type checkers would refuse `if` in a kernel.
        raise FusileError(
            f"Python needs a number here, but this {self.dtype} is not known until the kernel runs; "
            "use the functions in fusile.lang, from code whose source Python can find"
        )

    __bool__ = __int__ = __float__ = __index__ = _unknown_until_run_time


Index: TypeAlias = Scalar | int
"""An integer that is known at compile time or only at run time: a size, a coordinate or a loop counter."""
Operand: TypeAlias = Scalar | Number | Expr
