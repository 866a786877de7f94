"""`enqueue_function` for ops: each becomes a model that updates the caller's tensors in place."""

from __future__ import annotations

import copy
import weakref
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from ..base.errors import FusileError
from ..frontend.graph.custom import call_op
from ..frontend.graph.graph import Graph
from ..frontend.graph.operation import run_operation
from ..frontend.lang.declaration import Slots
from ..frontend.lang.gpu import Kernel
from ..frontend.lang.op import Op
from ..ir.types import BufferType, TensorType
from ..runtime.devices import Device
from ..runtime.gpu.streams import Stream
from ..runtime.tensor import Tensor
from .launches import PtxFunction
from .model import Model
from .model_inputs import as_tensor, wrong_device
from .session import InferenceSession

_models: weakref.WeakKeyDictionary[Op, dict[object, Model]] = weakref.WeakKeyDictionary()


def run_op(
    op: Any,
    arguments: Sequence[Any],
    parameters: Mapping[str, Any],
    has_grid: bool,
    device: Device,
    stream: Stream | None,
) -> None:
    if isinstance(op, Kernel | PtxFunction):
        raise FusileError("a kernel needs a GPU, but this context is on CPU(); use Accelerator() or Simulator()")
    if not isinstance(op, Op):
        raise FusileError(f"expected a lang.kernel, a lang.op or a function from load_ptx, but got {op!r}")
    if has_grid:
        raise FusileError(f"{op.name} is an op, so it takes no grid_dim, block_dim or shared_mem_bytes")
    try:
        slots, given = Slots.of_call(op._declaration.arguments, arguments)
        tensors = [_on_device(value, name, device) for value, name in zip(given, slots.names, strict=True)]
    except FusileError as error:
        raise FusileError(f"{op.name}: {error}") from None
    key = (device, repr(parameters), slots.lists, *((tensor.dtype, tensor.shape) for tensor in tensors))
    models = _models.setdefault(op, {})
    if key not in models:
        models[key] = InferenceSession([device]).load(_graph(op, slots, tensors, parameters))
    models[key]._execute(tensors, stream)


def _on_device(value: Any, name: str, device: Device) -> Tensor:
    tensor = as_tensor(value)
    if tensor.device != device:
        raise FusileError(f"{name!r}: {wrong_device(tensor, device)}")
    return tensor


def _graph(op: Op, slots: Slots, tensors: Sequence[Tensor], parameters: Mapping[str, Any]) -> Graph:
    count = sum(owner.role == "Output" for owner in slots.owners)
    types = [
        (TensorType if owner.role == "Input" else BufferType)(tensor.dtype, tensor.shape, name)
        for tensor, owner, name in zip(tensors, slots.owners, slots.names, strict=True)
    ]

    def call(values: Sequence[Any]) -> None:
        plain = [TensorType(tensor.dtype, tensor.shape) for tensor in tensors]
        input_slots, inputs = Slots.of_call(op._inputs, slots.grouped(plain)[len(op._outputs) :])
        op.output_types(inputs, op.bind_parameters(parameters), plain[:count], input_slots.lists)
        call_op(_in_place(op), slots.grouped(values), parameters)

    return Graph(op.name, lambda *values: run_operation(op.name, lambda: call(values)), types)


def _in_place(op: Op) -> Op:
    """The same op, with its outputs as buffers."""
    twin = copy.copy(op)
    twin._inputs = [*(replace(each, role="InOut") for each in op._outputs), *op._inputs]
    twin._outputs, twin._shape = [], None
    return twin
