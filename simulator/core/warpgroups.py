"""What four warps do together: wgmma and setmaxnreg. Their first thread acts for all, once they have met."""

from __future__ import annotations

from ..native.structs import WORD, Words
from ..native.subset import invoke, native
from .accesses import locate
from .bulk_copies import swizzled
from .chunks import read_chunk
from .clocks import order_lanes
from .faults import fail
from .marks import claim_registers
from .state import (
    ACCUMULATES,
    ALL_LANES,
    AT_REGISTER_POOL,
    AT_WARPGROUP,
    EXITED,
    LOW_HALF,
    MULTIPLIES,
    PRODUCT,
    READS,
    RUNNABLE,
    SHARED,
    WARPGROUP,
    Operand,
    Problem,
    Product,
    Thread,
)
from .tickets import end_groups, issue

ROW_BYTES = 32 * WORD  # A row of A or a column of B has 32 bytes, whose elements become f64.
_ROWS = 64
_SIGN = -1 << 63


@native
def place_in_block(thread: Thread) -> int:
    return thread.index - thread.block.threads.index


@native
def meet_warpgroup(first: Thread) -> bool:
    """Complete the instruction at which a warpgroup waits, if all of it has come."""
    count = min(WARPGROUP, first.run.block_threads - place_in_block(first))
    waiting = Thread(0)
    for index in range(count):
        thread = first.nth(count - 1 - index)
        if thread.state in (AT_WARPGROUP, AT_REGISTER_POOL):
            waiting = thread
        elif thread.state != EXITED:
            return False
    if not waiting.address:
        return False
    for index in range(WARPGROUP):
        if index >= count or first.nth(index).state == EXITED or first.nth(index).pc.address != waiting.pc.address:
            return fail(waiting, Problem.SPLIT_WARPGROUP, 0, first.index + index) != 0
    first.state = RUNNABLE
    invoke(first.finish, first.address, first.registers.address, first.pc.address)
    if first.run.fault.problem:
        return False
    for index in range(1, WARPGROUP):
        first.nth(index).state = first.state
        first.nth(index).pc = first.pc
    return first.state == RUNNABLE


@native
def set_register_count(first: Thread, count: int, grows: int) -> int:
    """It also gives 0 when the warpgroup must wait for others to give up registers."""
    block = first.block
    warpgroup = place_in_block(first) // WARPGROUP
    held = block.register_counts[warpgroup]
    if count % 8 or count < 24 or count > 256:
        return fail(first, Problem.BAD_REGISTER_COUNT, 0, count)
    if count < held if grows else count > held:
        return fail(first, Problem.WRONG_WAY, 0, held)
    if count - held > block.spare_registers:
        first.state = AT_REGISTER_POOL
        return 0
    block.spare_registers -= count - held
    block.register_counts[warpgroup] = count
    return 1


@native
def register_of(thread: Thread, operand: Operand) -> Words:
    return Words(thread.registers.address + operand.register)


@native
def value_of(thread: Thread, operand: Operand) -> int:
    return register_of(thread, operand)[0] + operand.number


@native
def chunk_address(descriptor: int, is_transposed: int, line: int, piece: int) -> int:
    """Where a matrix has the 16-byte `piece` of a `line`. Lines run along K, or across it when transposed."""
    leading = (descriptor >> 16 & 0x3FFF) << 4
    stride = (descriptor >> 32 & 0x3FFF) << 4
    mode = descriptor >> 62 & 3
    width = 256 >> mode if mode else 16
    if is_transposed and not mode:
        offset = line // 8 * leading + piece * stride
    else:
        offset = line // 8 * stride + piece * 16 // width * leading + piece * 16 % width
    return swizzled(((descriptor & 0x3FFF) << 4) + line % 8 * width + offset, width, descriptor >> 49 & 7)


@native
def load_matrix(first: Thread, descriptor: int, is_transposed: int, is_left: int, ticket: int) -> int:
    """Decode A or B from shared memory into rows of f64. Each warp reads its own rows of A, and all of B."""
    run = first.run
    product = run.product
    rows = _ROWS if is_left else product.columns
    tile = product.tiles + (0 if is_left else _ROWS * ROW_BYTES)
    decode = product.decode_left if is_left else product.decode_right
    step = ROW_BYTES if is_transposed else WORD
    per_word = product.depth // 8
    reader = place_in_block(first) // WARPGROUP
    for chunk in range(2 * rows):
        line = chunk % 16 if is_transposed else chunk // 2
        piece = chunk // 16 if is_transposed else chunk % 2
        row = 8 * piece if is_transposed else line
        location = chunk_address(descriptor, is_transposed, line, piece)
        host = 0
        for warp in range(4):
            if warp == row // 16 if is_left else run.checks or not warp:
                host = locate(first.nth(32 * warp), SHARED, location, 16, READS)
                if not host or (run.checks and not read_chunk(first.nth(32 * warp), reader, ticket)):
                    return 0
        start = tile + row * ROW_BYTES + (line if is_transposed else piece * 4 * per_word) * WORD
        for word in range(4):
            invoke(decode, start + word * per_word * step, host + 4 * word, step)
    return 1


@native
def load_fragment(thread: Thread, place: int) -> None:
    """Decode the part of A that a thread has in registers."""
    product = thread.run.product
    for index in range(4):
        thread.data[0] = value_of(thread, product.left.nth(index))
        row = place // 32 * 16 + place % 32 // 4 + 8 * (index % 2)
        k = (place % 4 + 4 * (index // 2)) * (product.depth // 8)
        invoke(product.decode_left, product.tiles + row * ROW_BYTES + k * WORD, thread.data.address, WORD)


@native
def accumulate(thread: Thread, place: int) -> None:
    product = thread.run.product
    keeps = value_of(thread, product.right.nth(1)) & 1
    per_register = product.columns // 2 // product.result_count
    for index in range(product.result_count):
        element = index * per_register
        row = place // 32 * 16 + place % 32 // 4 + 8 * (element // 2 % 2)
        column = element // 4 * 8 + place % 4 * 2 + element % 2
        register = register_of(thread, product.results.nth(index))
        if not keeps:
            register[0] = 0
        left = product.tiles + row * ROW_BYTES
        invoke(product.accumulate, register.address, left, product.tiles + (_ROWS + column) * ROW_BYTES)


@native
def check_operands(first: Thread, product: Product) -> int:
    for place in range(WARPGROUP):
        thread = first.nth(place)
        is_left_alike = product.is_left_in_registers or value_of(thread, product.left) == value_of(first, product.left)
        if not is_left_alike or value_of(thread, product.right) != value_of(first, product.right):
            return fail(thread, Problem.UNEQUAL_DESCRIPTORS, 0, first.index)
        if not claim_registers(thread, product.results, product.result_count, ACCUMULATES):
            return 0
        if product.is_left_in_registers and not claim_registers(thread, product.left, 4, MULTIPLIES):
            return 0
        if not place % 32:
            order_lanes(thread, ALL_LANES)
    return 1


@native
def multiply(first: Thread) -> int:
    """Execute the wgmma that `run.product` describes. Its results are there at once; marks keep threads off them."""
    product = first.run.product
    if first.run.checks and not check_operands(first, product):
        return 0
    ticket = issue(first, PRODUCT, first.products.committed)
    if product.is_left_in_registers:
        for place in range(WARPGROUP):
            load_fragment(first.nth(place), place)
    elif not load_matrix(first, value_of(first, product.left), product.transposes_left, True, ticket):
        return 0
    if not load_matrix(first, value_of(first, product.right), product.transposes_right, False, ticket):
        return 0
    for index in range(_ROWS * ROW_BYTES // WORD if product.negates else 0):
        Words(product.tiles)[index] ^= _SIGN
    for place in range(WARPGROUP):
        accumulate(first.nth(place), place)
    return 1


@native
def commit_products(thread: Thread) -> None:
    thread.products.committed += 1


@native
def wait_for_products(thread: Thread, groups_left: int) -> int:
    end_groups(thread, thread.products, groups_left & LOW_HALF, PRODUCT, place_in_block(thread) // 32 % 4)
    return 1
