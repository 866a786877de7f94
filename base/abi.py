"""The structures that compiled code shares with its caller.

Code generation reads its field offsets from these classes, so there is one definition.
A program is `int32 run(CallState*, TensorDescriptor* inputs, TensorDescriptor* outputs)`, and 0 is success.
"""

import ctypes
import enum

from .limits import ALIGNMENT, MAX_RANK, MAX_THREADS

ENTRY_POINT = "fusile_run"
POOL_ENTRY_POINT = "fusile_parallel_for"
POOL_STOP = "fusile_stop_pool"
SERVICES_VERSION = 5
ERROR_BYTES = 2048


class OutputMode(enum.IntEnum):
    """What a program does about its outputs. It always fills in their dtypes and shapes."""

    ALLOCATE = 0  # It allocates them, and the caller frees them.
    GIVEN = 1  # It writes to the memory that the descriptors point at.
    SHAPES_ONLY = 2  # It checks the inputs, and runs nothing. For a size that comes from data, it gives the bound.


class TensorDescriptor(ctypes.Structure):
    """A dense row-major tensor."""

    _fields_ = (
        ("data", ctypes.c_void_p),
        ("dtype", ctypes.c_int32),
        ("rank", ctypes.c_int32),
        ("shape", ctypes.c_int64 * MAX_RANK),
    )


class Services(ctypes.Structure):
    """How a program reaches the outside. Later versions only append fields."""

    _fields_ = (
        ("version", ctypes.c_int64),
        ("threads", ctypes.c_int64),
        ("pool", ctypes.c_void_p),
        ("parallel_for", ctypes.c_void_p),  # void (pool, void (*task)(closure, index, worker), closure, count)
        ("allocate", ctypes.c_void_p),  # void* (alignment, bytes)
        ("release", ctypes.c_void_p),  # void (pointer)
        # For a GPU. They have the signatures of CUDA's own functions, so that on hardware they can be those.
        ("launch", ctypes.c_void_p),  # cuLaunchKernel
        ("copy_to_host", ctypes.c_void_p),  # cuMemcpyDtoHAsync
        ("synchronize", ctypes.c_void_p),  # cuStreamSynchronize
        ("observe", ctypes.c_void_p),  # void (CallState*, int64 step), before each step and after the last; or NULL
        ("copy_on_device", ctypes.c_void_p),  # cuMemcpyAsync
        ("encode_tensor_map", ctypes.c_void_p),  # cuTensorMapEncodeTiled
        # For several ranks, as in `base.ranks`.
        ("communicate", ctypes.c_void_p),
        ("recipes", ctypes.c_void_p),
    )


class Cell(ctypes.Structure):
    """Memory for tensors whose size, or whose being needed at all, is known only in mid-program."""

    _fields_ = (("memory", ctypes.c_void_p), ("bytes", ctypes.c_int64))


class CallState(ctypes.Structure):
    """What one call at a time may use. The workspace and the cells stay allocated between calls."""

    _fields_ = (
        ("services", ctypes.c_void_p),
        ("constants", ctypes.c_void_p),
        ("workspace", ctypes.c_void_p),
        ("workspace_bytes", ctypes.c_int64),
        ("failed_check", ctypes.c_int64),  # The status word: 1 + the number of a kernel's failed check.
        ("failed_value", ctypes.c_int64),
        ("stream", ctypes.c_void_p),
        ("functions", ctypes.c_void_p),  # The driver's handle for each of the PTX's entries.
        ("device_status", ctypes.c_void_p),  # Two words like the above, on the GPU. They must be 0 before a call.
        ("driver_error", ctypes.c_int64),  # What a GPU service returned, if that is why the call failed.
        ("output_mode", ctypes.c_int64),
        ("cells", ctypes.c_void_p),  # The program gets them from `calloc`, and the caller frees them and their memory.
        ("cell_count", ctypes.c_int64),
        ("error", ctypes.c_char * ERROR_BYTES),
    )


class PoolQueue(ctypes.Structure):
    """One thread's share of a job's tasks, on a cache line of its own."""

    _fields_ = (
        ("unclaimed", ctypes.c_int64),
        ("end", ctypes.c_int64),
        ("thread", ctypes.c_int64),  # A worker to join, or 0.
        ("padding", ctypes.c_char * (ALIGNMENT - 24)),
    )


class Pool(ctypes.Structure):
    """The thread pool's state. All zeros but for `threads` is a pool whose workers have not started."""

    _fields_ = (
        ("threads", ctypes.c_int64),
        ("started", ctypes.c_int64),
        ("last_worker", ctypes.c_int64),
        ("busy", ctypes.c_int64),
        ("task", ctypes.c_void_p),
        ("closure", ctypes.c_void_p),
        ("sleepers", ctypes.c_int64),
        ("epoch", ctypes.c_int32),  # The futex word: counts jobs.
        ("stopping", ctypes.c_int32),
        ("unfinished", ctypes.c_int64),
        ("padding", ctypes.c_char * (ALIGNMENT - 8)),
        ("queues", PoolQueue * MAX_THREADS),
    )
