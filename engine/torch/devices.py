"""Where PyTorch's tensors are, and our tensors as PyTorch's."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import torch

from ...base.errors import FusileError
from ...runtime.devices import CPU, Accelerator, Device
from ...runtime.tensor import Tensor


def device_of(tensors: Iterable[Any]) -> Device:
    """A GPU if any tensor is on one, since PyTorch keeps some scalars on the CPU."""
    others = {each.device for each in tensors if isinstance(each, torch.Tensor) and each.device.type != "cpu"}
    if len(others) > 1 or any(each.type != "cuda" for each in others):
        raise FusileError(f"Fusile runs on the CPU or on one CUDA device, not on {', '.join(sorted(map(str, others)))}")
    return Accelerator(others.pop().index) if others else CPU()


def to_pytorch(tensor: Tensor, device: torch.device) -> torch.Tensor:
    """It shares the tensor's memory, if that is on the device."""
    return torch.from_dlpack(tensor.to(CPU()) if device.type == "cpu" else tensor).to(device)
