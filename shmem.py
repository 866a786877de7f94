"""Symmetric memory, after OpenSHMEM: each rank can read and write the others' without their taking part.

The transfers work on `Tensor`s from Python, and on an op's tensors in its own code, outside its parallel loops.
"""

from .engine.shmem.heap import free, init, zeros
from .engine.shmem.transfers import atomic_add, barrier, fence, get, put, put_signal, quiet, wait_until

__all__ = ["atomic_add", "barrier", "fence", "free", "get", "init", "put", "put_signal", "quiet", "wait_until", "zeros"]
