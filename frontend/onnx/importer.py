"""An ONNX model as a `Graph`."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import onnx
import onnx.inliner

from ...base.dtypes import DType
from ...base.errors import FusileError, LocatedError
from ...ir import graph as graph_ir
from ...ir.expr import Dim, substitute, symbol
from ...ir.index_map import Shape
from ...ir.locations import source_location
from ...ir.pinning import pinned_symbols
from ...ir.structure import remove_unused
from ...ir.types import TensorType
from ..graph.custom import call_op
from ..graph.graph import Graph
from ..graph.operation import reason_of
from ..graph.primitives import add_op, store_constant
from ..graph.value import TensorValue
from .checks import check_node, check_operators, custom_op_of, is_standard, name_of, opset_of
from .node import OPERATORS, NeedsValue, Node, Values, array_of, dtype_of

_FIRST_IR_WITH_DEFAULTS = 4  # Before it, every initializer had to be listed as an input.
_MODEL_FAULTS = (FusileError, onnx.checker.ValidationError, TypeError, ValueError, IndexError, OverflowError)


def import_model(model: onnx.ModelProto, input_shapes: Mapping[str, Sequence[int]]) -> Graph:
    if model.functions:
        with _blaming(None, "the model's functions"):
            model = onnx.inliner.inline_local_functions(model)
    opset = opset_of(model)
    check_operators(model.graph)
    initialized = {tensor.name for tensor in model.graph.initializer}
    fixed = set(initialized) if model.ir_version < _FIRST_IR_WITH_DEFAULTS else set[str]()
    while True:
        try:
            return _build(model, opset, input_shapes, fixed)
        except NeedsValue as error:
            inputs = (_ancestors(model.graph, error.name) & {x.name for x in model.graph.input}) - fixed
            if not inputs or not inputs <= initialized:
                raise LocatedError(f"{error}, but {_why_unknown(inputs - initialized)}") from None
            # A default that decides a shape cannot be replaced at run time, so it stops being an input.
            fixed |= inputs


def _why_unknown(inputs: set[str]) -> str:
    if inputs:
        return f"it depends on the data in the model's input {min(inputs)!r}"
    return "its arithmetic is not on short lists of int32 or int64"


def _ancestors(graph: onnx.GraphProto, name: str) -> set[str]:
    """The names whose elements a value depends on."""
    found = {name}
    for node in reversed(graph.node):
        if node.op_type not in ("Shape", "Size") and found.intersection(node.output):
            found.update(node.input)
    return found


def _declared_dtype(value: onnx.ValueInfoProto) -> DType:
    if not value.type.HasField("tensor_type"):
        raise FusileError("it is not a tensor; sequences, maps and optionals are not supported")
    return dtype_of(value.type.tensor_type.elem_type)


def _declared_shape(value: onnx.ValueInfoProto, given: Sequence[int] | None) -> Shape:
    tensor = value.type.tensor_type
    if not tensor.HasField("shape"):
        if not isinstance(given, Sequence):
            raise FusileError("it has no declared rank; give its shape with input_shapes or --shape")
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
        raise NeedsValue(f"{what}: {error}", error.name) from None
    except _MODEL_FAULTS as error:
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
    dtypes, declared = {}, {}
    for value in inputs:
        with _blaming(None, f"input {value.name!r}"):
            dtypes[value.name] = _declared_dtype(value)
            default = arrays.get(value.name)
            if default is not None and default.dtype != dtypes[value.name].numpy:
                raise FusileError(f"it is {dtypes[value.name]}, but its initializer is {default.dtype}")
            shape = _declared_shape(value, input_shapes.get(value.name)) if default is None else default.shape
            declared[value.name] = shape
    pins = pinned_symbols(declared, input_shapes)
    with _blaming(None, "the model's inputs"):
        types = [TensorType(dtypes[x.name], [substitute(n, pins) for n in declared[x.name]], x.name) for x in inputs]
        graph = Graph._for_import(proto.name or "model", types)

    values = Values()
    with graph:
        for value, argument in zip(inputs, graph.inputs, strict=True):
            with _blaming(graph, f"input {value.name!r}"):
                values[value.name] = argument
                if value.name in arrays:
                    default = store_constant(arrays.pop(value.name), value.name)
                    add_op(graph_ir.DefaultOp.make([argument._ssa], data=default))
        for name, array in arrays.items():
            values[name] = array
        for node in proto.node:
            with _blaming(graph, f"{node.op_type} {name_of(node)!r}"):
                _convert(node, opset, values)
        with _blaming(graph, "the model's outputs"):
            graph.output(*(_output(value, values) for value in proto.output), names=[x.name for x in proto.output])
    remove_unused(graph._module)
    return graph


def _output(value: onnx.ValueInfoProto, values: Values) -> TensorValue:
    """Declared sizes are often stale after a model was edited, so only the element type is checked."""
    tensor, code = values.tensor(value.name), value.type.tensor_type.elem_type
    if code != onnx.TensorProto.UNDEFINED and dtype_of(code) is not tensor.dtype:
        raise FusileError(f"{value.name!r} is declared as {dtype_of(code)}, but it is {tensor.dtype}")
    return tensor


def _convert(node: onnx.NodeProto, opset: int, values: Values) -> None:
    view = Node(node, opset, values)
    if is_standard(node):
        check_node(node, opset, values)
        converted = OPERATORS[node.op_type](view)
    else:
        converted = call_op(custom_op_of(node), view.inputs, {x.name: view.get(x.name) for x in node.attribute})
    results = converted if isinstance(converted, list) else [converted]
    if any(node.output[len(results) :]):
        raise FusileError(f"it has {len(node.output)} outputs, but gives {len(results)}")
    for name, result in zip(node.output, results, strict=False):
        if name:
            values[name] = result
