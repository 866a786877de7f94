"""A compiled model as plain data: what the cache keeps, what `export` links, and what becomes a `Model`."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from ..base.arrays import Array
from ..base.dtypes import DType
from ..base.target import Target


@dataclass(frozen=True)
class KernelInfo:
    """One launch: its kernel's name, and the source ops that it covers."""

    name: str
    ops: tuple[str, ...]

    def __str__(self) -> str:
        return f"{self.name} ({', '.join(self.ops)})"


@dataclass(frozen=True)
class Work:
    """The least that one launch of a kernel must do, in the formulas of `timing.formulas`."""

    kernel: str
    shapes: str  # The sizes of what it runs over, or of a matmul's factors with " @ " between them.
    flops: str
    bytes: str
    constant_bytes: str  # The part of `bytes` that is weights.
    arithmetic: str  # The name of the dtype that it multiplies in.
    custom_op: str  # If there is one, its arithmetic is not counted, and its tensors count in full.


@dataclass(frozen=True, eq=False)
class Port:
    """An input or an output. A symbolic size is its expression, as text."""

    name: str
    dtype: DType
    shape: tuple[int | str, ...]
    is_buffer: bool = False
    default: Array | None = None
    from_data: bool = False  # One of an output's sizes depends on the inputs' elements.
    is_bounded: bool = True  # Their shapes limit it.


@dataclass(frozen=True)
class DeviceCode:
    ptx: str
    entry_names: tuple[str, ...]
    has_checks: bool
    reads_back: str = ""  # The first op that makes the host wait for data, if there is one.


@dataclass(frozen=True, eq=False)
class Artifact:
    target: Target
    object_files: Sequence[bytes]  # The host program of `base.abi`. For a GPU, it is for this machine's CPU.
    device_code: DeviceCode | None
    constants: Sequence[Array]
    inputs: Sequence[Port]
    outputs: Sequence[Port]
    kernels: Sequence[KernelInfo]
    steps: Sequence[KernelInfo]  # One for each call of a kernel function, as `Services.observe` counts them.
    explanation: str
    work: Sequence[Work] = ()  # One for each distinct kernel.
    calls: Sequence[int] = ()  # The `base.ranks.Call`s that it makes between ranks.
