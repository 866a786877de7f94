"""Calling an op that is written in the kernel language."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from ...base.errors import FusileError
from ...ir import graph
from ...ir.types import TensorType
from ..lang.declaration import Slots
from ..lang.op import Op
from ..lang.registry import find_op
from .graph import current_graph
from .operation import operation
from .primitives import add_op, as_tensor, require_sizes, tensor_attr
from .value import BufferValue, TensorValue


@operation
def custom(
    name: str,
    inputs: Sequence[Any],
    out_types: Sequence[TensorType] | None = None,
    parameters: Mapping[str, Any] | None = None,
) -> list[TensorValue]:
    """Call a `lang.op` by name. `out_types` defaults to what its shape function gives."""
    return call_op(find_op(name), inputs, parameters or {}, out_types)


def call_op(
    op: Op, inputs: Sequence[Any], parameters: Mapping[str, Any], out_types: Sequence[TensorType] | None = None
) -> list[TensorValue]:
    if not isinstance(inputs, list | tuple):
        raise FusileError("the inputs must be a list of tensors")
    slots, given = Slots.of_call(op._inputs, inputs)
    for value, name in zip(given, slots.names, strict=True):
        if isinstance(value, list | tuple) and any(isinstance(each, TensorValue) for each in value):
            raise FusileError(
                f"{name!r} is one tensor, but got a list; to take a list, annotate it as list[lang.Input]"
            )
    buffers = [value for value, owner in zip(given, slots.owners, strict=True) if owner.role == "InOut"]
    tensors = [
        _as_buffer(value, name, buffers) if owner.role == "InOut" else as_tensor(value)
        for value, name, owner in zip(given, slots.names, slots.owners, strict=True)
    ]
    settings = op.bind_parameters(parameters)
    results = op.output_types([tensor.type for tensor in tensors], settings, out_types, slots.lists)
    if not results and not buffers:
        return []
    for result in results:
        require_sizes(result.shape)
    # The graph keeps the op itself, so a later op of the same name cannot take its place.
    known = current_graph()._custom_ops
    callee = op.full_name
    while known.setdefault(callee, op) is not op:
        callee += "'"
    attributes = [tensor_attr(result.dtype, result.shape) for result in results]
    details = {"callee": callee, "lists": slots.lists or None, "parameters": tuple(settings.items()) or None}
    op_class = graph.UpdateOp if buffers else graph.CustomOp
    return add_op(op_class.make([tensor._ssa for tensor in tensors], attributes, **details))


def _as_buffer(value: Any, name: str, buffers: Sequence[Any]) -> BufferValue:
    if not isinstance(value, BufferValue) or value._graph is not current_graph():
        raise FusileError(f"it updates {name!r} in place, so that must be an input of this graph that is a BufferType")
    if sum(other is value for other in buffers) > 1:
        raise FusileError(f"it updates {name!r} in place, so that buffer cannot also be another of its lang.InOut")
    return value
