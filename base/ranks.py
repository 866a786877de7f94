"""What compiled code and an engine that joins ranks have in common.

A call is an array of 64-bit *words*. For each kind of call an engine has a recipe: a list of C functions, with their
arguments in terms of the words. One small native function follows the recipes, so the same compiled program runs on
MPI, NCCL and NVSHMEM, and does not return to Python unless a call fails or a rank is late.
"""

from __future__ import annotations

import ctypes
import enum

from .dtypes import DType
from .limits import MAX_RANK

COMMUNICATE, IS_OUTSIDE = "fusile_communicate", "fusile_is_outside"
MAX_ARGUMENTS = 10
# In `CallState.failed_check`: a call has failed, and `failed_value` is the address of the reason.
CALL_FAILED = -2

REDUCTIONS = ("sum", "prod", "max", "min")
# Every engine moves the first and reduces the others. Kernels convert the rest.
WIRE_DTYPES = (DType.uint8, DType.int32, DType.int64, DType.float32, DType.float64)


class Call(enum.IntEnum):
    ALL_REDUCE = 0
    ALL_GATHER = enum.auto()
    REDUCE_SCATTER = enum.auto()
    BROADCAST = enum.auto()
    ALL_TO_ALL = enum.auto()
    SEND = enum.auto()
    RECV = enum.auto()
    PUT = enum.auto()
    GET = enum.auto()
    PUT_SIGNAL = enum.auto()
    ATOMIC_ADD = enum.auto()
    WAIT_UNTIL = enum.auto()
    QUIET = enum.auto()
    BARRIER = enum.auto()
    INIT = enum.auto()
    ZEROS = enum.auto()
    FREE = enum.auto()
    START_NCCL = enum.auto()
    END = enum.auto()
    ABANDON = enum.auto()  # A model has failed after some of its calls.


HEADER_WORDS = 5 + MAX_RANK


class Word(enum.IntEnum):
    """The first `HEADER_WORDS` are what the ranks must agree on."""

    CALL = 0
    ROOT = enum.auto()
    REDUCTION = enum.auto()  # Its position in `REDUCTIONS`.
    DTYPE = enum.auto()
    AXES = enum.auto()
    SHAPE = enum.auto()
    RANKS = HEADER_WORDS  # How many the program was built for.
    PEER = enum.auto()
    WIRE = enum.auto()  # The position in `WIRE_DTYPES` of the type in which the engine sees the elements.
    COUNT = enum.auto()  # Of those, for each rank.
    SOURCE = enum.auto()
    TARGET = enum.auto()
    STREAM = enum.auto()
    SYMMETRIC = enum.auto()  # A tensor in the heap,
    EXTENT = enum.auto()  # its bytes,
    OFFSET = enum.auto()  # and those before the part that is copied.
    SIGNALS = enum.auto()  # Likewise for a signal.
    SIGNALS_EXTENT = enum.auto()
    SIGNAL_OFFSET = enum.auto()
    VALUE = enum.auto()
    MOST = enum.auto()  # The largest signal that ends a wait.
    OPTION = enum.auto()  # 1 to add to a signal rather than set it, or to wait for "==" rather than ">=".
    ZERO = enum.auto()
    # The rest are the engine's own.
    SELF = enum.auto()  # The words' address.
    FOUND = enum.auto()
    STATUS = enum.auto()  # Room for an MPI_Status.
    HEARD = STATUS + 8  # Another rank's header.


WORD_COUNT = Word.HEARD + HEADER_WORDS


class Argument(ctypes.Structure):
    """`constant + words[first] + words[second]`, or with a table, the 64-bit entry at that position."""

    _fields_ = tuple((name, ctypes.c_int64) for name in ("constant", "first", "second", "table"))


class Step(ctypes.Structure):
    """A recipe ends with one that has no function."""

    _fields_ = (
        ("function", ctypes.c_void_p),
        ("is_checked", ctypes.c_int64),  # Whether it gives an int that is 0 for success.
        ("back", ctypes.c_int64),  # If it is not 0, a failure only means going back so many steps, to try again.
        ("arguments", Argument * MAX_ARGUMENTS),
    )


class Recipes(ctypes.Structure):
    """`fusile_communicate(Recipes*, words)` gives 0, or the address of the reason why it has failed."""

    _fields_ = (
        # char* (Step*, int64 status, words, int64 seconds waited). It is asked about a failure, and about a wait once
        # in each second. If it gives NULL, the wait goes on.
        ("explain", ctypes.c_void_p),
        ("steps", ctypes.c_void_p * len(Call)),
    )
