"""Fusile inside PyTorch: the `torch.compile` backend, and custom ops as PyTorch operators."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from ...base.errors import FusileError
from ...frontend.lang.op import Op
from ...frontend.torch.files import require_pytorch


def torch_op(op: Op) -> Callable[..., Any]:
    """A `lang.op` as the PyTorch operator `torch.ops.fusile.NAME`, which takes the inputs and gives the outputs.

    It runs eagerly, traces and exports. In a model that Fusile compiles, it fuses like any other call of the op.
    """
    if not isinstance(op, Op):
        raise FusileError(f"torch_op takes a function that is decorated with lang.op, not {op!r}")
    require_pytorch("torch_op")
    from .eager_ops import define_op

    return define_op(op)
