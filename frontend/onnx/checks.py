"""Whether a model keeps to ONNX's rules, and to the part of ONNX that is supported."""

from __future__ import annotations

from typing import Any

import onnx

from ...base.dtypes import DType
from ...base.errors import FusileError
from ..lang.op import Op
from ..lang.registry import find_op
from . import operators  # noqa: F401
from .node import OPERATORS, Values

_STANDARD_DOMAINS = ("", "ai.onnx")
OLDEST_OPSET = 7  # Before it, broadcasting followed other rules.
NEWEST_OPSET = min(29, onnx.defs.onnx_opset_version())  # A later one may change what an operator means.


def name_of(node: onnx.NodeProto) -> str:
    return node.name or next(iter(node.output), "")


def is_standard(node: onnx.NodeProto) -> bool:
    return node.domain in _STANDARD_DOMAINS and node.op_type in OPERATORS


def opset_of(model: onnx.ModelProto) -> int:
    if not model.HasField("graph") or not model.opset_import:
        raise FusileError("the ONNX model has no graph, or names no opset")
    opset = next((entry.version for entry in model.opset_import if entry.domain in _STANDARD_DOMAINS), NEWEST_OPSET)
    types = {node.op_type for node in model.graph.node if is_standard(node)}
    if not 1 <= opset <= NEWEST_OPSET or any(_is_outdated(name, opset) for name in types):
        raise FusileError(
            f"the model uses opset {opset}, but opsets {OLDEST_OPSET} to {NEWEST_OPSET} are supported; "
            "onnx.version_converter can change it"
        )
    return opset


def _is_outdated(name: str, opset: int) -> bool:
    """An older opset will do for an operator that had not changed by the oldest supported one."""
    if opset >= OLDEST_OPSET or not onnx.defs.has(name, OLDEST_OPSET):
        return False
    return onnx.defs.get_schema(name, OLDEST_OPSET).since_version > opset


def check_operators(graph: onnx.GraphProto) -> None:
    """Name every unsupported operator at once, so that the user learns the whole cost."""
    first: dict[str, str] = {}
    hints: dict[str, None] = {}
    for node in graph.node:
        if not is_standard(node) and (problem := _missing_op(node)) is not None:
            title = node.op_type if node.domain in _STANDARD_DOMAINS else f"{node.domain}.{node.op_type}"
            first.setdefault(title, name_of(node))
            hints[problem] = None
    if first:
        listed = ", ".join(f"{title} (first at node {name!r})" for title, name in first.items())
        raise FusileError(
            f"unsupported ONNX operator{'s' * (len(first) > 1)}: {listed}; docs/onnx.md lists those that work, "
            f"and custom_ops_path or --custom-ops adds your own{''.join(hints)}"
        )
    if graph.sparse_initializer:
        raise FusileError("sparse initializers are not supported")


def custom_op_of(node: onnx.NodeProto) -> Op:
    return find_op(node.op_type, node.domain)


def _missing_op(node: onnx.NodeProto) -> str | None:
    """None if a user's op serves the node. Otherwise any hints, such as the near names."""
    try:
        custom_op_of(node)
    except FusileError as error:
        return "".join(str(error).partition(";")[1:])
    return None


def check_node(node: onnx.NodeProto, opset: int, values: Values) -> None:
    """Hold a standard node to its schema. ONNX never promotes types, though the DSL would."""
    if node.domain:  # The checker does not know the domain's other name.
        node = onnx.NodeProto.FromString(node.SerializeToString())
        node.domain = ""
    context: Any = onnx.checker.C.CheckerContext()  # pyright: ignore[reportPrivateImportUsage]
    context.ir_version, context.opset_imports = onnx.IR_VERSION, {"": opset}
    onnx.checker.check_node(node, context)
    formals = onnx.defs.get_schema(node.op_type, opset).inputs
    first: dict[str, tuple[str, DType]] = {}
    for position, name in enumerate(node.input):
        if not name:
            continue
        formal, dtype = formals[min(position, len(formals) - 1)], values.dtype(name)
        if _schema_type(dtype) not in formal.types:
            allowed = ", ".join(str(each) for each in DType if _schema_type(each) in formal.types)
            raise FusileError(f"its input {name!r} is {dtype}, but opset {opset} takes {allowed} there")
        other, wanted = first.setdefault(formal.type_str, (name, dtype))
        if dtype is not wanted:
            raise FusileError(f"its inputs {other!r} and {name!r} must have one type, but are {wanted} and {dtype}")


def _schema_type(dtype: DType) -> str:
    return f"tensor({onnx.TensorProto.DataType.Name(dtype.value).lower()})"
