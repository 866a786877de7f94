"""The part of the simulator that runs as native code between instructions. See `native/subset.py` for its language."""

from ..native.subset import defer
from . import (
    accesses,
    bulk_copies,
    calls,
    chunks,
    clusters,
    copies,
    marks,
    mbarriers,
    races,
    rounding,
    scheduler,
    tickets,
    warpgroups,
)

defer(bulk_copies, chunks, clusters, marks, mbarriers, tickets, warpgroups)  # Only Hopper's kernels need them all.

__all__ = ["accesses", "calls", "copies", "races", "rounding", "scheduler"]
