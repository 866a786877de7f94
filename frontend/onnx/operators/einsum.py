"""Einsum."""

from __future__ import annotations

from ...graph import contraction
from ...graph.value import TensorValue
from ..node import Node, operator


@operator("Einsum")
def einsum(node: Node) -> TensorValue:
    return contraction.einsum(node.get("equation"), *node.inputs)
