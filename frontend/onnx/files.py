"""Reading ONNX files, in the binary format and in the text syntax."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnx.parser
from google.protobuf.message import DecodeError

from ...base.errors import FusileError
from ...base.files import check_nesting, decode_text, refuse_lfs_pointer
from ..graph.graph import Graph
from .external_data import ExternalData
from .importer import import_model


def import_file(
    path: Path, input_shapes: Mapping[str, Sequence[int]], before_reading: Callable[[str], None] | None = None
) -> Graph:
    """`before_reading` is given the name of each file of external data."""
    return import_model(read_model(path), input_shapes, ExternalData(path, before_reading))


def read_model(path: Path) -> onnx.ModelProto:
    """Without its external data."""
    with path.open("rb") as file:
        refuse_lfs_pointer(file.peek(), path)
        if path.suffix.lower() == ".onnxtxt":
            return _parse_text(path, file.read())
        content = np.empty(
            os.fstat(file.fileno()).st_size, np.uint8
        ).data  # NumPy's has huge pages, so it fills faster.
        return _parse_binary(path, content[: file.readinto(content)])


def _parse_binary(path: Path, content: Any) -> onnx.ModelProto:
    problem = f"{path} is not an ONNX model, or it is cut short; the formats are .onnx, .onnxtxt, .pt2 and .mlir"
    try:
        model = onnx.ModelProto.FromString(content)
    except (DecodeError, UnicodeDecodeError):
        raise FusileError(problem) from None
    if not model.HasField("graph") or not model.opset_import:
        raise FusileError(problem)
    return model


def _parse_text(path: Path, content: bytes) -> onnx.ModelProto:
    text = decode_text(content, path, "ONNX text")
    if not text.strip():
        raise FusileError(f"{path} is empty")
    check_nesting(text, path, comment="#")
    try:
        return onnx.parser.parse_model(text)
    except (onnx.parser.ParseError, ValueError, IndexError, RuntimeError) as error:
        detail = error.args[0].decode(errors="replace") if isinstance(error.args[0], bytes) else error
        raise FusileError(f"{path} is not valid ONNX text: {detail}") from None
