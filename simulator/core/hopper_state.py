"""The parts of a launch's state that only TMA and wgmma use."""

from __future__ import annotations

from typing import Annotated

from ..native.structs import Struct, Words

# The kinds of ticket, the waits for a store, and the users of a chunk.
LOAD, STORE, PRODUCT = range(3)
SOURCE_READ, ALL_WRITTEN = range(2)
TOUCHED, STORED, COPIED, BULK_READER = 1 << 32, 1 << 33, 1 << 34, 8

# A register's mark has a count, an instruction where a stamp has it, and one of these kinds.
ACCESSED, ACCUMULATES, MULTIPLIES = 1, 2, 3
MARK_KIND_MASK, MARK_COUNT_SHIFT = 3, 24

WARPGROUP, MBARRIER_LIMIT, MBARRIERS, TICKETS = 128, (1 << 20) - 1, 4096, 1 << 17

# A tensor map's box has, for each axis, how many elements a copy takes and above that the step between them, less 1.
TENSOR_MAP_MARK, BOX_BITS, STEP_SHIFT = 0x70616D20726F736E, 12, 9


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


class Transfer(Struct):
    """The side of a bulk copy that is not its tile in shared memory."""

    tensor: TensorMap  # Or 0, for the bytes from `start` on.
    start: int
    size: int
    swizzle: int
    inside: int
    corner: Annotated[Words, 5]


class Operand(Struct):
    register: int
    number: int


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
