"""The symmetric heap, and the recipes for reaching another rank's: through an MPI window, or NVSHMEM."""

from __future__ import annotations

import ctypes
from typing import Any

from ...base.errors import FusileError
from ...base.ranks import Call, Word
from ..gpu.gpu import Gpu, current_on
from .agreement import Agreement
from .collectives import Recipes, count_fits, peer_exists
from .libraries import nvidia_library
from .recipes import LARGEST, Do, Entry, Operand, Sum, Words, address_of, require, within

SIGNAL_BYTES = 8
HEAP_ALIGNMENT = 256

# NVSHMEM's numbers, for `Word.OPTION` of 0 and 1: setting and adding, and ">=" and "==".
_SIGNAL_OPS, _COMPARISONS = (9, 10), (5, 0)
_WITH_UNIQUE_ID = 1 << 3


class Heap:
    """The same number of bytes on each rank. All ranks make it, and close it, together."""

    address: int

    def __init__(self, agreement: Agreement, size: int) -> None:
        self.agreement, self.world, self.size = agreement, agreement.world, size

    def recipes(self) -> Recipes:
        """Each call stays inside its tensors, and those inside the heap."""
        peer = peer_exists(self.world, Word.PEER)
        data = [
            peer,
            count_fits(),
            *self._inside(Word.SYMMETRIC, Word.EXTENT, Word.OFFSET, Sum(Word.OFFSET, Word.COUNT)),
        ]
        end = Sum(Word.SIGNAL_OFFSET, constant=SIGNAL_BYTES)
        signal = [peer, *self._inside(Word.SIGNALS, Word.SIGNALS_EXTENT, Word.SIGNAL_OFFSET, end)]
        signal.append(
            require(Word.VALUE, 0, LARGEST, lambda _, x: f"a signal cannot be negative, as {x[Word.VALUE]} is")
        )
        checks = {Call.PUT: data, Call.GET: data, Call.PUT_SIGNAL: data + signal}
        checks |= {Call.ATOMIC_ADD: signal, Call.WAIT_UNTIL: signal}
        return {call: [*checks.get(call, ()), *steps] for call, steps in self._transfers().items()}

    def _inside(self, tensor: Word, extent: Word, offset: Word, end: Sum) -> list[Do]:
        def foreign(_: int, words: Words) -> str:
            return "what another rank reaches must be a tensor from shmem.zeros, on the heap's device"

        def overrun(_: int, words: Words) -> str:
            last = words[end.first] + words[end.second] + end.constant
            return f"bytes {words[offset]} to {last} lie outside the symmetric tensor, which has {words[extent]}"

        limits = self.address, self.address + self.size
        in_heap = [require(tensor, *limits, foreign), require(Sum(tensor, extent), *limits, foreign)]
        return [*in_heap, require(offset, 0, extent, overrun), require(end, 0, extent, overrun)]

    def _transfers(self) -> Recipes:
        raise NotImplementedError

    def close(self) -> None:
        raise NotImplementedError


class Window(Heap):
    """Over MPI's own memory, which ranks on one machine share, or else over memory at an `address`."""

    def __init__(self, agreement: Agreement, size: int, address: int | None = None) -> None:
        super().__init__(agreement, size)
        mpi, comm = self.world.mpi, self.world.comm
        try:
            if address is None:
                self.window = mpi.Win.Allocate(size, comm=comm)
            else:
                self.window = mpi.Win.Create(mpi.buffer.fromaddress(address, size), comm=comm)
        except mpi.Exception as error:
            raise FusileError(f"MPI cannot make a symmetric heap of {size:,} bytes: {error}") from None
        self.address = self.window.tomemory().address
        self.window.Lock_all(mpi.MODE_NOCHECK)

    def _transfers(self) -> Recipes:
        world, mpi, window = self.world, self.world.mpi, self.window.handle
        do, word = world.do, mpi.INT64_T.handle
        data = Word.COUNT, mpi.BYTE.handle
        there = Word.PEER, Sum(Word.SYMMETRIC, Word.OFFSET, -self.address), *data, window
        signal = Sum(Word.SIGNALS, Word.SIGNAL_OFFSET, -self.address)
        flush, flush_all, sync = do("Win_flush", Word.PEER, window), do("Win_flush_all", window), do("Win_sync", window)
        put = do("Put", Word.SOURCE, *data, *there)
        how = Entry([mpi.REPLACE.handle, mpi.SUM.handle], Word.OPTION)
        update = do("Accumulate", address_of(Word.VALUE), 1, word, Word.PEER, signal, 1, word, how, window)

        def late(seconds: int, words: Words) -> str:
            return self.agreement.late(words, range(world.size), seconds)

        found = address_of(Word.FOUND)
        look = [
            # Some ranks' puts land only while their target is inside MPI.
            do("Iprobe", world.rank, 0, world.comm.handle, found, address_of(Word.STATUS)),
            do("Fetch_and_op", address_of(Word.VALUE), found, word, world.rank, signal, mpi.NO_OP.handle, window),
            do("Win_flush", world.rank, window),
        ]
        return {
            Call.PUT: [put, do("Win_flush_local", Word.PEER, window)],
            Call.GET: [do("Get", Word.TARGET, *data, *there), flush],
            Call.PUT_SIGNAL: [put, flush, update, flush],
            Call.ATOMIC_ADD: [update, flush],
            Call.WAIT_UNTIL: [*look, within(Word.FOUND, Word.VALUE, Word.MOST, late, back=len(look)), sync],
            Call.QUIET: [flush_all],
            # No rank has all the others' headers before they have flushed.
            Call.BARRIER: [flush_all, sync, *self.agreement.among_all(Call.BARRIER), sync],
        }

    def close(self) -> None:
        self.window.Unlock_all()
        self.window.Free()


def _versioned(size: int, version: int) -> int:
    return (version << 16) + size


class _UniqueId(ctypes.Structure):
    _fields_ = (("version", ctypes.c_int), ("bytes", ctypes.c_uint8 * 124))


class _Attributes(ctypes.Structure):
    """`nvshmemx_init_attr_t` in its first version, with the structures inside it spelled out."""

    _fields_ = (
        *((name, ctypes.c_int64) for name in ("version", "mpi_comm", "args_version", "id_version", "id")),
        ("rest", ctypes.c_uint8 * 104),
    )


class Nvshmem(Heap):
    """Its calls are enqueued on the stream, as launches are."""

    def __init__(self, agreement: Agreement, size: int, gpu: Gpu) -> None:
        super().__init__(agreement, size)
        world, self.gpu = self.world, gpu
        self.library = library = nvidia_library("nvshmem_host", "symmetric memory on GPUs needs NVSHMEM")
        library.nvshmem_align.restype, library.nvshmem_align.argtypes = ctypes.c_void_p, [ctypes.c_size_t] * 2
        name = _UniqueId(_versioned(ctypes.sizeof(_UniqueId), 1))
        attributes = _Attributes(_versioned(ctypes.sizeof(_Attributes), 1), 0, _versioned(128, 1), _versioned(24, 1))
        with current_on(gpu):
            if world.rank == 0:
                self._check("get_uniqueid", ctypes.byref(name))
            world.comm.Bcast(name.bytes)
            self._check("set_attr_uniqueid_args", world.rank, world.size, ctypes.byref(name), ctypes.byref(attributes))
            self._check("hostlib_init_attr", _WITH_UNIQUE_ID, ctypes.byref(attributes))
            self.address = library.nvshmem_align(HEAP_ALIGNMENT, size)
        if not self.address:
            raise FusileError(f"NVSHMEM cannot give a symmetric heap of {size:,} bytes; see NVSHMEM_SYMMETRIC_SIZE")

    def _check(self, name: str, *arguments: Any) -> None:
        if status := getattr(self.library, f"nvshmemx_{name}")(*arguments):
            raise FusileError(f"nvshmemx_{name} failed with status {status}. NVSHMEM_DEBUG=WARN shows more")

    def _do(self, name: str, *arguments: Operand) -> Do:
        return Do(getattr(self.library, f"nvshmemx_{name}_on_stream"), (*arguments, Word.STREAM))

    def _transfers(self) -> Recipes:
        there, signal = Sum(Word.SYMMETRIC, Word.OFFSET), Sum(Word.SIGNALS, Word.SIGNAL_OFFSET)
        update = signal, Word.VALUE, Entry(_SIGNAL_OPS, Word.OPTION), Word.PEER
        return {
            Call.PUT: [self._do("putmem", there, Word.SOURCE, Word.COUNT, Word.PEER)],
            Call.GET: [self._do("getmem", Word.TARGET, there, Word.COUNT, Word.PEER)],
            Call.PUT_SIGNAL: [self._do("putmem_signal", there, Word.SOURCE, Word.COUNT, *update)],
            Call.ATOMIC_ADD: [self._do("signal_op", *update)],
            Call.WAIT_UNTIL: [self._do("signal_wait_until", signal, Entry(_COMPARISONS, Word.OPTION), Word.VALUE)],
            Call.QUIET: [self._do("quiet")],
            Call.BARRIER: [*self.agreement.among_all(Call.BARRIER), self._do("barrier_all")],
        }

    def close(self) -> None:
        with current_on(self.gpu):
            self.gpu.driver.synchronize_all()
            self.library.nvshmem_free(ctypes.c_void_p(self.address))
            self.library.nvshmemx_hostlib_finalize()
