"""What a call in a kernel calls: a function with its control flow rewritten, or a built-in's run-time twin."""

from __future__ import annotations

import functools
import math
import operator
import types
from collections.abc import Callable, Iterable
from typing import Any

from ...base.dtypes import DType
from ...base.errors import FusileError
from ...ir.builder import Scalar
from . import functions
from .lists import TensorTable
from .loops import Range
from .printing import print_in_kernel
from .source import is_users_class, with_staged_control_flow
from .state import is_tracing


def _extremum(combine: Callable[..., Any]) -> Callable[..., Any]:
    return lambda *values: combine(*(values[0] if len(values) == 1 else values))


def _to_integer(rounding: Callable[[Any], Any]) -> Callable[[Scalar], Scalar]:
    return lambda x: rounding(x).astype(DType.int64)


_SAME_NAME = (
    "sqrt exp expm1 erf pow log log1p log2 log10 sin cos tan asin acos atan atan2 sinh cosh tanh asinh acosh atanh "
    "copysign fmod"
)

# Used in place of the key when an argument is a run-time value.
_TWINS: dict[Any, Callable[..., Any]] = {
    min: _extremum(functions.minimum),
    max: _extremum(functions.maximum),
    int: lambda x: x.astype(DType.int64),
    float: lambda x: x if x.dtype.is_float else x.builder.convert(x, DType.float64, x.lanes, weak=True),
    bool: lambda x: x.astype(DType.bool),
    divmod: lambda a, b: (a // b, a % b),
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
    if not any(map(_is_staged, args)):
        return function(*args, **kwargs)
    if kwargs or (function is round and len(args) > 1):
        raise FusileError(f"{function.__name__} takes no options when it is given a run-time value")
    return _TWINS[function](*args)


def _look_up(table: dict[Any, Any], key: Any, default: Any = None) -> Any:
    """`dict.get`, which would take a run-time number for a key that is not there."""
    if isinstance(key, Scalar) and any(isinstance(each, int | float) for each in table):
        key.__index__()
    return table.get(key, default)


def _search(wanted: bool, values: Iterable[Any]) -> Any:
    """`any` looks for a true value and `all` for a false one. Both stop at the first."""
    from .control import choose

    rest = iter(values)
    for value in rest:
        if isinstance(value, Scalar):
            arms = (lambda: wanted, lambda: _search(wanted, rest))
            return choose(value, *(arms if wanted else reversed(arms)))
        if bool(value) is wanted:
            return wanted
    return not wanted


def contains(item: Any, container: Any) -> Any:
    """`item in container`."""
    if isinstance(container, Range):
        return container.holds(item)
    if not isinstance(item, Scalar) and not _is_staged(container):
        return item in container
    return functools.reduce(operator.or_, (item == each for each in container), False)


# Used in place of the key, whatever the arguments.
_REPLACEMENTS: dict[Any, Callable[..., Any]] = {
    any: functools.partial(_search, True),
    all: functools.partial(_search, False),
    range: lambda *bounds: Range.of(bounds) if is_tracing() else range(*bounds),
    len: lambda sized: sized.length if isinstance(sized, TensorTable) else len(sized),
    print: lambda *values, **options: (print_in_kernel if is_tracing() else print)(*values, **options),
    map: lambda function, *iterables: map(converted(function), *iterables),
    functools.reduce: lambda function, *others: functools.reduce(converted(function), *others),
}


def _construct(kind: Any, /, *args: Any, **kwargs: Any) -> Any:
    made = kind.__new__(kind) if kind.__new__ is object.__new__ else kind.__new__(kind, *args, **kwargs)
    if not isinstance(made, kind):
        return made
    if not hasattr(kind, "__post_init__"):
        converted(made.__init__)(*args, **kwargs)
        return made
    # A dataclass's own __init__ has no source, and finds __post_init__ through the object's class.
    hook = {"__slots__": (), "__post_init__": converted(kind.__post_init__), "__module__": kind.__module__}
    object.__setattr__(made, "__class__", type(kind)(kind.__name__, (kind,), hook))
    converted(made.__init__)(*args, **kwargs)
    object.__setattr__(made, "__class__", kind)
    return made


class _Staged:
    """An object for the length of one attribute access or subscript, whose code then runs as kernel code."""

    __slots__ = ("target",)

    def __init__(self, target: Any) -> None:
        self.target = target

    def __getattribute__(self, name: str) -> Any:
        target = _target_of(self)
        member = getattr(type(target), name, None)
        return converted(member.fget)(target) if type(member) is property else getattr(target, name)

    def __getitem__(self, key: Any) -> Any:
        return converted(_target_of(self).__getitem__)(key)

    def __setitem__(self, key: Any, value: Any) -> None:
        converted(_target_of(self).__setitem__)(key, value)

    def __delitem__(self, key: Any) -> None:
        del _target_of(self)[key]


def _target_of(proxy: _Staged) -> Any:
    return object.__getattribute__(proxy, "target")


def staged(value: Any) -> Any:
    """What stands for `value` in `value.name` and `value[key]`."""
    return _Staged(value) if is_users_class(type(value)) and not isinstance(value, type) else value


def _has_users_constructor(kind: Any) -> bool:
    plain_call = type(kind).__call__ is type.__call__
    return plain_call and is_users_class(kind) and isinstance(kind.__init__, types.FunctionType)


def converted(function: Any) -> Any:
    """The callable that means, in a kernel, what `function` means in Python."""
    if isinstance(function, types.FunctionType):
        return with_staged_control_flow(function)
    if isinstance(function, types.MethodType):
        return types.MethodType(converted(function.__func__), function.__self__)
    if isinstance(function, functools.partial):
        return functools.partial(converted(function.func), *function.args, **function.keywords)
    if isinstance(function, types.BuiltinFunctionType | type):
        if function.__name__ == "get" and isinstance(table := getattr(function, "__self__", None), dict):
            return functools.partial(_look_up, table)
        if function in _TWINS:
            return functools.partial(_call_builtin, function)
        if isinstance(function, type) and _has_users_constructor(function):
            return functools.partial(_construct, function)
        return _REPLACEMENTS.get(function, function)
    call = getattr(type(function), "__call__", None)  # noqa: B004 - the method itself is wanted
    return types.MethodType(converted(call), function) if isinstance(call, types.FunctionType) else function
