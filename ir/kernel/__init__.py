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
    CommunicateOp,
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
    SHARED_ALIGNMENT,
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
from .mbarriers import ArriveOp, ClusterBarrierOp, ClusterOp, InBlockOp, InitBarrierOp, NamedBarrierOp, WaitForPhaseOp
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
from .pipelines import PipelinedOp, RingOp, TakeStageOp
from .tensor_cores import MMA_DTYPES, CommitCopiesOp, LoadMatricesOp, MmaOp, StoreMatricesOp, WaitForCopiesOp
from .tma import AsyncFenceOp, CommitStoresOp, TensorMapOp, TmaLoadOp, TmaOp, TmaStoreOp, WaitForStoresOp
from .vectors import DotPairsOp, HoldOp, RegroupOp
from .warpgroups import CommitWgmmaOp, DescriptorOp, SetRegistersOp, WaitForWgmmaOp, WgmmaFenceOp, WgmmaOp, columns_of

__all__ = [
    "FENCE_SCOPES",
    "MMA_DTYPES",
    "SHARED_ALIGNMENT",
    "THREADS",
    "UNROLL",
    "AccessOp",
    "AddressOp",
    "ArriveOp",
    "AsmOp",
    "AsyncFenceOp",
    "AtomicAccessOp",
    "AtomicOp",
    "BallotOp",
    "BarrierOp",
    "CheckOp",
    "ClusterBarrierOp",
    "ClusterOp",
    "CommitCopiesOp",
    "CommitStoresOp",
    "CommitWgmmaOp",
    "CommunicateOp",
    "CompareExchangeOp",
    "DescriptorOp",
    "DotPairsOp",
    "EscapeOp",
    "FastExp2Op",
    "FenceOp",
    "ForeachOp",
    "FuncOp",
    "GridOp",
    "HasFailedOp",
    "HoldOp",
    "InBlockOp",
    "IndexOp",
    "IndexedOp",
    "InitBarrierOp",
    "IntrinsicOp",
    "Kernel",
    "LoadMatricesOp",
    "LoadOp",
    "LocalOp",
    "LoopOp",
    "MmaOp",
    "NamedBarrierOp",
    "ParallelOp",
    "PipelinedOp",
    "PointeeOp",
    "PrefetchOp",
    "PrintOp",
    "PrivateOp",
    "RegroupOp",
    "RingOp",
    "ScratchOp",
    "SetRegistersOp",
    "SharedOp",
    "ShuffleOp",
    "SimdOp",
    "StoreMatricesOp",
    "StoreOp",
    "TakeStageOp",
    "TensorMapOp",
    "ThreadOp",
    "TmaLoadOp",
    "TmaOp",
    "TmaStoreOp",
    "WaitForCopiesOp",
    "WaitForPhaseOp",
    "WaitForStoresOp",
    "WaitForWgmmaOp",
    "WgmmaFenceOp",
    "WgmmaOp",
    "columns_of",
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
        FastExp2Op, StoreMatricesOp, InitBarrierOp, ArriveOp, WaitForPhaseOp, NamedBarrierOp, ClusterOp,
        ClusterBarrierOp, InBlockOp, TensorMapOp, TmaLoadOp, TmaStoreOp, CommitStoresOp, WaitForStoresOp, AsyncFenceOp,
        DescriptorOp, WgmmaOp, WgmmaFenceOp, CommitWgmmaOp, WaitForWgmmaOp, SetRegistersOp, PipelinedOp, RingOp,
        TakeStageOp, CommunicateOp, RegroupOp, HoldOp, DotPairsOp,
        *SCALAR_OPS,
    ],
    [RefAttr],
)  # fmt: skip
