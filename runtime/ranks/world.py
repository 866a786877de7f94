"""This process among the job's ranks, and MPI's C functions."""

from __future__ import annotations

import ctypes
import importlib
import mmap
from functools import cache
from typing import Any

from ...base.errors import FusileError
from .recipes import Do, Operand

HEADER_TAG, DATA_TAG, REPORT_TAG = range(3)
_LARGEST_BUFFER = 2**31 - 2**16


class World:
    """Fusile has a communicator of its own, so a program may use mpi4py beside it."""

    def __init__(self, mpi: Any) -> None:
        self.mpi, self.comm = mpi, mpi.COMM_WORLD.Dup()
        self.rank: int = self.comm.rank
        self.size: int = self.comm.size
        self.others = [rank for rank in range(self.size) if rank != self.rank]
        machine = self.comm.Split_type(mpi.COMM_TYPE_SHARED)
        self.local_rank: int = machine.rank
        self.local_size: int = machine.size
        machine.Free()
        self._library = ctypes.CDLL(mpi.__file__)  # A search in it goes on into the MPI that it is linked with.
        self._allow_buffered_sends()

    def _allow_buffered_sends(self) -> None:
        try:
            self.comm.Attach_buffer(self.mpi.BUFFER_AUTOMATIC)
        except NotImplementedError:  # Before MPI 4.1. Only the pages that are used take memory.
            self.mpi.Attach_buffer(mmap.mmap(-1, _LARGEST_BUFFER))

    def do(self, name: str, *arguments: Operand) -> Do:
        """A handle is an int in one MPI and a pointer in another. As an argument, either is a word."""

        def problem(status: int, _: object) -> str:
            return f"MPI_{name} failed: {self.mpi.Get_error_string(status)}"

        return Do(getattr(self._library, f"MPI_{name}"), arguments, problem)


@cache
def world() -> World:
    try:
        mpi: Any = importlib.import_module("mpi4py.MPI")
    except (ImportError, RuntimeError) as error:
        reason = str(error).partition("\n")[0]
        raise FusileError(f'several ranks need MPI ({reason}); run `pip install "fusile[mpi]"`') from None
    if not mpi.Is_initialized() or mpi.Is_finalized():
        raise FusileError("MPI is not running: mpi4py was told not to start it, or it has been finalized")
    return World(mpi)
