"""Our custom ops as PyTorch operators, and PyTorch operators that a custom op supplies."""

from __future__ import annotations

import functools
import inspect
import math
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch

from ...base.dtypes import DType
from ...base.errors import FusileError
from ...ir.expr import Dim, Expr, Symbol, symbol
from ...ir.expr.polynomial import terms_of
from ...ir.types import TensorType
from ..graph.custom import call_op
from ..graph.value import TensorValue
from ..lang.declaration import Slots
from ..lang.op import Op
from ..lang.registry import find_op
from .tensors import TORCH_DTYPES, dtype_of

NAMESPACE = "fusile"

Eager = Callable[[Op, Sequence[Any], Mapping[str, Any]], list[torch.Tensor]]

_SCHEMA_TYPES = {"bool": "bool", "int": "int", "float": "float", "str": "str", "DType": "ScalarType"}
_defined: dict[str, tuple[Op, Any]] = {}  # By PyTorch's name for the op.


def supplied_op(target: Any) -> Op | None:
    if not isinstance(target, torch._ops.OpOverload):
        return None
    if target.namespace == NAMESPACE and target._opname in _defined:
        return _defined[target._opname][0]
    try:
        return find_op(target._opname, target.namespace)
    except FusileError:
        return None


def call_custom(target: Any, arguments: Mapping[str, Any]) -> Any:
    """Tensors are inputs. Any other argument is a parameter, unless it has its default and the op lacks it."""
    op, inputs, parameters = supplied_op(target), [], {}
    assert op is not None
    for formal in target._schema.arguments:
        value = arguments[formal.name]
        if "Tensor" in str(formal.type):
            inputs += [] if value is None else [value]
        elif formal.name in op._declaration.defaults or value != formal.default_value:
            if any(isinstance(x, Expr | TensorValue) for x in (value if isinstance(value, list) else [value])):
                raise FusileError(
                    f"{formal.name!r} is a compile-time parameter, but its value is only known at run time"
                )
            parameters[formal.name] = value
    results = call_op(op, inputs, _given(op, parameters))
    returns = target._schema.returns
    return results[0] if len(results) == len(returns) == 1 and str(returns[0].type) == "Tensor" else results


def _given(op: Op, parameters: Mapping[str, Any]) -> dict[str, Any]:
    """Our own schemas have None for the op's default."""
    defaults = op._declaration.defaults
    given = {name: x for name, x in parameters.items() if x is not None or defaults.get(name) in (None, inspect._empty)}
    return {name: dtype_of(x) if isinstance(x, torch.dtype) else x for name, x in given.items()}


def name_in_pytorch(op: Op) -> str:
    return re.sub(r"\W+|^(?=\d)", "_", op.full_name, flags=re.ASCII)


def define(op: Op, run: Eager) -> Any:
    """Register `op` with PyTorch. `run` calls it on real tensors, and gives its outputs."""
    name = name_in_pytorch(op)
    if name in _defined and _defined[name][0] is op:
        return _defined[name][1]
    if op._shape is None and op._outputs:
        raise FusileError(f"{op.name} has no shape function, which PyTorch needs to trace it")
    if any(each.role == "InOut" for each in op._inputs):
        raise FusileError(f"{op.name} updates a lang.InOut in place, and only an op without one can go to PyTorch")
    has_list = any(each.is_list for each in op._outputs)

    def returning(outputs: Eager) -> Callable[..., Any]:
        def function(*tensors: Any, **parameters: Any) -> Any:
            results = outputs(op, _spread(op, tensors), _given(op, parameters))
            return results if has_list else tuple(results) if op._gives_several else results[0]

        return function

    inputs = [f"Tensor{'[]' * each.is_list} {each.name}" for each in op._inputs]
    parameters = [_parameter_schema(op, each) for each in op._declaration.defaults]
    returns = "Tensor[]" if has_list else f"({', '.join(['Tensor'] * len(op._outputs))})"
    schema = f"({', '.join([*inputs, *['*'] * bool(parameters), *parameters])}) -> {returns}"
    definition = torch.library.custom_op(f"{NAMESPACE}::{name}", returning(run), mutates_args=(), schema=schema)
    definition.register_fake(returning(_fake_outputs))
    _defined[name] = op, definition._opoverload
    return _defined[name][1]


def _spread(op: Op, tensors: Sequence[Any]) -> list[Any]:
    """PyTorch has a list where the op has `*inputs`."""
    return [*tensors[:-1], *tensors[-1]] if op._inputs and op._inputs[-1].is_starred else list(tensors)


def _parameter_schema(op: Op, name: str) -> str:
    """From the annotation, or else from the default. With neither, it is a number."""
    declared = inspect.signature(op._function).parameters[name]
    default = declared.default
    words = re.findall(r"\w+", str(declared.annotation))
    is_list = isinstance(default, list | tuple) or bool({"list", "tuple", "Sequence"} & set(words))
    sample = default[0] if isinstance(default, list | tuple) and default else default
    kinds = {_SCHEMA_TYPES[word] for word in words if word in _SCHEMA_TYPES}
    if not kinds and (is_list or isinstance(sample, str | DType)):
        kinds = {_SCHEMA_TYPES.get(type(sample).__name__, "int")}
    kind = (kinds.pop() if len(kinds) == 1 else "Scalar") + "[]" * is_list
    return f"{kind} {name}" if default is inspect.Parameter.empty else f"{kind}? {name}=None"


def _fake_outputs(op: Op, arguments: Sequence[Any], parameters: Mapping[str, Any]) -> list[torch.Tensor]:
    """The shape function, with a symbol of ours for each of PyTorch's symbolic sizes."""
    slots, tensors = Slots.of_call(op._inputs, arguments)
    sizes = {str(size): size for tensor in tensors for size in tensor.shape if not str(size).isdigit()}
    shapes = [[symbol(str(size)) if str(size) in sizes else int(size) for size in x.shape] for x in tensors]
    types = [TensorType(dtype_of(tensor.dtype), shape) for tensor, shape in zip(tensors, shapes, strict=True)]
    device = tensors[0].device if tensors else "cpu"
    return [
        torch.empty([_symbolic(size, sizes) for size in each.shape], dtype=TORCH_DTYPES[each.dtype], device=device)
        for each in op.output_types(types, op.bind_parameters(parameters), None, slots.lists)
    ]


_FUNCTIONS: dict[str, Callable[[Any, Any], Any]] = {
    "floordiv": lambda a, b: a // b,
    "mod": lambda a, b: a % b,
    "min": torch.sym_min,
    "max": torch.sym_max,
    "broadcast": torch.sym_max,
}


def _symbolic(size: Dim, sizes: Mapping[str, Any]) -> Any:
    def of_atom(atom: Any) -> Any:
        if isinstance(atom, Symbol):
            return sizes[atom.name]
        return functools.reduce(_FUNCTIONS[atom.function], (_symbolic(each, sizes) for each in atom.arguments))

    return sum(math.prod(map(of_atom, monomial), start=factor) for monomial, factor in terms_of(size))
