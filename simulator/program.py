"""A kernel and the functions that it calls, translated and linked."""

from __future__ import annotations

import re
from collections.abc import Mapping
from functools import cached_property

import numpy as np

from ..base.errors import FusileError
from .core.state import FUNCTION_WINDOW, Callee
from .native.structs import WORD
from .opcodes.table import compile_handlers
from .product_registers import is_product
from .ptx import Definition, Instruction, Scope, Source, Variable
from .translator import RESERVED_SHARED, Translation, align

# Shared variables lie apart, so that running off the end of one is noticed.
SHARED_GAP = 1024
MAX_DYNAMIC_SHARED_BYTES = 256 * 1024
_MAX_LOCAL_BYTES = 512 * 1024  # Of a GPU's thread.
_RECURSION_BYTES = 256 * 1024
_HOPPER = re.compile("mbarrier|bulk|wgmma|setmaxnreg|cluster")


def function_address(source: Source, name: str) -> int:
    return FUNCTION_WINDOW + 1 + list(source.functions).index(name)


class Program:
    def __init__(self, source: Source, entry: Definition, addresses: Mapping[str, int], dynamic_start: int = 0) -> None:
        """`addresses` has those of the kernel's parameters and of the module's global and constant variables.

        Dynamic shared memory comes first, as its size is not known yet, unless `dynamic_start` puts it after the rest.
        """
        self.source = source
        self.sites: list[Instruction] = []
        self.shared: dict[tuple[Scope | None, Variable], int] = {}  # The static variables, and their addresses.
        self._addresses = addresses
        self.dynamic_start = dynamic_start or SHARED_GAP
        self._dynamic_end = self.dynamic_start + MAX_DYNAMIC_SHARED_BYTES + SHARED_GAP
        self._static_end = SHARED_GAP if dynamic_start else self._dynamic_end
        self._linked = [entry]
        translations = [Translation(definition, self) for definition in self._linked]  # The list grows meanwhile.
        compile_handlers(handler for each in translations for handler in each.handlers.values())

        self._code = [_assemble(each) for each in translations]
        self.callees = np.zeros((len(source.functions) + 1, Callee.SIZE // WORD), np.int64)
        for definition, translation, code in zip(self._linked, translations, self._code, strict=True):
            index = 0 if definition is entry else function_address(source, definition.name) - FUNCTION_WINDOW
            if translation.local_bytes > _MAX_LOCAL_BYTES:
                raise FusileError(
                    f"{definition.name} needs {translation.local_bytes} bytes of local memory, "
                    f"but a thread has {_MAX_LOCAL_BYTES}"
                )
            self.callees[index] = code.ctypes.data, translation.register_bytes, translation.local_bytes
        spare = _RECURSION_BYTES if len(translations) > 1 else 0
        self.stack_bytes = sum(each.register_bytes for each in translations) + spare
        self.local_bytes = sum(align(each.local_bytes, 128) for each in translations) + spare

    @property
    def shared_end(self) -> int:
        return max(self._static_end, self._dynamic_end)

    @cached_property
    def is_asynchronous(self) -> bool:
        """Whether it needs the checks and the scheduling of Hopper's instructions."""
        return any(map(_HOPPER.search, {site.opcode for site in self.sites}))

    @property
    def static_shared_bytes(self) -> int:
        total = 0
        for _, variable in self.shared:
            if variable is not RESERVED_SHARED:
                total = align(total, variable.alignment) + variable.size
        return total

    def address_of(self, variable: Variable, scope: Scope | None) -> int:
        if variable.space != "shared":
            return self._addresses[variable.name]
        if not variable.size:
            return self.dynamic_start
        if (scope, variable) not in self.shared:
            self.shared[scope, variable] = start = align(self._static_end, SHARED_GAP)
            self._static_end = start + variable.size + SHARED_GAP
        return self.shared[scope, variable]

    def function_named(self, name: str) -> int:
        definition = self.source.functions[name]
        if definition.body is None or definition.is_entry:
            raise FusileError(f"the simulator cannot call {name}: the module defines no such device function")
        if definition not in self._linked:
            self._linked.append(definition)
        return function_address(self.source, name)

    def link_all_functions(self) -> None:
        for definition in self.source.functions.values():
            if definition.body is not None and not definition.is_entry:
                self.function_named(definition.name)


def link(source: Source, entry: Definition, addresses: Mapping[str, int]) -> Program:
    program = Program(source, entry, addresses)
    if program.shared and any(map(is_product, program.sites)):  # Its descriptors reach only the first 256 KiB.
        static_bytes = program.shared_end - min(program.shared.values())
        return Program(source, entry, addresses, align(SHARED_GAP + static_bytes, SHARED_GAP))
    return program


def _assemble(translation: Translation) -> np.ndarray:
    words = translation.words
    for index, handler in translation.handlers.items():
        words[index] = handler.address
    return np.array([word & (1 << 64) - 1 for word in words], np.uint64)
