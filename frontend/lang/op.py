"""`lang.op`: a Python function as an op of the graph."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
from xdsl.ir import Block

from ...base.errors import FusileError, LocatedError, error_at_caller, error_in_traceback, suggest
from ...base.target import Target
from ...ir import kernel
from ...ir.attributes import RefAttr, literal_text
from ...ir.builder import Builder
from ...ir.provider import Signature
from ...ir.types import InvalidType, TensorType
from .calls import converted
from .refs import Input, Output, Ref
from .state import is_tracing, tracing

_by_name: dict[str, Op] = {}


def op(name: str, *, shape: Callable[..., Any] | None = None) -> Callable[[Callable[..., None]], Op]:
    """Make a function an op. It takes its `Output`s, then its `Input`s, then compile-time parameters by keyword.

    `shape` takes the inputs' types and the parameters, and gives the output's type, or a tuple of them.
    """
    if not isinstance(name, str) or not name:
        raise error_at_caller('lang.op needs a name: write @lang.op("name", shape=...)')
    if shape is not None and not callable(shape):
        raise error_at_caller(f"{name}: shape must be a function of the inputs' types, as in shape=lambda x: x")

    def register(function: Callable[..., None]) -> Op:
        _by_name[name] = Op(name, function, shape)
        return _by_name[name]

    return register


def find_op(name: str) -> Op:
    """The op that was last defined under a name."""
    if name not in _by_name:
        raise FusileError(f"there is no op named {name!r}{suggest(str(name), _by_name)}")
    return _by_name[name]


class Op:
    """An op. Call it on graph values to add it to a graph, or on a kernel's tensors to run its code there."""

    def __init__(self, name: str, function: Callable[..., None], shape: Callable[..., Any] | None = None) -> None:
        self.name, self._function, self._shape = name, function, shape
        self.__doc__ = function.__doc__
        declared = inspect.signature(function).parameters.values()
        self._parameters = {each.name: each.default for each in declared if each.kind is each.KEYWORD_ONLY}
        tensors = [each for each in declared if each.kind is not each.KEYWORD_ONLY]
        roles = [getattr(each.annotation, "__name__", str(each.annotation)).rpartition(".")[2] for each in tensors]
        self._outputs = [each.name for each in tensors[: roles.count("Output")]]
        self._inputs = [each.name for each in tensors[len(self._outputs) :]]
        variadic = any(each.kind in (each.VAR_POSITIONAL, each.VAR_KEYWORD) for each in tensors)
        if variadic or not self._outputs or roles != ["Output"] * len(self._outputs) + ["Input"] * len(self._inputs):
            raise error_at_caller(
                f"{name}: annotate the arguments as lang.Output (at least one, first) and lang.Input, "
                "and put compile-time parameters after a *"
            )

    def __repr__(self) -> str:
        return f"<Op {self.name!r}>"

    def __call__(self, *tensors: Any, **parameters: Any) -> Any:
        if is_tracing():
            return converted(self._function)(*tensors, **parameters)
        from ..graph.custom import call_op
        from ..graph.operation import run_operation

        results = run_operation(self.name, lambda: call_op(self, tensors, parameters))
        return results[0] if len(results) == 1 else tuple(results)

    def bind_parameters(self, given: Mapping[str, Any]) -> dict[str, Any]:
        """Every parameter's value, in the form that the IR holds."""
        if not isinstance(given, Mapping):
            raise FusileError(f"parameters must be a dict of names and values, not {given!r}")
        for name in given:
            if name not in self._parameters:
                raise FusileError(f"there is no parameter {name!r}{suggest(str(name), self._parameters)}")
        values = {name: given.get(name, default) for name, default in self._parameters.items()}
        for name, value in values.items():
            if value is inspect.Parameter.empty:
                raise FusileError(f"the parameter {name!r} is missing")
        return {name: _as_literal(value) for name, value in values.items()}

    def output_types(
        self, inputs: Sequence[TensorType], parameters: Mapping[str, Any], stated: Sequence[TensorType] | None = None
    ) -> list[TensorType]:
        if len(inputs) != len(self._inputs):
            raise FusileError(f"takes {len(self._inputs)} inputs ({', '.join(self._inputs)}), but got {len(inputs)}")
        if self._shape is None and stated is None:
            raise FusileError("it has no shape function, so call it through ops.custom with out_types")
        if stated is not None and not (isinstance(stated, list | tuple) and all(map(_is_type, stated))):
            raise FusileError(f"out_types must be a list of TensorTypes, not {stated!r}")
        with self._locating_errors("in its shape function: "):
            found: Any = stated if self._shape is None else self._shape(*inputs, **parameters)
        types = list(found) if isinstance(found, list | tuple) else [found]
        if len(types) != len(self._outputs) or not all(map(_is_type, types)):
            raise FusileError(f"expected a TensorType for each of its {len(self._outputs)} outputs, but got {found!r}")
        if stated is not None and [(t.dtype, t.shape) for t in stated] != [(t.dtype, t.shape) for t in types]:
            raise FusileError(f"out_types is {', '.join(map(str, stated))}, but it gives {', '.join(map(str, types))}")
        return types

    @contextmanager
    def _locating_errors(self, where: str = "") -> Iterator[None]:
        try:
            yield
        except Exception as error:
            if isinstance(error, LocatedError) and not isinstance(error, InvalidType):
                raise
            raise error_in_traceback(f"{self.name}: {where}{_explain(error)}", error.__traceback__) from error

    def trace(self, signature: Signature, title: str, target: Target) -> kernel.FuncOp:
        parameters = self.bind_parameters(dict(signature.parameters.data))
        self.output_types(signature.inputs, parameters, signature.outputs)
        block = Block(arg_types=[RefAttr.new(tensor) for tensor in (*signature.outputs, *signature.inputs)])
        with tracing(Builder(block), target):
            outputs: list[Ref] = list(map(Output, block.args, self._outputs))
            inputs = map(Input, block.args[len(outputs) :], self._inputs, signature.constant_inputs)
            with self._locating_errors():
                returned = converted(self._function)(*outputs, *inputs, **parameters)
        if returned is not None:
            raise FusileError("an op stores its results in its outputs, and returns nothing")
        for name, argument, output in zip(self._outputs, block.args, signature.outputs, strict=False):
            if argument.first_use is None and output.size != 0:
                raise FusileError(f"it never stores to its output {name!r}; write {name}[index] = value")
        return kernel.FuncOp.make(body=block, title=title)


def _is_type(value: Any) -> bool:
    return isinstance(value, TensorType)


def _as_literal(value: Any) -> Any:
    if isinstance(value, list | tuple):
        return tuple(map(_as_literal, value))
    plain = value.item() if isinstance(value, np.generic) else value
    literal_text(plain)
    return plain


def _explain(error: Exception) -> str:
    if isinstance(error, FusileError):
        return error.reason if isinstance(error, InvalidType) else str(error)
    if isinstance(error, NameError) and "associated with a value" in str(error):
        name = str(error).split("'")[1]
        return f"{name!r} has no value here; to use it after a run-time branch or loop, give it a number before"
    return "; ".join([f"{type(error).__name__}: {error}", *dict.fromkeys(getattr(error, "__notes__", ()))])
