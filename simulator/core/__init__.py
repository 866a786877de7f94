"""The part of the simulator that runs as native code between instructions. See `native/subset.py` for its language."""

from . import accesses, bulk_copies, calls, copies, marks, races, rounding, scheduler, warpgroups

__all__ = ["accesses", "bulk_copies", "calls", "copies", "marks", "races", "rounding", "scheduler", "warpgroups"]
