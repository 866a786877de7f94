"""Records of 64-bit words that Python and native code both read and write.

class Cell(Struct):
    count: int                       # a word
    next: Cell                       # a pointer
    marks: Annotated[Words, 4]       # four words, in place
"""

from __future__ import annotations

import ctypes
import mmap
import re
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

WORD = 8
_NO_RESERVE = 0x4000  # Linux's MAP_NORESERVE, which Python names only from 3.13.

STRUCTS: dict[str, type[Struct]] = {}


class Field(NamedTuple):
    offset: int
    type: str  # "int", or the name of a struct.
    is_in_place: bool

    def __get__(self, struct: Struct, owner: type) -> Any:
        address = struct.address + self.offset
        value = address if self.is_in_place else ctypes.c_int64.from_address(address).value
        return value if self.type == "int" else STRUCTS[self.type](value)

    def __set__(self, struct: Struct, value: Struct | int) -> None:
        word = value.address if isinstance(value, Struct) else value
        ctypes.c_int64.from_address(struct.address + self.offset).value = word


class Struct:
    """A typed address."""

    SIZE: ClassVar[int]
    FIELDS: ClassVar[dict[str, Field]]

    def __init_subclass__(cls) -> None:
        STRUCTS[cls.__name__] = cls
        cls.SIZE, cls.FIELDS = 0, {}
        for name, annotation in cls.__annotations__.items():
            array = re.fullmatch(r"Annotated\[(\w+), (\d+)\]", annotation)
            cls.FIELDS[name] = Field(cls.SIZE, array[1] if array else annotation, bool(array))
            setattr(cls, name, cls.FIELDS[name])
            cls.SIZE += STRUCTS[array[1]].SIZE * int(array[2]) if array else WORD

    def __init__(self, address: int) -> None:
        self.address = address

    def nth(self, index: int) -> Self:
        """A later element of the array that starts here."""
        return type(self)(self.address + index * self.SIZE)


class Words(Struct):
    value: int

    def __getitem__(self, index: int) -> int:
        return self.nth(index).value

    def __setitem__(self, index: int, value: int) -> None:
        self.nth(index).value = value


class Pages:
    """Zeroed memory that costs nothing until it is touched."""

    def __init__(self, size: int) -> None:
        self.size = size
        pages = mmap.mmap(-1, (size // WORD + 1) * WORD, mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS | _NO_RESERVE)
        self.words: NDArray[np.int64] = np.frombuffer(pages, np.int64)
        self.bytes = self.words.view(np.uint8)
        self.address: int = self.words.ctypes.data
