"""Putting a kernel's faults into words: the line, the kernel, the block and the threads."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass

from ..base.errors import LocatedError
from ..base.limits import WARP_SIZE
from .core.state import (
    AT_BARRIER,
    AT_MBARRIER,
    AT_MEETING,
    AT_REGISTER_POOL,
    BARRIERS,
    COUNTED_AT_BARRIER,
    EXITED,
    GLOBAL,
    LOCAL,
    PARAMETERS,
    RUNNABLE,
    SHARED,
    SITE_MASK,
    SITE_SHIFT,
    STRONG,
    THREAD_MASK,
    THREAD_SHIFT,
    TIME_SHIFT,
    TIMED_BLOCKS,
    WRITES,
    Block,
    Fault,
    Problem,
    Run,
    Thread,
)
from .geometry import Geometry, coordinates
from .hopper_reports import Explanation, explain, waiting
from .memory import Memory
from .module import Function
from .program import SHARED_GAP

_SPACES = {GLOBAL: "global", SHARED: "shared", LOCAL: "local", PARAMETERS: "parameter"}
_CAUSES_OF_GARBAGE = (
    Problem.RACE,
    Problem.IN_FLIGHT,
    Problem.EXTRA_ARRIVAL,
    Problem.DIVERGENCE,
    Problem.SKIPPED_BARRIER,
)
_NO_REGISTERS = "deadlock: `setmaxnreg.inc` waits for more registers than the other warpgroups give up"
_NEAR = 1 << 20  # Further than this from an allocation, an address says nothing about it.


def _listed(noun: str, numbers: Iterable[int]) -> str:
    """As in "threads 0-15, 17"."""
    present = set(numbers)
    starts = sorted(number for number in present if number - 1 not in present)
    ends = sorted(number for number in present if number + 1 not in present)
    runs = [str(start) if start == end else f"{start}-{end}" for start, end in zip(starts, ends, strict=True)]
    return f"{noun}{'s' * (len(present) > 1)} {', '.join(runs[:8])}{', ...' * (len(runs) > 8)}"


def _verb(flags: int) -> str:
    return "atomic or volatile " * bool(flags & STRONG) + ("write" if flags & WRITES else "read")


@dataclass
class Reporter:
    run: Run
    function: Function
    geometry: Geometry
    dynamic_bytes: int
    memory: Memory

    def error(self, thread: Thread, site: int, message: str, *notes: tuple[int, str]) -> LocatedError:
        """An error at an instruction, with notes at others."""
        block = self.geometry.block_at(self.run.cluster, thread.block.rank)
        place = coordinates(self._number(thread), self.geometry.block)
        who = f"kernel {self.function.name}, block {block}, thread {place}"
        lines = [self._at(site, f"{message} ({who})"), *(self._at(*note) for note in notes)]
        return LocatedError("\n".join(lines))

    def _at(self, site: int, message: str) -> str:
        program = self.function.program
        return str(program.source.error(message, program.sites[site].position, program.sites[site].location))

    def _number(self, thread: Thread) -> int:
        """In its block."""
        return thread.index % self.geometry.padded_threads

    def _of_block(self, rank: int) -> str:
        """Only in a cluster is there a doubt."""
        return f" of block {self.geometry.block_at(self.run.cluster, rank)}" * (self.run.cluster_size > 1)

    def name(self, index: int) -> str:
        rank, number = divmod(index, self.geometry.padded_threads)
        return f"thread {coordinates(number, self.geometry.block)}{self._of_block(rank)}"

    def _threads(self, block: Block | None = None) -> list[Thread]:
        """Those of a block, or of the whole cluster."""
        blocks = [block] if block else map(self.run.blocks.nth, range(self.run.cluster_size))
        return [each.threads.nth(number) for each in blocks for number in range(self.run.block_threads)]

    def fault(self) -> LocatedError:
        fault, suspicion = self.run.fault, self.run.suspicion
        if suspicion.problem and fault.problem not in _CAUSES_OF_GARBAGE:
            fault = suspicion  # The garbage that it read may be the cause of what came after.
        thread = self.run.threads.nth(fault.thread)
        message, *notes = self._explain(fault, thread)
        return self.error(thread, fault.site, message, *notes)

    def _explain(self, fault: Fault, thread: Thread) -> Explanation:
        access = (
            f"{_verb(fault.flags)} of {fault.size} byte{'s' * (fault.size != 1)} of {_SPACES.get(fault.space)} memory"
        )
        opcode = self.function.program.sites[fault.site].opcode
        match Problem(fault.problem):
            case Problem.OUT_OF_BOUNDS:
                return (f"out-of-bounds {access}, {self.where(fault)}",)
            case Problem.MISALIGNED:
                return (f"misaligned {access}, {self.where(fault)}: the address must be a multiple of {fault.other}",)
            case Problem.READ_ONLY:
                return (f"{access} that is read-only, {self.where(fault)}",)
            case Problem.UNINITIALISED:
                return (f"uninitialised {access}, {self.where(fault)}: no thread of the block had written it",)
            case Problem.RACE:
                site, who, is_in_block = self.stamped(fault.other)
                cause = "no barrier comes between them" if is_in_block else "blocks run in no order"
                other = f"the {_verb(fault.other)} by {who}"
                return f"data race: {access}, {self.where(fault)}, against {other}", (
                    site,
                    f"{other} is here; {cause}",
                )
            case Problem.STALE_READ:
                site, who, _ = self.stamped(fault.other)
                message = f"{access}, {self.where(fault)}, through a cache that does not see the kernel's own writes"
                return f"stale {message}", (site, f"{who} wrote it here")
            case Problem.COPY_IN_FLIGHT:
                site, who, _ = self.stamped(fault.other)
                message = f"race with an asynchronous copy: {access}, {self.where(fault)}"
                return message, (site, f"{who} started the copy here, and has not waited for it")
            case Problem.DIVERGENCE:
                note = self.run.threads.nth(fault.other).pc.site, f"{self.name(fault.other)} waits at this one"
                return "barrier divergence: the threads of a block wait at different barriers", note
            case Problem.SKIPPED_BARRIER:
                exited = [each for each in self._threads(thread.block) if each.state == EXITED]
                if not any(each.has_written for each in exited):
                    skipped = _listed("thread", map(self._number, exited))
                    return (f"barrier divergence: {skipped} exited without reaching this barrier",)
                skipped = _listed("thread", (self._number(each) for each in exited if each.has_written))
                return (f"barrier divergence: {skipped} wrote to memory, and exited without reaching this barrier",)
            case Problem.BAD_BARRIER:
                given = f"barrier {thread.barrier} for {thread.expected_threads} threads"
                return (f"{given}: barriers are numbered 0 to {BARRIERS - 1}, and count whole warps",)
            case Problem.NOT_IN_MASK:
                return (f"`{opcode}` has the mask {thread.mask:#010x}, which leaves out the lane that executes it",)
            case Problem.MISSING_LANE:
                lanes = _listed("lane", (lane for lane in range(WARP_SIZE) if fault.other >> lane & 1))
                return (f"missing lanes: `{opcode}` needs {lanes} of the warp, which did not take part",)
            case Problem.BAD_COPY_SIZE:
                return (
                    f"`{opcode}` copies 4, 8 or 16 bytes and reads at most as many, not {fault.other} and {fault.size}",
                )
            case Problem.BAD_JUMP:
                return (f"`{opcode}` to {fault.other:#x}, which is none of its targets",)
            case Problem.STACK_OVERFLOW:
                return ("stack overflow: the calls nest too deeply",)
            case Problem.TRAP:
                return (f"the kernel executed `{opcode}`",)
            case _:
                return explain(self, fault, access, opcode)

    def stamped(self, stamp: int) -> tuple[int, str, bool]:
        """An access's instruction, its thread in words, and whether that is in this cluster."""
        run, time, site = self.run, stamp >> TIME_SHIFT, stamp >> SITE_SHIFT & SITE_MASK
        index = stamp >> THREAD_SHIFT & THREAD_MASK
        if time >= run.block_time:
            return site, self.name(index), True
        rank, number = divmod(index, self.geometry.padded_threads)
        earlier = range(run.cluster - 1, max(run.cluster - TIMED_BLOCKS, -1), -1)
        cluster = next((each for each in earlier if run.block_times[each % TIMED_BLOCKS] <= time), None)
        block = "an earlier block" if cluster is None else f"block {self.geometry.block_at(cluster, rank)}"
        return site, f"thread {coordinates(number, self.geometry.block)} of {block}", False

    def where(self, fault: Fault) -> str:
        address = fault.location
        if fault.space == GLOBAL:
            if freed := next((each for each in self.memory.freed if 0 <= address - each.start < each.size), None):
                return f"at offset {address - freed.start} of an allocation of {freed.size} bytes that has been freed"
            near = self.memory.holding(address) or self.memory.nearest(address)
            if not near or not -_NEAR < address - near.start < near.size + _NEAR:
                return f"at address {address % (1 << 64):#x}, which is near no memory that the GPU has"
            return f"at offset {address - near.start} of the {near.size}-byte {near.name}"
        address -= address >> 31 << 32  # The other spaces have 32-bit addresses.
        if fault.space != SHARED:
            size = self.run.threads.nth(fault.thread).local_end if fault.space == LOCAL else self.run.parameter_bytes
            return f"at offset {address} of {size} bytes"
        return self.where_shared(address, fault.owner)

    def where_shared(self, address: int, owner: Block) -> str:
        program = self.function.program
        arrays = [(start, each.size, f"array {each.name}") for (_, each), start in program.shared.items()]
        if self.dynamic_bytes or not arrays or 0 <= address - program.dynamic_start < SHARED_GAP:
            arrays.append((program.dynamic_start, self.dynamic_bytes, "dynamic shared memory"))
        start, size, name = min(arrays, key=lambda each: max(each[0] - address, address - each[0] - each[1]))
        return f"at offset {address - start} of the {size}-byte {name}{self._of_block(owner.rank)}"

    def _doing(self, thread: Thread) -> str:
        if thread.state == AT_MEETING:
            return f"waiting here for the lanes in {thread.mask:#010x}"
        if thread.state in (AT_BARRIER, COUNTED_AT_BARRIER):
            count = f", for {thread.expected_threads} threads" if thread.expected_threads else ""
            return f"waiting here at barrier {thread.barrier}{count}"
        return waiting(self, thread) or "looping here"

    def _standstill(self, message: str) -> LocatedError:
        """An error that says where every thread of the cluster is."""
        groups: dict[tuple[int, str, int], list[Thread]] = defaultdict(list)
        for thread in self._threads():
            if thread.state != EXITED:
                groups[thread.pc.site, self._doing(thread), thread.block.rank].append(thread)
        urgency = {RUNNABLE: 0, AT_REGISTER_POOL: 1, AT_MBARRIER: 2}
        order = sorted(groups, key=lambda key: urgency.get(groups[key][0].state, 3))
        first = groups[order[0]][0]
        if self.run.suspicion.problem and first.state != AT_MBARRIER:
            return self.fault()
        notes = [
            (site, f"{doing}: {_listed('thread', map(self._number, groups[site, doing, rank]))}{self._of_block(rank)}")
            for site, doing, rank in order
        ]
        return self.error(first, order[0][0], message, *notes[:4])

    def stuck(self) -> LocatedError:
        live = [thread for thread in self._threads() if thread.state != EXITED]
        if any(thread.state == AT_REGISTER_POOL for thread in live):
            return self._standstill(_NO_REGISTERS)
        if any(thread.state == AT_MEETING for thread in live):
            return self._standstill("deadlock: a warp instruction waits for missing lanes, which wait elsewhere")
        if any(waiting(self, thread) for thread in live):
            return self._standstill("deadlock: a warpgroup or a cluster waits for threads that wait elsewhere")
        if not any(thread.expected_threads for thread in live):
            return self._standstill("deadlock by barrier divergence: the threads of a block wait at different barriers")
        return self._standstill("deadlock: a barrier waits for more threads than can come")

    def spinning(self) -> LocatedError:
        if any(thread.state == AT_REGISTER_POOL for thread in self._threads()):
            return self._standstill(_NO_REGISTERS)
        if any(thread.state == AT_MBARRIER for thread in self._threads()):
            return self._standstill("deadlock: threads wait for an mbarrier's phase that will never complete")
        message = "deadlock: a loop waits for something that no thread of the block will do"
        if self.run.cluster + 1 < self.run.cluster_count:
            message += (
                "; blocks run one after another here, and a GPU too may start a later block only when this one ends"
            )
        return self._standstill(message)

    def runaway(self, limit: int) -> LocatedError:
        return self._standstill(
            f"deadlock or endless loop: the block has not ended after {limit:,} iterations of its loops"
        )
