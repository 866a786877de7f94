"""Reading ONNX files, in the binary format and in the text syntax."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

import onnx
import onnx.parser
from google.protobuf.message import DecodeError
from onnx.external_data_helper import _get_all_tensors, uses_external_data

from ...base.errors import FusileError
from ..graph.graph import Graph
from .importer import import_model


def import_file(
    path: Path, input_shapes: Mapping[str, Sequence[int]], before_reading: Callable[[str], None] | None = None
) -> Graph:
    """`before_reading` is given the name of each file of external data."""
    model = _parse_text(path) if path.suffix.lower() == ".onnxtxt" else _parse_binary(path)
    if before_reading is not None:
        for tensor in filter(uses_external_data, _get_all_tensors(model)):
            before_reading({entry.key: entry.value for entry in tensor.external_data}.get("location", ""))
    try:
        onnx.load_external_data_for_model(model, str(path.parent))
    except (onnx.checker.ValidationError, ValueError) as error:
        raise FusileError(f"cannot read the external data of {path}: {error}") from None
    return import_model(model, input_shapes)


def _parse_binary(path: Path) -> onnx.ModelProto:
    problem = f"{path} is not an ONNX model, or it is cut short; the formats are .onnx, .onnxtxt and .mlir"
    content = path.read_bytes()
    if content.startswith(b"version https://git-lfs"):
        raise FusileError(f"{path} is a Git LFS pointer, not the model; fetch the model with `git lfs pull`")
    try:
        model = onnx.load_model_from_string(content)
    except (DecodeError, UnicodeDecodeError):
        raise FusileError(problem) from None
    if not model.HasField("graph") or not model.opset_import:
        raise FusileError(problem)
    return model


def _parse_text(path: Path) -> onnx.ModelProto:
    try:
        text = path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        raise FusileError(f"{path} is not ONNX text in UTF-8") from None
    if not text.strip():
        raise FusileError(f"{path} is empty")
    try:
        return onnx.parser.parse_model(text)
    except (onnx.parser.ParseError, ValueError, IndexError, RuntimeError) as error:
        detail = error.args[0].decode(errors="replace") if isinstance(error.args[0], bytes) else error
        raise FusileError(f"{path} is not valid ONNX text: {detail}") from None
