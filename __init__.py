"""Fusile: a graph goes in, and fused native code comes out.

The names load on first use, so that a program pays only for the parts that it touches.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from . import benchmark, distributed, lang, library, onnx_backend, ops, profiling, shmem, testing
    from .base.dtypes import DType
    from .base.errors import FusileError
    from .engine.context import DeviceContext
    from .engine.model import Model
    from .engine.page_manager import PageManager
    from .engine.session import InferenceSession
    from .engine.torch import torch_op
    from .frontend.graph.graph import Graph
    from .frontend.graph.value import BufferValue, TensorValue
    from .frontend.weights.loading import load_weights
    from .frontend.weights.weight import Weight, Weights
    from .ir.expr import symbol as dim
    from .ir.types import BufferType, TensorType
    from .runtime.devices import CPU, Accelerator, accelerator_count
    from .runtime.tensor import Tensor
    from .simulator.device import Simulator

__version__ = "0.1.0"

_HOMES = {
    "Accelerator": "runtime.devices:Accelerator",
    "BufferType": "ir.types:BufferType",
    "BufferValue": "frontend.graph.value:BufferValue",
    "CPU": "runtime.devices:CPU",
    "DType": "base.dtypes:DType",
    "DeviceContext": "engine.context:DeviceContext",
    "FusileError": "base.errors:FusileError",
    "Graph": "frontend.graph.graph:Graph",
    "InferenceSession": "engine.session:InferenceSession",
    "Model": "engine.model:Model",
    "PageManager": "engine.page_manager:PageManager",
    "Simulator": "simulator.device:Simulator",
    "Tensor": "runtime.tensor:Tensor",
    "TensorType": "ir.types:TensorType",
    "TensorValue": "frontend.graph.value:TensorValue",
    "Weight": "frontend.weights.weight:Weight",
    "Weights": "frontend.weights.weight:Weights",
    "accelerator_count": "runtime.devices:accelerator_count",
    "benchmark": "benchmark:",
    "dim": "ir.expr:symbol",
    "distributed": "distributed:",
    "lang": "lang:",
    "library": "library:",
    "load_weights": "frontend.weights.loading:load_weights",
    "onnx_backend": "onnx_backend:",
    "ops": "ops:",
    "profiling": "profiling:",
    "shmem": "shmem:",
    "testing": "testing:",
    "torch_op": "engine.torch:torch_op",
}

__all__ = [
    "CPU",
    "Accelerator",
    "BufferType",
    "BufferValue",
    "DType",
    "DeviceContext",
    "FusileError",
    "Graph",
    "InferenceSession",
    "Model",
    "PageManager",
    "Simulator",
    "Tensor",
    "TensorType",
    "TensorValue",
    "Weight",
    "Weights",
    "accelerator_count",
    "benchmark",
    "dim",
    "distributed",
    "lang",
    "library",
    "load_weights",
    "onnx_backend",
    "ops",
    "profiling",
    "shmem",
    "testing",
    "torch_op",
]  # fmt: skip


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'fusile' has no attribute {name!r}")
    module_name, attribute = _HOMES[name].split(":")
    module = importlib.import_module(f".{module_name}", __name__)
    globals()[name] = getattr(module, attribute) if attribute else module
    return globals()[name]


def __dir__() -> list[str]:
    return sorted(__all__)
