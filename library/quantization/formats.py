"""Where each encoding keeps its codes and scales.

A block's elements come in groups. Each element is `scale * (code - zero) - minimum`, with its group's three numbers.
All the kernels read blocks through these classes, so a new encoding needs only one more.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar, Protocol

from ...base.dtypes import DType
from ...base.encodings import Encoding
from ...frontend.lang import api as lang

Read = Callable[[Any, DType], Any]  # The byte at a position in a block, as int8 or uint8, widened to int16.


class Block(Protocol):
    """One block, or the same block of several rows in the lanes of a vector."""

    def byte(self, at: Any) -> Any:
        """The byte at a position, as an unsigned integer."""

    def halfword(self, at: Any) -> Any:
        """The uint16 at an even position."""


@dataclass(frozen=True)
class Scaling:
    """What turns a group's codes into numbers."""

    scale: Any
    zero: Any = None
    minimum: Any = None

    def __call__(self, code: Any) -> Any:
        number = code.astype(DType.float32)
        number = self.scale * (number if self.zero is None else number - self.zero)
        return number if self.minimum is None else number - self.minimum

    @property
    def offset(self) -> Any:
        """What a code of 0 stands for, or None if that is always 0."""
        if self.zero is not None:
            return self.scale * -self.zero
        return None if self.minimum is None else -self.minimum


@dataclass(frozen=True)
class Format:
    encoding: Encoding
    GROUP: ClassVar[int] = 32
    HAS_OFFSET: ClassVar[bool] = True  # Whether a code of 0 can stand for another number.

    @staticmethod
    def named(name: str) -> Format:
        encoding = Encoding.named(name)
        return _FORMATS[encoding.family](encoding)

    def code(self, read: Read, element: Any) -> Any:
        """An element's code, as an int16. That of the element after an even one lies in the same bits, a byte on."""
        raise NotImplementedError

    def scaling(self, block: Block, group: Any) -> Scaling:
        raise NotImplementedError

    def locate(self, k: Any) -> tuple[Any, Any]:
        """For an element of a row: the byte at which its block starts, and its number within the block."""
        return k // self.encoding.block_size * self.encoding.block_bytes, k % self.encoding.block_size

    def element(self, blocks: lang.Ref, row: tuple[Any, ...], k: Any) -> Any:
        start, element = self.locate(k)
        block = BlockOfRow(blocks, row, start)
        return self.scaling(block, element // self.GROUP)(self.code(block.widened, element))


@dataclass(frozen=True)
class BlockOfRow:
    blocks: lang.Ref
    row: tuple[Any, ...]
    start: Any

    def byte(self, at: Any) -> Any:
        return self.blocks[*self.row, self.start + at]

    def widened(self, at: Any, dtype: DType) -> Any:
        return self.byte(at).bitcast(dtype).astype(DType.int16)

    def halfword(self, at: Any) -> Any:
        return self.byte(at).astype(DType.uint16) | self.byte(at + 1).astype(DType.uint16) << 8


def _half(block: Block, at: int) -> Any:
    return block.halfword(at).bitcast(DType.float16).astype(DType.float32)


def _bit_field(read: Read, start: int, element: Any, *, run: int, bits: int) -> Any:
    """Each `run` of bytes holds that many codes in its lowest bits, the next as many in the bits above, and so on."""
    runs, field, place = element // (run * 8 // bits), element // run % (8 // bits), element % run
    shifted = read(start + runs * run + place, DType.uint8) >> lang.cast(field * bits, DType.int16)
    is_topmost = isinstance(field, int) and (field + 1) * bits == 8
    return shifted if is_topmost else shifted & (1 << bits) - 1


class Q8_0(Format):
    HAS_OFFSET = False

    def code(self, read: Read, element: Any) -> Any:
        return read(2 + element, DType.int8)

    def scaling(self, block: Block, group: Any) -> Scaling:
        return Scaling(_half(block, 0))


class Q4_0(Format):
    def code(self, read: Read, element: Any) -> Any:
        return _bit_field(read, 2, element, run=16, bits=4)

    def scaling(self, block: Block, group: Any) -> Scaling:
        return Scaling(_half(block, 0), zero=8)


class Q4_K(Format):
    def code(self, read: Read, element: Any) -> Any:
        return _bit_field(read, 16, element, run=32, bits=4)

    def scaling(self, block: Block, group: Any) -> Scaling:
        """Six bits each. The first four groups have a byte for them, and the last four get the bits that are spare."""
        first, second, rest = (block.byte(start + group % 4) for start in (4, 8, 12))
        scale = lang.select(group < 4, first & 63, rest & 15 | first >> 6 << 4)
        minimum = lang.select(group < 4, second & 63, rest >> 4 | second >> 6 << 4)
        return Scaling(_half(block, 0) * scale, minimum=_half(block, 2) * minimum)


class Q6_K(Format):
    GROUP = 16

    def code(self, read: Read, element: Any) -> Any:
        return _bit_field(read, 0, element, run=64, bits=4) | _bit_field(read, 128, element, run=32, bits=2) << 4

    def scaling(self, block: Block, group: Any) -> Scaling:
        return Scaling(_half(block, 208) * block.byte(192 + group).astype(DType.int8), zero=32)


class GroupedInt8(Format):
    def code(self, read: Read, element: Any) -> Any:
        return read(6 + element, DType.int8)

    def scaling(self, block: Block, group: Any) -> Scaling:
        bits = block.halfword(0).astype(DType.uint32) | block.halfword(2).astype(DType.uint32) << 16
        return Scaling(bits.bitcast(DType.float32), zero=block.halfword(4).bitcast(DType.int16).astype(DType.float32))


class GroupedInt4(GroupedInt8):
    def code(self, read: Read, element: Any) -> Any:
        return _bit_field(read, 6, element, run=16, bits=4)


_FORMATS = {"q8_0": Q8_0, "q4_0": Q4_0, "q4_k": Q4_K, "q6_k": Q6_K, "int8": GroupedInt8, "int4": GroupedInt4}
