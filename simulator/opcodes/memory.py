"""Moves, loads, stores, atomics, fences and asynchronous copies."""

from __future__ import annotations

from ...base.errors import FusileError
from ..core.accesses import access, store
from ..core.clocks import fence
from ..core.copies import start_copy, wait_for_copies
from ..core.state import (
    CLUSTER,
    GENERIC,
    GLOBAL,
    INCOHERENT,
    LOCAL,
    LOCAL_WINDOW,
    LOW_HALF,
    PARAMETER_WINDOW,
    PARAMETERS,
    PREDICATE_MARK,
    RANK_MASK,
    RANK_SHIFT,
    READS,
    SHARED,
    SHARED_WINDOW,
    STRONG,
    WRITES,
)
from ..native.values import Value, join
from .bits import BITS, LOGIC
from .floats import BF16, F16
from .formats import FORMATS, element_of, encode, flush, unpack
from .integers import INTEGERS
from .op import Op, integer_type
from .table import opcode

_TYPES = f"b8|u8|s8|{BITS}|{INTEGERS}|f32|f64"
_SPACES = {
    "global": GLOBAL,
    "const": GLOBAL,
    "shared": SHARED,
    "shared::cta": SHARED,
    "shared::cluster": CLUSTER,
    "local": LOCAL,
}
_SPACES |= dict.fromkeys(("param", "param::entry", "param::func"), PARAMETERS)
_SPACE = "|".join(_SPACES)
_WINDOWS = {SHARED: SHARED_WINDOW, CLUSTER: SHARED_WINDOW, LOCAL: LOCAL_WINDOW}
_SCOPE = "cta|cluster|gpu|sys"
_STRONG = "volatile|relaxed|acquire|release"
# Hints to the caches, which change no result.
_EVICTION = "L1::evict_normal|L1::evict_unchanged|L1::evict_first|L1::evict_last|L1::no_allocate? L2::cache_hint?"
_PREFETCH = "L2::64B|L2::128B|L2::256B?"


def space_of(op: Op) -> int:
    return _SPACES.get(op.which(_SPACE), GENERIC)


def _lanes(op: Op) -> int:
    return int((op.which("v2|v4|v8") or "v1")[1:])


def _release(op: Op) -> None:
    if op.which("release|acq_rel"):
        op.call(fence, op.thread, not op.which("cta|cluster"))


def skip_cache_policy(op: Op) -> None:
    if "L2::cache_hint" in op:
        op.read(len(op.shape) - 1, "u64")


@opcode("mov", f"pred|{BITS}|{INTEGERS}|f32|f64")
def move(op: Op) -> Value | None:
    """It also packs {a, b} into one register, and unpacks."""
    width, targets, sources = int(integer_type(op.type)[1:]), op.parts(0), op.parts(1)
    if {targets, sources} - {1} and (op.type[0] != "b" or (targets, sources) not in ((1, 2), (1, 4), (2, 1), (4, 1))):
        raise FusileError("it moves one register, or packs or unpacks two or four as bits")
    whole = join([op.read(1, f"u{width // sources}", part) for part in range(sources)])
    for part, piece in enumerate(whole.split(f"u{width // targets}")):
        op.write(piece, part)


@opcode("cvta", f"to? {_SPACE} u64")
def convert_address(op: Op) -> Value:
    if space_of(op) == PARAMETERS:  # A kernel's have their window already, unless they went through 32 bits.
        return (op.read(1) <= LOW_HALF).select(op.read(1) | PARAMETER_WINDOW, op.read(1))
    if window := _WINDOWS.get(space_of(op)):
        return op.read(1) & LOW_HALF | (0 if "to" in op else window)
    return op.read(1)


@opcode("isspacep", "global|shared|shared::cta|shared::cluster|local")
def is_in_space(op: Op) -> Value:
    window = op.read(1, "u64") & ~LOW_HALF
    if space_of(op) == GLOBAL:
        return ~window.equals(SHARED_WINDOW) & ~window.equals(LOCAL_WINDOW)
    if space_of(op) == SHARED:
        named = op.read(1, "u64") >> RANK_SHIFT & RANK_MASK
        return window.equals(SHARED_WINDOW) & (named.equals(0) | named.equals(op.special("%cluster_ctarank") + 1))
    return window.equals(_WINDOWS[space_of(op)])


@opcode("ld", f"weak|volatile? {_SPACE}? ca|cg|cs|lu|cv? nc? {_EVICTION} {_PREFETCH} v2|v4? {_TYPES}")
@opcode("ld", f"relaxed|acquire {_SCOPE} {_SPACE}? {_EVICTION} {_PREFETCH} v2|v4? {_TYPES}")
@opcode("ldu", f"global? v2|v4? {_TYPES}")
def load(op: Op) -> None:
    type_, is_strong = integer_type(op.type), bool(op.which(_STRONG))
    size = int(type_[1:]) // 8
    skip_cache_policy(op)
    flags = READS | STRONG * is_strong | INCOHERENT * ("nc" in op)
    host = op.attempt(access, space_of(op), op.address(1), size * _lanes(op), flags)
    for lane in range(_lanes(op)):
        op.write((host + lane * size).load(type_), lane)
    if is_strong:
        op.pause()


@opcode("st", f"weak|volatile? {_SPACE}? wb|cg|cs|wt? {_EVICTION} v2|v4? {_TYPES}")
@opcode("st", f"relaxed|release {_SCOPE} {_SPACE}? {_EVICTION} v2|v4? {_TYPES}")
def store_values(op: Op) -> None:
    values, is_strong = [op.read(1, part=lane) for lane in range(_lanes(op))], bool(op.which(_STRONG))
    size = values[0].width // 8
    for lane, value in enumerate(values):
        (op.field("data") + lane * size).store(value)
    skip_cache_policy(op)
    _release(op)
    op.attempt(store, space_of(op), op.address(0), size * len(values), WRITES | STRONG * is_strong)
    if is_strong:
        op.pause()


def _update(op: Op, old: Value, operand: Value) -> Value:
    kind, element = op.which("and|or|xor|exch|cas|add|inc|dec|min|max"), element_of(op.type)
    if element == "f32":  # Global memory's adders flush subnormal numbers, and shared memory's do not.
        is_global = op.field("space").load().equals(GLOBAL)
        a, b = (is_global.select(flush(bits, element), bits).view(element) for bits in (old, operand))
        total = encode(op, a + b, element)
        return is_global.select(flush(total, element), total)
    if element in FORMATS:
        pairs = zip(unpack(old, op.type, False), unpack(operand, op.type, False), strict=True)
        return join([encode(op, a + b, element) for a, b in pairs])
    if kind in LOGIC:
        return LOGIC[kind](old, operand)
    return {
        "exch": lambda: operand,
        "cas": lambda: old.equals(operand).select(op.read(3), old),
        "add": lambda: old + operand,
        "inc": lambda: (old >= operand).select(0, old + 1),
        "dec": lambda: (old.equals(0) | (old > operand)).select(operand, old - 1),
        "min": lambda: old.min(operand),
        "max": lambda: old.max(operand),
    }[kind]()


_ATOMIC = f"relaxed|acquire|release|acq_rel? {_SCOPE}? global|shared|shared::cta|shared::cluster? L2::cache_hint?"
_UPDATES = (
    "and|or|xor b32|b64",
    "add u32|s32|u64|f32|f64",
    "inc|dec u32",
    "min|max u32|s32|u64|s64",
    f"add noftz {F16}",
)


@opcode("atom", f"{_ATOMIC} exch b32|b64", f"{_ATOMIC} cas {BITS}")
@opcode("atom red", *(f"{_ATOMIC} {update}" for update in _UPDATES))
@opcode("atom red", f"{_ATOMIC} add v2|v4 f32", f"{_ATOMIC} add noftz v2|v4|v8? {F16}|{BF16}", sm=90)
def atomic(op: Op) -> None:
    first = int(op.name == "atom")
    operands = [op.read(first + 1, part=lane) for lane in range(_lanes(op))]
    size = operands[0].width // 8
    skip_cache_policy(op)
    _release(op)
    host = op.attempt(access, space_of(op), op.address(first), size * len(operands), READS | WRITES | STRONG)
    for lane, operand in enumerate(operands):
        old = (host + lane * size).load(operand.type)
        new = _update(op, old, operand)
        (host + lane * size).store(new)
        op.count("changes", (~new.equals(old)).to("u64"))
        if first:
            op.write(old, lane)
    op.pause()


@opcode("membar", "cta|gl|sys")
@opcode("fence", f"sc|acq_rel? {_SCOPE}")
@opcode("fence", f"acquire|release {_SCOPE}", sm=90)
def order_accesses(op: Op) -> None:
    if "acquire" not in op:  # Every strong read acquires already.
        op.call(fence, op.thread, not op.which("cta|cluster"))


@opcode("prefetch", "global|local? L1|L2|L2::evict_last|L2::evict_normal")
@opcode("prefetchu", "L1")
def prefetch(op: Op) -> None:
    op.address(0)


@opcode("createpolicy", "fractional L2::evict_last|L2::evict_normal|L2::evict_first|L2::evict_unchanged b64")
def create_cache_policy(op: Op) -> Value:
    if op.parts(1):
        op.read(1)
    return op.constant(0)


@opcode("cp", f"async ca|cg shared|shared::cta global L2::cache_hint? {_PREFETCH}")
def copy_asynchronously(op: Op) -> None:
    size = source_size = op.read(2, "u32")
    if len(op.shape) > 3 + ("L2::cache_hint" in op):
        # The translator marks an operand that is a predicate: it says to ignore the source.
        given = op.read(3, "u64")
        source_size = (given >> 32).equals(PREDICATE_MARK >> 32).select(given.to("u1").select(0, size), given.to("u32"))
    skip_cache_policy(op)
    op.attempt(start_copy, op.address(0), op.address(1), size, source_size)


@opcode("cp", "async commit_group")
def commit_copies(op: Op) -> None:
    op.field("committed").store(op.field("committed").load() + 1)


@opcode("cp", "async wait_group|wait_all")
def wait(op: Op) -> None:
    op.attempt(wait_for_copies, -1 if "wait_all" in op else op.read(0, "u32"))
