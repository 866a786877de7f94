"""Recording what went wrong, for `reports.py` to put into words."""

from __future__ import annotations

from ..native.subset import native
from .state import FAULTED, Fault, Thread


@native
def describe(fault: Fault, thread: Thread, problem: int, flags: int, other: int) -> None:
    fault.problem = problem
    fault.thread = thread.index
    fault.site = thread.pc.site
    fault.location = thread.location
    fault.size = thread.size
    fault.space = thread.space
    fault.owner = thread.owner
    fault.flags = flags
    fault.other = other


@native
def fail(thread: Thread, problem: int, flags: int, other: int) -> int:
    """Stop the launch. Gives 0, which is how native functions say that they failed."""
    if not thread.run.fault.problem:
        describe(thread.run.fault, thread, problem, flags, other)
    thread.state = FAULTED
    return 0
