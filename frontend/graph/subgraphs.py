"""Functions that are compiled once however often a graph calls them."""

from __future__ import annotations

import functools
import re
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import Any, ParamSpec, TypeVar

import numpy as np
from xdsl.ir import SSAValue

from ...base.dtypes import DType
from ...base.errors import FusileError, error_at_caller
from ...ir import graph
from ...ir.expr import Dim, Symbol
from ...ir.scopes import FreeSymbols
from ..weights.weight import Weight
from .bodies import Body, add_bodies
from .control import NewSizes, call_users, require_valid
from .graph import current_graph
from .nests import Nest, flatten
from .operation import run_operation
from .primitives import add_op, as_tensor, tensor_attr
from .value import BufferValue, TensorValue

P = ParamSpec("P")
R = TypeVar("R")


def subgraph(function: Callable[P, R]) -> Callable[P, R]:
    """Make a function of graph values one that is traced and compiled once for each signature. It can decorate.

    The signature is the types of the tensors and arrays among the arguments, and the values of all other arguments.
    Nothing fuses across the call.
    """
    if not callable(function):
        raise error_at_caller(f"subgraph: expected a function, but got {function!r}")
    name = re.sub(r"\W", "", getattr(function, "__name__", "subgraph")) or "subgraph"

    @functools.wraps(function)
    def call(*args: P.args, **kwargs: P.kwargs) -> R:
        return run_operation(name, lambda: _call(function, name, (args, kwargs)))

    return call


@dataclass(frozen=True)
class _Traced:
    title: str
    outer_values: Sequence[SSAValue]  # Those that the function closes over, and then the operands that bring them in.
    captured: Sequence[SSAValue]
    symbols: set[Symbol]  # Those that it needs from its caller.
    results: Sequence[tuple[DType, Sequence[tuple[Dim, bool]]]]  # For each size, whether only the body knows it.
    nest: Nest

    @property
    def is_in_scope(self) -> bool:
        owner = current_graph()
        return all(map(owner._sees, self.outer_values)) and owner._symbols.keys() >= self.symbols


def _call(function: Callable[..., Any], name: str, arguments: Any) -> Any:
    given, nest = flatten(arguments)
    given = [as_tensor(x) if _is_tensor(x) and not _is_own_buffer(x) else x for x in given]
    signature = function, nest, *map(_signature_of, given)
    known = current_graph()._subgraphs
    if signature not in known or not known[signature].is_in_scope:
        known[signature] = _trace(function, name, given, nest)
    traced: _Traced = known[signature]
    operands = [*(x._ssa for x in given if isinstance(x, TensorValue)), *traced.captured]
    sizes = NewSizes()
    types = [
        tensor_attr(dtype, [sizes[x] if private else x for x, private in shape]) for dtype, shape in traced.results
    ]
    require_valid(types)
    op = graph.CallBodyOp.make(operands, types, callee=traced.title, binds=sizes.all)
    if len(set(op.updated)) < len(op.updated):
        op.drop_all_references()
        raise FusileError("a subgraph can take or close over each buffer only once")
    return traced.nest.filled(add_op(op))


def _is_tensor(value: Any) -> bool:
    return isinstance(value, TensorValue | Weight | np.ndarray) or hasattr(value, "__dlpack__")


def _is_own_buffer(value: Any) -> bool:
    return isinstance(value, BufferValue) and value._graph is current_graph()


def _signature_of(value: Any) -> Hashable:
    if isinstance(value, TensorValue):
        return value._ssa.type, _encoding_of(value._ssa)
    try:
        hash(value)
    except TypeError:
        raise FusileError(f"an argument must be a tensor or hashable, but one is a {type(value).__name__}") from None
    return type(value), repr(value) if isinstance(value, float | np.floating) else value  # 0.0 is not -0.0.


def _encoding_of(value: SSAValue) -> str | None:
    """A body can read quantized weights as blocks only if all its callers give it one kind."""
    while isinstance(value.owner, graph.ViewOp):
        value = value.owner.source
    return value.owner.get("encoding") if isinstance(value.owner, graph.DecodeOp) else None


def _trace(function: Callable[..., Any], name: str, given: Sequence[Any], nest: Nest) -> _Traced:
    with Body([x._ssa.type for x in given if isinstance(x, TensorValue)]) as body:
        arguments = iter(body.arguments)
        args, kwargs = nest.filled(next(arguments) if isinstance(x, TensorValue) else x for x in given)
        with body.open():
            values, result_nest = flatten(call_users(function, *args, **kwargs))
            results = [as_tensor(value) for value in values]
        body.give(results)
        outer_values = body.outer_values()
        (title,), captured = add_bodies([body], [name])
    types = [(x.dtype, [(size, body.is_private(size)) for size in x.shape]) for x in results]
    symbols = FreeSymbols()(body.function)
    return _Traced(title, outer_values, captured, set(symbols), types, result_nest)
