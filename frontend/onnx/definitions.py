"""The function bodies by which ONNX defines some operators in terms of others."""

from __future__ import annotations

import functools
from typing import Any

import onnx

from ...base.errors import FusileError
from .node import Node
from .values import EmptyOptional, TensorSequence, Value


@functools.lru_cache(maxsize=4096)
def schema_of(name: str, opset: int) -> Any:
    """None if the opset has no such operator."""
    return onnx.defs.get_schema(name, opset) if isinstance(name, str) and onnx.defs.has(name, opset) else None


def has_definition(name: str, opset: int) -> bool:
    schema = schema_of(name, opset)
    return schema is not None and (schema.has_function or schema.has_context_dependent_function)


def definition_of(node: Node, plain: onnx.NodeProto) -> onnx.FunctionProto:
    """`plain` is the node as ONNX's own code can read it. The body may depend on its attributes and input types."""
    schema = schema_of(node.type, node.opset)
    versions = schema.context_dependent_function_opset_versions or schema.function_opset_versions
    version = max((each for each in versions if each <= node.opset), default=min(versions))
    if schema.has_context_dependent_function:
        types = [_type_of(node.scope.find(name)).SerializeToString() for name in node.input_names]
        try:
            body = schema.get_context_dependent_function_with_opset_version(version, plain.SerializeToString(), types)
        except (RuntimeError, onnx.shape_inference.InferenceError) as error:
            raise FusileError(f"its inputs or attributes are invalid: {error}") from None
    else:
        body = schema.get_function_with_opset_version(version)
    function = onnx.FunctionProto.FromString(body)
    if not function.node:
        raise FusileError("ONNX does not define it for these inputs and attributes")
    function.attribute_proto.extend(x.default_value for x in schema.attributes.values() if x.default_value.type)
    return function


def _type_of(value: Value | None) -> onnx.TypeProto:
    if value is None or isinstance(value, EmptyOptional):
        return onnx.TypeProto()
    if isinstance(value, TensorSequence):
        return onnx.helper.make_sequence_type_proto(onnx.helper.make_tensor_type_proto(value.dtype.value, None))
    shape = [size if isinstance(size, int) else str(size) for size in value.shape]
    return onnx.helper.make_tensor_type_proto(value.dtype.value, shape)
