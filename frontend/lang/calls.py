"""What a call in a kernel calls: a function with its control flow rewritten, or a built-in's run-time twin."""

from __future__ import annotations

import functools
import math
import types
from collections.abc import Callable
from typing import Any

from ...base.dtypes import DType
from ...base.errors import FusileError
from ...ir.builder import Scalar
from . import functions
from .loops import Range
from .source import with_staged_control_flow
from .state import is_tracing


def _extremum(combine: Callable[..., Any]) -> Callable[..., Any]:
    return lambda *values: combine(*(values[0] if len(values) == 1 else values))


def _to_integer(rounding: Callable[[Any], Any]) -> Callable[[Scalar], Scalar]:
    return lambda x: rounding(x).astype(DType.int64)


def _no_print(*_: Any, **__: Any) -> None:
    raise FusileError("print cannot show a run-time value; store it to an output instead")


_SAME_NAME = "sqrt exp expm1 erf pow log log1p log2 log10 sin cos tan asin acos atan atan2 sinh cosh tanh asinh acosh atanh copysign fmod"

# Used in place of the key when an argument is a run-time value.
_TWINS: dict[Any, Callable[..., Any]] = {
    min: _extremum(functions.minimum),
    max: _extremum(functions.maximum),
    int: lambda x: x.astype(DType.int64),
    float: lambda x: x if x.dtype.is_float else x.builder.convert(x, DType.float64, x.lanes, weak=True),
    bool: lambda x: x.astype(DType.bool),
    divmod: lambda a, b: (a // b, a % b),
    print: _no_print,
    round: _to_integer(functions.round),
    math.floor: _to_integer(functions.floor),
    math.ceil: _to_integer(functions.ceil),
    math.trunc: _to_integer(functions.trunc),
    math.fabs: abs,
    math.isnan: lambda x: x != x,
    math.isinf: lambda x: abs(x) == math.inf,
    math.isfinite: lambda x: abs(x) < math.inf,
    **{getattr(math, name): getattr(functions, name) for name in _SAME_NAME.split()},
}


def _is_staged(value: Any) -> bool:
    return isinstance(value, Scalar) or (isinstance(value, tuple | list) and any(isinstance(x, Scalar) for x in value))


def _call_builtin(function: Any, *args: Any, **kwargs: Any) -> Any:
    if function in (min, max):  # A generator can only be looked at once.
        args = (list(args[0]),) if len(args) == 1 else args
    return (_TWINS[function] if any(map(_is_staged, args)) else function)(*args, **kwargs)


def converted(function: Any) -> Any:
    """The callable that means, in a kernel, what `function` means in Python."""
    if function is range and is_tracing():
        return lambda *bounds: Range.of(bounds)
    if isinstance(function, types.FunctionType):
        return with_staged_control_flow(function)
    if isinstance(function, types.MethodType):
        return types.MethodType(converted(function.__func__), function.__self__)
    if isinstance(function, functools.partial):
        return functools.partial(converted(function.func), *function.args, **function.keywords)
    if isinstance(function, types.BuiltinFunctionType | type):
        return functools.partial(_call_builtin, function) if function in _TWINS else function
    call = getattr(type(function), "__call__", None)  # noqa: B004 - the method itself is wanted
    return types.MethodType(converted(call), function) if isinstance(call, types.FunctionType) else function
