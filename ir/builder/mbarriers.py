"""Building `mbarrier`s, for the kernel language and for the passes that add their own."""

from __future__ import annotations

from xdsl.ir import SSAValue

from ...base.dtypes import DType
from .. import kernel
from ..attributes import RefAttr
from ..types import TensorType
from .control import Builder
from .scalar import Index


def new_barriers(builder: Builder, arrivals: list[int], thread: Index, *, across_cluster: bool) -> SSAValue:
    """One for each count of arrivals. All threads must run this, and may use them afterwards."""
    memory = builder.insert(kernel.SharedOp.make([], [RefAttr.new(TensorType(DType.int64, [len(arrivals)]))])).result

    def start() -> None:
        for number, count in enumerate(arrivals):
            builder.insert(kernel.InitBarrierOp.make([builder.address(memory, number).ssa], arrivals=count))
        builder.insert(kernel.AsyncFenceOp.make())

    builder.branch(builder.compare("equal", thread, 0), start)
    builder.insert(kernel.ClusterBarrierOp.make() if across_cluster else kernel.BarrierOp.make())
    return memory
