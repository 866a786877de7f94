"""What an exported library says about itself, and the form of its weights. Every later release must read both.

The description is JSON that ends in a NUL, in an ELF section of its own, so it can be read without running the file.
A reader ignores keys that it does not know. `format` rises only when a reader that ignored a change would go wrong.
"""

from __future__ import annotations

import hashlib
import json
import os
import re
import struct
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, fields
from typing import Any, TypeVar

import numpy as np

from .arrays import Array, densified
from .limits import ALIGNMENT

T = TypeVar("T")

FORMAT_VERSION = 2
FORMAT_WITHOUT_DATA_SIZES = 1  # A reader of that would take an output's bound for its size.
DESCRIPTION_SECTION = ".fusile.description"
WEIGHTS_SECTION = ".fusile.weights"

WEIGHTS_MAGIC = b"FUSILEWT"
WEIGHTS_VERSION = 1
# The magic, the version, the size of the whole with this header, and the SHA-256 of all that follows the header.
WEIGHTS_HEADER = struct.Struct("<8sQQ32s8x")


def is_library_name(path: str | os.PathLike[str]) -> bool:
    return re.search(r"\.so(\.[0-9]+)*\Z", os.fspath(path), re.IGNORECASE) is not None


@dataclass(frozen=True)
class ExportedPort:
    name: str
    dtype: int  # ONNX's number.
    shape: Sequence[int | str]
    is_buffer: bool
    default_offset: int | None  # Where among the weights its default is, if it has one,
    default_shape: Sequence[int] | None  # and that tensor's shape.


@dataclass(frozen=True)
class ExportedKernel:
    name: str
    ops: Sequence[str]


@dataclass(frozen=True)
class Description:
    format: int
    prefix: str
    target: str
    device: str  # "cpu" or "cuda".
    weights_file: str | None  # Its name beside the library, or None if the weights are in `WEIGHTS_SECTION`.
    inputs: Sequence[ExportedPort]
    outputs: Sequence[ExportedPort]
    kernels: Sequence[ExportedKernel]
    explanation: str

    def to_json(self) -> str:
        return json.dumps(asdict(self))

    @staticmethod
    def from_json(found: dict[str, Any]) -> Description:
        kinds = {"inputs": ExportedPort, "outputs": ExportedPort, "kernels": ExportedKernel}
        lists = {key: [_from_known_keys(kind, each) for each in found[key]] for key, kind in kinds.items()}
        return _from_known_keys(Description, found | lists)


def _from_known_keys(kind: type[T], found: dict[str, Any]) -> T:
    return kind(**{field.name: found[field.name] for field in fields(kind)})  # type: ignore[arg-type]


class Weights:
    """Arrays laid out one after another behind a header, each on a cache line. A repeated one is there once."""

    def __init__(self, arrays: Sequence[Array]) -> None:
        self._arrays = {id(array): array for array in arrays}.values()
        offsets: dict[int, int] = {}
        self.size = WEIGHTS_HEADER.size
        for array in self._arrays:
            offsets[id(array)] = self.size
            self.size += array.nbytes + -array.nbytes % ALIGNMENT
        self.offsets = [offsets[id(array)] for array in arrays]
        fingerprint = hashlib.sha256()
        for piece in self._body():
            fingerprint.update(piece)
        self.header = WEIGHTS_HEADER.pack(WEIGHTS_MAGIC, WEIGHTS_VERSION, self.size, fingerprint.digest())

    def pieces(self) -> Iterator[bytes | memoryview]:
        yield self.header
        yield from self._body()

    def _body(self) -> Iterator[bytes | memoryview]:
        for array in self._arrays:
            yield densified(array).reshape(-1).view(np.uint8).data
            yield bytes(-array.nbytes % ALIGNMENT)
