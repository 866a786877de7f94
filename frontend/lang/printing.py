"""`print` as the kernel runs. An f-string leaves a marker for each run-time value, which `print` finds again."""

from __future__ import annotations

import re
from typing import Any

from ...base.dtypes import DType
from ...base.errors import FusileError
from ...ir import kernel
from ...ir.builder import Scalar
from ...ir.builder.scalar import FORMAT_MARK
from .state import builder, current

_MOST_VALUES = 32  # Of CUDA's printf.
_SPECIFICATION = re.compile(r"([-+ #0-9.]*)([dxefg]?)")


def print_in_kernel(*values: Any, sep: str = " ", end: str = "\n", **options: Any) -> None:
    text = sep.join(map(_text, values)) + end
    if FORMAT_MARK not in text and current().grid is None:
        return print(text, end="", **options)  # It shows nothing that is not known now.
    if "file" in options:
        raise FusileError("a kernel prints to standard output only")
    into, pattern, operands = builder(), "", []
    for number, piece in enumerate(text.split(FORMAT_MARK)):
        if number % 2 == 0:
            pattern += piece.replace("%", "%%")
            continue
        value, specification = into.formatted[int(piece)]
        conversion, dtype = _conversion(value.dtype, specification)
        pattern += conversion if value.lanes == 1 else f"[{', '.join([conversion] * value.lanes)}]"
        operands += [into.lane(value.astype(dtype), lane).ssa for lane in range(value.lanes)]
    if len(operands) > _MOST_VALUES:
        raise FusileError(f"one print takes at most {_MOST_VALUES} run-time numbers, not {len(operands)}")
    into.insert(kernel.PrintOp.make(operands, pattern=pattern))


def _text(value: Any) -> str:
    if type(value) in (tuple, list):
        inner = ", ".join(repr(item) if isinstance(item, str) else _text(item) for item in value)
        return f"[{inner}]" if isinstance(value, list) else f"({inner}{',' * (len(value) == 1)})"
    return format(value) if isinstance(value, Scalar) else str(value)


def _conversion(dtype: DType, specification: str) -> tuple[str, DType]:
    if not (match := _SPECIFICATION.fullmatch(specification)) or (dtype.is_float and match[2] in ("d", "x")):
        raise FusileError(
            f"a run-time {dtype} cannot be printed as {specification!r}; use a width, a precision and d, x, e, f or g"
        )
    flags, kind = match.groups()
    if dtype.is_float or kind in ("e", "f", "g"):
        digits = "" if specification else ".17" if dtype is DType.float64 else ".9"  # Enough to tell any two apart.
        return f"%{flags}{digits}{kind or 'g'}", DType.float64
    return f"%{flags}ll{'x' if kind == 'x' else 'u' if dtype.is_unsigned else 'd'}", DType.int64
