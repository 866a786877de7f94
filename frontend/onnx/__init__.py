"""Importing ONNX models. Each operator is one function over the graph DSL."""

from .files import import_file
from .importer import import_model

__all__ = ["import_file", "import_model"]
