"""Instructions in which the lanes of a warp meet. Each offers a value, waits, and then reads the others' offers."""

from __future__ import annotations

from collections.abc import Iterator

from ..core.faults import fail
from ..core.state import ALL_LANES, ORDERS_MEMORY, SAME_INSTRUCTION, TAKES_WHO_COMES, Problem, Thread
from ..native.values import Value
from .bits import LOGIC
from .op import Op
from .table import opcode


def _offers(op: Op, type_: str) -> Iterator[tuple[Value, Value]]:
    """For each lane, whether it came, and its offer."""
    group, first = op.field("group").load(), op.field("offer", op.thread_of(0))
    for lane in range(32):
        yield (group >> lane).to("u1"), (first + lane * Thread.SIZE).load().to(type_)


def _lanes_that_offer(op: Op, wanted: Value) -> Value:
    lanes = op.constant(0, "u32")
    for lane, (came, offer) in enumerate(_offers(op, wanted.type)):
        lanes |= (came & offer.equals(wanted)).to("u32") << lane
    return lanes


def require_lanes(op: Op, needed: Value) -> None:
    missing = needed & ~op.field("group").load()
    op.when(missing > 0, lambda: op.attempt(fail, Problem.MISSING_LANE, 0, missing))


@opcode("bar", "warp sync")
def synchronise_warp(op: Op) -> None:
    op.wait(mask=op.read(0, "u32"), manner=ORDERS_MEMORY)


@opcode("activemask", "b32")
def active_mask(op: Op) -> Value:
    op.wait(mask=ALL_LANES, manner=TAKES_WHO_COMES | SAME_INSTRUCTION)
    return op.field("group").load()


@opcode("shfl", "sync up|down|bfly|idx b32")
def shuffle(op: Op) -> None:
    op.wait(mask=op.read(4), offer=op.read(1))
    lane, step, limits = op.lane().to("s32"), op.read(2, "s32") & 31, op.read(3, "s32")
    segment = limits >> 8 & 31
    bound = lane & segment | limits & 31 & ~segment
    sources = {"up": lane - step, "down": lane + step, "bfly": lane ^ step, "idx": lane & segment | step & ~segment}
    source = sources[op.which("|".join(sources))]
    is_in_range = source >= bound if "up" in op else source <= bound
    source = is_in_range.select(source, lane).to("u64")
    checks = op.run_field("checks").load()
    require_lanes(op, checks << source)
    op.write(op.field("offer", op.thread_of(source)).load("u32"))
    if op.parts(0) == 2:
        op.write(is_in_range, 1)


@opcode("vote", "sync all|any|uni pred", "sync ballot b32")
def vote(op: Op) -> Value:
    op.wait(mask=op.read(2, "u32"), offer=op.read(1, "pred"))
    ayes = _lanes_that_offer(op, op.constant(1))
    everyone = ayes.equals(op.field("group").load("u32"))
    outcomes = {"ballot": ayes, "all": everyone, "any": ayes > 0, "uni": everyone | ayes.equals(0)}
    return outcomes[op.which("|".join(outcomes))]


@opcode("match", "any|all sync b32|b64")
def match(op: Op) -> None:
    op.wait(mask=op.read(2, "u32"), offer=op.read(1))
    alike = _lanes_that_offer(op, op.field("offer").load())
    everyone = alike.equals(op.field("group").load("u32"))
    op.write(alike if "any" in op else everyone.select(alike, 0))
    if "all" in op and op.parts(0) == 2:
        op.write(everyone, 1)


@opcode("redux", "sync add|min|max u32|s32", "sync and|or|xor b32")
def reduce(op: Op) -> Value:
    op.wait(mask=op.read(2, "u32"), offer=op.read(1))
    kinds = {"add": Value.__add__, "min": Value.min, "max": Value.max, **LOGIC}
    combine, type_ = kinds[op.which("|".join(kinds))], op.type.replace("b", "u")
    total, me = op.field("offer").load(type_), op.lane()
    for lane, (came, offer) in enumerate(_offers(op, type_)):
        total = (came & ~me.equals(lane)).select(combine(total, offer), total)
    return total


@opcode("elect", "sync", sm=90)
def elect(op: Op) -> None:
    op.wait(mask=op.read(1, "u32"))
    leader = op.field("group").load().intrinsic("cttz", op.constant(0, "u1"))
    op.write(leader)
    op.write(op.lane().equals(leader), 1)
