"""PyTorch's dtypes and tensors as ours."""

from __future__ import annotations

import operator

import torch
from torch import _prims_common as layouts
from torch.fx import Node

from ...base.arrays import Array
from ...base.dtypes import DType
from ...base.errors import FusileError

TORCH_DTYPES: dict[DType, torch.dtype] = {dtype: getattr(torch, dtype.name) for dtype in DType}
_DTYPES = {theirs: ours for ours, theirs in TORCH_DTYPES.items()}


def dtype_of(dtype: torch.dtype) -> DType:
    if dtype not in _DTYPES:
        raise FusileError(f"{dtype} is not supported; the types are {', '.join(map(str, DType))}")
    return _DTYPES[dtype]


def array_of(tensor: torch.Tensor) -> Array:
    """A weight's elements. They are copied first, since PyTorch takes a tensor that NumPy has seen to be shared."""
    dtype = dtype_of(tensor.dtype)
    if tensor.is_meta or tensor.layout != torch.strided or type(tensor.data) is not torch.Tensor:
        kind = "on the meta device" if tensor.is_meta else f"a {type(tensor.data).__name__} of layout {tensor.layout}"
        raise FusileError(f"a weight must be a plain tensor with elements, but this one is {kind}")
    copy = tensor.detach().to("cpu", copy=True)
    return (copy.view(torch.uint16) if dtype is DType.bfloat16 else copy).numpy().view(dtype.numpy)


def is_dense(tensor: torch.Tensor) -> bool:
    return layouts.is_non_overlapping_and_dense_or_false(tensor)


def storage_order(tensor: torch.Tensor) -> list[int]:
    """The axes of a dense tensor, from the outermost in memory to the innermost."""
    if layouts.is_contiguous_or_false(tensor):
        return list(range(tensor.ndim))
    order, _ = layouts.compute_elementwise_output_logical_to_physical_perm(tensor)
    return list(order)


def view_source(node: Node) -> Node | None:
    """The node whose memory a node's result shares, if it is a view or one of a list of views."""
    source = node.args[0] if node.args else None
    if not isinstance(source, Node):
        return None
    if node.target is operator.getitem:
        return source if view_source(source) is not None else None
    if not getattr(node.target, "is_view", False):
        return None
    # `reshape` and `to` give a view only if they can.
    result, given = node.meta["val"], source.meta["val"]
    is_copy = isinstance(result, torch.Tensor) and result.untyped_storage() is not given.untyped_storage()
    return None if is_copy else source
