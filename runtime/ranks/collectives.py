"""The recipes for collectives and messages, on MPI and on NCCL."""

from __future__ import annotations

import ctypes
from collections.abc import Mapping
from typing import Any

from ...base.errors import FusileError
from ...base.ranks import Call, Word
from ..gpu.gpu import Gpu, current_on
from .agreement import Agreement
from .libraries import nvidia_library
from .recipes import Do, Entry, Operand, address_of, require
from .world import DATA_TAG, World

Recipes = Mapping[Call, list[Do]]

_LARGEST_COUNT = 2**31 - 1  # MPI's counts are ints.
# NCCL's numbers, in the order of `WIRE_DTYPES` and of `REDUCTIONS`.
_NCCL_TYPES, _NCCL_REDUCTIONS = (1, 2, 4, 7, 8), (0, 1, 2, 3)
_OLDEST_NCCL = 22800  # It has ncclAlltoAll.
_libc = ctypes.CDLL(None)


def peer_exists(world: World, word: Word) -> Do:
    return require(word, 0, world.size - 1, lambda _, words: f"there is no rank {words[word]} among {world.size}")


def count_fits() -> Do:
    def problem(_: int, words: Any) -> str:
        return f"one call can move {_LARGEST_COUNT:,} bytes, or reduce as many elements, not {words[Word.COUNT]:,}"

    return require(Word.COUNT, 0, _LARGEST_COUNT, problem)


def _checked(agreement: Agreement, recipes: Recipes) -> Recipes:
    world = agreement.world

    def other_size(_: int, words: Any) -> str:
        return f"the graph was built for {words[Word.RANKS]} ranks, but the job has {world.size}"

    first = [require(Word.RANKS, world.size, world.size, other_size), count_fits()]
    first += [peer_exists(world, Word.PEER), peer_exists(world, Word.ROOT)]
    return {
        call: [*first, *([] if call in (Call.SEND, Call.RECV) else agreement.among_all(call)), *steps]
        for call, steps in recipes.items()
    }


def on_mpi(agreement: Agreement) -> Recipes:
    world, mpi = agreement.world, agreement.world.mpi
    types = mpi.BYTE, mpi.INT32_T, mpi.INT64_T, mpi.FLOAT, mpi.DOUBLE
    elements = Word.COUNT, Entry([each.handle for each in types], Word.WIRE)
    reduction = Entry([each.handle for each in (mpi.SUM, mpi.PROD, mpi.MAX, mpi.MIN)], Word.REDUCTION)
    comm, message = world.comm.handle, (*elements, Word.PEER, DATA_TAG, world.comm.handle)
    reducing = Word.SOURCE, Word.TARGET, *elements, reduction, comm
    moving = Word.SOURCE, *elements, Word.TARGET, *elements, comm
    recipes = {
        Call.ALL_REDUCE: [world.do("Allreduce", *reducing)],
        Call.REDUCE_SCATTER: [world.do("Reduce_scatter_block", *reducing)],
        Call.ALL_GATHER: [world.do("Allgather", *moving)],
        Call.ALL_TO_ALL: [world.do("Alltoall", *moving)],
        Call.BROADCAST: [
            Do(_libc.memcpy, (Word.TARGET, Word.SOURCE, Word.COUNT)),
            world.do("Bcast", Word.TARGET, *elements, Word.ROOT, comm),
        ],
        # It is buffered, so that all ranks can send before they receive.
        Call.SEND: [world.do("Bsend", Word.SOURCE, *message), agreement.announce(Word.PEER)],
        Call.RECV: [
            *agreement.expect(Word.PEER, Call.SEND),
            world.do("Recv", Word.TARGET, *message, address_of(Word.STATUS)),
        ],
    }
    return _checked(agreement, recipes)


class _NcclId(ctypes.Structure):
    _fields_ = (("bytes", ctypes.c_uint8 * 128),)


class Nccl:
    """One communicator over all ranks' GPUs. All ranks must make it together."""

    def __init__(self, agreement: Agreement, gpu: Gpu) -> None:
        world, self.agreement, self.gpu = agreement.world, agreement, gpu
        self.library = library = nvidia_library("nccl", "collectives between GPUs need NCCL")
        library.ncclGetErrorString.restype = ctypes.c_char_p
        version, name, self.comm = ctypes.c_int(), _NcclId(), ctypes.c_void_p()
        self._check("GetVersion", ctypes.byref(version))
        if version.value < _OLDEST_NCCL:
            raise FusileError(f'this NCCL is {version.value}, but 2.28 is needed; run `pip install "fusile[nvidia]"`')
        if world.rank == 0:
            self._check("GetUniqueId", ctypes.byref(name))
        world.comm.Bcast(name.bytes)
        with current_on(gpu):
            self._check("CommInitRank", ctypes.byref(self.comm), world.size, name, world.rank)

    def _problem(self, name: str, status: int) -> str:
        reason = self.library.ncclGetErrorString(status).decode()
        return f"nccl{name} failed: {reason}. NCCL_DEBUG=WARN shows more; each rank needs a GPU of its own"

    def _check(self, name: str, *arguments: Any) -> None:
        if status := getattr(self.library, f"nccl{name}")(*arguments):
            raise FusileError(self._problem(name, status))

    def _do(self, name: str, *arguments: Operand) -> Do:
        function, every = getattr(self.library, f"nccl{name}"), (*arguments, self.comm.value or 0, Word.STREAM)
        return Do(function, every, lambda status, _: self._problem(name, status))

    def recipes(self) -> Recipes:
        agreement, elements = self.agreement, (Word.COUNT, Entry(_NCCL_TYPES, Word.WIRE))
        moving, reduction = (Word.SOURCE, Word.TARGET, *elements), Entry(_NCCL_REDUCTIONS, Word.REDUCTION)

        def meeting(opposite: Call) -> list[Do]:
            """NCCL's send waits for its receive on the GPU. Meeting first turns a hang there into a message here."""
            return [agreement.announce(Word.PEER), *agreement.expect(Word.PEER, opposite)]

        recipes = {
            Call.ALL_REDUCE: [self._do("AllReduce", *moving, reduction)],
            Call.REDUCE_SCATTER: [self._do("ReduceScatter", *moving, reduction)],
            Call.ALL_GATHER: [self._do("AllGather", *moving)],
            Call.ALL_TO_ALL: [self._do("AlltoAll", *moving)],
            Call.BROADCAST: [self._do("Broadcast", *moving, Word.ROOT)],
            Call.SEND: [*meeting(Call.RECV), self._do("Send", Word.SOURCE, *elements, Word.PEER)],
            Call.RECV: [*meeting(Call.SEND), self._do("Recv", Word.TARGET, *elements, Word.PEER)],
        }
        return _checked(agreement, recipes)

    def close(self) -> None:
        with current_on(self.gpu):
            self._check("CommDestroy", self.comm)
