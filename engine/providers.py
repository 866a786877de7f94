"""The kernels that the passes can reach: the library's, and users' ops."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from ..base.target import Target
from ..frontend.lang.calls import converted
from ..frontend.lang.op import Op
from ..frontend.lang.registry import find_op
from ..frontend.lang.state import tracing
from ..ir import kernel
from ..ir.builder import Builder
from ..ir.expr import Dim
from ..ir.index_map import Shape
from ..ir.provider import KernelProvider, Row, Signature
from ..library.algorithm.scaffold import for_each_row
from ..library.named_ops import KERNELS


@dataclass
class Provider(KernelProvider):
    target: Target
    custom_ops: Mapping[str, Op] = field(default_factory=dict)  # These come before ops that are only known by name.

    def instantiate(self, signature: Signature, name: str) -> kernel.FuncOp:
        if not signature.is_custom:
            return KERNELS[signature.name].trace(signature, name, self.target)
        op = self.custom_ops.get(signature.name) or find_op(signature.name)
        return op.trace(signature, name, self.target)

    def rowwise(self, builder: Builder, rows: Shape, length: Dim, body: Callable[[Row], None], across: bool) -> None:
        with tracing(builder, self.target):
            sizes = [*map(builder.index, rows)]
            converted(for_each_row)(sizes, builder.index(length), lambda row: body(_Row(row)), across)


class _Row:
    """The library's row, for callers that are plain Python and so must be handed its methods ready to run."""

    def __init__(self, row: Row) -> None:
        self.at, self.reduce, self.each = row.at, converted(row.reduce), converted(row.each)
