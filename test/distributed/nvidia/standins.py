"""Run a script with stand-ins for libcuda, NCCL and NVSHMEM. The GPU's memory is the simulator's, and MPI moves it.

python standins.py LIBRARY_FOLDER SCRIPT ARGUMENTS...
"""

import ctypes
import operator
import runpy
import sys
import traceback
from pathlib import Path

import cuda_standin
import numpy as np
from cuda.bindings import driver as cu
from mpi4py import MPI

Handler = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_char_p, ctypes.POINTER(ctypes.c_uint64))
COMMUNICATOR, INVALID_USAGE = 0x1234_5678_9ABC, 5
cuda_standin.install()
comm = MPI.COMM_WORLD.Dup()


def text(address):
    return ctypes.string_at(address).decode()


def elements(address, count, dtype="uint8"):
    size = count * np.dtype(dtype).itemsize
    return np.frombuffer(MPI.buffer.fromaddress(address, size), dtype) if size else np.zeros(0, dtype)


def finish(stream):
    """It fails unless the stream is one of the current context's."""
    assert not cu.cuStreamSynchronize(stream)[0]


def join(ranks, rank):
    assert (ranks, rank) == (comm.size, comm.rank) and not cu.cuCtxSynchronize()[0]


class Nccl:
    def start(self, out, ranks, rank):
        join(ranks, rank)
        ctypes.c_uint64.from_address(out).value = COMMUNICATOR

    def destroy(self, own):
        assert own == COMMUNICATOR

    def _both(self, arguments, sent=1, got=1):
        own, stream, source, target, count, dtype = arguments[:6]
        assert own == COMMUNICATOR
        finish(stream)
        return elements(source, count * sent, text(dtype)), elements(target, count * got, text(dtype))

    def all_reduce(self, *arguments):
        comm.Allreduce(*self._both(arguments), getattr(MPI, text(arguments[6])))

    def reduce_scatter(self, *arguments):
        comm.Reduce_scatter_block(*self._both(arguments, sent=comm.size), getattr(MPI, text(arguments[6])))

    def all_gather(self, *arguments):
        comm.Allgather(*self._both(arguments, got=comm.size))

    def all_to_all(self, *arguments):
        comm.Alltoall(*self._both(arguments, comm.size, comm.size))

    def broadcast(self, *arguments):
        source, target = self._both(arguments)
        target[:] = source
        comm.Bcast(target, arguments[6])

    def send(self, own, stream, source, count, dtype, peer):
        comm.Ssend(self._both([own, stream, source, source, count, dtype])[0], peer)  # It waits, as NCCL's does.

    def recv(self, own, stream, target, count, dtype, peer):
        comm.Recv(self._both([own, stream, target, target, count, dtype])[0], peer)


class Nvshmem:
    def join(self, ranks, rank):
        join(ranks, rank)

    def allocate(self, out, alignment, size):
        self.start = ctypes.c_uint64.from_address(out).value = int(cu.cuMemAlloc(size)[1])
        assert self.start % alignment == 0
        self.window = MPI.Win.Create(elements(self.start, size), comm=comm)
        self.window.Lock_all()

    def free(self, address):
        assert address == self.start
        self.window.Unlock_all()
        self.window.Free()

    def put(self, stream, target, source, size, rank):
        finish(stream)
        self.window.Put(elements(source, size), rank, target - self.start)
        self.window.Flush(rank)

    def get(self, stream, target, source, size, rank):
        finish(stream)
        self.window.Get(elements(target, size), rank, source - self.start)
        self.window.Flush(rank)

    def signal(self, stream, signal, value, op, rank):
        finish(stream)
        self.window.Accumulate(given := np.uint64([value]), rank, signal - self.start, getattr(MPI, text(op)))
        self.window.Flush(rank)
        del given

    def wait(self, stream, signal, how, value):
        finish(stream)
        while not getattr(operator, text(how))(elements(signal, 1, "uint64")[0], value):
            comm.Iprobe()

    def quiet(self, stream):
        finish(stream)

    def barrier(self, stream):
        finish(stream)
        comm.Barrier()


def install(path, backend):
    def handle(name, arguments):
        function = getattr(backend, name.decode())
        is_starred = function.__code__.co_argcount == 1
        try:
            function(*arguments[: 7 if is_starred else function.__code__.co_argcount - 1])
        except BaseException:
            traceback.print_exc()
            return INVALID_USAGE
        return 0

    slot, callback = ctypes.c_void_p.in_dll(ctypes.CDLL(str(path)), "standin_handler"), Handler(handle)
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(callback))  # It is still called as the process ends.
    slot.value = ctypes.cast(callback, ctypes.c_void_p).value


install(Path(sys.argv[1], "libnccl.so.2"), Nccl())
install(Path(sys.argv[1], "libnvshmem_host.so.3"), Nvshmem())
del sys.argv[:2]
runpy.run_path(sys.argv[0], run_name="__main__")
