"""The nodes of a functional FX graph, as ops of the current graph."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch.fx import GraphModule, Node
from torch.fx.node import map_aggregate

from ...base.dtypes import DType
from ...base.errors import FusileError
from ...ir.expr import format_shape
from ..graph.elementwise import astype
from ..graph.primitives import make_constant, require
from ..graph.seeds import Seeds
from ..graph.value import TensorValue
from ..graph.views import rebind
from .call import Call, converter_of
from .complex_numbers import Parts, for_complex, is_complex
from .custom_ops import call_custom
from .sources import blaming
from .symbols import Symbols, as_line, expression_of, is_size, signed_size
from .tensors import array_of, dtype_of

NUMBERS = (bool, int, float, torch.SymBool, torch.SymInt, torch.SymFloat)
_PLACEMENT = {"device", "layout", "memory_format", "non_blocking", "pin_memory", "requires_grad"}


@dataclass(frozen=True)
class Weight:
    """A tensor that becomes a constant if it is used."""

    name: str
    tensor: torch.Tensor


def is_arithmetic(node: Node) -> bool:
    """Whether a node computes a number from numbers or sizes. PyTorch has its expression, so it needs no converter."""
    is_operator = isinstance(node.target, torch._ops.OperatorBase) and not str(node.target).startswith("aten.sym_")
    return not is_operator and node.target is not operator.getitem and isinstance(node.meta.get("val"), NUMBERS)


def _constant(tensor: torch.Tensor, name: str) -> TensorValue | Parts:
    if not tensor.is_complex():
        return make_constant(array_of(tensor), name)
    plain = tensor.resolve_conj()
    return Parts(_constant(plain.real, f"{name}.real"), _constant(plain.imag, f"{name}.imag"))


class Translation:
    def __init__(self, module: GraphModule, symbols: Symbols, seeds: Seeds) -> None:
        self._module, self._symbols, self._seeds = module, symbols, seeds
        self._values: dict[Node, Any] = {}

    def take(self, inputs: Sequence[Any]) -> None:
        """An input is a graph value or a `Weight`. It is None if PyTorch's expression for it will do."""
        placeholders = self._module.graph.find_nodes(op="placeholder")
        for node, value in zip(placeholders, inputs, strict=True):
            with blaming(f"input {node.name!r}"):
                if isinstance(value, Weight):
                    self._values[node] = _constant(value.tensor, value.name) if node.users else None
                elif value is not None:
                    self._values[node] = self._conform(value, node.meta.get("val"))

    def run(self) -> None:
        for node in self._module.graph.nodes:
            if node.op in ("get_attr", "call_function") and not is_arithmetic(node):
                with blaming(node):
                    self._values[node] = self._convert(node)

    def value(self, argument: Any) -> Any:
        """A graph value, a size or a Python value for a node, or for any other argument of one."""
        if isinstance(argument, torch.dtype):
            return dtype_of(argument.to_real())
        if not isinstance(argument, Node):
            return argument
        if isinstance(fake := argument.meta.get("val"), NUMBERS):
            return self._symbols.number(expression_of(fake))
        return self._values[argument]

    def tensor(self, argument: Any) -> TensorValue:
        """With a number as a tensor of rank 0, as precise as Python's."""
        value = self.value(argument)
        if isinstance(value, TensorValue):
            return value
        if isinstance(value, Parts | complex):
            raise FusileError("a complex tensor cannot be a result; return its torch.view_as_real")
        return astype(value, {bool: DType.bool, float: DType.float64}.get(type(value), DType.int64))

    def _size(self, argument: Any) -> Any:
        is_number = isinstance(argument, Node) and isinstance(argument.meta["val"], NUMBERS)
        return self._symbols.size(expression_of(argument.meta["val"])) if is_number else argument

    def _convert(self, node: Node) -> Any:
        if node.op == "get_attr":
            found = operator.attrgetter(str(node.target))(self._module)
            return _constant(found, node.name) if isinstance(found, torch.Tensor) else found
        if node.target is operator.getitem:
            results, position = self.value(node.args[0]), self.value(node.args[1])
            if node.users and (position >= len(results) or results[position] is None):
                raise FusileError(f"its result {position} is not supported")
            return results[position] if node.users else None
        call = Call(node, self._symbols, self._values, self._seeds)
        if (convert := converter_of(node.target)) is None:
            if is_complex(node):
                raise FusileError("a custom op cannot take or give complex numbers")
            result = call_custom(node.target, self._named_arguments(node))
        elif isinstance(node.target, torch._ops.HigherOrderOperator):
            result = convert(call, self, *node.args, **node.kwargs)
        else:
            convert = for_complex(call, convert) if is_complex(node) else convert
            named = self._named_arguments(node)
            formals = [each for each in node.target._schema.arguments if each.name not in _PLACEMENT]  # type: ignore
            keywords = {each.name: named[each.name] for each in formals if each.kwarg_only}
            result = convert(call, *(named[each.name] for each in formals if not each.kwarg_only), **keywords)
        return self._conform(result, node.meta.get("val"))

    def _named_arguments(self, node: Node) -> dict[str, Any]:
        formals = node.target._schema.arguments  # type: ignore
        given = {**{formal.name: argument for formal, argument in zip(formals, node.args, strict=False)}, **node.kwargs}
        named = {}
        for formal in formals:
            argument = given.get(formal.name, formal.default_value)
            if "ScalarType" in str(formal.real_type) and isinstance(argument, int):
                argument = None  # A default that is spelled as a number. `Call.dtype` has it.
            takes_sizes = "int" in str(formal.real_type).lower()
            value = map_aggregate(argument, self._size if takes_sizes else self.value)
            named[formal.name] = list(value) if isinstance(value, list) else value
        return named

    def _conform(self, value: Any, fake: Any) -> Any:
        """A result in PyTorch's dtype and under PyTorch's expressions for its sizes, whose new symbols it binds."""
        if isinstance(fake, list | tuple) and value is not None:
            values = value if isinstance(value, list | tuple) else [value]
            return [self._conform(each, other) for each, other in zip(values, fake, strict=False)]
        if isinstance(fake, NUMBERS):
            self._match(value, expression_of(fake))
            return value
        if not isinstance(fake, torch.Tensor) or value is None:
            return value
        if isinstance(value, Parts):
            return Parts(self._conform(value.real, fake), self._conform(value.imaginary, fake))
        if value.ndim != fake.ndim:
            raise FusileError(f"it gives the shape {format_shape(value.shape)}, where PyTorch has {list(fake.shape)}")
        sizes = []
        for ours, theirs in zip(value.shape, map(expression_of, fake.shape), strict=True):
            if theirs.is_Symbol and not self._symbols.knows(theirs):
                self._symbols.bind(theirs, ours)
            sizes.append(self._symbols.size(theirs) if self._symbols.knows(theirs) else ours)
        return rebind(astype(value, dtype_of(fake.dtype.to_real())), sizes)

    def _match(self, value: Any, expression: Any) -> None:
        """Bind a number from data to its symbol. If the program states that it equals a size, check that."""
        if isinstance(value, TensorValue):
            value = astype(value, DType.float64 if value.dtype.is_float else DType.int64)
        unknown = [symbol for symbol in expression.free_symbols if not self._symbols.knows(symbol)]
        if unknown and (expression.is_Symbol or expression.is_Equality):  # A bool is `symbol == 1`.
            self._symbols.bind(unknown[0], value)
        elif expression.is_integer:
            if unknown and (line := as_line(expression)) is not None:
                self._symbols.bind(line[0], (value - line[2]) // line[1])
            actual, stated = value if is_size(value) else signed_size(value), self._symbols.size(expression)
            require(actual, "==", stated, "it is {}, but the program was exported for {}", actual, stated)
