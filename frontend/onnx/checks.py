"""Holding a standard node to its schema."""

from __future__ import annotations

import functools
from typing import Any, NamedTuple

import onnx

from ...base.dtypes import DType
from ...base.errors import FusileError
from .definitions import schema_of
from .node import Node
from .values import EmptyOptional, TensorSequence

_Kind = onnx.AttributeProto
_NO_TENSOR = onnx.TensorProto(data_type=onnx.TensorProto.FLOAT, dims=[0])
_STAND_INS: dict[int, dict[str, Any]] = {
    _Kind.GRAPH: {"g": onnx.GraphProto(name="body")},
    _Kind.TENSOR: {"t": _NO_TENSOR},
    _Kind.SPARSE_TENSOR: {"sparse_tensor": onnx.SparseTensorProto(values=_NO_TENSOR, dims=[1])},
}


class _Formal(NamedTuple):
    types: frozenset[str]
    variable: str | None  # Inputs with the same one have the same type.


def plain_proto(node: Node) -> onnx.NodeProto:
    """A node for ONNX's own code: without references, and with stand-ins for the graphs and tensors that we check."""
    plain = onnx.NodeProto(op_type=node.type, input=node.input_names, output=node.proto.output)
    for name, (attribute, _) in node.attributes.items():
        if attribute.type in _STAND_INS:
            plain.attribute.add(name=name, type=attribute.type, **_STAND_INS[attribute.type])
        else:
            plain.attribute.append(attribute)
            plain.attribute[-1].name = name
    return plain


def check_node(node: Node, plain: onnx.NodeProto) -> None:
    """ONNX never promotes types, though the DSL would."""
    schema = schema_of(node.type, node.opset)
    if schema is None:
        raise FusileError(f"opset {node.opset} has no such operator; it came with opset {_first_opset(node.type)}")
    if not schema.deprecated:  # The checker refuses those, but exporters have written them.
        onnx.checker.check_node(plain, _context(node.opset))
    elif not schema.min_input <= node.input_count <= schema.max_input:
        raise FusileError(f"it takes {schema.min_input} to {schema.max_input} inputs, but has {node.input_count}")
    formals = _formals(node.type, node.opset)
    first: dict[str, tuple[str, DType]] = {}
    for position, name in enumerate(node.input_names):
        if (value := node.scope.find(name)) is None or isinstance(value, EmptyOptional):
            continue
        formal, dtype = formals[min(position, len(formals) - 1)], value.dtype
        form = "seq({})" if isinstance(value, TensorSequence) else "{}"
        if form.format(_schema_type(dtype)) not in formal.types:
            found = f"a sequence of {dtype}" if isinstance(value, TensorSequence) else dtype
            raise FusileError(f"its input {name!r} is {found}, but opset {node.opset} takes {_listed(formal)} there")
        other, wanted = first.setdefault(formal.variable, (name, dtype)) if formal.variable else (name, dtype)
        if dtype is not wanted:
            raise FusileError(f"its inputs {other!r} and {name!r} must have one type, but are {wanted} and {dtype}")


def _first_opset(name: str) -> int:
    return min(x.since_version for x in onnx.defs.get_all_schemas_with_history() if x.name == name and not x.domain)


def _listed(formal: _Formal) -> str:
    return ", ".join(str(each) for each in DType if _schema_type(each) in formal.types) or "a sequence or a string"


@functools.cache
def _context(opset: int) -> Any:
    context: Any = onnx.checker.C.CheckerContext()  # pyright: ignore[reportPrivateImportUsage]
    context.ir_version, context.opset_imports = onnx.IR_VERSION, {"": opset}
    return context


@functools.cache
def _formals(name: str, opset: int) -> list[_Formal]:
    def present(text: str) -> str:
        return text.removeprefix("optional(")[:-1] if text.startswith("optional(") else text

    inputs = schema_of(name, opset).inputs
    return [_Formal(frozenset(map(present, x.types)), x.type_str if x.is_homogeneous else None) for x in inputs]


@functools.cache
def _schema_type(dtype: DType) -> str:
    return f"tensor({onnx.TensorProto.DataType.Name(dtype.value).lower()})"
