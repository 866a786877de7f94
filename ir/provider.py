"""How passes reach the kernel library and users' ops without importing them."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Protocol

from xdsl.context import Context
from xdsl.dialect_interfaces import DialectInterface

from ..base.dtypes import DType, Number
from ..base.errors import FusileError
from ..base.target import Target
from . import kernel
from .attributes import LiteralAttr
from .builder import Builder, Index, Scalar
from .expr import Dim
from .index_map import Shape
from .types import TensorType

PROVIDER_DIALECT = "provider"


@dataclass(frozen=True)
class Signature:
    """All that an op's code may depend on. Ops with equal signatures are traced once."""

    name: str
    is_custom: bool  # A user may give an op the name of one of the library's.
    outputs: tuple[TensorType, ...]
    inputs: tuple[TensorType, ...]
    constant_inputs: tuple[bool, ...]
    parameters: LiteralAttr
    buffers: tuple[int, ...] = ()  # The positions of the inputs that are updated in place.
    lists: tuple[int, ...] = ()  # The lengths of the lists among the inputs, if there are several.


class Row(Protocol):
    """One row of a row-wise kernel, which is worked through in phases."""

    @property
    def at(self) -> tuple[Index, ...]: ...

    def reduce(
        self,
        identity: Sequence[tuple[Number, DType]],
        element: Callable[[Index], Sequence[Scalar]],
        combine: Callable[[Sequence[Scalar], Sequence[Scalar]], Sequence[Scalar]],
    ) -> Sequence[Scalar]:
        """Combine `element(position)` over the row. It is called more than once, and with vectors of positions."""
        ...

    def each(self, emit: Callable[[Index], None]) -> None:
        """Run `emit(position)` over the row."""
        ...


class KernelProvider(DialectInterface):
    target: Target

    @abstractmethod
    def instantiate(self, signature: Signature, name: str) -> kernel.FuncOp:
        """Trace an op's code. The function takes the outputs, then the inputs in the layouts that it wants."""

    @abstractmethod
    def rowwise(self, builder: Builder, rows: Shape, length: Dim, body: Callable[[Row], None], across: bool) -> None:
        """Build a loop that runs `body` on each row. Vectors lie along a row, or else `across` neighbouring rows."""


def provider_of(context: Context) -> KernelProvider:
    dialect = context.get_optional_dialect(PROVIDER_DIALECT)
    provider = dialect and dialect.get_interface(KernelProvider)
    if not provider:
        raise FusileError("this pass needs kernels, but the context has no KernelProvider")
    return provider
