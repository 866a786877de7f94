"""The part of the simulator that runs as native code between instructions. See `native/subset.py` for its language."""

from . import accesses, calls, copies, races, rounding, scheduler

__all__ = ["accesses", "calls", "copies", "races", "rounding", "scheduler"]
