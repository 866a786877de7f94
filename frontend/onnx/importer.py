"""An ONNX model as a `Graph`."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import onnx

from ...base.errors import FusileError, LocatedError
from ...ir import graph as graph_ir
from ...ir.expr import Dim, substitute, symbol
from ...ir.index_map import Shape
from ...ir.locations import source_location
from ...ir.pinning import pinned_symbols
from ...ir.structure import remove_unused
from ...ir.types import TensorType
from ..graph.graph import Graph
from ..graph.operation import reason_of
from ..graph.primitives import add_op, store_constant
from . import arithmetic, layers, reductions, shapes
from .node import OPERATORS, NeedsValue, Node, Values, array_of, dtype_of

_OPERATOR_MODULES = (arithmetic, layers, reductions, shapes)  # Importing them fills OPERATORS.
_STANDARD_DOMAINS = ("", "ai.onnx")
_OLDEST_OPSET = 7  # Before it, broadcasting followed other rules.
_FIRST_IR_WITH_DEFAULTS = 4  # Before it, every initializer had to be listed as an input.


def import_model(model: onnx.ModelProto, input_shapes: Mapping[str, Sequence[int]]) -> Graph:
    opset = _opset(model)
    _check_operators(model.graph)
    initialized = {tensor.name for tensor in model.graph.initializer}
    fixed = set(initialized) if model.ir_version < _FIRST_IR_WITH_DEFAULTS else set[str]()
    while True:
        try:
            return _build(model, opset, input_shapes, fixed)
        except _NeedsDefaults as error:
            # A default that decides a shape cannot be replaced at run time, so it stops being an input.
            needed = (_ancestors(model.graph, error.name) & initialized & {x.name for x in model.graph.input}) - fixed
            if not needed:
                raise LocatedError(str(error)) from None
            fixed |= needed


class _NeedsDefaults(LocatedError):
    def __init__(self, message: str, name: str) -> None:
        super().__init__(message)
        self.name = name


def _opset(model: onnx.ModelProto) -> int:
    versions = [entry.version for entry in model.opset_import if entry.domain in _STANDARD_DOMAINS]
    if not model.HasField("graph") or not model.opset_import:
        raise FusileError("the ONNX model has no graph, or names no opset")
    newest = onnx.defs.onnx_opset_version()
    if versions and not _OLDEST_OPSET <= versions[0] <= newest:
        raise FusileError(
            f"the model uses opset {versions[0]}, but opsets {_OLDEST_OPSET} to {newest} are supported; "
            "onnx.version_converter can change it"
        )
    return versions[0] if versions else newest


def _label(node: onnx.NodeProto) -> str:
    return f"{node.op_type} {node.name or next(iter(node.output), '')!r}"


def _check_operators(graph: onnx.GraphProto) -> None:
    """Name every unsupported operator at once, so that the user learns the whole cost."""
    first: dict[str, str] = {}
    for node in graph.node:
        standard = node.domain in _STANDARD_DOMAINS
        if not standard or node.op_type not in OPERATORS:
            first.setdefault(node.op_type if standard else f"{node.domain}.{node.op_type}", _label(node))
    if first:
        listed = ", ".join(f"{name} (first at node {label.partition(' ')[2]})" for name, label in first.items())
        raise FusileError(
            f"unsupported ONNX operator{'s' * (len(first) > 1)}: {listed}; docs/onnx.md lists those that work"
        )
    if graph.sparse_initializer:
        raise FusileError("sparse initializers are not supported")


def _ancestors(graph: onnx.GraphProto, name: str) -> set[str]:
    """The names whose elements a value depends on."""
    found = {name}
    for node in reversed(graph.node):
        if node.op_type not in ("Shape", "Size") and found.intersection(node.output):
            found.update(node.input)
    return found


def _declared_shape(value: onnx.ValueInfoProto, given: Sequence[int] | None) -> Shape:
    tensor = value.type.tensor_type
    if not tensor.HasField("shape"):
        if not isinstance(given, Sequence):
            raise FusileError(f"input {value.name!r} has no declared rank; give its shape with input_shapes or --shape")
        return tuple(symbol(f"{value.name}.{axis}") for axis in range(len(given)))

    def size(axis: int, dim: Any) -> Dim:
        if dim.HasField("dim_value") and dim.dim_value >= 0:
            return dim.dim_value
        named = dim.dim_param not in ("", "?", "None", "-1") and not dim.dim_param.startswith("#")
        return symbol(dim.dim_param if named else f"{value.name}.{axis}")

    return tuple(size(axis, dim) for axis, dim in enumerate(tensor.shape.dim))


@contextmanager
def _blaming(graph: Graph | None, what: str) -> Iterator[None]:
    """Ops that are added here carry `what` as their location, and errors name it."""
    if graph is not None:
        graph._location = source_location(what)
    try:
        yield
    except NeedsValue as error:
        raise _NeedsDefaults(f"{what}: {error}", error.name) from None
    except (FusileError, onnx.checker.ValidationError, TypeError, ValueError, IndexError, OverflowError) as error:
        reason = reason_of(error).partition("\n\n==> Context")[0]
        raise LocatedError(f"{what}: {reason}") from None
    finally:
        if graph is not None:
            graph._location = None


def _build(model: onnx.ModelProto, opset: int, input_shapes: Mapping[str, Sequence[int]], fixed: set[str]) -> Graph:
    proto = model.graph
    with _blaming(None, "the model's initializers"):
        arrays = {tensor.name: array_of(tensor) for tensor in proto.initializer}
    inputs = [value for value in proto.input if value.name not in fixed]
    for value in inputs:
        if not value.type.HasField("tensor_type"):
            raise FusileError(f"input {value.name!r} is not a tensor; sequences, maps and optionals are not supported")
    declared = {value.name: _declared_shape(value, input_shapes.get(value.name)) for value in inputs}
    declared |= {name: array.shape for name, array in arrays.items() if name in declared}
    pins = pinned_symbols(declared, input_shapes)
    with _blaming(None, "the model's inputs"):
        types = [
            TensorType(dtype_of(x.type.tensor_type.elem_type), [substitute(n, pins) for n in declared[x.name]], x.name)
            for x in inputs
        ]
        graph = Graph._for_import(proto.name or "model", types)

    values, context = Values(), _checker_context(model, opset)
    with graph:
        for value, argument in zip(inputs, graph.inputs, strict=True):
            with _blaming(graph, f"input {value.name!r}"):
                values[value.name] = argument
                if value.name in arrays:
                    default = store_constant(arrays.pop(value.name).astype(argument.dtype.numpy), value.name)
                    add_op(graph_ir.DefaultOp.make([argument._ssa], data=default))
        for name, array in arrays.items():
            values[name] = array
        for node in proto.node:
            with _blaming(graph, _label(node)):
                _convert(node, opset, values, context)
        with _blaming(graph, "the model's outputs"):
            graph.output(*(values.tensor(value.name) for value in proto.output), names=[x.name for x in proto.output])
    remove_unused(graph._module)
    return graph


def _checker_context(model: onnx.ModelProto, opset: int) -> Any:
    context: Any = onnx.checker.C.CheckerContext()  # pyright: ignore[reportPrivateImportUsage]
    context.ir_version, context.opset_imports = model.ir_version, dict.fromkeys(_STANDARD_DOMAINS, opset)
    return context


def _convert(node: onnx.NodeProto, opset: int, values: Values, context: Any) -> None:
    if not node.domain:  # The checker does not know the domain's other name.
        onnx.checker.check_node(node, context)
    converted = OPERATORS[node.op_type](Node(node, opset, values))
    results = converted if isinstance(converted, list) else [converted]
    if any(node.output[len(results) :]):
        raise FusileError(f"it has {len(node.output)} outputs, but gives {len(results)}")
    for name, result in zip(node.output, results, strict=False):
        if name:
            values[name] = result
