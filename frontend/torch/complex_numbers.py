"""Complex tensors inside a program, as pairs of real ones."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch.fx import Node
from torch.utils._pytree import tree_leaves, tree_map

from ...base.errors import FusileError
from ..graph.creation import zeros_like
from ..graph.elementwise import astype, cos, exp, isinf, maximum, minimum, sin, sqrt, where
from ..graph.value import TensorValue
from .call import Call, Converter

# The operators that only move or add up elements, and so treat both parts alike.
_PARTWISE = frozenset(
    """
    _to_copy _unsafe_view alias cat clone contiguous copy detach expand expand_as flatten flip index index_select
    lift_fresh lift_fresh_copy mean neg permute repeat reshape select select_scatter slice slice_scatter squeeze sum t
    to transpose type_as unflatten unfold unsqueeze view zeros zeros_like
    """.split()  # noqa: SIM905
)
_CONVERTERS: dict[str, Converter] = {}


@dataclass(frozen=True)
class Parts:
    real: Any
    imaginary: Any


def complex_operator(*names: str) -> Callable[[Converter], Converter]:
    """Like `operator`, for the calls that take or give complex numbers."""

    def register(convert: Converter) -> Converter:
        _CONVERTERS.update({f"aten::{name}": convert for name in names})
        return convert

    return register


def is_complex(node: Node) -> bool:
    """Whether a call takes or gives complex numbers."""
    values = tree_leaves([each.meta.get("val") for each in (node, *node.all_input_nodes)] + [*node.args])
    return any(isinstance(x, complex) or (isinstance(x, torch.Tensor) and x.is_complex()) for x in values)


def for_complex(call: Call, convert: Converter) -> Converter:
    target: Any = call.node.target
    if target._schema.name in _CONVERTERS:
        return _CONVERTERS[target._schema.name]
    reinterprets = (target._opname, target._overloadname) == ("view", "dtype")
    if target.namespace == "aten" and target._opname in _PARTWISE and call.result.is_complex() and not reinterprets:
        return functools.partial(_partwise, convert)
    raise FusileError(f"{target} is not supported for complex numbers")


def _partwise(convert: Converter, call: Call, *arguments: Any, **keywords: Any) -> Parts:
    def imaginary(x: Any) -> Any:
        return x.imaginary if isinstance(x, Parts) else zeros_like(x) if isinstance(x, TensorValue) else x

    count = 1 if "index" in call.node.target._opname else len(arguments)  # type: ignore
    real = tree_map(lambda x: x.real if isinstance(x, Parts) else x, arguments)
    others = (*tree_map(imaginary, arguments[:count]), *arguments[count:])
    return Parts(convert(call, *real, **keywords), convert(call, *others, **keywords))


def _parts(call: Call, *values: Any) -> Sequence[Any]:
    """The two parts of each tensor or number, in the result's precision."""
    pairs = [
        x if isinstance(x, Parts) else Parts(x.real, x.imag) if isinstance(x, complex) else Parts(x, 0) for x in values
    ]
    return [astype(part, call.dtype) for pair in pairs for part in (pair.real, pair.imaginary)]


@complex_operator("mul")
def multiply(call: Call, x: Any, y: Any) -> Parts:
    a, b, c, d = _parts(call, x, y)
    return Parts(a * c - b * d, a * d + b * c)


@complex_operator("div")
def divide(call: Call, x: Any, y: Any, **_: Any) -> Parts:
    a, b, c, d = _parts(call, x, y)
    size = _magnitude(c, d)  # Its square might overflow.
    c, d = c / size, d / size
    return Parts((a * c + b * d) / size, (b * c - a * d) / size)


@complex_operator("add", "sub")
def add(call: Call, x: Any, y: Any, alpha: Any = 1) -> Parts:
    sign = 1 if call.node.target._opname == "add" else -1  # type: ignore
    a, b, c, d = _parts(call, x, y if isinstance(alpha, int) and alpha == 1 else multiply(call, y, alpha))
    return Parts(a + sign * c, b + sign * d)


@complex_operator("exp")
def exponential(_: Call, x: Parts) -> Parts:
    return Parts(exp(x.real) * cos(x.imaginary), exp(x.real) * sin(x.imaginary))


@complex_operator("abs")
def absolute(_: Call, x: Parts) -> TensorValue:
    return _magnitude(x.real, x.imaginary)


def _magnitude(x: TensorValue, y: TensorValue) -> TensorValue:
    large, small = maximum(abs(x), abs(y)), minimum(abs(x), abs(y))
    return where((large == 0) | isinf(large), large, large * sqrt(1 + (small / large) ** 2))
