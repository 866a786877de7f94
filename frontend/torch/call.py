"""A call of an ATen operator, as the function for that operator sees it."""

from __future__ import annotations

from collections.abc import Callable
from operator import getitem
from typing import Any, TypeVar

import torch
from torch.fx import Node

from ...base.dtypes import DType
from ...ir.index_map import Shape
from ..graph.seeds import Seeds
from .symbols import Symbols, expression_of
from .tensors import dtype_of

Converter = Callable[..., Any]
ConverterT = TypeVar("ConverterT", bound=Converter)

_CONVERTERS: dict[str, Converter] = {}


def operator(*names: str) -> Callable[[ConverterT], ConverterT]:
    """Register a function of a `Call` and the schema's arguments. It gives the result, or a list of them.

    A name is an overload such as `max.dim`, or else stands for all the overloads that write to no argument. It is
    ATen's, unless it starts with another namespace such as `prims::`. Each result is cast to the dtype that PyTorch
    gave it, and one that nothing uses may be left out.
    """

    def register(convert: ConverterT) -> ConverterT:
        _CONVERTERS.update({name if "::" in name else f"aten::{name}": convert for name in names})
        return convert

    return register


def converter_of(target: Any) -> Converter | None:
    if isinstance(target, torch._ops.HigherOrderOperator):
        return _CONVERTERS.get(f"higher_order::{target.name()}")
    if not isinstance(target, torch._ops.OpOverload) or target._schema.is_mutable:
        return None
    name = target._schema.name
    return _CONVERTERS.get(f"{name}.{target._overloadname}") or _CONVERTERS.get(name)


class Call:
    """What PyTorch worked out about a node. Its values are fake tensors, which have a type and strides."""

    def __init__(self, node: Node, symbols: Symbols, values: dict[Node, Any], seeds: Seeds) -> None:
        self.node, self.symbols, self.values, self.seeds = node, symbols, values, seeds
        found = node.meta.get("val")
        self.result: Any = found[0] if isinstance(found, list | tuple) and found else found

    @property
    def dtype(self) -> DType:
        """Of the first result, or of its parts if it is complex."""
        return dtype_of(self.result.dtype.to_real())

    @property
    def shape(self) -> Shape:
        """Of the first result, unless that depends on data."""
        return self.sizes(self.result.shape)

    def sizes(self, numbers: Any) -> Shape:
        return tuple(self.symbols.size(expression_of(number)) for number in numbers)

    def fake(self, position: int) -> Any:
        argument = self.node.args[position]
        return argument.meta["val"] if isinstance(argument, Node) else argument

    def wants(self, position: int) -> bool:
        """Whether one of several results is used."""
        return any(user.users and user.target is getitem and user.args[1] == position for user in self.node.users)
