"""The kernel dialect: loops, and memory that is reached by logical coordinate.

Coordinates are integer expressions of i64 values. `lane` in them makes an access a vector one:
`%x[%i, %j * 8 + lane]` is eight neighbours. Arithmetic and control flow come from `arith`, `math`, `vector` and `scf`.
"""

from xdsl.ir import Dialect

from ..attributes import RefAttr
from ..scalar_ops import SCALAR_OPS
from .escapes import AsmOp, EscapeOp, IntrinsicOp
from .function import (
    THREADS,
    CheckOp,
    FuncOp,
    HasFailedOp,
    PrintOp,
    kernel_named,
    kernels_of,
    symbols_read_by,
    unused_title,
)
from .gpu import (
    FENCE_SCOPES,
    BallotOp,
    BarrierOp,
    FastExp2Op,
    FenceOp,
    GridOp,
    SharedOp,
    ShuffleOp,
    ThreadOp,
    grid_around,
)
from .indices import IndexedOp, IndexOp
from .loops import UNROLL, ForeachOp, LoopOp, ParallelOp, SimdOp, runs_in_task, unroll_factor
from .memory import (
    AccessOp,
    AddressOp,
    AtomicAccessOp,
    AtomicOp,
    CompareExchangeOp,
    LoadOp,
    LocalOp,
    PointeeOp,
    PrefetchOp,
    PrivateOp,
    ScratchOp,
    StoreOp,
)
from .tensor_cores import MMA_DTYPES, CommitCopiesOp, LoadMatricesOp, MmaOp, WaitForCopiesOp
from .vectors import DotPairsOp, HoldOp, RegroupOp

__all__ = [
    "FENCE_SCOPES",
    "MMA_DTYPES",
    "THREADS",
    "UNROLL",
    "AccessOp",
    "AddressOp",
    "AsmOp",
    "AtomicAccessOp",
    "AtomicOp",
    "BallotOp",
    "BarrierOp",
    "CheckOp",
    "CommitCopiesOp",
    "CompareExchangeOp",
    "DotPairsOp",
    "EscapeOp",
    "FastExp2Op",
    "FenceOp",
    "ForeachOp",
    "FuncOp",
    "GridOp",
    "HasFailedOp",
    "HoldOp",
    "IndexOp",
    "IndexedOp",
    "IntrinsicOp",
    "Kernel",
    "LoadMatricesOp",
    "LoadOp",
    "LocalOp",
    "LoopOp",
    "MmaOp",
    "ParallelOp",
    "PointeeOp",
    "PrefetchOp",
    "PrintOp",
    "PrivateOp",
    "RegroupOp",
    "ScratchOp",
    "SharedOp",
    "ShuffleOp",
    "SimdOp",
    "StoreOp",
    "ThreadOp",
    "WaitForCopiesOp",
    "grid_around",
    "kernel_named",
    "kernels_of",
    "runs_in_task",
    "symbols_read_by",
    "unroll_factor",
    "unused_title",
]

Kernel = Dialect(
    "kernel",
    [
        FuncOp, IndexOp, LoadOp, StoreOp, PrefetchOp, AtomicOp, CompareExchangeOp, AddressOp, PointeeOp, ParallelOp,
        SimdOp, ForeachOp, LocalOp, ScratchOp, PrivateOp, CheckOp, HasFailedOp, IntrinsicOp, AsmOp, PrintOp, GridOp,
        SharedOp, BarrierOp, FenceOp, ShuffleOp, BallotOp, LoadMatricesOp, MmaOp, CommitCopiesOp, WaitForCopiesOp,
        FastExp2Op,
        RegroupOp, HoldOp, DotPairsOp,
        *SCALAR_OPS,
    ],
    [RefAttr],
)  # fmt: skip
