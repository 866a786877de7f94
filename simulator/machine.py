"""A simulated GPU: its memory, its modules and its launches. Everything is synchronous."""

from __future__ import annotations

import ctypes
import math
import threading

from ..base.errors import FusileError
from ..base.limits import MAX_BLOCK, MAX_BLOCK_THREADS, MAX_GRID
from .core.state import MAX_CLUSTER_SIZE
from .geometry import Dimensions
from .launch import Processor
from .memory import Allocation, Memory
from .module import Function, Module
from .program import MAX_DYNAMIC_SHARED_BYTES

__all__ = ["Function", "Machine", "Module"]


class Machine:
    """Executes PTX on the CPU. Bounds and alignment are always checked; `checks` adds races and divergence."""

    def __init__(
        self, capability: int = 80, shared_bytes: int = 163 * 1024, memory_bytes: int = 4 << 30, checks: bool = True
    ) -> None:
        if not 0 <= shared_bytes <= MAX_DYNAMIC_SHARED_BYTES:
            raise FusileError(f"the simulator can have up to {MAX_DYNAMIC_SHARED_BYTES} bytes of shared memory")
        self.capability = capability
        self.shared_bytes = shared_bytes
        self.memory_bytes = memory_bytes
        self.checks = checks
        self.iteration_limit = 1 << 30  # A block whose loops go round more often than this is taken never to end.
        self._memory = Memory(memory_bytes, checks)
        self._processor = Processor(self._memory, checks)
        self._lock = threading.RLock()

    @property
    def free_bytes(self) -> int:
        return self.memory_bytes - self._memory.used

    def allocate(self, size: int) -> int:
        """The host address of new memory, aligned to 256 bytes and full of garbage. Raises MemoryError."""
        with self._lock:
            return self._memory.allocate(size).start

    def free(self, address: int) -> None:
        with self._lock:
            self._memory.remove(address, is_hosts=False)

    def register(self, address: int, size: int) -> None:
        """Let kernels reach some of the host's memory."""
        with self._lock:
            self._memory.add(Allocation(address, size, "host buffer"))

    def unregister(self, address: int) -> None:
        with self._lock:
            self._memory.remove(address, is_hosts=True)

    def allocation_at(self, address: int) -> tuple[int, int] | None:
        """The start and size of the allocated or registered memory that holds an address."""
        with self._lock:
            found = self._memory.holding(address)
        return found and (found.start, found.size)

    def load(self, ptx: str) -> Module:
        module = Module(ptx, self._memory)
        target, name = module.source.target, module.source.target_name
        if target > self.capability or (name.endswith("a") and target != self.capability):
            raise FusileError(f"this PTX is for {name}, but the simulated GPU is sm_{self.capability}")
        with self._lock:
            try:
                module.allocate_variables()
            except (MemoryError, FusileError) as error:
                self.unload(module)
                raise FusileError(f"cannot set up the variables of this PTX: {error}") from None
        return module

    def unload(self, module: Module) -> None:
        """Free a module's variables."""
        while module.addresses:
            self.free(module.addresses.popitem()[1])

    def launch(
        self, function: Function, grid: Dimensions, block: Dimensions, shared_bytes: int, parameters: int
    ) -> None:
        """Run a kernel to its end. `parameters` is a void**, as for cuLaunchKernel."""
        if problem := self._refusal(function, tuple(grid), tuple(block), shared_bytes):
            raise FusileError(f"cannot launch {function.name}: {problem}")
        packed = bytearray(function.parameter_bytes)
        for index, (offset, size) in enumerate(zip(function.parameter_offsets, function.parameter_sizes, strict=True)):
            pointer = parameters and ctypes.c_void_p.from_address(parameters + 8 * index).value
            if not pointer:
                raise FusileError(f"cannot launch {function.name}: its parameter {index} is missing")
            packed[offset : offset + size] = ctypes.string_at(pointer, size)
        with self._lock:
            self._processor.launch(function, grid, block, shared_bytes, bytes(packed), self.iteration_limit)

    def _refusal(self, function: Function, grid: tuple[int, ...], block: tuple[int, ...], dynamic: int) -> str | None:
        threads = math.prod(block)
        if threads > function.max_threads:
            bound = "a block can have" if function.max_threads == MAX_BLOCK_THREADS else "the kernel was compiled for"
            return f"a block of {block} has too many threads: {threads}, where {bound} at most {function.max_threads}"
        for name, sizes, limits in (("grid", grid, MAX_GRID), ("block", block, MAX_BLOCK)):
            if not all(1 <= size <= limit for size, limit in zip(sizes, limits, strict=True)):
                return f"the {name} is {sizes}, but its sizes must be from 1 to {limits}"
        if function.required_block not in (None, block):
            return f"the block is {block}, but the kernel requires {function.required_block}"
        if function.needs_cluster_shape and not function.has_cluster_shape:
            return "it has .explicitcluster, but neither it nor the launch gives the cluster's shape"
        if not 1 <= math.prod(function.cluster) <= MAX_CLUSTER_SIZE:
            return f"its cluster is {function.cluster}, but a cluster has 1 to {MAX_CLUSTER_SIZE} blocks"
        if any(blocks % size for blocks, size in zip(grid, function.cluster, strict=True)):
            return f"the grid is {grid}, which is not made of whole clusters of {function.cluster}"
        if not 0 <= dynamic <= self.shared_bytes - function.static_shared_bytes:
            return (
                f"too much shared memory: {function.static_shared_bytes} static and {dynamic} dynamic bytes, "
                f"where a block of sm_{self.capability} can have {self.shared_bytes}"
            )
        return None
