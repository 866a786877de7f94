"""Custom ops called on real PyTorch tensors. Each call is a model of one op."""

from __future__ import annotations

import functools
from collections.abc import Mapping, Sequence
from typing import Any

import torch

from ...base.errors import FusileError
from ...frontend.graph.custom import call_op
from ...frontend.graph.graph import Graph
from ...frontend.graph.operation import run_operation
from ...frontend.lang.declaration import Slots
from ...frontend.lang.op import Op
from ...frontend.lang.registry import find_op, registered
from ...frontend.torch.custom_ops import define, name_in_pytorch
from ...frontend.torch.tensors import dtype_of
from ...ir.types import TensorType
from ..model import Model
from ..session import InferenceSession
from .devices import device_of, to_pytorch

_MOST_MODELS = 256


def define_op(op: Op) -> Any:
    return define(op, functools.partial(_run, {}))


def define_named(name: str) -> None:
    """For a file that calls an op of this name."""
    try:
        define_op(next((op for op in registered() if name_in_pytorch(op) == name), None) or find_op(name))
    except FusileError as error:
        raise FusileError(f"the program calls a custom op, but {error}; give its file as custom_ops_path") from None


def _run(
    models: dict[object, Model], op: Op, arguments: Sequence[Any], parameters: Mapping[str, Any]
) -> list[torch.Tensor]:
    slots, tensors = Slots.of_call(op._inputs, arguments)
    device, types = device_of(tensors), [TensorType(dtype_of(each.dtype), each.shape) for each in tensors]
    key = (device, repr(parameters), slots.lists, *types)
    if (model := models.get(key)) is None:

        def call(*values: Any) -> Any:
            return run_operation(op.name, lambda: call_op(op, slots.grouped(values), parameters))

        if len(models) == _MOST_MODELS:
            models.clear()
        model = models[key] = InferenceSession([device], torch.get_num_threads()).load(Graph(op.name, call, types))
    place = max((each.device for each in tensors), key=lambda each: each.type != "cpu", default=torch.device("cpu"))
    return [to_pytorch(each, place) for each in model.execute(*tensors)]
