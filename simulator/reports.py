"""Putting a kernel's faults into words: the line, the kernel, the block and the threads."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass

from ..base.errors import LocatedError
from ..base.limits import WARP_SIZE
from .core.state import (
    AT_BARRIER,
    AT_MEETING,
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
    Fault,
    Problem,
    Run,
    Thread,
)
from .memory import Memory
from .module import Function
from .program import SHARED_GAP

_SPACES = {GLOBAL: "global", SHARED: "shared", LOCAL: "local", PARAMETERS: "parameter"}
_NEAR = 1 << 20  # Further than this from an allocation, an address says nothing about it.


def _coordinates(index: int, shape: tuple[int, int, int]) -> str:
    return f"({index % shape[0]}, {index // shape[0] % shape[1]}, {index // shape[0] // shape[1]})"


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
    grid: tuple[int, int, int]
    block: tuple[int, int, int]
    dynamic_bytes: int
    memory: Memory

    def error(self, thread: Thread, site: int, message: str, *notes: tuple[int, str]) -> LocatedError:
        """An error at an instruction, with notes at others."""
        who = (
            f"kernel {self.function.name}, block {_coordinates(self.run.block, self.grid)}, {self._name(thread.index)}"
        )
        lines = [self._at(site, f"{message} ({who})"), *(self._at(*note) for note in notes)]
        return LocatedError("\n".join(lines))

    def _at(self, site: int, message: str) -> str:
        program = self.function.program
        return str(program.source.error(message, program.sites[site].position, program.sites[site].location))

    def _name(self, index: int) -> str:
        return f"thread {_coordinates(index, self.block)}"

    def _threads(self) -> list[Thread]:
        return [self.run.threads.nth(index) for index in range(self.run.thread_count)]

    def fault(self) -> LocatedError:
        fault, suspicion = self.run.fault, self.run.suspicion
        if suspicion.problem and fault.problem not in (Problem.RACE, Problem.DIVERGENCE, Problem.SKIPPED_BARRIER):
            fault = suspicion  # The garbage that it read may be the cause of what came after.
        thread = self.run.threads.nth(fault.thread)
        message, *notes = self._explain(fault, thread)
        return self.error(thread, fault.site, message, *notes)

    def _explain(self, fault: Fault, thread: Thread) -> tuple[str] | tuple[str, tuple[int, str]]:
        access = (
            f"{_verb(fault.flags)} of {fault.size} byte{'s' * (fault.size != 1)} of {_SPACES.get(fault.space)} memory"
        )
        opcode = self.function.program.sites[fault.site].opcode
        match Problem(fault.problem):
            case Problem.OUT_OF_BOUNDS:
                return (f"out-of-bounds {access}, {self._where(fault)}",)
            case Problem.MISALIGNED:
                return (f"misaligned {access}, {self._where(fault)}: the address must be a multiple of {fault.other}",)
            case Problem.READ_ONLY:
                return (f"{access} that is read-only, {self._where(fault)}",)
            case Problem.UNINITIALISED:
                return (f"uninitialised {access}, {self._where(fault)}: no thread of the block had written it",)
            case Problem.RACE:
                site, who, is_in_block = self._stamped(fault.other)
                cause = "no barrier comes between them" if is_in_block else "blocks run in no order"
                other = f"the {_verb(fault.other)} by {who}"
                return f"data race: {access}, {self._where(fault)}, against {other}", (
                    site,
                    f"{other} is here; {cause}",
                )
            case Problem.STALE_READ:
                site, who, _ = self._stamped(fault.other)
                message = f"{access}, {self._where(fault)}, through a cache that does not see the kernel's own writes"
                return f"stale {message}", (site, f"{who} wrote it here")
            case Problem.COPY_IN_FLIGHT:
                site, who, _ = self._stamped(fault.other)
                message = f"race with an asynchronous copy: {access}, {self._where(fault)}"
                return message, (site, f"{who} started the copy here, and has not waited for it")
            case Problem.DIVERGENCE:
                note = self.run.threads.nth(fault.other).pc.site, f"{self._name(fault.other)} waits at this one"
                return "barrier divergence: the threads of a block wait at different barriers", note
            case Problem.SKIPPED_BARRIER:
                exited = [each for each in self._threads() if each.state == EXITED]
                if not any(each.has_written for each in exited):
                    skipped = _listed("thread", (each.index for each in exited))
                    return (f"barrier divergence: {skipped} exited without reaching this barrier",)
                skipped = _listed("thread", (each.index for each in exited if each.has_written))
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

    def _stamped(self, stamp: int) -> tuple[int, str, bool]:
        """An access's instruction, its thread in words, and whether that is in this block."""
        run, time, who = self.run, stamp >> TIME_SHIFT, self._name(stamp >> THREAD_SHIFT & THREAD_MASK)
        if time < run.block_time:
            earlier = range(run.block - 1, max(run.block - TIMED_BLOCKS, -1), -1)
            block = next((each for each in earlier if run.block_times[each % TIMED_BLOCKS] <= time), None)
            who += " of an earlier block" if block is None else f" of block {_coordinates(block, self.grid)}"
        return stamp >> SITE_SHIFT & SITE_MASK, who, time >= run.block_time

    def _where(self, fault: Fault) -> str:
        address, program = fault.location, self.function.program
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
        arrays = [(start, each.size, f"array {each.name}") for (_, each), start in program.shared.items()]
        if self.dynamic_bytes or not arrays or 0 <= address - program.dynamic_start < SHARED_GAP:
            arrays.append((program.dynamic_start, self.dynamic_bytes, "dynamic shared memory"))
        start, size, name = min(arrays, key=lambda each: max(each[0] - address, address - each[0] - each[1]))
        return f"at offset {address - start} of the {size}-byte {name}"

    def _standstill(self, message: str) -> LocatedError:
        """An error that says where every thread of the block is."""
        if self.run.suspicion.problem:
            return self.fault()
        groups: dict[tuple[int, str], list[Thread]] = defaultdict(list)
        for thread in self._threads():
            if thread.state == AT_MEETING:
                groups[thread.pc.site, f"waiting here for the lanes in {thread.mask:#010x}"].append(thread)
            elif thread.state in (AT_BARRIER, COUNTED_AT_BARRIER):
                count = f", for {thread.expected_threads} threads" if thread.expected_threads else ""
                groups[thread.pc.site, f"waiting here at barrier {thread.barrier}{count}"].append(thread)
            elif thread.state != EXITED:
                groups[thread.pc.site, "looping here"].append(thread)
        order = sorted(groups, key=lambda key: groups[key][0].state != RUNNABLE)
        notes = [
            (site, f"{doing}: {_listed('thread', (each.index for each in groups[site, doing]))}")
            for site, doing in order
        ]
        return self.error(groups[order[0]][0], order[0][0], message, *notes[:4])

    def stuck(self) -> LocatedError:
        waiting = [thread for thread in self._threads() if thread.state != EXITED]
        if any(thread.state == AT_MEETING for thread in waiting):
            return self._standstill("deadlock: a warp instruction waits for missing lanes, which wait elsewhere")
        if not any(thread.expected_threads for thread in waiting):
            return self._standstill("deadlock by barrier divergence: the threads of a block wait at different barriers")
        return self._standstill("deadlock: a barrier waits for more threads than can come")

    def spinning(self) -> LocatedError:
        message = "deadlock: a loop waits for something that no thread of the block will do"
        if self.run.block + 1 < self.run.block_count:
            message += (
                "; blocks run one after another here, and a GPU too may start a later block only when this one ends"
            )
        return self._standstill(message)

    def runaway(self, limit: int) -> LocatedError:
        return self._standstill(
            f"deadlock or endless loop: the block has not ended after {limit:,} iterations of its loops"
        )
