"""ONNX's standard backend interface. `onnx.backend.test.BackendTest` takes this module as its backend."""

from .engine.onnx_backend.functions import is_compatible, prepare, run_model, run_node, supports_device
from .engine.onnx_backend.prepared import PreparedModel

__all__ = ["PreparedModel", "is_compatible", "prepare", "run_model", "run_node", "supports_device"]
