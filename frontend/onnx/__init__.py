"""Importing ONNX models. Each operator is one function over the graph DSL."""

from .lean_import import import_onnx

import_onnx()

from .files import import_file  # noqa: E402
from .importer import import_model  # noqa: E402

__all__ = ["import_file", "import_model"]
