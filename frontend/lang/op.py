"""`lang.op`: a Python function as an op of the graph."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from xdsl.ir import Block

from ...base.errors import FusileError, error_at_caller
from ...base.target import Target
from ...ir import kernel
from ...ir.attributes import RefAttr
from ...ir.builder import Builder
from ...ir.index_map import IndexMap
from ...ir.locations import located
from ...ir.provider import Signature
from ...ir.types import TensorType
from .calls import converted
from .declaration import Declaration, Slots
from .lists import TensorList
from .positions import definition_of, locating_errors, locator
from .refs import Argument, InOut, Input, Output
from .registry import register
from .state import is_tracing, tracing


def op(
    name: str, *, shape: Callable[..., Any] | None = None, domain: str | None = None
) -> Callable[[Callable[..., None]], Op]:
    """Make a function an op. It takes `Output`s, then `Input`s and `InOut`s, then compile-time keyword parameters.

    `shape` takes the inputs' types and the parameters, and gives the output's type, or a tuple of them. With `domain`,
    the op serves only the ONNX nodes of that domain.
    """
    if not isinstance(name, str) or not name:
        raise error_at_caller('lang.op needs a name: write @lang.op("name", shape=...)')
    if shape is not None and not callable(shape):
        raise error_at_caller(f"{name}: shape must be a function of the inputs' types, as in shape=lambda x: x")
    if not isinstance(domain, str | None):
        raise error_at_caller(f'{name}: domain must be a string, as in domain="com.example", not {domain!r}')

    def define(function: Callable[..., None]) -> Op:
        register(made := Op(name, function, shape, domain))
        return made

    return define


class Op:
    """An op. Call it on graph values to add it to a graph, or on a kernel's tensors to run its code there."""

    def __init__(
        self,
        name: str,
        function: Callable[..., None],
        shape: Callable[..., Any] | None = None,
        domain: str | None = None,
    ) -> None:
        self.name, self.domain, self._function, self._shape = name, domain, function, shape
        self.full_name = name if domain is None else f"{domain}::{name}"
        self.__doc__ = function.__doc__
        self._declaration = Declaration(function)
        arguments = self._declaration.arguments
        count = sum(each.role == "Output" for each in arguments)
        self._outputs, self._inputs = arguments[:count], arguments[count:]
        roles = {each.role for each in self._inputs}
        if not roles <= {"Input", "InOut"} or not (self._outputs or "InOut" in roles):
            raise error_at_caller(
                f"{name}: annotate the arguments as lang.Output (at least one, first) and lang.Input, or lang.InOut "
                "for a buffer, and put compile-time parameters after a *"
            )
        self._gives_several = count > 1 or any(each.is_list for each in self._outputs)
        if sum(each.is_list for each in self._outputs) > 1:
            raise error_at_caller(f"{name}: an op can have only one list of outputs")

    def __repr__(self) -> str:
        return f"<Op {self.full_name!r}>"

    def __call__(self, *tensors: Any, **parameters: Any) -> Any:
        if is_tracing():
            return converted(self._function)(*tensors, **parameters)
        from ..graph.custom import call_op
        from ..graph.operation import run_operation

        results = run_operation(self.name, lambda: call_op(self, tensors, parameters))
        return tuple(results) if self._gives_several else results[0] if results else None

    def bind_parameters(self, given: Mapping[str, Any]) -> dict[str, Any]:
        """Every parameter's value, in the form that the IR holds."""
        return self._declaration.bind_parameters(given)

    def output_types(
        self,
        inputs: Sequence[TensorType],
        parameters: Mapping[str, Any],
        stated: Sequence[TensorType] | None = None,
        lists: Sequence[int] = (),
    ) -> list[TensorType]:
        """What the shape function gives, which must agree with the types that the caller has `stated`."""
        grouped = Slots(self._inputs, len(inputs), lists).grouped(inputs)
        if self._shape is None and stated is None and self._outputs:
            raise FusileError("it has no shape function, so call it through ops.custom with out_types")
        if stated is not None and not (isinstance(stated, list | tuple) and all(map(_is_type, stated))):
            raise FusileError(f"out_types must be a list of TensorTypes, not {stated!r}")
        with locating_errors(f"{self.name}: in its shape function: "):
            found: Any = stated if self._shape is None else self._shape(*grouped, **parameters)
        types = list(found) if isinstance(found, list | tuple) else [] if found is None else [found]
        single = sum(not each.is_list for each in self._outputs)
        fits = len(types) == single or len(types) > single < len(self._outputs)
        if not fits or not all(map(_is_type, types)):
            raise FusileError(f"expected a TensorType for each of its {len(self._outputs)} outputs, but got {found!r}")
        if stated is not None and [(t.dtype, t.shape) for t in stated] != [(t.dtype, t.shape) for t in types]:
            raise FusileError(f"out_types is {', '.join(map(str, stated))}, but it gives {', '.join(map(str, types))}")
        return types

    def trace(self, signature: Signature, title: str, target: Target) -> kernel.FuncOp:
        """The op's code for one signature. The compiler calls this."""
        parameters = self.bind_parameters(dict(signature.parameters.data))
        self.output_types(signature.inputs, parameters, signature.outputs, signature.lists)
        outputs = Slots(self._outputs, len(signature.outputs))
        inputs = Slots(self._inputs, len(signature.inputs), signature.lists)
        if signature.buffers != tuple(number for number, each in enumerate(inputs.owners) if each.role == "InOut"):
            raise FusileError("it needs a buffer for each lang.InOut, and a tensor for each lang.Input")
        block = Block(arg_types=[RefAttr.new(tensor) for tensor in (*signature.outputs, *signature.inputs)])
        builder = Builder(block)
        builder.locate = locator(self.name, self._function)
        checks: dict[tuple[str, IndexMap], int] = {}
        with tracing(builder, target, checks):
            results = list(map(Output, block.args, outputs.names))
            operands = [
                InOut(argument, name) if owner.role == "InOut" else Input(argument, name, is_constant)
                for argument, name, owner, is_constant in zip(
                    block.args[len(results) :], inputs.names, inputs.owners, signature.constant_inputs, strict=True
                )
            ]
            arguments = [*outputs.grouped(results), *inputs.grouped(operands)]
            with locating_errors(f"{self.name}: "):
                returned = converted(self._function)(
                    *[TensorList(x) if isinstance(x, list) else x for x in arguments], **parameters
                )
        builder.drop_abandoned()
        if returned is not None:
            raise FusileError("an op stores its results in its outputs, and returns nothing")
        for name, argument, output in zip(outputs.names, block.args, signature.outputs, strict=False):
            if argument.first_use is None and output.size != 0:
                raise FusileError(f"it never stores to its output {name!r}; write {name}[index] = value")
        if (
            not signature.buffers
            and signature.is_custom
            and any(isinstance(x, kernel.CommunicateOp) for x in block.walk())
        ):
            raise FusileError(
                "it calls other ranks, so it needs a lang.InOut; without one it might be dropped or merged"
            )
        hints = [ref._layout_hint if isinstance(ref, Argument) else None for ref in (*results, *operands)]
        blocks = tuple((number, *hint) for number, hint in enumerate(hints) if hint) or None
        code = kernel.FuncOp.make(body=block, title=title, names=(*outputs.names, *inputs.names), blocks=blocks)
        if checks:
            code.set("checks", tuple(message for message, _ in checks))
            code.set("showing", tuple(showing for _, showing in checks))
        return located(code, definition_of(self.name, self._function))


def _is_type(value: Any) -> bool:
    return isinstance(value, TensorType)
