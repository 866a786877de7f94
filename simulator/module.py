"""A loaded module of PTX, and its kernels."""

from __future__ import annotations

import ctypes
import math
import re
import threading
from functools import cached_property

from ..base.errors import FusileError, suggest
from ..base.limits import MAX_BLOCK_REGISTERS, MAX_BLOCK_THREADS, MAX_STATIC_SHARED_BYTES
from .core.state import PARAMETER_WINDOW, WARPGROUP
from .memory import Memory
from .program import Program, function_address, link
from .ptx import NAME, Definition, Source, Variable, literal, type_bits
from .translator import align

_ADDRESS = re.compile(
    rf"(?:(?P<mask>0x[fF]{{2}}0*)\()?(?:generic\()?(?P<name>{NAME})\)?(?:\+(?P<offset>\d{{1,18}}))?\)?"
)
_MAX_PARAMETER_BYTES = 32764
_translating = threading.Lock()  # All machines share the handlers.


class Module:
    def __init__(self, ptx: str, memory: Memory) -> None:
        self.source = Source(ptx)
        self._memory = memory
        self._functions: dict[str, Function] = {}
        self.addresses: dict[str, int] = {}  # Of the global and constant variables.

    def allocate_variables(self) -> None:
        variables = [each for each in self.source.variables.values() if each.space != "shared"]
        for each in variables:
            self.addresses[each.name] = self._memory.allocate(
                each.size, f"variable {each.name}", each.space == "const"
            ).start
        for each in variables:
            width = max(type_bits(each.type) // 8, 1)
            numbers = [self._initial_value(each, text) % (1 << 8 * width) for text in each.initialiser]
            data = b"".join(number.to_bytes(width, "little") for number in numbers)
            if len(data) > each.size:
                raise FusileError(f"the PTX variable {each.name} has more initial values than elements")
            ctypes.memmove(self.addresses[each.name], data.ljust(each.size, b"\0"), each.size)

    def _initial_value(self, variable: Variable, text: str) -> int:
        if (number := literal(text, variable.type)) is not None:
            return number
        found = _ADDRESS.fullmatch(text)
        if not found or (found["name"] not in self.addresses and found["name"] not in self.source.functions):
            raise FusileError(
                f"the simulator cannot read `{text}`, an initial value of the PTX variable {variable.name}"
            )
        address = self.addresses.get(found["name"]) or function_address(self.source, found["name"])
        shift = 4 * (len(found["mask"]) - 4) if found["mask"] else 0  # 0xFF00(name) is the address's second byte.
        return address + int(found["offset"] or 0) >> shift

    def function(self, name: str) -> Function:
        """A kernel. It is translated when it is first launched, or asked for its shared memory."""
        entries = {each.name: each for each in self.source.functions.values() if each.is_entry and each.body}
        if name not in entries:
            raise FusileError(f"the PTX module has no kernel named {name!r}{suggest(name, entries)}")
        if name not in self._functions:
            self._functions[name] = Function(self, entries[name])
        return self._functions[name]


class Function:
    def __init__(self, module: Module, definition: Definition) -> None:
        self.name = definition.name
        self.module = module
        self._definition = definition
        self.parameter_sizes = tuple(each.size for each in definition.parameters)
        self.parameter_offsets: list[int] = []
        self.parameter_bytes = 0
        for each in definition.parameters:
            self.parameter_offsets.append(align(self.parameter_bytes, each.alignment))
            self.parameter_bytes = self.parameter_offsets[-1] + each.size
        if self.parameter_bytes > _MAX_PARAMETER_BYTES:
            raise FusileError(
                f"the parameters of {self.name} take more than the {_MAX_PARAMETER_BYTES} bytes there are"
            )
        directives = definition.directives
        self.required_block = tuple([*directives["reqntid"], 1, 1][:3]) if "reqntid" in directives else None
        self.max_threads = min(
            math.prod(self.required_block or directives.get("maxntid", [1 << 20])), MAX_BLOCK_THREADS
        )
        x, y, z = [*directives.get("reqnctapercluster", []), 1, 1, 1][:3]
        self.cluster, self.has_cluster_shape = (x, y, z), "reqnctapercluster" in directives
        self.needs_cluster_shape = "explicitcluster" in directives
        if (self.has_cluster_shape or self.needs_cluster_shape) and module.source.target < 90:
            raise FusileError(
                f"{self.name} has clusters, which need sm_90, but the target is {module.source.target_name}"
            )

    def register_count(self, threads: int) -> int:
        """What each thread starts with in a kernel that has `setmaxnreg`: all that the launch bounds allow."""
        directives = self._definition.directives
        if self.required_block or "maxntid" in directives:
            threads = self.max_threads
        most = MAX_BLOCK_REGISTERS // align(threads, WARPGROUP) // max([1, *directives.get("minnctapersm", [])])
        return min([most, 256, *directives.get("maxnreg", [])]) // 8 * 8

    @cached_property
    def program(self) -> Program:
        names = (each.name for each in self._definition.parameters)
        parameters = {
            name: PARAMETER_WINDOW + offset for name, offset in zip(names, self.parameter_offsets, strict=True)
        }
        with _translating:
            program = link(self.module.source, self._definition, self.module.addresses | parameters)
        if program.static_shared_bytes > MAX_STATIC_SHARED_BYTES:
            raise FusileError(
                f"{self.name} declares {program.static_shared_bytes} bytes of shared memory, but the most is "
                f"{MAX_STATIC_SHARED_BYTES}; more must be dynamic"
            )
        return program

    @property
    def static_shared_bytes(self) -> int:
        return self.program.static_shared_bytes
