"""What the runtime needs of a GPU. `cuda.py` gives it on hardware, and the simulator on the CPU."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal, NamedTuple, Protocol

from ...base.errors import FusileError

Dim3 = tuple[int, int, int]
MemoryKind = Literal["device", "pinned", "managed"]

# CUDA's legacy default stream, by its number in both the driver and DLPack. PyTorch works on it too.
DEFAULT_STREAM = 1


class OutOfMemory(FusileError):
    """An allocation failed, and may succeed once something is freed."""


@dataclass(frozen=True)
class Function:
    """A kernel of a loaded module."""

    name: str
    handle: int
    static_shared_bytes: int
    max_threads: int


class NativeCalls(NamedTuple):
    """The addresses of the functions that a host program calls, as in `base.abi.Services`."""

    launch: int
    copy_to_host: int
    synchronize: int
    copy_on_device: int
    encode_tensor_map: int


class Driver(Protocol):
    """Handles and addresses are integers. Any thread may call, and a failure is a `FusileError`.

    Whatever takes a stream only enqueues work, so that work's failure comes out of a later call.
    """

    name: str
    capability: int
    shared_bytes: int  # The most that one block can have.
    multiprocessors: int
    memory_bytes: int
    native_calls: NativeCalls

    def enter(self) -> bool:
        """Let this thread use `native_calls`, until it gives the result to `leave`."""
        ...

    def leave(self, entered: bool) -> None: ...

    def failure(self, code: int, message: str) -> BaseException:
        """The error for what one of `native_calls` returned, after the program's message about it."""
        ...

    def allocate(self, kind: MemoryKind, size: int) -> int: ...

    def free(self, kind: MemoryKind, address: int) -> None:
        """Work that is already enqueued may still use the memory."""

    def copy(self, destination: int, source: int, size: int, stream: int) -> None: ...

    def fill(self, address: int, byte: int, size: int, stream: int) -> None: ...

    def create_stream(self) -> int:
        """A stream that is not ordered with any other, not even the default one."""
        ...

    def destroy_stream(self, stream: int) -> None: ...

    def synchronize(self, stream: int) -> None: ...

    def synchronize_all(self) -> None: ...

    def create_event(self, timed: bool) -> int: ...

    def destroy_event(self, event: int) -> None: ...

    def record(self, event: int, stream: int) -> None: ...

    def enqueue_wait(self, event: int, stream: int) -> None:
        """Hold the stream's later work until the event's latest record so far has been reached."""

    def is_reached(self, event: int) -> bool: ...

    def synchronize_event(self, event: int) -> None: ...

    def seconds_between(self, start: int, end: int) -> float: ...

    def load(self, ptx: str) -> int: ...

    def unload(self, module: int) -> None:
        """Work that is already enqueued may still use the module."""

    def function(self, module: int, name: str) -> Function:
        """The kernel, allowed all the dynamic shared memory that the device has."""
        ...

    def parameter_sizes(self, function: int) -> list[int]: ...

    def launch(self, function: int, grid: Dim3, block: Dim3, shared_bytes: int, stream: int, parameters: int) -> None:
        """`parameters` is a `void**`, which is read before this returns."""

    def begin_capture(self, stream: int) -> None:
        """Until `end_capture`, what is enqueued on the stream goes into a graph instead."""

    def end_capture(self, stream: int) -> int: ...

    def launch_graph(self, graph: int, stream: int) -> None: ...

    def destroy_graph(self, graph: int) -> None: ...
