"""The state of a launch."""

from __future__ import annotations

from enum import IntEnum, auto
from typing import Annotated

from ..native.structs import Struct, Words

# State spaces. Outside global memory, a generic address has the space's window in its upper half.
GENERIC, GLOBAL, SHARED, LOCAL, PARAMETERS = range(5)
PARAMETER_WINDOW, SHARED_WINDOW, LOCAL_WINDOW, FUNCTION_WINDOW = (tag << 56 for tag in range(0x79, 0x7D))
LOW_HALF = ALL_LANES = 0xFFFFFFFF
PREDICATE_MARK = 0x7D << 56
IN_ARRAY, RESERVED = 1, 2  # CUDA's own code reads the shared memory that it reserves without writing it first.
GARBAGE = 0xFF  # A NaN in every float type.

# The registers that start every call's frame.
SPECIAL_REGISTERS = (
    *(f"%{name}.{axis}" for name in ("ctaid", "nctaid", "tid", "ntid") for axis in "xyz"),
    *(f"%lanemask_{relation}" for relation in ("eq", "lt", "le", "gt", "ge")),
    *("%laneid", "%warpid", "%dynamic_smem_size", "%total_smem_size"),
)
ZERO, SINK, CARRY, TICKS, LOCAL_FRAME, RETURN_PC, RETURN_REGISTERS, RETURN_LOCAL_END, FIRST_SPECIAL = range(9)
FIRST_REGISTER = FIRST_SPECIAL + len(SPECIAL_REGISTERS)

# What a thread is doing.
RUNNABLE, EXITED, FAULTED, AT_MEETING, AT_BARRIER, COUNTED_AT_BARRIER, AT_HOST_CALL = range(7)

# How a thread waits. A meeting is an instruction that the lanes of a warp execute together.
ORDERS_MEMORY, TAKES_WHO_COMES, SAME_INSTRUCTION, PASSES_ON, NEEDS_ALL = 1, 2, 4, 8, 16

# What an access does. STRONG is atomic or volatile, and PENDING is an asynchronous copy before its wait.
WRITES, STRONG, PENDING, REPEATED, SPLIT, READS, UNCHANGED, LANDS, INCOHERENT = (1 << bit for bit in range(9))

# A stamp records an access in one word: time, thread, instruction, and the first five of the flags above.
TIME_SHIFT, THREAD_SHIFT, SITE_SHIFT = 33, 23, 5
THREAD_MASK, SITE_MASK, FLAG_MASK = 1023, (1 << 18) - 1, 31

# A clock says up to what time a thread has seen the accesses of each lane of its warp, of each warp of its block, of
# its whole block and of earlier blocks; and when it last passed a fence for the block and for the grid.
LANES, WARPS, BLOCK, GRID, BLOCK_FENCE, GRID_FENCE, CLOCK_SIZE = 0, 32, 64, 65, 66, 67, 68

BARRIERS, MAX_COPIES, RECENT_REGIONS, RELEASES, TIMED_BLOCKS = 16, 128, 256, 4096, 65536

# A tensor map's box has, for each axis, how many elements a copy takes and above that the step between them, less 1.
TENSOR_MAP_MARK, BOX_BITS, STEP_SHIFT = 0x70616D20726F736E, 12, 9


class Problem(IntEnum):
    OUT_OF_BOUNDS = auto()
    MISALIGNED = auto()
    READ_ONLY = auto()
    UNINITIALISED = auto()
    RACE = auto()
    STALE_READ = auto()
    COPY_IN_FLIGHT = auto()
    DIVERGENCE = auto()
    SKIPPED_BARRIER = auto()
    BAD_BARRIER = auto()
    NOT_IN_MASK = auto()
    MISSING_LANE = auto()
    BAD_COPY_SIZE = auto()
    BAD_JUMP = auto()
    STACK_OVERFLOW = auto()
    TRAP = auto()


class Record(Struct):
    """An instruction of a program. Its operands follow, each as a register's offset and a number to add."""

    handler: int
    site: int


class Callee(Struct):
    start: Record
    register_bytes: int
    local_bytes: int


class Cell(Struct):
    """The stamps of a word or a byte of memory. Two readers are enough to find one that is not the next writer."""

    write: int
    first_read: int
    last_read: int


class Region(Struct):
    start: int
    end: int
    is_read_only: int
    cells: Cell  # Four planes, one for each byte of a word. The first stands for all until the word is SPLIT.
    plane: int


class Copy(Struct):
    destination: int
    size: int
    group: int
    record: Record
    data: Annotated[Words, 2]


class TensorMap(Struct):
    """The 128 bytes that are opaque on a GPU. The innermost axis comes first."""

    mark: int
    start: int
    rank: int
    swizzle: int  # The bytes of a swizzled row, or 0.
    fill: int  # What elements out of bounds read as, repeated to fill a word.
    box: int
    sizes: Annotated[Words, 5]
    strides: Annotated[Words, 5]


class Fault(Struct):
    problem: int
    thread: int
    site: int
    location: int
    size: int
    space: int
    flags: int
    other: int  # A stamp, a thread or a lane, as the problem needs.


class Barrier(Struct):
    warps: int
    expected_threads: int  # Or 0, for the whole block.
    threads: int
    votes: int
    clock: Annotated[Words, 68]


class Release(Struct):
    """The latest fences that came before a strong write to an address."""

    block_fence: int
    grid_fence: int


class Thread(Struct):
    run: Run
    index: int
    state: int
    pc: Record
    registers: Words
    fuel: int  # Loop iterations left before another thread gets a turn.
    has_written: int  # Since its last barrier.
    stack: Words
    local: int
    local_end: int
    # The access under way.
    location: int
    size: int
    space: int
    region: Region
    data: Annotated[Words, 4]
    # The wait under way.
    finish: int  # The second half of the instruction.
    manner: int
    mask: int
    group: int  # The lanes that came.
    barrier: int
    expected_threads: int
    offer: int  # What it brings for the others.
    tiles: int  # Its warp's operands of a matrix instruction.
    # Asynchronous copies.
    issued: int
    landed: int
    committed: int
    clock: Annotated[Words, 68]
    copies: Annotated[Copy, 128]


class Run(Struct):
    checks: int
    now: int  # Advances at each synchronisation, and never goes back between launches.
    launch_time: int
    block_time: int
    threads: Thread
    thread_count: int
    live_warps: int
    block: int
    block_count: int
    callees: Callee  # The first is the kernel.
    callee_count: int
    stack_bytes: int
    local_bytes: int
    parameters: int
    parameter_bytes: int
    regions: Region
    region_count: int
    shared: int
    shared_validity: int  # A byte for each byte: 0 between the arrays, and else IN_ARRAY or RESERVED.
    shared_region: Annotated[Region, 1]
    iterations: int  # Of loops, by all threads.
    changes: int  # How many stores changed memory.
    host_calls: int
    fault: Annotated[Fault, 1]
    suspicion: Annotated[Fault, 1]  # An uninitialised read, which may yet turn out to be a race.
    merged: Annotated[Words, 68]
    barriers: Annotated[Barrier, 16]
    recent_regions: Annotated[Words, 256]
    releases: Annotated[Release, 4096]
    block_times: Annotated[Words, 65536]
