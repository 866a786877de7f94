"""Loading machine code into a process whose memory is scattered."""

import subprocess
import sys

# Afterwards one page is free above a reservation of 8 GiB, and anything larger has to go below it.
SCATTERED = """
import ctypes, mmap
from fusile import DType, Graph, TensorType, ops
from fusile.base.abi import ENTRY_POINT
from fusile.codegen.machine import host_target
from fusile.engine.loading import build_artifact
from fusile.engine.sources import import_source
from fusile.runtime.loader import LoadedObject

graph = Graph("g", lambda x: [ops.sin(x), ops.softmax(x), ops.tan(x[1:])], [TensorType(DType.float32, ["n"])])
code = build_artifact(import_source(graph), host_target(), 1).object_files
libc = ctypes.CDLL(None)
libc.mmap.restype = ctypes.c_void_p


def reserve(size):
    return libc.mmap(None, ctypes.c_size_t(size), 0, mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS, -1, ctypes.c_long(0))


start = reserve(8 << 30)
while reserve(2 * mmap.PAGESIZE) > start:
    pass
libc.munmap(ctypes.c_void_p(start + (7 << 30)), ctypes.c_size_t(mmap.PAGESIZE))
print(LoadedObject(code, ENTRY_POINT).address != 0)
"""


def test_code_stays_within_reach_of_its_constants():
    finished = subprocess.run([sys.executable, "-c", SCATTERED], capture_output=True, text=True)
    assert (finished.stdout, finished.stderr) == ("True\n", "")
