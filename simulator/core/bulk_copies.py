"""TMA: copies of a stretch of bytes, or of a box of a tensor, in chunks of 16 bytes."""

from __future__ import annotations

from ..native.structs import WORD
from ..native.subset import copy_bytes, native
from .accesses import access, locate, store
from .chunks import read_chunk, write_chunk
from .faults import fail
from .mbarriers import expect_bytes, find_mbarrier
from .state import (
    ALL_WRITTEN,
    BOX_BITS,
    BULK_READER,
    CLUSTER,
    GENERIC,
    GLOBAL,
    LOAD,
    OFFSET_MASK,
    PARAMETERS,
    PENDING,
    RANK_SHIFT,
    READS,
    SHARED,
    SOURCE_READ,
    STEP_SHIFT,
    STORE,
    TENSOR_MAP_MARK,
    WRITES,
    Mbarrier,
    Problem,
    TensorMap,
    Thread,
    Transfer,
)
from .tickets import end_groups, issue


@native
def swizzled(address: int, row_bytes: int, first_line: int) -> int:
    """Within a row, chunks change places according to the number of their 128-byte line."""
    return address ^ ((address >> 7) - first_line & row_bytes // 16 - 1) << 4 if row_bytes else address


@native
def describe_stretch(thread: Thread, location: int, size: int) -> int:
    """Make the transfer one of plain bytes."""
    transfer = thread.run.transfer
    transfer.tensor = TensorMap(0)
    transfer.start = location
    transfer.size = size
    transfer.swizzle = 0
    return fail(thread, Problem.BAD_BULK_SIZE, 0, size) if size % 16 else 1


@native
def box_size(tensor: TensorMap, axis: int) -> int:
    return tensor.box >> axis * BOX_BITS & (1 << STEP_SHIFT) - 1


@native
def describe_box(thread: Thread, location: int, rank: int, is_store: int) -> int:
    """Make the transfer one of a tensor map's box, at the corner that it has already."""
    transfer = thread.run.transfer
    tensor = TensorMap(locate(thread, GENERIC, location, 64, READS))
    if not tensor.address or not locate(thread, GENERIC, location + 64, 64, READS):
        return 0
    if tensor.mark != TENSOR_MAP_MARK or (thread.space != GLOBAL and thread.space != PARAMETERS):
        return fail(thread, Problem.NO_TENSOR_MAP, 0, 0)
    if tensor.rank != rank:
        return fail(thread, Problem.WRONG_RANK, 0, tensor.rank)
    element = tensor.strides[0]
    if element < 1 or element > WORD or element & element - 1 or not box_size(tensor, 0) * element // 16:
        return fail(thread, Problem.NO_TENSOR_MAP, 0, 0)
    if transfer.corner[0] * element & 15:
        return fail(thread, Problem.MISALIGNED_CORNER, 0, transfer.corner[0] * element)
    transfer.tensor = tensor
    transfer.swizzle = tensor.swizzle
    transfer.size = element
    for axis in range(rank):
        transfer.size *= box_size(tensor, axis)
        if is_store and transfer.corner[axis] < 0:
            return fail(thread, Problem.NEGATIVE_CORNER, 0, transfer.corner[axis])
    return 1


@native
def place_chunk(transfer: Transfer, chunk: int) -> int:
    """The global address of a chunk. It also sets how many of the chunk's bytes lie inside the tensor."""
    tensor = transfer.tensor
    transfer.inside = 16
    if not tensor.address:
        return transfer.start + 16 * chunk
    per_row = box_size(tensor, 0) * tensor.strides[0] // 16
    offset = transfer.corner[0] * tensor.strides[0] + 16 * (chunk % per_row)
    transfer.inside = 0 if offset < 0 else max(min(tensor.sizes[0] * tensor.strides[0] - offset, 16), 0)
    rest = chunk // per_row
    for axis in range(1, tensor.rank):
        step = (tensor.box >> axis * BOX_BITS + STEP_SHIFT & 7) + 1
        at = transfer.corner[axis] + rest % box_size(tensor, axis) * step
        rest //= box_size(tensor, axis)
        if at < 0 or at >= tensor.sizes[axis]:
            transfer.inside = 0
        offset += at * tensor.strides[axis]
    return tensor.start + offset


@native
def fetch_chunk(thread: Thread, chunk: int) -> int:
    """Read a chunk of global memory into `thread.data`."""
    transfer = thread.run.transfer
    location = place_chunk(transfer, chunk)
    piece = 16
    if transfer.inside < 16:
        piece = transfer.tensor.strides[0]
        thread.data[0] = thread.data[1] = transfer.tensor.fill
    for index in range(transfer.inside // piece):
        if not access(thread, GLOBAL, location + index * piece, piece, READS):
            return 0
    copy_bytes(thread.data.address, location, transfer.inside)
    return 1


@native
def take_chunk(thread: Thread, location: int, ticket: int) -> int:
    """Read a chunk of the block's shared memory into `thread.data`."""
    host = locate(thread, SHARED, location, 16, READS)
    if not host or (thread.run.checks and not read_chunk(thread, BULK_READER, ticket)):
        return 0
    copy_bytes(thread.data.address, host, 16)
    return 1


@native
def check_tile(thread: Thread, space: int, location: int, flags: int) -> int:
    alignment = 128 if thread.run.transfer.tensor.address else 16
    if not locate(thread, space, location, 16, flags):
        return 0
    return fail(thread, Problem.MISALIGNED, flags, alignment) if location & alignment - 1 else 1


@native
def load_bulk(thread: Thread, space: int, destination: int, mbarrier: int, source_space: int) -> int:
    """Copy the transfer to the shared memory of one block."""
    run = thread.run
    transfer = run.transfer
    barrier = Mbarrier(find_mbarrier(thread, space, mbarrier, PENDING))
    if not barrier.address or not check_tile(thread, space, destination, WRITES | PENDING):
        return 0
    if thread.owner.address != barrier.owner.address:
        return fail(thread, Problem.FOREIGN_MBARRIER, WRITES, 0)
    ticket = issue(thread, LOAD, barrier.number)
    for chunk in range(transfer.size // 16):
        if source_space == GLOBAL:
            has_chunk = fetch_chunk(thread, chunk)
        else:
            has_chunk = take_chunk(thread, transfer.start + 16 * chunk, ticket)
        location = swizzled(destination + 16 * chunk, transfer.swizzle, 0)
        host = locate(thread, space, location, 16, WRITES | PENDING) if has_chunk else 0
        if not host or (run.checks and not write_chunk(thread, ticket)):
            return 0
        copy_bytes(host, thread.data.address, 16)
    return expect_bytes(thread, barrier, -transfer.size)


@native
def multicast_bulk(thread: Thread, destination: int, mbarrier: int, blocks: int) -> int:
    """Each block of the mask gets the bytes at the same offset, and its own mbarrier counts them."""
    if not blocks or blocks >> thread.run.cluster_size:
        return fail(thread, Problem.BAD_MULTICAST, 0, blocks)
    for rank in range(thread.run.cluster_size):
        window = rank + 1 << RANK_SHIFT
        tile = destination & OFFSET_MASK | window
        if blocks >> rank & 1 and not load_bulk(thread, CLUSTER, tile, mbarrier & OFFSET_MASK | window, GLOBAL):
            return 0
    return 1


@native
def store_bulk(thread: Thread, source: int) -> int:
    """Copy from shared memory to the transfer's place in global memory."""
    transfer = thread.run.transfer
    if not check_tile(thread, SHARED, source, READS):
        return 0
    ticket = issue(thread, STORE, thread.bulk_reads.committed)
    for chunk in range(transfer.size // 16):
        location = place_chunk(transfer, chunk)
        if transfer.inside and not take_chunk(thread, swizzled(source + 16 * chunk, transfer.swizzle, 0), ticket):
            return 0
        piece = 16 if transfer.inside == 16 else transfer.tensor.strides[0]
        for index in range(transfer.inside // piece):
            if not store(thread, GLOBAL, location + index * piece, piece, WRITES | PENDING):
                return 0
            copy_bytes(thread.data.address, thread.data.address + piece, 16)
    return 1


@native
def commit_bulk(thread: Thread) -> None:
    thread.bulk_reads.committed += 1
    thread.bulk_writes.committed += 1


@native
def wait_for_bulk(thread: Thread, groups_left: int, only_reads: int) -> int:
    end_groups(thread, thread.bulk_reads, groups_left, STORE, SOURCE_READ)
    if not only_reads:
        end_groups(thread, thread.bulk_writes, groups_left, STORE, ALL_WRITTEN)
    return 1
