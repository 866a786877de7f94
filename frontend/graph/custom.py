"""Calling an op that is written in the kernel language."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from ...base.errors import FusileError
from ...ir import graph
from ...ir.types import TensorType
from ..lang.op import Op, find_op
from .graph import current_graph
from .operation import operation
from .primitives import add_op, as_tensor, require_sizes, tensor_attr
from .value import TensorValue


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
    tensors = [as_tensor(value) for value in inputs]
    settings = op.bind_parameters(parameters)
    results = op.output_types([tensor.type for tensor in tensors], settings, out_types)
    for result in results:
        require_sizes(result.shape)
    # The graph keeps the op itself, so a later op of the same name cannot take its place.
    known = current_graph()._custom_ops
    callee = op.name
    while known.setdefault(callee, op) is not op:
        callee += "'"
    attributes = [tensor_attr(result.dtype, result.shape) for result in results]
    pairs = tuple(settings.items()) or None
    return add_op(graph.CustomOp.make([tensor._ssa for tensor in tensors], attributes, callee=callee, parameters=pairs))
