"""Finding the sections of a shared library without loading it."""

from __future__ import annotations

import os
import struct
from typing import NamedTuple

from ..base.errors import FusileError
from ..base.files import refuse_lfs_pointer

_MAGIC = b"\x7fELF\x02\x01"  # 64-bit, little-endian.
_FILE_HEADER = struct.Struct("<16xHH20xQ10xHHH")
_SECTION_HEADER = struct.Struct("<II16xQQ")
_SHARED_OBJECT, _NO_BITS = 3, 8
_MACHINES = {62: "x86_64", 183: "aarch64"}


class Section(NamedTuple):
    offset: int
    size: int


class ElfFile:
    """Errors say what is wrong with "it". The loader does not check sizes: it would crash on a file cut short."""

    def __init__(self, descriptor: int) -> None:
        self._descriptor, self._size = descriptor, os.fstat(descriptor).st_size
        if os.pread(descriptor, len(_MAGIC), 0) != _MAGIC:
            refuse_lfs_pointer(os.pread(descriptor, 64, 0), "it")
            raise FusileError("it is not a 64-bit shared library for Linux")
        kind, machine, table, stride, count, names_at = _FILE_HEADER.unpack(self.read(0, _FILE_HEADER.size))
        if kind != _SHARED_OBJECT or names_at >= count:
            raise FusileError("it is not a shared library, or its table of sections has been removed")
        self.architecture = _MACHINES.get(machine, f"ELF machine {machine}")
        self._require(table, stride * count)
        rows = [_SECTION_HEADER.unpack(self.read(table + n * stride, _SECTION_HEADER.size)) for n in range(count)]
        names = self.read(*rows[names_at][2:])
        self.sections: dict[str, Section] = {}
        for name, kind, offset, size in rows:
            if kind != _NO_BITS:
                self._require(offset, size)
                self.sections[names[name:].partition(b"\0")[0].decode(errors="replace")] = Section(offset, size)

    def read(self, offset: int, size: int) -> bytes:
        self._require(offset, size)
        return os.pread(self._descriptor, size, offset)

    def _require(self, offset: int, size: int) -> None:
        if offset + size > self._size:
            raise FusileError(f"it is cut short: it has {self._size:,} bytes, but needs at least {offset + size:,}")
