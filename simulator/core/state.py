"""The state of a launch."""

from __future__ import annotations

from enum import IntEnum, auto
from typing import Annotated

from ..native.structs import Struct, Words

# State spaces. Outside global memory, a generic address has the space's window in its upper half.
GENERIC, GLOBAL, SHARED, LOCAL, PARAMETERS, CLUSTER = range(6)
PARAMETER_WINDOW, SHARED_WINDOW, LOCAL_WINDOW, FUNCTION_WINDOW = (tag << 56 for tag in range(0x79, 0x7D))
LOW_HALF = ALL_LANES = 0xFFFFFFFF
PREDICATE_MARK, MBARRIER_MARK = 0x7D << 56, 0x7E << 56
# Above its offset, a shared address has 1 + the rank of a block in the cluster, or 0 for the thread's own.
RANK_SHIFT, RANK_MASK, OFFSET_MASK = 24, 0xFF, (1 << 24) - 1
IN_ARRAY, RESERVED = 1, 2  # CUDA's own code reads the shared memory that it reserves without writing it first.
GARBAGE = 0xFF  # A NaN in every float type.

# The registers that start every call's frame.
SPECIAL_REGISTERS = (
    *(f"%{name}.{axis}" for name in ("ctaid", "clusterid", "nclusterid", "cluster_ctaid") for axis in "xyz"),
    *(f"%{name}.{axis}" for name in ("cluster_nctaid", "nctaid", "tid", "ntid") for axis in "xyz"),
    *(f"%lanemask_{relation}" for relation in ("eq", "lt", "le", "gt", "ge")),
    *("%laneid", "%warpid", "%dynamic_smem_size", "%total_smem_size"),
    *("%cluster_ctarank", "%cluster_nctarank", "%is_explicit_cluster"),
)
ZERO, SINK, CARRY, TICKS, LOCAL_FRAME, RETURN_PC, RETURN_REGISTERS, RETURN_LOCAL_END, FIRST_SPECIAL = range(9)
FIRST_REGISTER = FIRST_SPECIAL + len(SPECIAL_REGISTERS)
BLOCK_ID, CLUSTER_ID, CLUSTER_COUNT, PLACE_IN_CLUSTER, CLUSTER_SHAPE = range(FIRST_SPECIAL, FIRST_SPECIAL + 15, 3)

# What a thread is doing.
RUNNABLE, EXITED, FAULTED, AT_MEETING, AT_BARRIER, COUNTED_AT_BARRIER, AT_HOST_CALL = range(7)
AT_MBARRIER, AT_CLUSTER, AT_WARPGROUP, AT_REGISTER_POOL = range(7, 11)

# How a thread waits. A meeting is an instruction that the lanes of a warp execute together.
ORDERS_MEMORY, TAKES_WHO_COMES, SAME_INSTRUCTION, PASSES_ON, NEEDS_ALL = 1, 2, 4, 8, 16

# What an access does. STRONG is atomic or volatile, and PENDING is an asynchronous copy before its wait. FILLED says
# that TMA has written the bytes.
WRITES, STRONG, PENDING, REPEATED, SPLIT, READS, UNCHANGED, LANDS, INCOHERENT, FILLED = (1 << bit for bit in range(10))

# A stamp records an access in one word: time, thread, instruction, and the first five of the flags above.
TIME_SHIFT, THREAD_SHIFT, SITE_SHIFT = 35, 22, 5
THREAD_MASK, SITE_MASK, FLAG_MASK = 8191, (1 << 17) - 1, 31

# A clock says up to what time a thread has seen the accesses of each lane of its warp, of all the blocks that run with
# it and of earlier ones; when it last passed a fence for the block and for the grid; and how far it has seen each warp.
# In an asynchronous kernel it goes on with the time up to which each warp's writes have passed a proxy fence, and with
# the last phase seen of each mbarrier.
LANES, BLOCK, GRID, BLOCK_FENCE, GRID_FENCE, WARPS = 0, 32, 33, 34, 35, 36
MAX_CLUSTER_SIZE, PHASE_CLOCKS = 8, 128
CLOCK_SIZE = WARPS + 2 * 32 * MAX_CLUSTER_SIZE + PHASE_CLOCKS

# The kinds of ticket, the waits for a store, and the users of a chunk.
LOAD, STORE, PRODUCT = range(3)
SOURCE_READ, ALL_WRITTEN = range(2)
TOUCHED, STORED, COPIED, BULK_READER = 1 << 32, 1 << 33, 1 << 34, 8

# A register's mark has a count, an instruction where a stamp has it, and one of these kinds.
ACCESSED, ACCUMULATES, MULTIPLIES = 1, 2, 3
MARK_KIND_MASK, MARK_COUNT_SHIFT = 3, THREAD_SHIFT

WARPGROUP, MBARRIER_LIMIT, MBARRIERS, TICKETS = 128, (1 << 20) - 1, 4096, 1 << 17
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
    IN_FLIGHT = auto()
    NO_PROXY_FENCE = auto()
    REGISTER_IN_FLIGHT = auto()
    NO_PRODUCT_FENCE = auto()
    NO_MBARRIER = auto()
    EARLY_MBARRIER = auto()
    FOREIGN_MBARRIER = auto()
    TOO_MANY_MBARRIERS = auto()
    BAD_COUNT = auto()
    EXTRA_ARRIVAL = auto()
    BAD_BULK_SIZE = auto()
    NO_TENSOR_MAP = auto()
    WRONG_RANK = auto()
    MISALIGNED_CORNER = auto()
    NEGATIVE_CORNER = auto()
    BAD_MULTICAST = auto()
    BAD_RANK = auto()
    FOREIGN_ADDRESS = auto()
    BLOCK_EXITED = auto()
    EXIT_BEFORE_VISIT = auto()
    EXIT_BEFORE_COPY = auto()
    UNPAIRED_CLUSTER_BARRIER = auto()
    SPLIT_WARPGROUP = auto()
    UNEQUAL_DESCRIPTORS = auto()
    BAD_REGISTER_COUNT = auto()
    WRONG_WAY = auto()


class Record(Struct):
    """An instruction of a program. Its operands follow, each as a register's offset and a number to add."""

    handler: int
    site: int


class Operand(Struct):
    register: int
    number: int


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
    owner: Block
    flags: int
    other: int  # A stamp, a thread or a lane, as the problem needs.


class Barrier(Struct):
    warps: int
    expected_threads: int  # Or 0, for the whole block.
    threads: int
    votes: int
    clock: Annotated[Words, 676]


class Mbarrier(Struct):
    number: int
    host: int  # Where its word is.
    owner: Block
    made: int  # A stamp.
    phase: int  # How many have completed.
    expected: int
    pending: int
    bytes: int
    arrived: Annotated[Words, 676]  # The clock of all arrivals so far.
    completed: Annotated[Words, 676]  # That clock when the last phase completed.


class Ticket(Struct):
    """An asynchronous operation."""

    kind: int
    stamp: int
    group: int
    waits: Annotated[Words, 4]  # Stamps: of each warp for a product, and SOURCE_READ and ALL_WRITTEN for a store.


class Groups(Struct):
    committed: int
    ended: int
    next_ticket: int  # Earlier tickets need no more waiting for.


class Chunk(Struct):
    """16 bytes of shared memory: the ticket of their last asynchronous write, and who has used them since."""

    write: int
    ordinary: int  # A bit for each warp of the block that has loaded, and TOUCHED, STORED and COPIED.
    readers: int  # A bit for each warpgroup, and for BULK_READER.
    reads: Annotated[Words, 9]  # Their tickets.
    loads: Annotated[Words, 32]  # The warps' stamps.


class Transfer(Struct):
    """The side of a bulk copy that is not its tile in shared memory."""

    tensor: TensorMap  # Or 0, for the bytes from `start` on.
    start: int
    size: int
    swizzle: int
    inside: int
    corner: Annotated[Words, 5]


class Product(Struct):
    """The wgmma under way."""

    tiles: int  # The rows of A, and then the columns of B.
    results: Operand
    result_count: int
    left: Operand
    is_left_in_registers: int
    right: Operand  # The predicate that keeps the accumulators comes next.
    columns: int
    depth: int
    negates: int
    transposes_left: int
    transposes_right: int
    decode_left: int  # Functions of a destination, 4 bytes' address, and the step between the f64s.
    decode_right: int
    accumulate: int  # A function of a register, a row and a column.


class Block(Struct):
    rank: int
    threads: Thread
    live_warps: int
    shared: int
    region: Annotated[Region, 1]
    chunks: Chunk
    spare_registers: int  # For each thread of one warpgroup.
    register_counts: Annotated[Words, 8]
    visits: Annotated[Words, 256]  # The last access by each warp of other blocks.
    barriers: Annotated[Barrier, 16]


class Release(Struct):
    """The latest fences that came before a strong write to an address."""

    block_fence: int
    grid_fence: int


class Thread(Struct):
    run: Run
    block: Block
    index: int  # In its cluster.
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
    owner: Block  # Whose shared memory it is.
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
    awaited: Mbarrier
    parity: int
    # Asynchronous copies.
    issued: int
    landed: int
    committed: int
    # What only Hopper's instructions use. It starts as zeros.
    cluster_arrivals: int
    cluster_waits: int
    product_fences: int
    products: Annotated[Groups, 1]
    bulk_reads: Annotated[Groups, 1]
    bulk_writes: Annotated[Groups, 1]
    clock: Annotated[Words, 676]
    copies: Annotated[Copy, 128]


class Run(Struct):
    checks: int
    now: int  # Advances at each synchronisation, and never goes back between launches.
    launch_time: int
    block_time: int  # When the cluster started.
    threads: Thread
    thread_count: int  # Of a cluster, whose blocks are padded to whole warps.
    block_threads: int
    blocks: Block
    cluster_size: int
    live_blocks: int
    cluster: int
    cluster_count: int
    register_count: int  # What each thread has at first.
    is_asynchronous: int  # Whether the kernel has mbarriers, TMA, wgmma or a cluster.
    proxied: int  # Where these parts of a clock start.
    phases: int
    clock_size: int
    mbarriers: Mbarrier
    mbarrier_count: int
    tickets: Ticket
    first_ticket: int  # Of the cluster.
    last_ticket: int  # It never goes back between launches.
    transfer: Annotated[Transfer, 1]
    product: Annotated[Product, 1]
    callees: Callee  # The first is the kernel.
    callee_count: int
    stack_bytes: int
    local_bytes: int
    parameters: int
    parameter_bytes: int
    regions: Region
    region_count: int
    shared_validity: int  # A byte for each byte: 0 between the arrays, and else IN_ARRAY or RESERVED.
    iterations: int  # Of loops, by all threads.
    changes: int  # How many stores changed memory.
    host_calls: int
    time_outs: int  # How often all threads were found waiting.
    fault: Annotated[Fault, 1]
    suspicion: Annotated[Fault, 1]  # An uninitialised read, which may yet turn out to be a race.
    recent_regions: Annotated[Words, 256]
    releases: Annotated[Release, 4096]
    merged: Annotated[Words, 676]
    fenced: Annotated[Words, 676]  # What the threads that passed a fence had seen.
    cluster_barrier: Annotated[Mbarrier, 1]
    block_times: Annotated[Words, 65536]
